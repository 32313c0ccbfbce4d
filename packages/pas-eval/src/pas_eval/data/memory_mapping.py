"""Memory-maps features that exceed `MAX_IN_MEMORY_BYTES` from a temporary file."""

import tempfile
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import numpy as np

from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_store.layout import Rows
from pas_store.representation import Floats
from pas_store.utils.errors import wrap_temporary_file_errors

MAX_IN_MEMORY_BYTES = 1 << 30


def load_sorted_features(
    data: EvaluationData,
    features: FeatureReader,
    raw: bool,
    one_pool: bool,
    map_function: Callable[..., Any],
) -> tuple[Floats, Floats]:
    """Return the references and the queries in the order of `EvaluationData.sort_column`."""
    sizes = {split: len(labels) for split, labels in data.labels.items()}
    if (
        features.iter_blocks is None
        or 4 * features.width * sum(sizes.values()) <= MAX_IN_MEMORY_BYTES
    ):
        return data.sort_column(
            lambda split: features.read_embeddings(split, raw), one_pool, map_function
        )
    starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
    references, queries = data.sort_column(lambda s: starts[s] + np.arange(sizes[s]), one_pool)
    order = references if one_pool else np.concatenate([references, queries])
    destinations = np.full(sum(sizes.values()), -1)
    destinations[order] = np.arange(len(order))
    blocks = chain.from_iterable(features.iter_blocks(split, raw) for split in sizes)
    rows = _write_memory_map(chain.from_iterable(blocks), destinations, features.width)
    return (rows, rows) if one_pool else (rows[: len(references)], rows[len(references) :])


def _write_memory_map(rows: Iterable[Floats], destinations: Rows, width: int) -> Floats:
    """Write `rows` at their non-negative `destinations` in a temporary file, and map it.

    It uses `write` because a full disk then raises an error, which a memory map does not.
    """
    with wrap_temporary_file_errors(), tempfile.TemporaryFile() as file:
        for row, destination in zip(rows, destinations.tolist(), strict=True):
            if destination >= 0:
                file.seek(4 * width * destination)
                file.write(row.data)
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r+")).reshape(-1, width)
