"""The common representation of a store and of in-memory arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.base_split import BaseSplit
from pas_eval.data.classes import Classes, sort_rows_by_class
from pas_store.layout import Rows, Strings
from pas_store.representation import Floats, Overlap
from pas_store.sealed import compute_digest
from pas_store.taxonomy import UNKNOWN, Labels
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class Pool:
    """Training images that a classifier may use, with the labels that were visible in training.

    Attributes:
        features: The (rows, width) embeddings.
        classes: Each row's base class index, or -1.
        parents: Each row's parent index, or -1.
    """

    features: Floats
    classes: Labels
    parents: Labels

    def take(self, rows: slice | NDArray[Any]) -> "Pool":
        """Return a subset of the pool.

        Args:
            rows: A slice, an index array or a boolean mask.
        """
        return Pool(self.features[rows], self.classes[rows], self.parents[rows])


@dataclass(frozen=True)
class Origin:
    """The metadata that an evaluation records for a representation."""

    name: str
    digest: str | None = None
    method: str | None = None
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    classifier: str | None = None
    shots: int | None = None
    """The classifier and the shot count that the representation was trained for, if any."""

    @property
    def seed_group_key(self) -> str | None:
        """A digest that is equal for representations that differ only in their training seed."""
        return None if self.seed is None else compute_digest([self.method, self.settings])


@dataclass(frozen=True)
class FeatureReader:
    """Reads one representation on demand, so that only one is in memory at a time."""

    origin: Origin
    read_embeddings: Callable[[str, bool], Floats]
    """Maps (split, raw) to the "reference" or "query" rows in stored order: raw or normalized."""
    iter_pools: Callable[[bool], Iterator[Pool]]
    """Maps `raw` to the base and coarse splits that exist: raw or normalized."""
    class_parents: Labels
    """The parent of each scored class, with the same indices as the pool's parents."""
    read_head: Callable[[], dict[str, NDArray[Any]]] = dict
    iter_blocks: Callable[[str, bool], Iterator[Floats]] | None = None
    width: int = 0
    """For embeddings on disk, `iter_blocks` yields `read_embeddings` in blocks of this width."""
    read_overlap: Callable[[], Mapping[str, Overlap]] = dict
    """Returns which references and queries were trained on or are copies; empty if none."""
    saw_withheld: bool = False
    """Whether training used the withheld fine labels of the coarse split."""
    base_class_indices: Labels | None = None
    """Each scored class's value in the `Pool.classes` of `iter_pools`, or -1. `None`: all -1."""
    read_base_split: Callable[[], BaseSplit | None] = lambda: None
    """Returns the rows of the first pool before any is hidden, or `None` without a base split."""

    def load_shuffled_pool(self, raw: bool) -> Pool:
        """Return all pool rows in a fixed random order, with their classes indexed from 0."""
        if not (parts := [vars(part).values() for part in self.iter_pools(raw)]):
            raise PasError(
                "This classifier requires a base or coarse split, but representation "
                f"{self.origin.name!r} has neither. Pass the store that has them as --pool."
            )
        features, classes, parents = map(np.concatenate, zip(*parts, strict=True))
        del parts
        order = np.random.default_rng(0).permutation(len(features))
        class_indices = np.unique(np.append(classes, UNKNOWN), return_inverse=True)[1][:-1] - 1
        return Pool(features, class_indices.astype(np.int32), parents).take(order)


@dataclass(frozen=True)
class EvaluationData:
    """One or more representations of the same labelled rows."""

    names: tuple[str, ...]
    parents: tuple[str | None, ...]
    sets: dict[str, tuple[int, ...]]
    labels: dict[str, Labels]
    """The class index (or -1) of each row of "reference" and, if present, "query"."""
    read_ids: Callable[[str], Strings]
    representations: list[FeatureReader]
    description: dict[str, Any] = field(default_factory=dict)
    pool_description: dict[str, Any] = field(default_factory=dict)
    """The store that was passed as --pool, with the digest of each representation's match."""
    holdout_fraction: float | None = None
    """The fraction of the base rows that `add_base_classes` made queries, if any."""
    unlabelled_queries: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    """The queries with no class. In `labels`, the classes that are not scored are -1 too."""

    def build_classes(self, one_pool: bool) -> Classes:
        """Count the rows per class. With `one_pool`, each row is both a reference and a query."""
        sizes = {
            split: np.bincount(labels[labels >= 0], minlength=len(self.names))
            for split, labels in self.labels.items()
        }
        if one_pool:
            sizes["reference"] = sizes["query"] = np.sum(list(sizes.values()), 0)
        elif "query" not in sizes:
            raise PasError(
                "The data has references but no queries. To draw both from the references, use "
                "n-way with --one-pool and --queries."
            )
        references, queries = (tuple(sizes[split].tolist()) for split in ("reference", "query"))
        return Classes(self.names, self.parents, references, queries, self.sets)

    def sort_column(
        self,
        read_column: Callable[[str], Any],
        one_pool: bool,
        map_function: Callable[..., Any] = map,
    ) -> tuple[Any, Any]:
        """Return a column's references and queries, sorted as `Classes` describes.

        `map_function` applies `read_column` to the splits, and may do so in parallel.
        """
        if one_pool:
            rows = sort_rows_by_class(np.concatenate(list(self.labels.values())))
            pooled = np.concatenate(list(map_function(read_column, self.labels)))[rows]
            return pooled, pooled
        references, queries = map_function(
            lambda split: read_column(split)[
                sort_rows_by_class(self.labels[split], split_halves=split == "query")
            ],
            ("reference", "query"),
        )
        return references, queries
