"""Merges the inputs' copy groups and training flags, and finds copies across stores."""

from collections.abc import Iterator, Mapping
from itertools import chain, pairwise

import numpy as np

from pas_eval.maintenance.merging.embedding_buffer import EmbeddingBuffer
from pas_eval.maintenance.merging.row_table import RowTable
from pas_store.copies import SCORED_SPLITS, build_overlap, group_embedding_copies, merge_pairs
from pas_store.layout import Rows
from pas_store.partitioning import group_by
from pas_store.representation import Overlap
from pas_store.taxonomy import UNKNOWN

_BLOCK_ROWS = 4096


def merge_overlap(
    table: RowTable, embeddings: EmbeddingBuffer, kept_rows: Rows, rows_by_split: Mapping[str, Rows]
) -> dict[str, Overlap]:
    """Return the overlap of `rows_by_split`. `kept_rows` maps a skipped row to its duplicate."""
    stored_groups = group_by(
        np.flatnonzero(table.copy_group != UNKNOWN).tolist(),
        lambda row: (table.input_index[row], table.copy_group[row]),
    )
    skipped_rows = np.flatnonzero(kept_rows != np.arange(len(kept_rows)))
    pairs = chain(
        *map(pairwise, stored_groups.values()),
        zip(skipped_rows.tolist(), kept_rows[skipped_rows].tolist(), strict=True),
        _pair_copies_across_inputs(table, embeddings),
    )
    roots = merge_pairs(len(kept_rows), pairs)
    groups = {name: roots[rows] for name, rows in rows_by_split.items() if name in SCORED_SPLITS}
    trained_roots = roots[table.in_training]
    return build_overlap(
        groups, {name: np.isin(ids, trained_roots) for name, ids in groups.items()}
    )


def _pair_copies_across_inputs(
    table: RowTable, embeddings: EmbeddingBuffer
) -> Iterator[tuple[int, int]]:
    """Pair labelled rows by embedding. Within one input, its writer has compared the images."""
    rows = table.find_rows(*SCORED_SPLITS)
    if not len(rows := rows[table.true_label[rows] != UNKNOWN]):
        return
    blocks = map(embeddings.read_rows, np.array_split(rows, -(-len(rows) // _BLOCK_ROWS)))
    first_copies = rows[group_embedding_copies(blocks, table.true_label[rows])]
    is_across_inputs = table.input_index[first_copies] != table.input_index[rows]
    mask = np.isin(first_copies, first_copies[is_across_inputs])
    yield from zip(first_copies[mask].tolist(), rows[mask].tolist(), strict=True)
