"""Reads a few rows of a split, without holding the whole split in memory."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.evaluation_data import FeatureReader
from pas_store.layout import Rows
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats


def read_masked_rows(reader: FeatureReader, split: str, mask: NDArray[np.bool_]) -> Floats:
    """Return the unit-length embeddings of the rows of `split` that `mask` selects."""
    if reader.iter_blocks is None:
        return reader.read_embeddings(split, False)[mask]
    return _select_rows(reader.iter_blocks(split, False), mask)


def read_stored_rows(stored: StoredRepresentation, split: str, rows: Rows | list[int]) -> Floats:
    """Return the unit-length embeddings at the indices `rows` of `split`, in ascending order."""
    mask = np.zeros(stored.store.splits[split], bool)
    mask[rows] = True
    return _select_rows(stored.blocks(split), mask)


def _select_rows(blocks: Iterable[Floats], mask: NDArray[np.bool_]) -> Floats:
    parts, start = [], 0
    for block in blocks:
        parts.append(block[mask[start : start + len(block)]])
        start += len(block)
    return np.concatenate(parts)
