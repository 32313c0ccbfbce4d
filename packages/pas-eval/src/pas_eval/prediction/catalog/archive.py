"""The catalog file: a zip archive of JSON, NumPy arrays and an ONNX model, all checksummed."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pas_store.utils.errors import DamagedStoreError, PasError
from pas_store.utils.files import StrPath, write_file_atomically

FORMAT = "pas-catalog"
VERSION = 1
SUFFIX = ".pas"

_MANIFEST, _CHECKSUMS, _MODEL = "catalog.json", "checksums.json", "model.onnx"


class Archive(NamedTuple):
    """The contents of a catalog file."""

    attributes: dict[str, Any]
    arrays: dict[str, NDArray[Any]]
    model: bytes | None


def write_archive(path: StrPath, archive: Archive) -> None:
    """Write `archive` atomically. Equal contents give equal bytes."""
    manifest = {"format": FORMAT, "version": VERSION, **archive.attributes}
    members = {_MANIFEST: json.dumps(manifest, allow_nan=False).encode()}
    for name, array in archive.arrays.items():
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        members[f"{name}.npy"] = buffer.getvalue()
    members |= {_MODEL: archive.model} if archive.model else {}
    members[_CHECKSUMS] = json.dumps(_compute_checksums(members)).encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name, content in members.items():
            file.writestr(zipfile.ZipInfo(name), content)
    write_file_atomically(path, buffer.getvalue())


def read_archive(path: StrPath) -> Archive:
    """Read and verify every member of the catalog at `path`."""
    if not Path(path).is_file():
        raise PasError(f"There is no catalog file at {path}. Create one with `pas-eval enroll`.")
    with Path(path).open("rb") as stream:
        if _MANIFEST.encode() not in stream.read(64):
            raise PasError(f"{path} is not a PAS catalog. Create one with `pas-eval enroll`.")
        try:
            with zipfile.ZipFile(stream) as file:
                members = {name: file.read(name) for name in file.namelist()}
            manifest = json.loads(members[_MANIFEST])
            is_newer = manifest["version"] > VERSION
            if not is_newer and json.loads(members.pop(_CHECKSUMS)) != _compute_checksums(members):
                raise ValueError("its members do not match their checksums")
        except Exception as error:  # zipfile has no common exception class for corrupt files.
            raise DamagedStoreError(
                f"{path} is damaged ({error}). Restore it from a backup, or enroll again."
            ) from error
    if is_newer:
        raise PasError(
            f"{path} has format version {manifest['version']}, and this release reads up to "
            f"version {VERSION}. Upgrade PAS to open it."
        )
    arrays = {
        name.removesuffix(".npy"): np.load(io.BytesIO(content), allow_pickle=False)
        for name, content in members.items()
        if name.endswith(".npy")
    }
    return Archive(manifest, arrays, members.get(_MODEL))


def _compute_checksums(members: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
