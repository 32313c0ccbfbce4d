"""Scores of methods: means over training seeds, and a paired test of the best on each task.

A method is a representation, under any training seed, with a classifier and its settings.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pas_eval.evaluation.compare import check_same_episodes, compute_difference
from pas_eval.evaluation.intervals import compute_run_interval, compute_score_interval
from pas_eval.evaluation.results import Evaluation, Result, format_settings
from pas_eval.protocols.protocol import Shots
from pas_eval.scoring.scores import Scores, Task
from pas_store.partitioning import group_by
from pas_store.utils.errors import PasError


@dataclass(frozen=True)
class MethodScore:
    """One cell of a `ScoreTable`: a method's score on one task, in percent.

    Attributes:
        representation: The representation's name; for several seeds, that of the lowest.
        classifier: The classifier's name, with the settings that distinguish it from others in the
            table, or with "(tuned)".
        classes: The class set.
        shots: The number of references per class, or "all".
        seed_count: The number of training seeds that are averaged.
        mean: The mean accuracy over the runs and the seeds.
        ci95: The half-width of the 95% interval that covers only the draw of the runs.
        ci95_images: The half-width that also covers the sampling of the images and of the seeds.
            `None` if it cannot be estimated, or if the interval is asymmetric.
        is_best: Whether it exceeds every other method on this task in a paired test, corrected for
            all the comparisons in the table. Methods with `saw_withheld` are not compared.
        transductive: As in `Result`.
        uses_pool: As in `Result`.
        uses_reference_parents: As in `Result`.
        saw_withheld: As in `Result`.
        trained_queries: As in `Result`: the maximum over the seeds.
        class_count: The number of classes in the class set.
        query_count: The number of their queries.
        chance: The accuracy of random guessing.
        ci95_images_low: The lower bound of the image interval.
        ci95_images_high: Its upper bound.
    """

    representation: str
    classifier: str
    classes: str
    shots: Shots
    seed_count: int
    mean: float
    ci95: float | None
    ci95_images: float | None
    is_best: bool
    transductive: bool | None
    uses_pool: bool
    uses_reference_parents: bool
    saw_withheld: bool
    trained_queries: int
    class_count: int
    query_count: int
    chance: float
    ci95_images_low: float | None = None
    ci95_images_high: float | None = None


@dataclass(frozen=True)
class _Method:
    evaluation: Evaluation
    """All results of the classifier, from any of the joined evaluations."""
    group: tuple[str, ...]
    classifier: str


def compute_method_scores(evaluations: Sequence[Evaluation]) -> list[MethodScore]:
    """Join `evaluations`, which must share their episodes, into a score per method and task."""
    for evaluation in evaluations[1:]:
        check_same_episodes(evaluations[0], evaluation)
    methods = _list_methods(evaluations)
    cells = [(method, score) for method in methods for score in _average_seeds(method)]
    eligible_by_task = group_by(
        (cell for cell in cells if not cell[1].saw_withheld),
        lambda cell: (cell[1].classes, cell[1].shots),
    )
    # The best is known only afterwards, so every score that could be the best counts as a test.
    test_count = sum(len(eligible) for eligible in eligible_by_task.values() if len(eligible) > 1)
    best_scores = []
    for task, eligible in eligible_by_task.items():
        (best, best_score), *others = sorted(eligible, key=lambda cell: -cell[1].mean)
        differences = (
            compute_difference(best.evaluation, best.group, m.evaluation, m.group, task, test_count)
            for m, _ in others
        )
        if others and all(difference.verdict == "a is better" for difference in differences):
            best_scores.append(best_score)
    return [replace(score, is_best=score in best_scores) for _, score in cells]


def _list_methods(evaluations: Sequence[Evaluation]) -> list[_Method]:
    """List the methods by representation, and then by classifier, in order of appearance."""
    entries = [(evaluation, name) for evaluation in evaluations for name in evaluation.origins]
    digests: dict[str, str | None] = {}
    for evaluation, name in entries:
        if digests.setdefault(name, digest := evaluation.origins[name].digest) != digest:
            raise PasError(
                f"The results have two different representations named {name!r}. Score them again "
                "from the current store."
            )
    labels = _label_classifiers(entries)
    methods: list[_Method] = []
    for label, indices in group_by(range(len(entries)), labels.__getitem__).items():
        joined = _join_entries([entries[index] for index in indices], label)
        methods += [_Method(joined, group, label) for group in joined.seed_groups]
    names = list(digests)
    return sorted(methods, key=lambda method: min(map(names.index, method.group)))


def _label_classifiers(entries: list[tuple[Evaluation, str]]) -> list[str]:
    """Name the classifier of each entry, with only the settings that differ among its namesakes.

    A tuned setting is part of the method, whichever value was selected, so it has no value here.
    """
    descriptions = []
    for evaluation, name in entries:
        classifier, search = evaluation.classifiers[name], evaluation.searches.get(name)
        tuned_keys = search.trials[0].settings if search else {}
        settings = {k: str(v) for k, v in classifier["settings"].items() if k not in tuned_keys}
        settings |= dict.fromkeys(tuned_keys, "tuned")
        descriptions.append(((classifier["name"], search is not None), settings))
    kind_counts = Counter(kind for kind, _ in descriptions)
    item_counts = Counter((kind, item) for kind, s in descriptions for item in s.items())
    labels = []
    for kind, settings in descriptions:
        name, is_tuned = kind
        distinct = {
            k: v for k, v in settings.items() if item_counts[kind, (k, v)] < kind_counts[kind]
        }
        label = f"{name}({format_settings(distinct)})" if distinct else name
        labels.append(label + " (tuned)" * is_tuned)
    return labels


def _join_entries(entries: list[tuple[Evaluation, str]], label: str) -> Evaluation:
    """Join the results of one classifier. A result that occurs twice counts once."""
    first = entries[0][0]
    results: dict[tuple[str, Task], Result] = {}
    sets: dict[str, tuple[int, ...]] = {}
    for evaluation, name in entries:
        sets |= evaluation.protocol.classes.sets
        for result in (r for r in evaluation if r.representation == name):
            key = name, result.task
            mean = results.setdefault(key, result).mean
            if not np.isclose(mean, result.mean):
                raise PasError(
                    f"The results have two scores for {name} with {label} on {result.classes} at "
                    f"{result.shots} shots: {mean:.2f} and {result.mean:.2f}. Remove one."
                )
    return replace(
        first,
        protocol=replace(first.protocol, classes=replace(first.protocol.classes, sets=sets)),
        classifiers={name: evaluation.classifiers[name] for evaluation, name in entries},
        origins={name: evaluation.origins[name] for evaluation, name in entries},
        results=list(results.values()),
    )


def _average_seeds(method: _Method) -> list[MethodScore]:
    evaluation, protocol = method.evaluation, method.evaluation.protocol
    seed_scores = [
        {task: evaluation.get(name, *task).scores for task in evaluation.get_tasks(name)}
        for name in method.group
    ]
    if any(scores.keys() != seed_scores[0].keys() for scores in seed_scores):
        raise PasError(
            f"The seeds {', '.join(method.group)} were scored with {method.classifier} on "
            "different tasks. Score them with the same --shots and --classes."
        )

    def average_task(task: Task) -> MethodScore:
        results = [evaluation.get(name, *task) for name in method.group]
        mean_scores = Scores.from_mean([result.scores for result in results])
        return MethodScore(
            method.group[0],
            method.classifier,
            *task,
            seed_count=len(results),
            mean=float(np.mean([result.mean for result in results])),
            ci95=compute_run_interval(mean_scores, protocol.is_all_shot(task[1])),
            **compute_score_interval(protocol, task, seed_scores, is_requested=True),
            is_best=False,
            transductive=results[0].transductive,
            uses_pool=results[0].uses_pool,
            uses_reference_parents=results[0].uses_reference_parents,
            saw_withheld=any(result.saw_withheld for result in results),
            trained_queries=max(result.trained_queries for result in results),
            class_count=len(protocol.classes.sets[task[0]]),
            query_count=protocol.classes.count_queries(task[0]),
            chance=protocol.compute_chance(task[0]),
        )

    return list(map(average_task, seed_scores[0]))
