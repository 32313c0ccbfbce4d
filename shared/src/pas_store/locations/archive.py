"""A store in a zip archive, read through zarr's `ZipStore`."""

import io
import weakref
import zipfile
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import IO

from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath, ZipStore

from pas_store.locations.location import MODELS_SUFFIX, Location
from pas_store.utils.errors import PasError, format_name_list

_ENCRYPTED_FLAG = 0x1
_DEFLATE64 = 9


class _ArchiveStore(ZipStore):
    """Owns `file`, normalizes its entry names, and raises `ValueError` for a corrupt entry."""

    def __init__(self, file: IO[bytes], entries: list[zipfile.ZipInfo]) -> None:
        super().__init__(file, mode="r")
        weakref.finalize(self, file.close)
        # PowerShell writes backslashes, and bsdtar a leading "./".
        self.entry_names = {
            PurePosixPath(entry.filename.replace("\\", "/").lstrip("/")): entry.filename
            for entry in entries
            if not entry.filename.endswith(("/", "\\"))
        }

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            entry_name = self.entry_names.get(PurePosixPath(key), key)
            return await super().get(entry_name, prototype, byte_range)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # zipfile has no common exception class for corrupt entries.
            raise ValueError(f"its zip entry is corrupt: {error}") from error


@dataclass(frozen=True)
class ArchiveLocation(Location):
    """The file or directory `key` in the zip archive `archive_name`."""

    store: _ArchiveStore
    archive_name: str
    key: PurePosixPath

    def __truediv__(self, key: str) -> "ArchiveLocation":
        return replace(self, key=self.key / key)

    def __str__(self) -> str:
        return "/".join([self.archive_name, *self.key.parts])

    @property
    def zarr_path(self) -> StorePath:
        return StorePath(self.store, "/".join(self.key.parts))

    @property
    def models_directory(self) -> "ArchiveLocation":
        name = self.key.name or PurePosixPath(self.archive_name).stem
        return replace(self, key=self.key.parent / (name + MODELS_SUFFIX))

    def is_file(self) -> bool:
        return self.key in self.store.entry_names

    def read_bytes(self) -> bytes:
        if (content := sync(self.store.get(str(self.key), default_buffer_prototype()))) is None:
            raise FileNotFoundError(str(self))
        return content.to_bytes()

    def open_file(self) -> IO[bytes]:
        return io.BytesIO(self.read_bytes())

    def list_directories(self) -> list[str]:
        depth = len(self.key.parts)
        descendants = [
            key.parts[depth:]
            for key in self.store.entry_names
            if key.parts[:depth] == self.key.parts
        ]
        if not descendants:
            raise FileNotFoundError(str(self))
        return list({parts[0] for parts in descendants if len(parts) > 1})


def open_archive(archive: Location) -> ArchiveLocation:
    """Return the root of the only store in the zip file `archive`, at any depth."""
    try:
        file = archive.open_file()
    except FileNotFoundError:
        raise PasError(f"There is no store at {archive}. Pass another as --features.") from None
    try:
        store = _ArchiveStore(file, _list_entries(file, str(archive)))
    except BaseException:
        file.close()
        raise
    groups = [
        key.parent
        for key in store.entry_names
        if key.name == "zarr.json" and not any(p.startswith((".", "__MACOSX")) for p in key.parts)
    ]
    # A root is recognized by its `representations` group, since its own zarr.json may be missing.
    roots = {group.parent for group in groups if group.name == "representations"}
    roots = {root for root in roots if roots.isdisjoint(root.parents)}
    if len(roots) > 1:
        raise PasError(
            f"{archive} contains {len(roots)} stores: {format_name_list(map(str, roots))}. Extract "
            "it, or zip each store separately."
        )
    root = min(roots or groups, key=lambda group: len(group.parts), default=PurePosixPath())
    return ArchiveLocation(store, str(archive), root)


def _list_entries(file: IO[bytes], archive_name: str) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise PasError(
            f"{archive_name} is not a complete zip archive ({error}). Download or create it again."
        ) from error
    if any(e.flag_bits & _ENCRYPTED_FLAG or e.compress_type == _DEFLATE64 for e in entries):
        raise PasError(
            f"{archive_name} is encrypted or uses Deflate64. Extract it, and pass the store's "
            "directory."
        )
    return entries
