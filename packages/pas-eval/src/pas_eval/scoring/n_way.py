"""Scores one representation on the n-way protocol."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pas_eval.classifiers.fitted import LinearClassifier
from pas_eval.kernels.nearest_prototype import (
    count_correct_by_segment,
    create_running_argmax,
    reduce_argmax,
    update_running_argmax,
)
from pas_eval.kernels.parallel import Executor
from pas_eval.kernels.sampling import Ints
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.protocol import compute_half_weights, iter_class_positions
from pas_eval.scoring.episodes import EpisodeScorer, ReferenceSampler
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_eval.scoring.scores import ScoreAccumulator, Scores, Task
from pas_eval.scoring.span import Span, compute_inverse_norms
from pas_eval.scoring.sweep import QUERIES_PER_BLOCK
from pas_store.layout import Rows
from pas_store.representation import Floats


def score_n_way(
    protocol: NWay, prepared: PreparedClassifier, queries: Floats, executor: Executor
) -> dict[Task, Scores]:
    """Return the scores at each shot count."""
    scorer = EpisodeScorer(protocol, prepared, queries, executor)
    samplers = [partial(protocol.draw_references, shots=shots) for shots in protocol.shots]
    if protocol.queries is None and (prepared.uses_member_sums or _is_linear(protocol, scorer)):
        counts = _count_class_by_class(protocol, scorer, [*samplers])
    else:
        chunks = protocol.iter_chunks(protocol.max_queries_per_class)
        counts = scorer.count_correct(f"{protocol.ways}-way", samplers, protocol.runs, chunks)
    return {
        (protocol.class_set, shots): count.build_scores()
        for shots, count in zip(protocol.shots, counts, strict=True)
    }


def _is_linear(protocol: NWay, scorer: EpisodeScorer) -> bool:
    """Return whether the classifier is built in and fits one weight vector per class."""
    if scorer.prepared.pipeline.is_single_threaded:
        return False
    run = np.zeros(1, np.int32)
    task = protocol.draw_tasks(protocol.class_set, run)
    members = scorer.build_members(partial(protocol.draw_references, shots=1), run, task)
    return isinstance(scorer.prepared.fit_episodes(members, task, str), LinearClassifier)


def _count_class_by_class(
    protocol: NWay, scorer: EpisodeScorer, samplers: list[ReferenceSampler]
) -> list[ScoreAccumulator]:
    """Score each class's queries with one matrix product for all episodes that include it."""
    counts = [ScoreAccumulator.create_empty(protocol.runs, len(scorer.queries)) for _ in samplers]
    prepare_spans = (
        _prepare_sum_spans if scorer.prepared.uses_member_sums else _prepare_weight_spans
    )
    rows_per_class = (
        1 if scorer.prepared.uses_member_sums else 1 + len(samplers) * scorer.queries.shape[1] // 2
    )
    for runs, tasks in protocol.iter_chunks(rows_per_class):
        build_span = prepare_spans(
            scorer, [scorer.build_members(sampler, runs, tasks) for sampler in samplers], tasks
        )
        class_positions = list(iter_class_positions(tasks))
        class_hits = scorer.executor.map(partial(_count_class, scorer, build_span), class_positions)
        for (c, indices, _), hits in zip(class_positions, class_hits, strict=True):
            rows = protocol.classes.get_query_rows(c)
            weights = compute_half_weights(np.array([len(rows)]))[0] / protocol.ways
            for count, by_run, by_query in zip(counts, *hits, strict=True):
                count.runs[runs[indices]] += by_run @ weights
                count.hits[rows] += by_query
                count.attempts[rows] += len(indices)
    return counts


def _prepare_sum_spans(
    scorer: EpisodeScorer, members: list[Ints], tasks: Ints
) -> Callable[[Rows], Span]:
    prototypes, map_function = scorer.prepared.prototypes, scorer.executor.map
    compute_scales = partial(compute_inverse_norms, prototypes.rows)
    scales = [
        np.concatenate(list(map_function(compute_scales, np.array_split(indices, 16))))
        for indices in members
    ]
    return lambda runs: Span.from_members(
        prototypes, [m[runs] for m in members], [s[runs] for s in scales]
    )


def _prepare_weight_spans(
    scorer: EpisodeScorer, members: list[Ints], tasks: Ints
) -> Callable[[Rows], Span]:
    weights = np.empty((len(members), *tasks.shape, scorer.queries.shape[1]), np.float32)
    biases = np.zeros(weights.shape[:3], np.float32)

    def fit_batch(batch: tuple[int, slice]) -> None:
        sampler_index, indices = batch
        fitted = scorer.prepared.fit_episodes(members[sampler_index][indices], tasks[indices], str)
        assert isinstance(fitted, LinearClassifier)
        weights[batch] = fitted.weights
        if fitted.bias is not None:
            biases[batch] = fitted.bias[..., 0]

    batches = [
        (sampler_index, indices)
        for sampler_index, sampler_members in enumerate(members)
        for indices in scorer.split_batches(len(tasks), sampler_members[0].size, tasks.shape[1])
    ]
    list(scorer.executor.map(fit_batch, batches))
    return lambda runs: Span.from_weights(weights.take(runs, 1), biases.take(runs, 1))


def _count_class(
    scorer: EpisodeScorer,
    build_span: Callable[[Rows], Span],
    class_position: tuple[int, Rows, Rows],
) -> tuple[Ints, Ints]:
    """Count one class's hits: (shot counts, episodes, halves) and (shot counts, queries)."""
    c, runs, positions = class_position
    members = (span := build_span(runs)).members
    rows = scorer.protocol.classes.get_query_rows(c)
    by_run = np.zeros((len(members), len(runs), 2), np.int32)
    by_query = np.zeros((len(members), len(rows)), np.int32)
    class_indices = np.arange(members[0].shape[1], dtype=np.int32)
    one_cell, zeros = np.array([0, len(class_indices)], np.int32), np.zeros(2, np.int32)
    for block in np.split(
        np.arange(len(rows)), range(QUERIES_PER_BLOCK, len(rows), QUERIES_PER_BLOCK)
    ):
        similarity = span.compute_similarity(scorer.queries[rows[block]])
        middle = np.clip((len(rows) + 1) // 2 - block[0], 0, len(block))
        halves = np.array([[0, middle], [middle, len(block)]], np.int32)
        for i, arguments in enumerate(span.kernel_arguments):
            running_argmax = create_running_argmax(1, len(runs), len(block))
            update_running_argmax(similarity, *arguments, class_indices, one_cell, running_argmax)
            predictions = reduce_argmax(running_argmax, zeros[:1])
            predictions -= positions.astype(np.float32)[:, None]  # The true class is now 0.
            counts = count_correct_by_segment(
                predictions, halves, zeros, np.zeros((0, 0), np.int32)
            )
            by_run[i] += counts[0]
            by_query[i, block] = counts[1][: len(block)]
    return by_run, by_query
