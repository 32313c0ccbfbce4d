"""Validates and identifies images without keeping their pixels. Worker processes import this."""

import hashlib
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pas_store.images.decode import Original, decode_and_identify, read_content
from pas_store.images.framing import Framing
from pas_store.images.identity import HASH_BYTES, SIGNATURE_BYTES
from pas_store.utils.record_cache import RecordCache

IMAGE_RECORD = np.dtype(
    [
        ("fingerprint", np.void, HASH_BYTES),
        ("hash", np.uint8, HASH_BYTES),
        ("signature", np.int8, SIGNATURE_BYTES),
    ]
)
_FRAMING = Framing.create_square(32)


def inspect_originals(
    originals: Sequence[Original], cache_path: Path
) -> tuple[NDArray[np.void], list[int], dict[int, str]]:
    """Return each image's `IMAGE_RECORD`, the rows that were decoded, and an error by failed row.

    Every file is hashed, and is decoded only if the cache has no record for its hash.
    """
    with closing(RecordCache(cache_path)) as cache:
        values = cache.read(list(map(_hash_original, originals)))
    content = bytearray().join(value or bytes(IMAGE_RECORD.itemsize) for value in values)
    records = np.frombuffer(content, IMAGE_RECORD)
    if not (rows := [row for row, value in enumerate(values) if value is None]):
        return records, [], {}
    images, errors = decode_and_identify([originals[row] for row in rows], _FRAMING)
    records["fingerprint"][rows] = images.fingerprints
    records["hash"][rows] = images.identities.hashes
    records["signature"][rows] = images.identities.signatures
    decoded_rows = [row for index, row in enumerate(rows) if index not in errors]
    return records, decoded_rows, {rows[index]: error for index, error in errors.items()}


def _hash_original(original: Original) -> bytes:
    with suppress(OSError, ValueError):  # Decoding reports the error.
        return hashlib.sha256(read_content(original)).digest()
    return b""
