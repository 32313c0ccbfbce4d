"""Sealed zarr groups: written once, with checksums over their attributes and every array.

zarr does not verify its metadata. So a group lists the SHA-256 of each of its arrays, a digest
covers that list, and no data is returned unless both match.
"""

import hashlib
import json
import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import Crc32cCodec
from zarr.errors import ChunkNotFoundError

from pas_store.locations.location import Location
from pas_store.utils.errors import DamagedStoreError
from pas_store.utils.lazy_array import LazyArray

type Arrays = dict[str, tuple[tuple[str, ...], NDArray[Any] | LazyArray]]
"""Arrays by their path in a group, each with the names of its dimensions."""

_MISSING_FILE_ERRORS = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_CHUNK_ROWS = 4096
_CHUNK_BYTES = 16 << 20


def compute_digest(value: object) -> str:
    """Return the SHA-256 of the canonical JSON of `value`."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()


def write_sealed_group(path: Path, attributes: Mapping[str, Any], arrays: Arrays) -> None:
    """Write a new sealed group with `attributes` and `arrays` at `path`."""
    group = zarr.create_group(path, zarr_format=3)
    entries = {key: _write_array(group, key, *value) for key, value in arrays.items()}
    # The digest must cover what a reader will parse.
    content = json.loads(json.dumps({**attributes, "arrays": entries}))
    group.update_attributes({**content, "digest": compute_digest(content)})


def _write_array(
    group: zarr.Group, key: str, dimensions: tuple[str, ...], data: NDArray[Any] | LazyArray
) -> dict[str, Any]:
    """Write `data` as the array `key`, and return its entry in the seal."""
    array = group.create_array(
        key,
        shape=data.shape,
        dtype=str if data.dtype.kind == "T" else data.dtype,
        chunks=_compute_chunk_shape(data),
        compressors=Crc32cCodec(),
        dimension_names=dimensions,
        config={"write_empty_chunks": True},
    )
    if not isinstance(data, LazyArray):
        array[...] = data
        return _build_array_entry(data)
    checksum = hashlib.sha256()
    for start in range(0, len(data), array.chunks[0]):
        rows = slice(start, start + array.chunks[0])
        array[rows] = block = data[rows]
        checksum.update(_to_little_endian_bytes(block))
    return {"shape": list(data.shape), "dtype": data.dtype.name, "sha256": checksum.hexdigest()}


def read_unchecked_attributes(location: Location) -> dict[str, Any] | None:
    """Return the attributes of the zarr v3 group `location` unverified, or `None` if invalid."""
    with suppress(*_MISSING_FILE_ERRORS, ValueError, AttributeError, TypeError):
        content = json.loads((location / "zarr.json").read_bytes())
        json.dumps(content, allow_nan=False)  # Reject NaN and 1e999, which have no digest.
        return dict(content.get("attributes", {}))
    return None


class SealedGroup:
    """A stored sealed group. Opening verifies its attributes, and each read verifies the array."""

    def __init__(self, location: Location, recreate_hint: str) -> None:
        """`recreate_hint` completes "recreate it …" in the error for a damaged group."""
        self.location, self._recreate_hint = location, recreate_hint
        if (content := read_unchecked_attributes(location)) is None:
            raise self._create_error("its zarr.json is missing or unreadable")
        self.digest: str = content.pop("digest", None)
        if self.digest != compute_digest(content):
            raise self._create_error("its attributes do not match their digest")
        self.attributes = content
        self.arrays: dict[str, dict[str, Any]] = content["arrays"]

    def check(self, *groups: str) -> None:
        """Verify every array, and open their parent groups and `groups` as plain zarr would."""
        for key, entry in self.arrays.items():
            if entry["dtype"] == "string" or not entry["shape"]:
                self.read(key)
            else:
                deque(self.read_blocks(key), 0)
        parents = {str(parent) for key in self.arrays for parent in PurePosixPath(key).parents}
        for group in sorted({*groups, *parents}):
            with self._wrap_read_errors(str(Path(group, "zarr.json"))):
                zarr.open_group((self.location / group).zarr_path, mode="r", zarr_format=3)

    def read(self, key: str) -> NDArray[Any]:
        """Read the array `key` and verify its checksum."""
        with self._open_array(key) as array:
            data = np.asarray(array[...])
        if _build_array_entry(data) != self.arrays[key]:
            raise self.create_damage_error(f"{key} does not match its checksum")
        return data

    def read_blocks(self, key: str) -> Iterator[NDArray[Any]]:
        """Yield the numeric array `key` chunk by chunk, then verify its checksum."""
        checksum = hashlib.sha256()
        with self._open_array(key) as array:
            for start in range(0, array.shape[0], array.chunks[0]):
                block = np.asarray(array[start : start + array.chunks[0]])
                checksum.update(_to_little_endian_bytes(block))
                yield block
        if checksum.hexdigest() != self.arrays[key]["sha256"]:
            raise self.create_damage_error(f"{key} does not match its checksum")

    def create_damage_error(self, cause: str) -> DamagedStoreError:
        """Create the error for a failed read: `cause`, or a concurrent replacement of the group."""
        if (read_unchecked_attributes(self.location) or {}).get("digest") == self.digest:
            return self._create_error(cause)
        return DamagedStoreError(
            f"{self.location} was replaced or removed while it was being read. Run the command "
            "again."
        )

    def _create_error(self, cause: str) -> DamagedStoreError:
        hint = f"Restore it from a backup, or recreate it {self._recreate_hint}."
        return DamagedStoreError(f"{self.location} is damaged: {cause}. {hint}")

    @contextmanager
    def _open_array(self, key: str) -> Iterator[Any]:
        shape, dtype = self.arrays[key]["shape"], self.arrays[key]["dtype"]
        with self._wrap_read_errors(key):
            array = zarr.open_array((self.location / key).zarr_path, mode="r", zarr_format=3)
            actual_shape, actual_dtype = list(array.shape), _get_dtype_name(array.dtype)
            if (actual_shape, actual_dtype) != (shape, dtype):
                raise ValueError(f"expected {dtype} {shape}, got {actual_dtype} {actual_shape}")
            yield array.with_config({"read_missing_chunks": False})

    @contextmanager
    def _wrap_read_errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except ChunkNotFoundError as error:
            chunk = str(error).splitlines()[-1].strip()
            raise self.create_damage_error(f"{key} is missing {chunk}") from error
        except Exception as error:  # zarr has no common exception class for invalid metadata.
            if isinstance(error, OSError | MemoryError) and not isinstance(
                error, _MISSING_FILE_ERRORS
            ):
                raise
            cause = " ".join(str(error).split())
            raise self.create_damage_error(f"{key} cannot be read ({cause})") from error


def _build_array_entry(data: NDArray[Any]) -> dict[str, Any]:
    is_text = data.dtype.kind == "T"
    checksum = (
        compute_digest(data.tolist())
        if is_text
        else hashlib.sha256(_to_little_endian_bytes(data)).hexdigest()
    )
    return {"shape": list(data.shape), "dtype": _get_dtype_name(data.dtype), "sha256": checksum}


def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "T" else dtype.name


def _to_little_endian_bytes(data: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(data, data.dtype.newbyteorder("<")).data


def _compute_chunk_shape(data: NDArray[Any] | LazyArray) -> tuple[int, ...]:
    """Divide the rows evenly among chunks, since zarr pads the last chunk to full size."""
    if not data.shape or 0 in data.shape:
        return (1,) * len(data.shape)
    row_bytes = math.prod(data.shape[1:]) * data.dtype.itemsize
    max_rows = min(_CHUNK_ROWS, max(1, _CHUNK_BYTES // row_bytes))
    return (math.ceil(len(data) / math.ceil(len(data) / max_rows)), *data.shape[1:])
