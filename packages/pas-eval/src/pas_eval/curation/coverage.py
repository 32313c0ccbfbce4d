"""Selects the images that best cover each parent's coarse images.

Rows are centred on their parent and averaged with their neighbours. Greedy facility location
divides the budget among the parents, and k-means then moves each choice to the centre of its
cluster, as in TypiClust (Hacohen et al. 2022). Annotated images count as chosen already.
"""

import heapq
import math

import numpy as np
from numpy.typing import NDArray

from pas_eval.classifiers.whitening import sum_by_class
from pas_eval.curation.coarse_images import CoarseImages
from pas_eval.curation.neighbourhoods import average_neighbours, find_neighbours
from pas_eval.kernels.norms import normalize_rows
from pas_eval.kernels.parallel import Executor
from pas_store.layout import Rows
from pas_store.representation import Floats

_NEIGHBOUR_COUNT, _ITERATION_COUNT = 10, 10
_SHARPNESS = 2
# A parent's sample has from 100 to 1,500 rows, and more only for a large budget.
_TOTAL_SAMPLE_SIZE, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 60_000, 100, 1500
_MIN_ROWS_PER_LABEL = 2


class _ParentCoverage:
    """A sample of one parent's rows, whose first `fixed_count` are annotated."""

    def __init__(self, rows: Rows, features: Floats, fixed_count: int) -> None:
        self.rows, self.fixed_count = rows, fixed_count
        centred = normalize_rows(features - features.mean(0))
        neighbours = find_neighbours(centred, centred, 1 + min(_NEIGHBOUR_COUNT, len(rows) // 8))
        self._points = average_neighbours(centred, neighbours)
        self.order: list[int] = []
        self.gains: list[float] = []

    def rank_candidates(self, count: int) -> None:
        """Fill `order` and `gains` with up to `count` greedy choices. Gains only ever decrease."""
        similarities = np.exp(_SHARPNESS * (self._points @ self._points.T - 1))
        coverage = similarities[: self.fixed_count].max(0, initial=0)
        gains = np.maximum(similarities - coverage, 0).sum(1)
        heap = sorted((-float(gains[row]), row) for row in range(self.fixed_count, len(gains)))
        while heap and len(self.order) < count:
            _, row = heapq.heappop(heap)
            gain = float(np.maximum(similarities[row] - coverage, 0).sum())
            if heap and gain < -heap[0][0] * (1 - 1e-6):
                heapq.heappush(heap, (-gain, row))
                continue
            coverage = np.maximum(coverage, similarities[row])
            self.order.append(row)
            self.gains.append(gain / len(self.rows))

    def select_rows(self, count: int) -> Rows:
        """The rows nearest to `count` k-means centres, beside the fixed ones."""
        points, fixed_count = self._points, self.fixed_count
        seeds = np.array([*range(fixed_count), *self.order[:count]])
        centres = points[seeds]
        for _ in range(_ITERATION_COUNT):
            assignments = (points @ centres.T).argmax(1).astype(np.int32)
            assignments[seeds] = np.arange(len(seeds))  # No cluster is empty, so no row repeats.
            sums = sum_by_class(points, assignments, len(seeds))[0]
            centres[fixed_count:] = normalize_rows(sums[fixed_count:])
        order = np.lexsort((-np.vecdot(points, centres[assignments]), assignments))
        rows: Rows = self.rows[
            order[np.searchsorted(assignments[order], range(fixed_count, len(seeds)))]
        ]
        return rows


class Selector:
    """Selects among the coarse `images`, for any budget up to `max_budget`.

    `is_annotated` rows have a class. `is_candidate` rows may be selected.
    """

    def __init__(
        self,
        images: CoarseImages,
        is_candidate: NDArray[np.bool_],
        is_annotated: NDArray[np.bool_],
        max_budget: int,
        seed: int,
        executor: Executor,
    ) -> None:
        rows_by_parent = images.group_by_parent()
        sample_size = min(
            max(_TOTAL_SAMPLE_SIZE // len(rows_by_parent), _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE
        )
        labels_per_row = max_budget / max(int(is_candidate.sum()), 1)

        def cover_parent(rows: Rows) -> tuple[_ParentCoverage, int]:
            fixed, candidates = rows[is_annotated[rows]], rows[is_candidate[rows]]
            size = max(
                sample_size, math.ceil(_MIN_ROWS_PER_LABEL * labels_per_row * len(candidates))
            )
            sample = np.concatenate(
                [fixed, np.random.default_rng(seed).permutation(candidates)[:size]]
            )
            coverage = _ParentCoverage(sample, images.rows[sample], len(fixed))
            coverage.rank_candidates(max_budget)
            return coverage, len(fixed) + len(candidates)

        parts = [rows for rows in rows_by_parent.values() if is_candidate[rows].any()]
        self._executor, self._parents, priorities = executor, [], []
        for index, (coverage, size) in enumerate(executor.map(cover_parent, parts)):
            self._parents.append(coverage)
            # A parent with no label comes first. A larger one gets more, but not in proportion.
            priorities += [
                (bool(rank or coverage.fixed_count), -gain * size**0.5, index)
                for rank, gain in enumerate(coverage.gains)
            ]
        self._parent_order = [index for *_, index in sorted(priorities)]

    def select_rows(self, budget: int) -> Rows:
        """Up to `budget` distinct rows, grouped by parent."""
        counts = np.bincount(np.array(self._parent_order[:budget], np.intp)).tolist()
        tasks = [
            (parent, count) for parent, count in zip(self._parents, counts, strict=False) if count
        ]
        parts = self._executor.map(lambda task: task[0].select_rows(task[1]), tasks)
        return np.concatenate([np.empty(0, np.intp), *parts])
