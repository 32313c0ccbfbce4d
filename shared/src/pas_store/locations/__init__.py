"""Opens the files of a store in a directory, in a zip archive or at a URL."""

from pathlib import Path

from pas_store.locations.archive import open_archive
from pas_store.locations.local import LocalLocation
from pas_store.locations.location import Location
from pas_store.utils.errors import PasError
from pas_store.utils.files import StrPath
from pas_store.utils.urls import Url, is_url


def parse_store_path(path: StrPath) -> Path | Url:
    """Parse the path or URL of a store. Formatting the result reveals no credentials."""
    return Url.parse(path) if is_url(path) else Path(path)


def open_location(path: Path | Url) -> Location:
    """Return the root directory of the store at `path`."""
    location: Location
    if isinstance(path, Url):
        from pas_store.locations.remote import open_url  # Imports obstore.

        location = open_url(path)
    else:
        location = LocalLocation(path)
    return open_archive(location) if _is_archive(path) else location


def parse_writable_path(path: StrPath) -> Path:
    """Return `path` as a `Path`, or raise `PasError` if it is a URL or a zip archive."""
    if isinstance(parsed := parse_store_path(path), Url) or _is_archive(parsed):
        raise PasError(
            f"Cannot write {parsed}: a store at a URL or in a .zip is read-only. Pass a local "
            "directory as --features, and upload or zip it afterwards."
        )
    return parsed


def _is_archive(path: Path | Url) -> bool:
    return str(path).lower().endswith(".zip") and (isinstance(path, Url) or not path.is_dir())
