"""The classes to score. Protocols depend only on these, so all representations share them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pas_store.layout import Rows
from pas_store.taxonomy import Labels


@dataclass(frozen=True)
class Classes:
    """The scored classes, indexed from 0. References and queries are sorted by class index."""

    names: tuple[str, ...]
    parents: tuple[str | None, ...]
    references: tuple[int, ...]
    """The number of references of each class."""
    queries: tuple[int, ...]
    sets: dict[str, tuple[int, ...]]
    """The class indices of each named set. Each set is a separate task."""

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def reference_starts(self) -> NDArray[np.int32]:
        """Class c has the references `starts[c]:starts[c + 1]`."""
        return np.cumsum([0, *self.references], dtype=np.int32)

    @cached_property
    def query_starts(self) -> NDArray[np.int32]:
        """Class c has the queries `starts[c]:starts[c + 1]`."""
        return np.cumsum([0, *self.queries], dtype=np.int32)

    @cached_property
    def query_labels(self) -> Labels:
        """The class of each query."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.queries)

    def count_queries(self, class_set: str) -> int:
        """Return the number of queries in `class_set`."""
        return sum(self.queries[c] for c in self.sets[class_set])

    def get_reference_rows(self, c: int) -> NDArray[np.int32]:
        """Return the reference indices of class `c`."""
        return np.arange(*self.reference_starts[c : c + 2], dtype=np.int32)

    def get_query_rows(self, c: int) -> NDArray[np.int32]:
        """Return the query indices of class `c`."""
        return np.arange(*self.query_starts[c : c + 2], dtype=np.int32)

    def compute_class_means(self, query_values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the mean of `query_values` per class, or NaN for a class without queries."""
        sums = np.bincount(self.query_labels, query_values, len(self))
        return sums / np.where(self.queries, self.queries, np.nan)

    def group_siblings(self, members: tuple[int, ...]) -> list[list[int]]:
        """Group the classes `members` by parent. A class without a parent is its own group."""
        sibling_groups: dict[str | int, list[int]] = {}
        for c in members:
            sibling_groups.setdefault(self.parents[c] or c, []).append(c)
        return list(sibling_groups.values())


def sort_rows_by_class(labels: Labels, *, split_halves: bool = False) -> Rows:
    """Return the indices of the non-negative `labels`, sorted by class.

    `split_halves` puts each class's even rows before its odd rows, so that its two halves have the
    same distribution even if adjacent rows are correlated.
    """
    rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels < 0) :]
    if not split_halves:
        return rows
    sorted_labels = labels[rows]
    position = np.arange(len(rows)) - np.searchsorted(sorted_labels, sorted_labels)
    return rows[np.argsort(2 * sorted_labels + position % 2, kind="stable")]


def rank_within_labels(labels: Labels) -> NDArray[np.intp]:
    """Return each row's index in a random order of the rows of its label."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks
