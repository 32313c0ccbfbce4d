"""Scores many runs, shot counts and class sets in one pass over the queries.

The queries are processed in blocks and the classes in tiles, so that a tile's similarities to a
block stay in the cache while every run reads them. Classes that belong to the same sets form a
cell. An argmax is kept per cell, and a set's prediction is the argmax over its cells.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from pas_eval.classifiers.classifier import Prototypes
from pas_eval.data.classes import Classes
from pas_eval.kernels.lanes import LANES
from pas_eval.kernels.nearest_prototype import (
    count_correct_by_segment,
    create_running_argmax,
    reduce_argmax,
    update_running_argmax,
)
from pas_eval.kernels.parallel import Executor
from pas_eval.kernels.sampling import Ints
from pas_eval.protocols.protocol import compute_half_weights, split_run_indices
from pas_eval.scoring.episodes import ReferenceSampler
from pas_eval.scoring.scores import Doubles, ScoreAccumulator
from pas_eval.scoring.search import MIN_CLASSES_FOR_SEARCH, search_prototypes
from pas_eval.scoring.span import Span, compute_unit_prototypes, stack_members
from pas_store.layout import Rows
from pas_store.representation import Floats

type _BlockClassifier = Callable[[Floats], list[Floats]]
"""Maps a block of queries to their running argmax at each shot count."""

type _Tile = tuple[Span, Ints, Ints]
"""The span of some classes, their indices, and the offset of each cell among them."""

QUERIES_PER_BLOCK = 256
ROWS_PER_TILE = 1536
RUNS_PER_CHUNK = 1024
_BYTES_PER_CHUNK = 256 << 20


class Sweep:
    """Scores all-way tasks on one representation.

    If `is_joint`, the classes of all `sets` compete for the queries of each. `fixed_classes` must
    form whole cells, and have the same members in every run, so they are scored only once.
    """

    def __init__(
        self,
        classes: Classes,
        sets: Mapping[str, Sequence[int]],
        prototypes: Prototypes,
        queries: Floats,
        executor: Executor,
        is_joint: bool = False,
        fixed_classes: Collection[int] = (),
    ) -> None:
        self._classes, self._prototypes, self._queries = classes, prototypes, queries
        self._executor, self._names = executor, list(sets)
        self._in_set = np.zeros((len(sets), len(classes)), np.bool_)
        for row, members in zip(self._in_set, sets.values(), strict=True):
            row[list(members)] = True
        self._members = np.flatnonzero(self._in_set.any(0))
        cell_sets, cells = np.unique(self._in_set[:, self._members], axis=1, return_inverse=True)
        self._cell_count, self._cell_by_class = cell_sets.shape[1], cells.ravel().astype(np.int32)
        self._cells_by_set = [np.flatnonzero(row | is_joint).astype(np.int32) for row in cell_sets]
        is_fixed = np.isin(self._members, list(fixed_classes))
        self._fixed, self._sampled = np.flatnonzero(is_fixed), np.flatnonzero(~is_fixed)

        sizes = np.array(classes.queries)[self._members]
        self._rows = np.flatnonzero(np.isin(classes.query_labels, self._members))
        # A segment is half of one class's queries. From here on, class indices refer to `_members`.
        self._segment_stops = np.cumsum(np.stack([(sizes + 1) // 2, sizes // 2], 1))
        self._weights = compute_half_weights(sizes).reshape(-1, 3)
        self._scored_class_counts = (self._in_set[:, self._members] & (sizes > 0)).sum(1)

    def count_correct(
        self, samplers: Sequence[ReferenceSampler], run_count: int, *, confusion: bool = False
    ) -> list[dict[str, ScoreAccumulator]]:
        """For each of `samplers`, count the correct predictions in each class set."""
        counts = [
            {
                name: ScoreAccumulator.create_empty(run_count, len(self._queries))
                for name in self._names
            }
            for _ in samplers
        ]
        block_count = -(-len(self._rows) // QUERIES_PER_BLOCK)
        # Equal blocks of complete panels.
        block_size = -(-len(self._rows) // (LANES * block_count)) * LANES
        for run_indices in split_run_indices(run_count, self._compute_chunk_size(samplers)):
            use_search = (
                run_count == 1
                and len(self._members) >= MIN_CLASSES_FOR_SEARCH
                and not self._prototypes.is_euclidean
            )
            prepare_blocks = self._prepare_search if use_search else self._prepare_kernel
            classify_block = prepare_blocks(samplers, run_indices)
            blocks = (
                slice(start, start + block_size) for start in range(0, len(self._rows), block_size)
            )
            count_block = partial(self._count_block, classify_block, confusion)
            for block_counts in self._executor.map(count_block, blocks):
                for sampler_index, name, by_run, rows, by_query, confusions in block_counts:
                    count = counts[sampler_index][name]
                    count.runs[run_indices[0] : run_indices[-1] + 1] += by_run
                    count.hits[rows] += by_query
                    count.confusion += confusions
        for name, members in zip(self._names, self._in_set, strict=True):
            for by_set in counts:
                by_set[name].attempts[members[self._classes.query_labels]] = run_count
        return counts

    def _compute_chunk_size(self, samplers: Sequence[ReferenceSampler]) -> int:
        """Return the runs per chunk that bound the memory of members and summed prototypes."""
        if not (sampled_classes := self._members[self._sampled].tolist()):
            return RUNS_PER_CHUNK
        prototypes, first_run = self._prototypes, np.zeros(1, np.int32)
        largest_class = max(sampled_classes, key=self._classes.references.__getitem__)
        bytes_per_class = sum(
            4 * (sampler(largest_class, first_run).size + prototypes.max_added_rows + 1)
            for sampler in samplers
        )
        # Tiles share no references. If they share a pool, each stores sums instead of a copy of it.
        tiles = self._iter_tiles(self._sampled, RUNS_PER_CHUNK * len(samplers))
        tile_classes = (self._members[tile].tolist() for tile in tiles)
        if sum(map(prototypes.count_candidate_rows, tile_classes)) > len(prototypes.rows):
            bytes_per_class += len(samplers) * prototypes.rows[0].nbytes
        return min(RUNS_PER_CHUNK, _BYTES_PER_CHUNK // (len(self._members) * bytes_per_class))

    def _iter_tiles(self, indices: Rows, prototypes_per_class: int) -> Iterator[Ints]:
        """Yield tiles of classes, sorted by cell. Siblings share a tile, and so NN-Ext's pool."""
        parents, stops, rows = self._classes.parents, [], 0
        for i, (c, next_class) in enumerate(pairwise(self._members[indices].tolist()), 1):
            rows += min(self._classes.references[c], prototypes_per_class)
            is_sibling = parents[c] is not None and parents[c] == parents[next_class]
            if rows >= ROWS_PER_TILE * (2 if is_sibling else 1):
                stops.append(i)
                rows = 0
        for tile in filter(len, np.split(indices.astype(np.int32), stops)):
            yield tile[np.argsort(self._cell_by_class[tile], kind="stable")]

    def _draw_members(self, sampler: ReferenceSampler, runs: Ints, tile: Ints) -> Ints:
        select_members = self._prototypes.select_members
        return stack_members(
            [select_members(c, runs, sampler(c, runs)) for c in self._members[tile].tolist()]
        )

    def _prepare_kernel(self, samplers: Sequence[ReferenceSampler], runs: Ints) -> _BlockClassifier:
        def prepare_tile(runs: Ints, tile: Ints) -> _Tile:
            span = Span.from_members(
                self._prototypes, [self._draw_members(sampler, runs, tile) for sampler in samplers]
            )
            cells = np.searchsorted(self._cell_by_class[tile], np.arange(self._cell_count + 1))
            return span, tile, cells.astype(np.int32)

        def prepare_tiles(indices: Rows, runs: Ints) -> list[_Tile]:
            tiles = self._iter_tiles(indices, len(runs) * len(samplers))
            return list(self._executor.map(partial(prepare_tile, runs), tiles))

        def score_tiles(
            tiles: list[_Tile], queries: Floats, running_argmax: list[Floats]
        ) -> list[Floats]:
            for span, tile, cells in tiles:
                similarity = span.compute_similarity(queries)
                for arguments, sampler_argmax in zip(
                    span.kernel_arguments, running_argmax, strict=True
                ):
                    update_running_argmax(similarity, *arguments, tile, cells, sampler_argmax)
            return running_argmax

        def classify_block(queries: Floats) -> list[Floats]:
            one_run = [create_running_argmax(self._cell_count, 1, len(queries)) for _ in samplers]
            score_tiles(fixed_tiles, queries, one_run)
            return score_tiles(sampled_tiles, queries, [a.repeat(len(runs), 2) for a in one_run])

        fixed_tiles = prepare_tiles(self._fixed, runs[:1])
        sampled_tiles = prepare_tiles(self._sampled, runs)
        return classify_block

    def _prepare_search(self, samplers: Sequence[ReferenceSampler], run: Ints) -> _BlockClassifier:
        def build_cell(sampler: ReferenceSampler, cell: int) -> tuple[Ints, Floats]:
            classes = np.flatnonzero(self._cell_by_class == cell).astype(np.int32)
            members = self._draw_members(sampler, run, classes)[0]
            return classes, compute_unit_prototypes(self._prototypes.rows, members)

        cells_by_sampler = [
            list(self._executor.map(partial(build_cell, sampler), range(self._cell_count)))
            for sampler in samplers
        ]
        return lambda queries: [search_prototypes(cells, queries) for cells in cells_by_sampler]

    def _count_block(
        self, classify_block: _BlockClassifier, confusion: bool, block: slice
    ) -> list[tuple[int, str, Doubles, Rows, Ints, list[tuple[Rows, Rows, Ints]]]]:
        """Return the contribution of one `block` of queries to each accumulator."""
        rows = self._rows[block]
        running_argmax = classify_block(self._queries[rows])
        stops = np.clip(self._segment_stops - block.start, 0, len(rows))
        starts = np.append(0, stops[:-1])
        block_counts = []
        for s, name in enumerate(self._names):
            segments = np.flatnonzero((stops > starts) & self._in_set[s, self._members].repeat(2))
            if not len(segments):
                continue
            bounds = np.stack([starts[segments], stops[segments]], 1).astype(np.int32)
            true_labels = (segments // 2).astype(np.int32)
            for sampler_index, sampler_argmax in enumerate(running_argmax):
                confusion_counts = np.zeros(
                    (len(segments) * confusion, len(self._members)), np.int32
                )
                by_run, by_query = count_correct_by_segment(
                    reduce_argmax(sampler_argmax, self._cells_by_set[s]),
                    bounds,
                    true_labels,
                    confusion_counts,
                )
                accuracy = by_run @ self._weights[segments] / self._scored_class_counts[s]
                indices, predicted = np.nonzero(confusion_counts)
                confusions = [
                    (
                        self._members[true_labels[indices]],
                        self._members[predicted],
                        confusion_counts[indices, predicted],
                    )
                ]
                block_counts.append(
                    (
                        sampler_index,
                        name,
                        accuracy,
                        rows,
                        by_query[: len(rows)],
                        confusions * confusion,
                    )
                )
        return block_counts
