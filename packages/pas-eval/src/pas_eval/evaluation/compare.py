"""Paired comparisons: both sides use the same episodes and images, so most noise cancels."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from os import PathLike
from typing import Any, Literal

import numpy as np

from pas_eval.classifiers import CLASSIFIERS
from pas_eval.classifiers.classifier import Classifier
from pas_eval.data import DataSource, PoolSource, open_evaluation_data
from pas_eval.data.evaluation_data import Origin
from pas_eval.evaluation.evaluator import create_evaluator
from pas_eval.evaluation.intervals import (
    compute_run_interval,
    estimate_seed_terms,
    estimate_uncertainty,
)
from pas_eval.evaluation.results import Evaluation, group_by_seed
from pas_eval.plugins.loader import AnyClassifier, classifier_of
from pas_eval.protocols.protocol import Shots
from pas_eval.scoring.pool_usage import check_pool_is_used, is_pool_used
from pas_eval.scoring.scores import Scores, Task
from pas_store.reader import Store, open_store
from pas_store.utils.errors import PasError, create_unknown_name_error
from pas_store.utils.parsing import split_values

type Verdict = Literal[
    "a is better", "b is better", "no clear difference", "too few images to tell"
]


@dataclass(frozen=True)
class Side:
    """One side of a comparison.

    Attributes:
        representations: One name, or several that differ only in their training seed.
        classifier: As in `all_way`. `None` selects the protocol's default.
    """

    representations: str | Sequence[str]
    classifier: AnyClassifier | None = None


@dataclass(frozen=True)
class Difference:
    """A minus B on one task, in percentage points.

    Attributes:
        a: The name of side A.
        b: The name of side B.
        classes: The class set.
        shots: The number of references per class, or "all".
        mean_a: The accuracy of side A, in percent.
        mean_b: The accuracy of side B, in percent.
        difference: `mean_a - mean_b`.
        ci95: The half-width of the 95% interval that covers only the draw of the runs.
        ci95_images: The half-width that also covers the sampling of the images and, if a side has
            several, of the training seeds.
        verdict: Which side is better, if `difference` exceeds `margin`.
        transductive_a: `Result.transductive` of side A.
        transductive_b: `Result.transductive` of side B.
        margin: The threshold for a verdict, corrected for the number of rows in the table.
        trained_queries: The maximum number of scored queries that a model was trained on.
        saw_withheld_a: Whether a model of side A was trained with the withheld fine labels.
        saw_withheld_b: The same for side B.
    """

    a: str
    b: str
    classes: str
    shots: Shots
    mean_a: float
    mean_b: float
    difference: float
    ci95: float | None
    ci95_images: float | None
    verdict: Verdict
    transductive_a: bool | None
    transductive_b: bool | None
    margin: float | None = None
    trained_queries: int = 0
    saw_withheld_a: bool = False
    saw_withheld_b: bool = False


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. Iterating over it yields the differences.

    Attributes:
        differences: A `Difference` for each task that both sides were scored on.
        a: The evaluation of side A.
        b: The evaluation of side B.
    """

    differences: list[Difference]
    a: Evaluation = field(repr=False)
    b: Evaluation = field(repr=False)

    def __iter__(self) -> Iterator[Difference]:
        return iter(self.differences)

    def records(self) -> list[dict[str, Any]]:
        """Return the differences as JSON-compatible dictionaries, as `--json` prints them."""
        return [asdict(difference) for difference in self]


def compare(
    a: str | Side,
    b: str | Side,
    features: DataSource = "store.zarr",
    *,
    pool: PoolSource = None,
    all_seeds: bool = False,
    **protocol: Any,
) -> Comparison:
    """Compare two sides on identical episodes.

    Args:
        a: A `Side`, or text of the form `NAME[,NAME…][:CLASSIFIER]`.
        b: The other side, in the same form.
        features: A store, its path, or one or more `Arrays`.
        pool: As in `all_way`. At least one side must use it.
        all_seeds: Add to each side the representations that differ from it only in their training
            seed.
        **protocol: The keyword arguments of `n_way` if `ways` is among them, otherwise those of
            `all_way`.

    Returns:
        The paired difference A − B on each task.
    """
    protocol = {k: v for k, v in protocol.items() if v is not None or k == "max_parents"}
    with_base = bool(protocol.get("with_base"))
    names = None
    if isinstance(features, str | PathLike):
        features = open_store(features)
        names = features.representations if all_seeds else list_representations(features, a, b)
    origins = {
        reader.origin.name: reader.origin
        for reader in open_evaluation_data(features, names).representations
    }
    sides = [parse_side(side, list(origins)) if isinstance(side, str) else side for side in (a, b)]
    groups = [_resolve_group(side, origins, all_seeds) for side in sides]
    if pool is not None or with_base:
        # Only a side's first model is opened: it has the head, and the labels that both must share.
        data = open_evaluation_data(features, [group[0] for group in groups], pool, with_base)
        origins |= {reader.origin.name: reader.origin for reader in data.representations}
    side_origins = [origins[group[0]] for group in groups]
    default_classifiers = [
        origin.classifier if "ways" in protocol else None for origin in side_origins
    ]
    classifiers = [
        classifier_of(default or "prototype" if side.classifier is None else side.classifier)
        for side, default in zip(sides, default_classifiers, strict=True)
    ]
    if set(groups[0]) & set(groups[1]) and classifiers[0] == classifiers[1]:
        duplicate = min(set(groups[0]) & set(groups[1]))
        raise PasError(
            f"Both sides have {duplicate!r} with the same classifier. Change the representation or "
            "the classifier of one side."
        )
    if pool is not None and not with_base:
        check_pool_is_used(classifiers, side_origins)

    def evaluate_side(group: list[str], classifier: Classifier, origin: Origin) -> Evaluation:
        side_pool = pool if with_base or is_pool_used(classifier, origin) else None
        evaluator = create_evaluator(features, group, pool=side_pool, **protocol)
        return evaluator.evaluate(evaluator.resolve_classifiers(classifier))

    evaluation_a, evaluation_b = map(evaluate_side, groups, classifiers, side_origins)
    if not (differences := compute_differences(evaluation_a, groups[0], evaluation_b, groups[1])):
        raise PasError(
            f"Sides {groups[0][0]!r} and {groups[1][0]!r} have no task in common: they were "
            "trained for different shot counts, or on the queries."
        )
    return Comparison(differences, evaluation_a, evaluation_b)


def list_representations(store: Store, *sides: str | Side) -> list[str]:
    """List those of `store` or, if its server lists no directories, those that `sides` name."""
    return store.list_representations(
        split_values(
            side.partition(":")[0] if isinstance(side, str) else side.representations
            for side in sides
        )
    )


def parse_side(text: str, representation_names: Sequence[str]) -> Side:
    """Parse `NAME[,NAME…][:CLASSIFIER]`, or a bare classifier if there is one representation."""
    names, _, classifier = text.partition(":")
    if names not in representation_names and (
        names.partition("(")[0] in CLASSIFIERS or names.endswith(".py")
    ):
        if len(representation_names) > 1:
            raise PasError(
                f"Side {text!r} needs a representation, since there are several. Write it as "
                f"{representation_names[0]}:{text}."
            )
        return Side(representation_names, text)
    return Side(names.split(","), classifier or None)


def compute_differences(
    a: Evaluation,
    group_a: Sequence[str],
    b: Evaluation,
    group_b: Sequence[str],
    table_count: int = 1,
) -> list[Difference]:
    """Compare the representations `group_a` of `a` with `group_b` of `b`, which may be `a`.

    The verdicts are corrected for all rows of `table_count` such comparisons.
    """
    check_same_episodes(a, b)
    tasks = [task for task in a.get_tasks(group_a[0]) if task in b.get_tasks(group_b[0])]
    return [
        compute_difference(a, group_a, b, group_b, task, table_count * len(tasks)) for task in tasks
    ]


def check_same_episodes(a: Evaluation, b: Evaluation) -> None:
    """Raise `PasError` unless `a` and `b` have the same episodes on the tasks that they share."""
    settings_a, settings_b = (
        {"store digest": side.store.get("digest"), "protocol": side.protocol.name}
        | {f.name: getattr(side.protocol, f.name) for f in fields(side.protocol)}
        | {"shots": None, "classes": replace(side.protocol.classes, sets={})}
        for side in (a, b)
    )
    for key, value in settings_a.items():
        if value != settings_b.get(key):
            values_text = f" ({value} and {settings_b.get(key)})" * (key != "classes")
            raise PasError(
                f"A paired comparison requires the same episodes, but the results differ in {key}"
                f"{values_text}. Score them on one store, with the same options."
            )


def compute_difference(
    a: Evaluation,
    group_a: Sequence[str],
    b: Evaluation,
    group_b: Sequence[str],
    task: Task,
    test_count: int,
) -> Difference:
    """Compare two groups of seeds on `task`, with a verdict corrected for `test_count` tests."""
    sides = (a, group_a), (b, group_b)
    classifiers = [side.classifiers[group[0]] for side, group in sides]
    suffixes = [
        f":{classifier['name']}" * (classifiers[0] != classifiers[1]) for classifier in classifiers
    ]
    if suffixes[0] and suffixes[0] == suffixes[1]:
        suffixes = [f":{side.format_classifier(group[0])}" for side, group in sides]
    # A student's score is correlated with its teacher's, so use a paired test if `seeds_a ==
    # seeds_b`.
    seeds_a, seeds_b = ([side.origins[name].seed for name in group] for side, group in sides)
    is_paired = list(group_a) == list(group_b) or (seeds_a == seeds_b and None not in seeds_a)
    parts_a, parts_b = ([side.get(n, *task).scores for n in group] for side, group in sides)
    means_a, means_b = (np.array([part.mean for part in parts]) for parts in (parts_a, parts_b))
    weights = [1 / len(parts_a)] * len(parts_a) + [-1 / len(parts_b)] * len(parts_b)
    scores = Scores.from_weighted_sum([*parts_a, *parts_b], weights)
    seed_terms = estimate_seed_terms([means_a - means_b] if is_paired else [means_a, means_b])
    trained_count = max(side.get(n, *task).trained_queries for side, group in sides for n in group)
    interval = margin = None
    if uncertainty := estimate_uncertainty(a.protocol, task, scores, seed_terms):
        interval = uncertainty.compute_interval()
        # Each query that a model was trained on may be correct for that reason alone.
        margin = uncertainty.compute_margin(test_count)
        margin += 100 * trained_count / uncertainty.query_count
    mean_a, mean_b = 100 * float(means_a.mean()), 100 * float(means_b.mean())
    return Difference(
        format_group_name(group_a) + suffixes[0],
        format_group_name(group_b) + suffixes[1],
        *task,
        mean_a,
        mean_b,
        mean_a - mean_b,
        compute_run_interval(scores, a.protocol.is_all_shot(task[1])),
        interval,
        _decide_verdict(mean_a - mean_b, margin),
        a.get(group_a[0]).transductive,
        b.get(group_b[0]).transductive,
        margin=margin,
        trained_queries=trained_count,
        saw_withheld_a=any(a.get(name).saw_withheld for name in group_a),
        saw_withheld_b=any(b.get(name).saw_withheld for name in group_b),
    )


def format_group_name(group: Sequence[str]) -> str:
    """Return the display name of a group of training seeds."""
    return group[0] if len(group) == 1 else f"{group[0]} ({len(group)} seeds)"


def _resolve_group(side: Side, origins: dict[str, Origin], all_seeds: bool) -> list[str]:
    requested = side.representations
    names = list(dict.fromkeys(split_values(requested)))
    for name in names or [""]:
        if name not in origins:
            raise create_unknown_name_error("representation", name, origins)
    selected = [origins[name] for name in names]
    if any(origin.seed_group_key for origin in selected) and len(group_by_seed(selected)) > 1:
        raise PasError(
            f"{' and '.join(names)} are not one method under different training seeds, so they "
            "cannot be averaged. Compare them separately."
        )
    if all_seeds and selected[0].seed_group_key:
        selected += [
            o
            for o in origins.values()
            if o.seed_group_key == selected[0].seed_group_key and o not in selected
        ]
    return list(group_by_seed(selected)[0]) if selected[0].seed_group_key else names


def _decide_verdict(difference: float, margin: float | None) -> Verdict:
    if margin is None:
        return "too few images to tell"
    if abs(difference) <= margin:
        return "no clear difference"
    return "a is better" if difference > 0 else "b is better"
