"""The n-way protocol: each run draws `ways` classes, by default from a few parents."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from pas_eval.data.classes import Classes
from pas_eval.kernels.sampling import (
    Ints,
    derive_key,
    draw_from_parents,
    draw_uniforms,
    draw_without_replacement,
)
from pas_eval.kernels.sums import PADDING
from pas_eval.protocols.protocol import (
    Doubles,
    Protocol,
    QueryBatch,
    ShotCounts,
    Shots,
    iter_class_positions,
    resolve_shots,
    scatter_class_rows,
    split_run_indices,
)
from pas_store.utils.errors import PasError, check_range, get_registry_entry

MAX_WAYS = 1000
MAX_PARENTS = 50
_PAPER_PARENTS = 3
_ROWS_PER_CHUNK = 1 << 23

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class NWay(Protocol):
    """Draws `max_parents` parents with at least `ways` children in total, then the classes."""

    name: ClassVar[str] = "n-way"

    class_set: str
    ways: int
    max_parents: int | None
    queries: int | None
    """The number of queries per class, or `None` for all."""
    imbalance: float | None = None
    """The Dirichlet concentration that distributes a run's queries over its classes."""

    @classmethod
    def create(
        cls,
        classes: Classes,
        shots: ShotCounts,
        runs: int,
        seed: int,
        *,
        class_set: str,
        ways: int,
        max_parents: int | Literal["auto"] | None,
        queries: int | None,
        one_pool: bool,
        imbalance: float | None = None,
    ) -> Self:
        """Create the protocol, or raise `PasError` if `classes` cannot support it."""
        check_range("ways", ways, 2, MAX_WAYS)
        members = get_registry_entry("class set", class_set, classes.sets)
        if len(members) < ways:
            raise PasError(
                f"Class set {class_set!r} has {len(members)} classes, too few for --ways {ways}. "
                "Reduce --ways."
            )
        if (one_pool or imbalance is not None) and queries is None:
            option = "--one-pool" if one_pool else "--imbalance"
            raise PasError(f"{option} requires --queries, the number of queries per class.")
        if imbalance is not None and not 0.01 <= imbalance <= 1e6:
            raise PasError(f"--imbalance must be between 0.01 and 1,000,000, not {imbalance}.")
        if queries is not None:
            check_range("queries", queries, 1, 1_000_000)
        smallest_class = min(members, key=classes.queries.__getitem__)
        required_count = (queries or 1) * (ways if imbalance else 1)
        if classes.queries[smallest_class] < required_count:
            raise PasError(
                f"Class {classes.names[smallest_class]!r} has {classes.queries[smallest_class]} "
                f"queries, but a task {'may need' if imbalance else 'needs'} {required_count}. Add "
                "queries, or reduce --queries."
            )
        reserved_count = required_count * one_pool
        reference_counts = {
            classes.names[c]: classes.references[c] - reserved_count for c in members
        }
        counts = resolve_shots(
            shots, (1, 5), reference_counts, f" after reserving {reserved_count} queries" * one_pool
        )
        if "all" in counts:
            raise PasError("--shots must be integers for n-way, not 'all'. For 'all', use all-way.")
        limit = _resolve_parent_limit(classes, class_set, ways, max_parents)
        return cls(
            classes,
            counts,
            runs,
            seed,
            class_set,
            ways,
            limit,
            queries,
            imbalance,
            one_pool=one_pool,
        )

    def compute_chance(self, class_set: str) -> float:
        return 100 / self.ways

    def draw_tasks(self, class_set: str, runs: Ints) -> Ints:
        key, members = derive_key(self.seed, "classes"), self.classes.sets[class_set]
        if self.max_parents is None:
            return np.sort(
                draw_without_replacement(key, runs, np.array(members, np.int32), self.ways)
            )
        return np.sort(draw_from_parents(key, runs, *self._parent_sampling_tables))

    def iter_chunks(self, rows_per_class: int = 1) -> Iterator[tuple[Ints, Ints]]:
        """Yield (run indices, tasks) in chunks of bounded size."""
        max_count = min(65_536, _ROWS_PER_CHUNK // rows_per_class) // self.ways
        return (
            (runs, self.draw_tasks(self.class_set, runs))
            for runs in split_run_indices(self.runs, max_count)
        )

    def iter_class_runs(self, class_set: str) -> Iterator[tuple[int, Ints]]:
        for runs, tasks in self.iter_chunks():
            yield from ((c, runs[indices]) for c, indices, _ in iter_class_positions(tasks))

    @property
    def max_queries_per_class(self) -> int:
        """The maximum number of queries of one class in a run."""
        if self.queries is None:
            return max(self.classes.queries)
        return self.queries * (self.ways if self.imbalance else 1)

    def iter_query_batches(self, runs: Ints, tasks: Ints) -> Iterator[QueryBatch]:
        parts = (
            (indices, positions, self._select_query_rows(c, runs[indices]))
            for c, indices, positions in iter_class_positions(tasks)
        )
        rows = scatter_class_rows(tasks.shape, parts)
        if self.imbalance:
            rows[np.arange(rows.shape[2]) >= self._draw_query_counts(runs)[..., None]] = PADDING
        counts = (rows != PADDING).sum(2, np.int32)
        for _, indices, _ in iter_class_positions(counts.sum(1, np.int32, keepdims=True)):
            query_rows = rows[indices]
            yield QueryBatch(
                indices,
                query_rows[query_rows != PADDING].reshape(len(indices), -1),
                counts[indices],
            )

    def compute_weights(self, counts: Ints) -> Doubles:
        """With `imbalance`, a class may have no queries, so weight all queries equally."""
        if not self.imbalance:
            return super().compute_weights(counts)
        halves = np.stack([(counts + 1) // 2, counts // 2], -1).sum(-2, keepdims=True)
        weights = np.zeros((*counts.shape, 2, 3))
        weights[..., 0] = 1 / halves.sum(-1, keepdims=True)
        weights[..., [0, 1], [1, 2]] = 1 / np.maximum(halves, 1)
        return weights

    def draw_references(self, c: int, runs: Ints, shots: Shots) -> Ints:
        if not self.one_pool:
            return super().draw_references(c, runs, shots)
        return self._draw_queries(c, runs, self.max_queries_per_class + int(shots))[
            :, self.max_queries_per_class :
        ]

    def _select_query_rows(self, c: int, runs: Ints) -> Ints:
        if self.queries is None:
            return self.classes.get_query_rows(c)[None]
        return self._draw_queries(c, runs, self.max_queries_per_class)

    def _draw_queries(self, c: int, runs: Ints, count: int) -> Ints:
        return draw_without_replacement(
            derive_key(self.seed, "queries", c), runs, self.classes.get_query_rows(c), count
        )

    def _draw_query_counts(self, runs: Ints) -> Ints:
        """Draw (runs, ways) query counts in Dirichlet proportions: normalized gamma variates."""
        from scipy.special import gammaincinv

        probabilities = draw_uniforms(derive_key(self.seed, "imbalance"), runs, self.ways)
        totals = np.cumsum(gammaincinv(self.imbalance, probabilities) + 1e-300, 1)
        stops = np.rint(totals / totals[:, -1:] * self.max_queries_per_class).astype(np.int32)
        counts: Ints = np.diff(stops, prepend=np.int32(0))
        return counts

    @cached_property
    def _parent_sampling_tables(self) -> tuple[Ints, Ints, NDArray[np.float64]]:
        """The `children`, `starts` and `probabilities` arguments of `draw_from_parents`."""
        assert self.max_parents is not None
        sibling_groups = self.classes.group_siblings(self.classes.sets[self.class_set])
        parent_counts = np.arange(1, self.max_parents + 1)[:, None]
        missing_counts = np.arange(self.ways + 1)
        probabilities = np.zeros((len(sibling_groups) + 1, self.max_parents + 1, self.ways + 1))
        probabilities[:, 0, 0] = 1
        for p in reversed(range(len(sibling_groups))):
            include_probability = np.minimum(parent_counts / (len(sibling_groups) - p), 1)
            if_included = probabilities[p + 1, :-1][
                :, np.maximum(missing_counts - len(sibling_groups[p]), 0)
            ]
            probabilities[p, 1:] = (
                include_probability * if_included
                + (1 - include_probability) * probabilities[p + 1, 1:]
            )
        starts = np.cumsum([0, *map(len, sibling_groups)], dtype=np.int32)
        return np.concatenate(sibling_groups, dtype=np.int32), starts, probabilities


def _resolve_parent_limit(
    classes: Classes, class_set: str, ways: int, limit: int | Literal["auto"] | None
) -> int | None:
    """Return the parent limit, or `None` if it excludes no task."""
    members = classes.sets[class_set]
    if limit is None:
        return None
    if all(classes.parents[c] is None for c in members):
        if limit != "auto":
            raise PasError(
                f"--max-parents is {limit}, but the classes have no parents. Pass --max-parents "
                "none."
            )
        _log.warning("The classes have no parents, so tasks are drawn with no parent limit.")
        return None
    limit = _PAPER_PARENTS if limit == "auto" else limit
    sizes = sorted(map(len, classes.group_siblings(members)), reverse=True)
    if limit >= min(ways, len(sizes)):
        return None
    check_range("max parents", limit, 1, MAX_PARENTS)
    if sum(sizes[:limit]) < ways:
        raise PasError(
            f"No {limit} parents have {ways} {class_set} classes in total; the maximum is "
            f"{sum(sizes[:limit])}. Reduce --ways, or increase --max-parents or set it to none."
        )
    return limit
