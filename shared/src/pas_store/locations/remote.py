"""A store at an `s3://`, `gs://` or `https://` URL, read through zarr's `ObjectStore`."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from tempfile import TemporaryFile
from typing import IO
from urllib.parse import quote, unquote

from obstore.store import HTTPStore
from zarr.abc.store import ByteRequest
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore, StorePath

from pas_store.locations.clients import Client, create_client
from pas_store.locations.http_index import list_linked_directories
from pas_store.locations.location import MODELS_SUFFIX, Location
from pas_store.locations.network_errors import wrap_network_errors
from pas_store.utils.errors import PasError, wrap_temporary_file_errors
from pas_store.utils.urls import Url


class _RemoteStore(ObjectStore[Client]):
    """Raises `OSError` for a failed request, so that it is not reported as damage."""

    def __init__(self, url: Url) -> None:
        with wrap_network_errors(url):
            super().__init__(create_client(url), read_only=True)
        self.url = url

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        with wrap_network_errors(self.url):
            return await super().get(key, prototype, byte_range)


@dataclass(frozen=True)
class RemoteLocation(Location):
    """The file or directory `key` in a bucket or on a host."""

    store: _RemoteStore = field(repr=False)
    key: str

    def __truediv__(self, key: str) -> "RemoteLocation":
        return replace(self, key="/".join(PurePosixPath(self.key, key).parts))

    def __str__(self) -> str:
        return str(self._url)

    @property
    def zarr_path(self) -> StorePath:
        return StorePath(self.store, self.key)

    @property
    def models_directory(self) -> "RemoteLocation":
        return replace(self, key=self.key + MODELS_SUFFIX)

    def is_file(self) -> bool:
        try:
            with wrap_network_errors(self):
                self.store.store.head(self.key)
        except (FileNotFoundError, PermissionError):  # S3 may respond 403 for a missing key.
            return False
        return True

    def read_bytes(self) -> bytes:
        with wrap_network_errors(self):
            return bytes(self.store.store.get(self.key).bytes())

    def open_file(self) -> IO[bytes]:
        """Download to a temporary file, which needs no range requests."""
        with wrap_temporary_file_errors(), ExitStack() as cleanup:
            file = cleanup.enter_context(TemporaryFile())
            with wrap_network_errors(self):
                file.writelines(self.store.store.get(self.key))
            file.seek(0)
            cleanup.pop_all()
        return file

    def list_directories(self) -> list[str] | None:
        try:
            with wrap_network_errors(self):
                if isinstance(self.store.store, HTTPStore):
                    return list_linked_directories(self._url)
                listing = self.store.store.list_with_delimiter(self.key)
        except PermissionError:  # A bucket may allow reading but not listing.
            return None
        if not listing["common_prefixes"] and not listing["objects"]:
            raise FileNotFoundError(str(self))
        return [PurePosixPath(prefix).name for prefix in listing["common_prefixes"]]

    @property
    def _url(self) -> Url:
        path = quote(self.key) if isinstance(self.store.store, HTTPStore) else self.key
        return Url(self.store.url.parts._replace(path=f"/{path}".rstrip("/")))


def open_url(url: Url) -> RemoteLocation:
    """Return the location of `url`, without sending a request."""
    store = _RemoteStore(url)
    path = unquote(url.parts.path) if isinstance(store.store, HTTPStore) else url.parts.path
    if ".." in path.split("/") or not path.isprintable():
        raise PasError(f"{url!r} has `..` or a control character in its path. Remove it.")
    return RemoteLocation(store, "") / path.lstrip("/")
