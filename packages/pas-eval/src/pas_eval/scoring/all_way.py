"""Scores one representation on the all-way protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pas_eval.classifiers.knn import KNN
from pas_eval.data.base_classes import BASE, HARMONIC, NOVEL
from pas_eval.kernels.nearest_prototype import compute_one_shot_probabilities
from pas_eval.kernels.parallel import Executor
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.protocol import Shots, split_run_indices
from pas_eval.protocols.with_base import AllWayWithBase
from pas_eval.scoring.breakdown import Breakdown, compute_breakdown
from pas_eval.scoring.episodes import EpisodeScorer, ReferenceSampler
from pas_eval.scoring.harmonic import compute_harmonic_scores
from pas_eval.scoring.neighbour_lists import NeighbourListScorer
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from pas_eval.scoring.scores import Doubles, ScoreAccumulator, Scores, Task
from pas_eval.scoring.sweep import Sweep
from pas_store.representation import Floats

_MIN_HALF_RUNS, _MAX_HALF_RUNS = 32, 1000
_HALF_RUN_PREDICTIONS = 32 * 7200
_MEMBERS_PER_CHUNK = 1 << 20
_SIMILARITIES_PER_BLOCK = 1 << 23


def score_all_way(
    protocol: AllWay,
    prepared: PreparedClassifier,
    queries: Floats,
    executor: Executor,
    *,
    halves: bool,
    exact: bool,
    breakdown: bool,
) -> tuple[dict[Task, Scores], dict[Task, Breakdown]]:
    """Return the scores of each class set and shot count and, with `breakdown`, the breakdowns."""
    classes, prototypes = protocol.classes, prepared.prototypes
    is_joint = isinstance(protocol, AllWayWithBase)

    def create_scorer(
        sets: Mapping[str, Sequence[int]], is_random: bool = prototypes.is_random
    ) -> Sweep | _PerSetScorer:
        if prepared.uses_member_sums:
            fixed_classes = () if is_random else protocol.fixed_classes
            return Sweep(classes, sets, prototypes, queries, executor, is_joint, fixed_classes)
        scorer_type = NeighbourListScorer if isinstance(prepared.classifier, KNN) else EpisodeScorer
        return _PerSetScorer(scorer_type(protocol, prepared, queries, executor), sets, is_joint)

    scorer = create_scorer(protocol.scored_sets)
    counts = _count_by_task(protocol, scorer, prototypes.is_random, breakdown)
    scores = {task: count.build_scores() for task, count in counts.items()}

    breakdowns = {}
    if breakdown:
        among_siblings = {task: np.full(len(queries), np.nan) for task in scores}
        for sibling_group in classes.group_siblings(tuple(range(len(classes)))):
            if sets := _restrict_sets(protocol, sibling_group):
                sibling_counts = _count_by_task(protocol, create_scorer(sets), prototypes.is_random)
                for task, count in sibling_counts.items():
                    is_scored = count.attempts > 0
                    among_siblings[task][is_scored] = count.hits[is_scored] / len(count.runs)
        breakdowns = {
            task: compute_breakdown(
                classes,
                task[0],
                protocol.get_competitors(task[0]),
                count.confusion,
                among_siblings[task],
            )
            for task, count in counts.items()
        }

    if is_joint and prepared.uses_member_sums:
        scorer = create_scorer(protocol.scored_sets, is_random=True)  # Halves differ between runs.
    if halves and (all_shot_tasks := [task for task in scores if protocol.is_all_shot(task[1])]):
        # Fewer queries make each run noisier, and cheaper.
        run_count = min(_HALF_RUN_PREDICTIONS // len(queries), _MAX_HALF_RUNS, protocol.runs)
        (half_counts,) = scorer.count_correct(
            [protocol.draw_half_references], max(run_count, _MIN_HALF_RUNS)
        )
        scores |= {
            task: replace(scores[task], halves=half_counts[task[0]].runs) for task in all_shot_tasks
        }
    if exact:
        probabilities = _compute_exact_probabilities(protocol, prototypes.rows, queries, executor)
        for name, set_probabilities in zip(classes.sets, probabilities, strict=True):
            sampled = scores[name, 1]
            mean = np.nanmean(
                classes.compute_class_means(set_probabilities)[list(classes.sets[name])]
            )
            scores[name, 1] = replace(
                sampled, hits=set_probabilities * sampled.attempts, exact=float(mean)
            )
    if isinstance(protocol, AllWayWithBase):
        for shots in protocol.shots:
            if halves and not protocol.is_all_shot(shots):
                sampler = partial(protocol.draw_half_base_references, shots=shots)
                for name, count in scorer.count_correct([sampler], _MIN_HALF_RUNS)[0].items():
                    scores[name, shots] = replace(scores[name, shots], halves=count.runs)
            scores[HARMONIC, shots] = compute_harmonic_scores(
                classes, scores[BASE, shots], scores[NOVEL, shots]
            )
    return scores, breakdowns


def _restrict_sets(protocol: AllWay, siblings: list[int]) -> dict[str, list[int]]:
    """Return the part of each class set among `siblings`, if its task has queries and 2 classes."""
    sets = {}
    for name, members in protocol.scored_sets.items():
        competitors = set(siblings).intersection(protocol.get_competitors(name))
        if len(competitors) > 1 and any(protocol.classes.queries[c] for c in competitors):
            sets[name] = sorted(competitors.intersection(members))
    return sets


@dataclass(frozen=True)
class _PerSetScorer:
    """A `Sweep` substitute for classifiers whose class scores depend on the other classes."""

    episodes: EpisodeScorer
    sets: Mapping[str, Sequence[int]]
    is_joint: bool
    """Whether the classes of all `sets` form one task, whose queries are classified together."""

    def count_correct(
        self, samplers: Sequence[ReferenceSampler], run_count: int, *, confusion: bool = False
    ) -> list[dict[str, ScoreAccumulator]]:
        counts: list[dict[str, ScoreAccumulator]] = [{} for _ in samplers]
        classes = self.episodes.protocol.classes
        for task_names in [list(self.sets)] if self.is_joint else [[name] for name in self.sets]:
            task = np.array(sorted(c for name in task_names for c in self.sets[name]), np.int32)
            largest_class = max(task.tolist(), key=classes.references.__getitem__)
            names = [n for n in task_names if any(classes.queries[c] for c in self.sets[n])]
            class_masks = [np.isin(task, self.sets[name]) for name in names]
            for counts_by_set, sampler in zip(counts, samplers, strict=True):
                members_per_run = len(task) * sampler(largest_class, task[:1]).size
                run_chunks = split_run_indices(run_count, _MEMBERS_PER_CHUNK // members_per_run)
                chunks = ((indices, np.tile(task, (len(indices), 1))) for indices in run_chunks)
                (count,) = self.episodes.count_correct(
                    " and ".join(names), [sampler], run_count, chunks, confusion, class_masks
                )
                for index, name in enumerate(names):
                    query_mask = np.isin(classes.query_labels, self.sets[name])
                    counts_by_set[name] = count.select_set(index, query_mask)
        return counts


def _count_by_task(
    protocol: AllWay, scorer: Sweep | _PerSetScorer, is_random: bool, confusion: bool = False
) -> dict[Task, ScoreAccumulator]:
    """Score all sampled shot counts in one sweep, and the deterministic ones in a single run."""
    shots_by_run_count: dict[int, list[Shots]] = {}
    for shots in protocol.shots:
        run_count = 1 if protocol.is_all_shot(shots) and not is_random else protocol.runs
        shots_by_run_count.setdefault(run_count, []).append(shots)
    counts: dict[Task, ScoreAccumulator] = {}
    for run_count, shot_counts in shots_by_run_count.items():
        samplers = [partial(protocol.draw_references, shots=shots) for shots in shot_counts]
        for shots, sets in zip(
            shot_counts, scorer.count_correct(samplers, run_count, confusion=confusion), strict=True
        ):
            counts |= {(name, shots): count for name, count in sets.items()}
    return counts


def _compute_exact_probabilities(
    protocol: AllWay, references: Floats, queries: Floats, executor: Executor
) -> Doubles:
    """Return each query's exact probability of a correct 1-shot prediction: (sets, queries)."""
    classes = protocol.classes
    in_set = np.array(
        [np.isin(np.arange(len(classes)), indices) for indices in classes.sets.values()]
    )
    block_size = max(1, _SIMILARITIES_PER_BLOCK // len(references))
    blocks = [
        (c, classes.get_query_rows(c)[start : start + block_size])
        for c in np.flatnonzero(in_set.any(0)).tolist()
        for start in range(0, classes.queries[c], block_size)
    ]

    def compute_block(block: tuple[int, np.ndarray]) -> Doubles:
        c, rows = block
        return compute_one_shot_probabilities(
            queries[rows] @ references.T, classes.reference_starts, c, in_set
        )

    probabilities = np.zeros((len(in_set), len(queries)))
    for (_, rows), block_probabilities in zip(
        blocks, executor.map(compute_block, blocks), strict=True
    ):
        probabilities[:, rows] = block_probabilities
    return probabilities
