"""Reads the visible rows of every split as one table, with no withheld label."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np

from pas_store.layout import SPLITS, Rows, Strings
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError, wrap_temporary_file_errors


@dataclass(frozen=True)
class AuditedRows:
    """The images that a representation may use, in the order of `SPLITS`."""

    embeddings: Floats
    """Unit-length and memory-mapped."""
    ids: Strings
    splits: Labels
    """Each row's index into `SPLITS`."""
    fine: Labels
    coarse: Labels
    copy_groups: Labels
    """The stored `Overlap.copy_group`, or -1."""
    trained_rows: Rows
    """The rows with a stored `Overlap.in_training`."""

    def find_split_rows(self, split: str) -> Rows:
        """The indices of the rows of `split`, ascending."""
        return np.flatnonzero(self.splits == SPLITS.index(split))


@contextmanager
def open_audited_rows(stored: StoredRepresentation) -> Iterator[AuditedRows]:
    """Copy the embeddings into a temporary file, so that they are never all in memory."""
    columns = []
    with TemporaryFile() as file:
        for split in (name for name in SPLITS if name in stored.splits):
            is_visible, start = stored.visibility(split).image, 0
            for block in stored.blocks(split):
                with wrap_temporary_file_errors():
                    file.write(block[is_visible[start : (start := start + len(block))]].data)
                    file.flush()
            overlap, row_count = stored.read_overlap(split), len(is_visible)
            split_columns = (
                stored.store.ids(split),
                np.full(row_count, SPLITS.index(split), np.int32),
                *stored.visible_labels(split),
                overlap.copy_group if overlap else np.full(row_count, UNKNOWN, np.int32),
                overlap.in_training if overlap else np.zeros(row_count, bool),
            )
            columns.append([column[is_visible] for column in split_columns])
        if not file.tell():
            raise PasError(f"Representation {stored.name!r} has no visible image to audit.")
        ids, splits, fine, coarse, groups, in_training = map(
            np.concatenate, zip(*columns, strict=True)
        )
        embeddings = np.asarray(np.memmap(file, np.float32, "r", shape=(len(ids), stored.width)))
        yield AuditedRows(
            embeddings, ids, splits, fine, coarse, groups, np.flatnonzero(in_training)
        )
