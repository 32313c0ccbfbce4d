"""Concatenates all per-row values of the inputs, other than their embeddings."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import SPLITS, Rows, Strings
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats, Guesses, Overlap
from pas_store.taxonomy import UNKNOWN, Labels, Taxonomy, map_labels

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class RowTable:
    """The rows of each input's splits in turn, with labels in the merged taxonomy."""

    input_index: NDArray[np.int32]
    split_index: NDArray[np.int8]
    """An index into `SPLITS`."""
    id: Strings
    true_label: Labels
    """The fine label, including a withheld one."""
    coarse: Labels
    norm: Floats
    visibility: NDArray[np.bool_]
    """A column for each field of `Visibility`."""
    guesses: Labels
    """A column for each field of `Guesses`."""
    in_training: NDArray[np.bool_]
    copy_group: Labels
    """Comparable only within one input."""

    def find_rows(self, *splits: str) -> Rows:
        """Return the indices of the rows in any of `splits`."""
        return np.flatnonzero(np.isin(self.split_index, [SPLITS.index(name) for name in splits]))


def read_row_table(inputs: Sequence[StoredRepresentation], taxonomy: Taxonomy) -> RowTable:
    """Read the rows of every split that `inputs` have embeddings for."""
    parts = []
    for index, stored in enumerate(inputs):
        if omitted_splits := [name for name in stored.store.splits if name not in stored.splits]:
            _log.warning(
                f"Warning: {stored.name!r} in {stored.store.path} has no embeddings for these "
                f"splits, which are not merged: {', '.join(omitted_splits)}."
            )
        label_map = taxonomy.labels(stored.store.taxonomy.paths)
        parts += [_read_split(stored, index, split, label_map) for split in stored.splits]
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return RowTable(*map(np.concatenate, columns))


def _read_split(
    stored: StoredRepresentation, index: int, split: str, label_map: Labels
) -> RowTable:
    store, row_count = stored.store, stored.store.splits[split]
    unknown = np.full(row_count, UNKNOWN, np.int32)
    withheld = store.withheld() if split == "coarse" else None
    overlap = stored.read_overlap(split) or Overlap(np.zeros(row_count, bool), unknown)
    return RowTable(
        np.full(row_count, index, np.int32),
        np.full(row_count, SPLITS.index(split), np.int8),
        store.ids(split),
        map_labels(store.fine(split) if withheld is None else withheld, label_map),
        map_labels(store.coarse(split), label_map),
        stored.read_norms(split),
        _stack_fields(stored.visibility(split)),
        map_labels(_stack_fields(stored.guesses(split) or Guesses(unknown, unknown)), label_map),
        overlap.in_training,
        overlap.copy_group,
    )


def _stack_fields(columns: object) -> NDArray[Any]:
    return np.column_stack(list(vars(columns).values()))
