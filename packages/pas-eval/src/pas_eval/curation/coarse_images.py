"""Reads a representation's coarse images one parent at a time, with no withheld label."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np

from pas_eval.classifiers.whitening import check_width, fit_whitenings
from pas_eval.data.evaluation_data import Pool
from pas_eval.kernels.norms import normalize_rows
from pas_eval.prediction.catalog.enrolled import LabelledRows
from pas_eval.prediction.catalog.sources import read_labelled_rows
from pas_store.layout import Rows, Strings
from pas_store.reader import StoredRepresentation
from pas_store.representation import Floats
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError

_MAX_BASE_ROWS_PER_CLASS = 200


@dataclass(frozen=True)
class CoarseImages:
    """The coarse split and a sample of the base split, whitened by the base classes."""

    stored: StoredRepresentation
    ids: Strings
    parents: Labels
    """Each coarse row's node in the store's taxonomy, or -1."""
    rows: Floats
    """Unit-length and memory-mapped."""
    base: LabelledRows
    base_ids: Strings

    def group_by_parent(self) -> dict[int, Rows]:
        """The indices of each parent's coarse rows, ascending."""
        order = np.argsort(self.parents, kind="stable")
        parents, starts = np.unique(self.parents[order], return_index=True)
        return dict(zip(parents.tolist(), np.split(order, starts[1:]), strict=True))

    def get_parent_name(self, parent: int) -> str:
        """The display name of an entry of `parents`, or "" for -1."""
        return "" if parent == UNKNOWN else self.stored.store.taxonomy.names[parent]

    def find_base_rows(self, parent: int) -> Rows:
        """The rows of `base` whose class is below `parent`. For -1, all of them."""
        path = self.stored.store.taxonomy.path(parent)
        return np.flatnonzero(
            self.base.find_rows({p for p in self.base.paths if p[: len(path)] == path})
        )


@contextmanager
def open_coarse_images(stored: StoredRepresentation) -> Iterator[CoarseImages]:
    """Whiten the coarse split into a temporary file, so that it is never all in memory."""
    store = stored.store
    if "coarse" not in stored.splits:
        raise PasError(
            f"{store.path} has no coarse images. Add them with `pas-train embed --coarse-data "
            "DIRECTORY`, or import rows of the split coarse."
        )
    check_width(stored.width, "This command")
    ids = store.ids("coarse")
    base, base_ids = LabelledRows.create_empty(stored.width), ids[:0]
    if "base" in stored.splits:
        labels = stored.visible_labels("base")[0]
        base, base_rows = read_labelled_rows(stored, "base", labels, _MAX_BASE_ROWS_PER_CLASS)
        base_ids = store.ids("base")[base_rows]
    pool = Pool(base.rows, base.labels, base.labels)
    whiten = next(fit_whitenings(pool, 1)) if len(base) else normalize_rows
    visible = stored.visibility("coarse")
    parents = np.where(visible.coarse, store.coarse("coarse"), UNKNOWN)
    with TemporaryFile() as file:
        for block in stored.blocks("coarse"):
            file.write(whiten(block).astype(np.float32).data)
        file.flush()
        rows = np.asarray(np.memmap(file, np.float32, "r", shape=(len(parents), stored.width)))
        base = LabelledRows(base.paths, whiten(base.rows), base.labels)
        yield CoarseImages(stored, ids, parents, rows, base, base_ids)
