"""The read-only interface to a file or directory of a store."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO

from zarr.storage import StorePath

MODELS_SUFFIX = ".models"


class Location(ABC):
    """A file or directory that may not exist. `str` returns its name for messages."""

    @abstractmethod
    def __truediv__(self, key: str) -> "Location": ...

    @property
    @abstractmethod
    def zarr_path(self) -> Path | StorePath:
        """The `store` argument with which zarr opens this directory."""

    @property
    @abstractmethod
    def models_directory(self) -> "Location":
        """The directory of the model files, if this is a store's root."""

    @abstractmethod
    def is_file(self) -> bool:
        """Return whether this is an existing file."""

    @abstractmethod
    def read_bytes(self) -> bytes:
        """Read this file, or raise `FileNotFoundError`."""

    @abstractmethod
    def open_file(self) -> IO[bytes]:
        """Open this file for seekable reading, or raise `FileNotFoundError`."""

    @abstractmethod
    def list_directories(self) -> list[str] | None:
        """Return the names of the subdirectories, or `None` if the server does not list them.

        Raises `FileNotFoundError` if this directory is known to be missing.
        """
