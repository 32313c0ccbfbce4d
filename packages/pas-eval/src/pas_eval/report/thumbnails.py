"""Finds the image files of a store's ids, and encodes them as JPEG data URIs."""

import base64
import io
import logging
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pas_store.partitioning import group_by
from pas_store.reader import Store
from pas_store.utils.errors import PasError, format_name_list
from pas_store.utils.files import StrPath

if TYPE_CHECKING:
    from PIL.Image import Image

_log = logging.getLogger("pas_eval")

_ID_PREFIXES = ("coarse:", "novel:")
_PAGE_JPEG_BYTES = 30_000_000  # Base64 adds a third.
_MAX_FILE_BYTES = 1 << 30
_HIGH_QUALITY, _LOW_QUALITY = 88, 70
_MAX_THREAD_COUNT = 8  # Each thread holds one image at full resolution.


@dataclass(frozen=True)
class _SizeLimits:
    """The range of an image's longer side in pixels, and its weight in `_PAGE_JPEG_BYTES`."""

    min_side: int
    max_side: int
    weight: int


_LARGE = _SizeLimits(min_side=640, max_side=1280, weight=10)
_SMALL = _SizeLimits(min_side=144, max_side=400, weight=1)


class ImageLocator:
    """Finds and encodes the images of a store.

    Args:
        store: The store that the ids belong to.
        directories: The directories that the ids are relative to. The default is the current
            directory, and the directory named `store.source["name"]` in it or beside the store.

    Raises:
        PasError: If one of `directories` does not exist, or Pillow is not installed.
    """

    def __init__(self, store: Store, directories: Sequence[StrPath] = ()) -> None:
        for directory in directories:
            if not Path(directory).is_dir():
                raise PasError(f"There is no directory at {directory}. Check --images.")
        if not find_spec("PIL"):
            raise PasError("Reading image files requires the extra pas-eval[images].")
        self._data_name = str(store.source.get("name", ""))
        if directories:
            self._directories = [Path(directory).resolve() for directory in directories]
            self._prefixed_directories = self._directories
        else:
            self._directories = [*_list_data_directories(store, self._data_name), Path.cwd()]
            self._prefixed_directories = [Path.cwd()]

    def find_files(self, ids: Iterable[str]) -> dict[str, Path]:
        """Return the file of each of `ids` that has one."""
        files: dict[str, Path] = {}
        for prefix, group in group_by(list(ids), _get_prefix).items():
            # --data and --coarse-data may contain equal relative paths. So prefer the directory
            # that has the most ids of this prefix, and break ties by the name of --data.
            matches = [
                (self._find_in(directory, prefix, group), directory.name == self._data_name)
                for directory in (self._prefixed_directories if prefix else self._directories)
            ]
            matches.sort(key=lambda match: (-len(match[0]), match[1] == bool(prefix)))
            for directory_files, _ in matches:
                files = directory_files | files
        return files

    def encode_images(self, large_ids: Iterable[str], small_ids: Iterable[str]) -> dict[str, str]:
        """Encode one page's images, and log one warning if any is missing or unreadable.

        Args:
            large_ids: The images that the page shows large.
            small_ids: The images that it shows as thumbnails. They may overlap `large_ids`.

        Returns:
            The JPEG data URI of each readable image, by id.
        """
        limits = dict.fromkeys(small_ids, _SMALL) | dict.fromkeys(large_ids, _LARGE)
        files = self.find_files(limits)
        bytes_per_weight = _PAGE_JPEG_BYTES // max(sum(limits[key].weight for key in files), 1)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREAD_COUNT)) as executor:
            results = executor.map(
                lambda key: _encode_file(files[key], limits[key], bytes_per_weight), files
            )
            uris = {key: uri for key, uri in zip(files, results, strict=True) if uri}
        if missing_ids := limits.keys() - uris.keys():
            _log.warning(
                f"{len(missing_ids):,} of {len(limits):,} photos are missing or unreadable, so the "
                f"page shows their ids: {format_name_list(missing_ids)}. Pass each directory that "
                "the ids are relative to as --images."
            )
        return uris

    def _find_in(self, directory: Path, prefix: str, ids: Iterable[str]) -> dict[str, Path]:
        files = {}
        for image_id in ids:
            name = image_id.removeprefix(prefix)
            # Remove ".." lexically: after a symbolic link, it would lead to the target's parent.
            path = Path(os.path.normpath(directory / name))
            is_allowed = Path(name).is_absolute() or any(
                map(path.is_relative_to, self._directories)
            )
            if is_allowed and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises in 3.12)
                files[image_id] = path
        return files


def _get_prefix(image_id: str) -> str:
    return next(filter(image_id.startswith, _ID_PREFIXES), "")


def _list_data_directories(store: Store, name: str) -> list[Path]:
    """List the directories called `name` in the current directory and beside a local `store`."""
    if name in ("", "..") or Path(name).name != name:  # `name` is untrusted.
        return []
    roots = [Path.cwd(), *([store.path.resolve().parent] if isinstance(store.path, Path) else [])]
    return [root / name for root in dict.fromkeys(roots)]


def _encode_file(path: Path, limits: _SizeLimits, bytes_per_weight: int) -> str | None:
    """Return the data URI of the image at `path`, or `None` if it cannot be decoded."""
    from pas_store.images.image_file import open_image

    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            return None
        image = open_image(path.read_bytes(), limits.max_side).convert("RGB")
    except Exception:  # Pillow's decoders have no common error class.
        return None
    image.info.clear()  # Pillow would copy the file's comment.
    image.thumbnail((limits.max_side,) * 2)
    max_bytes = limits.weight * bytes_per_weight
    if len(content := _encode_jpeg(image, _HIGH_QUALITY)) > max_bytes:
        content = _encode_jpeg(image, _LOW_QUALITY)
    while len(content) > max_bytes and max(image.size) > limits.min_side:
        side = int(0.9 * max(image.size) * (max_bytes / len(content)) ** 0.5)
        image.thumbnail((max(side, limits.min_side),) * 2)
        content = _encode_jpeg(image, _LOW_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"


def _encode_jpeg(image: "Image", quality: int) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality, optimize=True)
    return buffer.getvalue()
