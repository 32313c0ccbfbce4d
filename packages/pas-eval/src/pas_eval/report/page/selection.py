"""Selects the tasks and the methods that a report puts first."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from pas_eval.data.base_classes import HARMONIC, NOVEL
from pas_eval.evaluation.method_scores import MethodScore
from pas_eval.evaluation.results import Evaluation, Result
from pas_eval.report.figures import COLOUR_COUNT
from pas_eval.scoring.scores import Task

type Group = tuple[str, ...]
"""The names of representations that differ only in their training seed."""


def select_headline_tasks(scores: Sequence[MethodScore] | Sequence[Result]) -> list[Task]:
    """Select the main class set at 1 and 5 shots, or else at its first two shot counts."""
    tasks = list(dict.fromkeys((score.classes, score.shots) for score in scores))
    class_set = tasks[0][0]
    if harmonic_names := {s.representation for s in scores if s.classes == HARMONIC}:
        is_complete = harmonic_names == {score.representation for score in scores}
        class_set = HARMONIC if is_complete else NOVEL
    tasks = sorted((t for t in tasks if t[0] == class_set), key=lambda t: t[1] not in (1, 5))[:2]
    return sorted(tasks, key=lambda task: float("inf") if task[1] == "all" else task[1])


def rank_methods(scores: Sequence[MethodScore], task: Task) -> list[MethodScore]:
    """Sort the scores on `task`, highest first. Methods that saw withheld labels come last."""
    task_scores = (score for score in scores if (score.classes, score.shots) == task)
    return sorted(task_scores, key=lambda score: (score.saw_withheld, -score.mean))


def select_best_method(scores: Sequence[MethodScore]) -> MethodScore:
    """Select the first of `rank_methods` on the last headline task."""
    return rank_methods(scores, select_headline_tasks(scores)[-1])[0]


def select_control_group(evaluation: Evaluation) -> Group:
    """Select the Baseline, or else the first representation."""
    groups = evaluation.seed_groups
    return next((g for g in groups if evaluation.origins[g[0]].method == "baseline"), groups[0])


def select_plotted_scores(scores: Sequence[MethodScore], control: str) -> list[MethodScore]:
    """Keep at most `COLOUR_COUNT` methods: the representation `control`, and the highest."""
    ranking = rank_methods(scores, select_headline_tasks(scores)[-1])
    candidates = [*[s for s in ranking if s.representation == control][:1], *ranking, *scores]
    methods = list(dict.fromkeys((s.representation, s.classifier) for s in candidates))
    return [s for s in scores if (s.representation, s.classifier) in methods[:COLOUR_COUNT]]


def select_tasks(evaluation: Evaluation, tasks: Collection[Task]) -> Evaluation:
    """Return `evaluation` with only its results on `tasks`."""
    shots = tuple(k for k in evaluation.protocol.shots if any(k == task[1] for task in tasks))
    return replace(
        evaluation,
        protocol=replace(evaluation.protocol, shots=shots),
        results=[result for result in evaluation if result.task in tasks],
    )
