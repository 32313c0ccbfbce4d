"""A store in a directory of the local file system."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pas_store.locations.location import MODELS_SUFFIX, Location


@dataclass(frozen=True)
class LocalLocation(Location):
    """A local file or directory."""

    path: Path

    def __truediv__(self, key: str) -> "LocalLocation":
        return LocalLocation(self.path / key)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def zarr_path(self) -> Path:
        return self.path

    @property
    def models_directory(self) -> "LocalLocation":
        path = self.path.resolve()
        return LocalLocation(path.with_name(path.name + MODELS_SUFFIX))

    def is_file(self) -> bool:
        return self.path.is_file()

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def open_file(self) -> IO[bytes]:
        return self.path.open("rb")

    def list_directories(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir() if entry.is_dir()]
