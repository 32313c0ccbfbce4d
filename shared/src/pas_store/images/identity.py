"""Identifies images by content, so that resized and re-encoded copies are detected.

A signature holds the lowest spatial frequencies of the uncropped image, and its mean colour. Model
files store signatures, so their definition must not change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pas_store.copies import merge_pairs
from pas_store.layout import Rows
from pas_store.taxonomy import Labels

THUMBNAIL_SIDE = 16
HASH_BYTES = 32
SIGNATURE_BYTES = 3 + 63 + 2 * 8

_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], "f4"
)
_DCT = np.cos(np.outer(np.arange(8), np.arange(THUMBNAIL_SIDE) + 0.5) * np.pi / THUMBNAIL_SIDE)
# A photograph's amplitudes fall with frequency. This weighting keeps the lowest from dominating.
_FREQUENCY_WEIGHTS = np.hypot(*np.ogrid[:8, :8]) / THUMBNAIL_SIDE**2
_MIN_AMPLITUDE = 1.0

# Distances are 1 − cosine. Distinct images can be close too, such as objects under a fixed camera.
# So a copy must also be much closer than the neighbour of rank `_MAX_COPY_COUNT` + 1.
_MAX_DISTANCE, _MAX_DISTANCE_RATIO, _MAX_COPY_COUNT = 0.01, 0.1, 5
_MAX_COLOUR_DIFFERENCE = 4
_BAND_COUNT, _BITS_PER_BAND, _WINDOW_SIZE = 16, 20, 12
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class ImageIdentities:
    """For each image, the SHA-256 of its file and its signature."""

    hashes: NDArray[np.uint8]
    signatures: NDArray[np.int8]

    def __len__(self) -> int:
        return len(self.hashes)

    @classmethod
    def from_thumbnails(cls, hashes: Sequence[bytes], thumbnails: NDArray[np.uint8]) -> Self:
        """Compute signatures from the uncropped RGB `thumbnails`, of side `THUMBNAIL_SIDE`."""
        planes = np.moveaxis(thumbnails @ _RGB_TO_YCBCR.T, 3, 1)
        spectra = _DCT @ planes @ _DCT.T * _FREQUENCY_WEIGHTS
        luma, chroma = spectra[:, 0].reshape(-1, 64), spectra[:, 1:, :3, :3].reshape(-1, 2, 9)
        coefficients = np.hstack([luma[:, 1:], chroma[..., 1:].reshape(-1, 16)])
        peak = abs(coefficients).max(1, keepdims=True)
        coefficients *= np.where(peak > _MIN_AMPLITUDE, 127 / peak.clip(_MIN_AMPLITUDE), 0)
        signatures = (
            np.hstack([thumbnails.mean((1, 2)) - 128, coefficients]).round().astype(np.int8)
        )
        return cls(np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, HASH_BYTES), signatures)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of `parts`, in order."""
        hashes, signatures = zip(*((part.hashes, part.signatures) for part in parts), strict=True)
        return cls(np.concatenate(hashes), np.concatenate(signatures))

    def take(self, rows: Rows) -> Self:
        """Select `rows`, in that order."""
        return type(self)(self.hashes[rows], self.signatures[rows])

    def group_copies(self) -> Labels:
        """Return a group id for each image, equal for images that are copies of one another."""
        prefixes = np.ascontiguousarray(self.hashes[:, :8]).view(np.uint64).ravel()
        _, distinct_rows, inverse = np.unique(prefixes, return_index=True, return_inverse=True)
        return merge_pairs(len(distinct_rows), _find_copy_pairs(self.signatures[distinct_rows]))[
            inverse
        ]


def _find_copy_pairs(signatures: NDArray[np.int8]) -> list[tuple[int, int]]:
    """Find pairs of copies among rows whose random-hyperplane hashes match in some band."""
    colours, pair_codes, row_count = signatures[:, :3].astype(np.int16), [], len(signatures)
    for first, second in _generate_candidates(signatures):
        cosines = _compute_cosines(signatures, first, second)
        is_near = cosines > 1 - _MAX_DISTANCE / _MAX_DISTANCE_RATIO
        pair_codes.append((first * row_count + second)[is_near])
    first, second = np.divmod(np.unique(np.concatenate(pair_codes)), row_count)
    distances = 1 - _compute_cosines(signatures, first, second)

    rows, row_distances = np.concatenate([first, second]), np.tile(distances, 2)
    order = np.lexsort((row_distances, rows))
    ranks = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    neighbours, thresholds = order[ranks == _MAX_COPY_COUNT], np.full(row_count, _MAX_DISTANCE)
    thresholds[rows[neighbours]] = _MAX_DISTANCE_RATIO * row_distances[neighbours]
    is_copy = distances < np.minimum(thresholds[first], thresholds[second])
    is_copy &= abs(colours[first] - colours[second]).max(1) <= _MAX_COLOUR_DIFFERENCE
    return list(zip(first[is_copy].tolist(), second[is_copy].tolist(), strict=True))


def _normalize_coefficients(signatures: NDArray[np.int8]) -> NDArray[np.float32]:
    coefficients = signatures[:, 3:].astype(np.float32)
    coefficients /= np.linalg.norm(coefficients, axis=1, keepdims=True).clip(1)
    return coefficients


def _split_blocks(array: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(array, 1 + len(array) // _BLOCK_ROWS)


def _compute_cosines(signatures: NDArray[np.int8], first: Rows, second: Rows) -> NDArray[Any]:
    return np.concatenate(
        [
            np.vecdot(*(_normalize_coefficients(signatures[rows]) for rows in pair))
            for pair in zip(_split_blocks(first), _split_blocks(second), strict=True)
        ]
    )


def _generate_candidates(signatures: NDArray[np.int8]) -> Iterator[tuple[Rows, Rows]]:
    # The split depends on these planes, so avoid NumPy's generator, whose stream may change.
    index = np.arange(_BAND_COUNT * (SIGNATURE_BYTES - 3) * _BITS_PER_BAND, dtype=np.int64)
    planes = (index**2 * 2_654_435_761 % 1_000_003 / 1_000_003 - 0.5).astype(np.float32)
    bands = planes.reshape(_BAND_COUNT, -1, _BITS_PER_BAND)
    powers = 1 << np.arange(_BITS_PER_BAND, dtype=np.int32)
    blocks = map(_normalize_coefficients, _split_blocks(signatures))
    for keys in np.concatenate([(block @ bands > 0) @ powers for block in blocks], 1):
        sorted_keys = keys[order := np.argsort(keys, kind="stable")]
        for offset in range(1, _WINDOW_SIZE + 1):
            starts = np.flatnonzero(sorted_keys[offset:] == sorted_keys[:-offset])
            yield order[starts], order[starts + offset]
