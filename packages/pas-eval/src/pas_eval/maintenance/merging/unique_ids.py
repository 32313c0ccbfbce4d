"""Resolves ids that several stores use: identical rows are kept once, and others are renamed."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path, PurePosixPath

import numpy as np

from pas_eval.maintenance.merging.embedding_buffer import EmbeddingBuffer
from pas_eval.maintenance.merging.row_table import RowTable
from pas_store.layout import Rows
from pas_store.partitioning import group_by
from pas_store.reader import Store
from pas_store.utils.errors import format_name_list

# In 1 − cosine. A weak model puts different images within `_MAX_DISTANCE`, so identical rows must
# also be far closer than is typical.
_MIN_DISTANCE, _MAX_DISTANCE, _MAX_DISTANCE_RATIO = 1e-5, 1e-3, 0.05
_SAMPLE_ROWS = 128

_log = logging.getLogger("pas_eval")


def assign_unique_ids(
    table: RowTable, embeddings: EmbeddingBuffer, stores: Sequence[Store]
) -> tuple[dict[str, int], Rows]:
    """Return the row of each merged id and, for each row, the identical row that is kept.

    The first row with an id keeps it. A different row gets its store's name as a prefix.
    """
    ids: list[str] = table.id.tolist()
    row_by_id: dict[str, int] = {}
    repeated_ids = {
        row_id for row, row_id in enumerate(ids) if row_by_id.setdefault(row_id, row) != row
    }
    max_distance = _compute_max_distance(embeddings, np.fromiter(row_by_id.values(), np.intp))
    find_first_identical = partial(_find_first_identical, table, embeddings, max_distance)
    kept_rows, conflicting_rows = np.arange(len(ids)), []
    repeated_rows = (row for row, row_id in enumerate(ids) if row_id in repeated_ids)
    for group in group_by(repeated_rows, ids.__getitem__).values():
        kept_rows[group] = find_first_identical(np.array(group))
        conflicting_rows += [row for row in group[1:] if kept_rows[row] == row]

    prefixes, new_ids = _derive_prefixes(stores), list[list[str]]([] for _ in stores)
    for row in sorted(conflicting_rows):
        input_index = table.input_index[row]
        for suffix in chain([""], (f"-{number}" for number in count(2))):
            new_id = f"{prefixes[input_index]}{suffix}/{ids[row]}"
            if (other_row := row_by_id.setdefault(new_id, row)) == row:
                new_ids[input_index].append(new_id)
                break
            # An earlier merge may have renamed this very row.
            if find_first_identical(np.array([other_row, row]))[1] != row:
                kept_rows[row] = other_row
                break

    if duplicate_count := len(ids) - len(row_by_id):
        _log.warning(f"Skipped {duplicate_count:,} rows that are identical in another store.")
    for store, store_ids in zip(stores, new_ids, strict=True):
        if store_ids:
            _log.warning(
                f"Renamed {len(store_ids):,} rows of {store.path}, whose ids name different rows "
                f"in an earlier store, to {format_name_list(store_ids)}."
            )
    return row_by_id, kept_rows[kept_rows]


def _compute_max_distance(embeddings: EmbeddingBuffer, distinct_rows: Rows) -> float:
    """Return the largest 1 − cosine at which two embeddings are identical."""
    if (
        len(
            sample := embeddings.read_rows(distinct_rows[:: 1 + len(distinct_rows) // _SAMPLE_ROWS])
        )
        < 2
    ):
        return _MAX_DISTANCE
    typical_distance = np.median(1 - (sample @ sample.T)[np.triu_indices(len(sample), 1)])
    return float(np.clip(_MAX_DISTANCE_RATIO * typical_distance, _MIN_DISTANCE, _MAX_DISTANCE))


def _find_first_identical(
    table: RowTable, embeddings: EmbeddingBuffer, max_distance: float, rows: Rows
) -> Rows:
    """Return, for each of `rows`, the first kept one with its split, labels and embedding."""
    vectors = embeddings.read_rows(rows)
    is_identical = vectors @ vectors.T >= 1 - max_distance
    for column in (table.split_index, table.true_label, table.coarse):
        is_identical &= column[rows] == column[rows, None]
    first_indices = np.arange(len(rows))
    for index in range(len(rows)):
        if first_indices[index] == index:
            is_unmatched = first_indices == np.arange(len(rows))
            first_indices[is_identical[index] & is_unmatched] = index
    return rows[first_indices]


def _derive_prefixes(stores: Sequence[Store]) -> list[str]:
    """Return each store's name without its extension, after its directory's if it is repeated."""
    paths = [
        PurePosixPath(path.absolute().as_posix() if isinstance(path, Path) else str(path))
        for path in (store.path for store in stores)
    ]
    names = [path.name.removesuffix(".zip").removesuffix(".zarr") for path in paths]
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{path.parent.name}/{name}"
        for path, name in zip(paths, names, strict=True)
    ]
