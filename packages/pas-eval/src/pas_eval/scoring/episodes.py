"""Scores batches of episodes, for the classifiers and protocols that `Sweep` cannot score.

A classifier receives an episode's queries shuffled, and its predictions are sorted by class again.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from pas_eval.kernels.nearest_prototype import (
    count_correct_by_class,
    gather_columns,
    scatter_columns,
)
from pas_eval.kernels.parallel import Executor
from pas_eval.kernels.sampling import Ints, derive_key, draw_without_replacement
from pas_eval.protocols.protocol import (
    Protocol,
    QueryBatch,
    iter_class_positions,
    scatter_class_rows,
)
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_eval.scoring.scores import ScoreAccumulator
from pas_store.layout import Rows
from pas_store.representation import Floats

type ReferenceSampler = Callable[[int, Ints], Ints]
"""Maps a class and run indices to their (runs, shots) reference indices."""

_BYTES_PER_BATCH = 6 << 20
_MAX_PREDICTIONS_PER_BATCH = 1 << 22
_LOG_INTERVAL_SECONDS = 15

_log = logging.getLogger("pas_eval")


@dataclass(frozen=True)
class EpisodeScorer:
    """Scores one prepared classifier on the episodes of one protocol."""

    protocol: Protocol
    prepared: PreparedClassifier
    queries: Floats
    executor: Executor

    def count_correct(
        self,
        title: str,
        samplers: Sequence[ReferenceSampler],
        run_count: int,
        chunks: Iterable[tuple[Ints, Ints]],
        confusion: bool = False,
        class_masks: Sequence[NDArray[np.bool_] | bool] = (True,),
    ) -> list[ScoreAccumulator]:
        """For each of `samplers`, count the correct predictions in all (runs, tasks) `chunks`.

        Each of `class_masks` selects classes of a task, and gets 3 columns of the runs' scores.
        """
        counts = [
            ScoreAccumulator.create_empty(run_count, len(self.queries), len(class_masks))
            for _ in samplers
        ]
        attempts = counts[0].attempts
        for run_indices, tasks in chunks:
            class_count = tasks.shape[1]
            confusions = np.zeros((len(samplers), class_count * class_count * confusion), np.int64)
            for query_batch, predictions in self.predict_episodes(
                title, samplers, run_indices, tasks
            ):
                indices, rows = run_indices[query_batch.episodes], query_batch.rows
                weights = np.concatenate(
                    [self.protocol.compute_weights(query_batch.counts * m) for m in class_masks], -1
                )
                weights = weights.reshape(len(rows), -1, weights.shape[-1])
                np.add.at(attempts, rows.ravel(), len(indices) // len(rows))
                for count, predicted, cells in zip(counts, predictions, confusions, strict=True):
                    correct = count_correct_by_class(
                        predicted, rows, query_batch.counts, count.hits
                    )
                    count.runs[indices] = (correct.reshape(len(indices), 1, -1) @ weights)[:, 0]
                    if confusion:  # Only for all-way, where all tasks are equal.
                        true_labels = np.arange(class_count).repeat(query_batch.counts[0])
                        np.add.at(cells, (true_labels * class_count + predicted).ravel(), 1)
            for count, cells in zip(counts, confusions, strict=True):
                true_labels, predicted = np.divmod(
                    nonzero_cells := np.flatnonzero(cells), class_count
                )
                count.confusion.append(
                    (tasks[0, true_labels], tasks[0, predicted], cells[nonzero_cells])
                )
                count.attempts = attempts
        return counts

    def predict_episodes(
        self, title: str, samplers: Sequence[ReferenceSampler], runs: Ints, tasks: Ints
    ) -> Iterator[tuple[QueryBatch, list[Ints]]]:
        """Yield query batches of `runs`, with (episodes, queries) predictions for each sampler."""
        members = [self.build_members(sampler, runs, tasks) for sampler in samplers]
        completed_count, last_log_time = 0, time.monotonic()
        for query_batch in _split_query_batches(self.protocol.iter_query_batches(runs, tasks)):
            indices, rows = query_batch.episodes, query_batch.rows
            run_indices, query_count = runs[indices], rows.shape[1]
            keys = run_indices[:1] * 0 if query_batch.is_shared else run_indices
            permutation = draw_without_replacement(
                derive_key(self.protocol.seed, "order"),
                keys,
                np.arange(query_count, dtype="i4"),
                query_count,
            )
            order = scatter_columns(rows, permutation)
            batches = self.predict_batches(
                title, run_indices, tasks[indices], [m[indices] for m in members], order
            )
            batch_predictions = []
            for batch in batches:
                batch_predictions.append(batch)
                completed_count += len(batch[0])
                if time.monotonic() > last_log_time + _LOG_INTERVAL_SECONDS:
                    last_log_time, name = time.monotonic(), self.prepared.classifier.name
                    _log.warning(f"{name}, {title}: {runs[0] + completed_count:,} runs completed")
            by_sampler = map(np.concatenate, zip(*batch_predictions, strict=True))
            yield query_batch, [gather_columns(shuffled, permutation) for shuffled in by_sampler]

    def build_members(self, sampler: ReferenceSampler, runs: Ints, tasks: Ints) -> Ints:
        """Return padded (runs, classes, k) indices into the prepared classifier's rows."""

        def select_class_members(
            class_positions: tuple[int, Rows, Rows],
        ) -> tuple[Rows, Rows, Ints]:
            c, indices, positions = class_positions
            references = sampler(c, runs[indices])
            members = self.prepared.prototypes.select_members(c, runs[indices], references)
            return indices, positions, members

        is_extended = (
            len(self.prepared.prototypes.rows) > self.protocol.classes.reference_starts[-1]
        )
        map_function = self.executor.map if is_extended else map
        return scatter_class_rows(
            tasks.shape, map_function(select_class_members, iter_class_positions(tasks))
        )

    def split_batches(self, run_count: int, row_count: int, class_count: int) -> list[slice]:
        """Split the runs into batches that fit in the cache, at `row_count` rows per episode."""
        bytes_per_row = max(self.queries[0].nbytes, 8 * class_count)
        batch_size = 1 + _BYTES_PER_BATCH // ((row_count + class_count) * bytes_per_row)
        return [slice(start, start + batch_size) for start in range(0, run_count, batch_size)]

    def predict_batches(
        self, title: str, runs: Ints, tasks: Ints, members: list[Ints], rows: Ints
    ) -> Iterator[list[Ints]]:
        """Yield predictions for the queries `rows`, which broadcast if they have one episode."""
        shared_queries = self.queries.take(rows, axis=0) if len(rows) == 1 else None
        holds_queries = shared_queries is None or bool(self.prepared.classifier.transductive)
        rows_per_episode = (
            max(sampler_members[0].size for sampler_members in members)
            + rows.shape[1] * holds_queries
        )
        batches = self.split_batches(len(runs), rows_per_episode, tasks.shape[1])

        def gather_queries(batch: slice) -> Floats:
            return (
                self.queries.take(rows[batch], axis=0) if shared_queries is None else shared_queries
            )

        def predict_batch(batch: slice, queries: Floats) -> list[Ints]:
            describers = [
                partial(self._describe_episode, title, runs[batch], sampler_members)
                for sampler_members in members
            ]
            fitted = map(
                self.prepared.fit_episodes,
                (m[batch] for m in members),
                repeat(tasks[batch]),
                describers,
            )
            return [classifier.predict_classes(queries) for classifier in fitted]

        if self.prepared.pipeline.is_single_threaded:
            # Gathering queries occupies another core, and their products are too small for BLAS
            # threads.
            with nullcontext() if shared_queries is None else self.executor.enable_blas_threads():
                yield from map(
                    predict_batch, batches, self.executor.map(gather_queries, batches, prefetch=1)
                )
        else:
            yield from self.executor.map(
                lambda batch: predict_batch(batch, gather_queries(batch)), batches
            )

    def _describe_episode(self, title: str, runs: Ints, members: Ints, episode: int) -> str:
        shots = f"{members.shape[2]}-shot" if members[0].min() >= 0 else "unequal shots"
        return f"it had run {runs[episode]} of {self.prepared.representation!r} ({title}, {shots})"


def _split_query_batches(groups: Iterable[QueryBatch]) -> Iterator[QueryBatch]:
    """Split batches with shared queries, whose predictions would otherwise use too much memory."""
    for group in groups:
        prediction_count = len(group.episodes) * group.rows.shape[1] * group.is_shared
        for indices in np.array_split(
            group.episodes,
            min(1 + prediction_count // _MAX_PREDICTIONS_PER_BATCH, len(group.episodes)),
        ):
            yield replace(group, episodes=indices)
