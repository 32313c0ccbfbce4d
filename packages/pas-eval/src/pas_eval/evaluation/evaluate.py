"""`all_way`, `n_way` and `evaluate_classifiers`: score the representations of a store or arrays."""

from collections.abc import Sequence
from typing import Any

from pas_eval.data import DataSource, PoolSource
from pas_eval.evaluation.evaluator import ALL_WAY_RUNS, N_WAY_RUNS, Evaluator, create_evaluator
from pas_eval.evaluation.results import Evaluation, EvaluationSet
from pas_eval.plugins.loader import AnyClassifier
from pas_eval.protocols.n_way import MAX_WAYS
from pas_eval.protocols.protocol import ShotCounts
from pas_store.utils.errors import PasError, check_range


def all_way(
    features: DataSource = "store.zarr",
    representations: str | Sequence[str] | None = None,
    *,
    classifier: AnyClassifier | None = None,
    pool: PoolSource = None,
    shots: ShotCounts = None,
    runs: int = ALL_WAY_RUNS,
    seed: int = 0,
    classes: str | None = None,
    with_base: bool = False,
    exact: bool = False,
    breakdown: bool = False,
    image_intervals: bool = True,
    threads: int | None = None,
) -> Evaluation:
    """Compute per-class accuracy among all classes of each class set: the paper's Table 2.

    Args:
        features: A store, its path, or one or more `Arrays`.
        representations: Names, as a list or comma-separated. The default is all.
        classifier: A name, a function, a class, a scikit-learn classifier or a result of
            `classifier_of`. The default is "prototype".
        pool: The store with the base and coarse splits or the trained head, embedded by the same
            model. The default is `features`.
        shots: References per class: one or more of an integer and "all". The default is 1, 5 and
            "all", limited to the smallest class's references.
        runs: The number of random draws of the references.
        seed: The seed of the draws.
        classes: The one class set to score. The default is all but "validation".
        with_base: Make the base classes compete, each with all its base rows. The class sets are
            then "base", "novel" and "harmonic", which is the harmonic mean of the two. A model
            that was trained on a base query gets only "novel".
        exact: Compute the 1-shot mean over every possible run. Only for "prototype".
        breakdown: Add scores by class, by parent and by error type.
        image_intervals: Compute the intervals that also cover the sampling of the images.
        threads: The number of threads; by default one per core. The results do not depend on it.

    Returns:
        A `Result` for each representation, class set and shot count.
    """
    evaluator = create_evaluator(
        features,
        representations,
        pool=pool,
        shots=shots,
        runs=runs,
        seed=seed,
        classes=classes,
        with_base=with_base,
        exact=exact,
        breakdown=breakdown,
        image_intervals=image_intervals,
        threads=threads,
    )
    return _evaluate_each(evaluator, [classifier])[0]


def n_way(
    features: DataSource = "store.zarr",
    representations: str | Sequence[str] | None = None,
    *,
    classifier: AnyClassifier | None = None,
    pool: PoolSource = None,
    shots: ShotCounts = None,
    runs: int = N_WAY_RUNS,
    seed: int = 0,
    ways: int = 5,
    max_parents: int | str | None = "auto",
    queries: int | str | None = None,
    imbalance: float | None = None,
    one_pool: bool | None = None,
    classes: str | None = None,
    image_intervals: bool = True,
    threads: int | None = None,
) -> Evaluation:
    """Compute per-class accuracy on tasks of `ways` classes: the paper's Table 3.

    On a standard benchmark, such as CIFAR-FS, the defaults are its usual protocol instead:
    `max_parents=None`, `queries=15` and `one_pool=True`.

    Args:
        features: A store, its path, or one or more `Arrays`.
        representations: Names, as a list or comma-separated. The default is all.
        classifier: As in `all_way`. The default is the head that a representation was trained with,
            or else "prototype".
        pool: As in `all_way`.
        shots: References per class: one or more integers. The default is 1 and 5, limited to the
            smallest class's references.
        runs: The number of tasks to draw.
        seed: The seed of the draws.
        ways: The number of classes per task.
        max_parents: The maximum number of parents per task, or `None` for no limit. "auto" is the
            paper's 3 if the classes have parents.
        queries: The number of queries to draw per class, or "all", which is the default.
        imbalance: The concentration of a Dirichlet distribution that divides a task's `ways ×
            queries` queries among its classes. Requires `queries`.
        one_pool: Draw disjoint references and queries from all of a class's rows. Requires
            `queries`.
        classes: The class set to draw from. The default is the first but "validation".
        image_intervals: Compute the intervals that also cover the sampling of the images.
        threads: The number of threads; by default one per core. The results do not depend on it.

    Returns:
        A `Result` for each representation and shot count.
    """
    check_range("ways", ways, 2, MAX_WAYS)
    evaluator = create_evaluator(
        features,
        representations,
        pool=pool,
        shots=shots,
        runs=runs,
        seed=seed,
        classes=classes,
        ways=ways,
        max_parents=max_parents,
        queries=queries,
        imbalance=imbalance,
        one_pool=one_pool,
        image_intervals=image_intervals,
        threads=threads,
    )
    return _evaluate_each(evaluator, [classifier])[0]


def evaluate_classifiers(
    classifiers: Sequence[AnyClassifier],
    features: DataSource = "store.zarr",
    representations: str | Sequence[str] | None = None,
    **protocol: Any,
) -> EvaluationSet:
    """Score each representation with each of several classifiers, on the same episodes.

    Args:
        classifiers: A list of classifiers, each as in `all_way`.
        features: A store, its path, or one or more `Arrays`.
        representations: Names, as a list or comma-separated. The default is all.
        **protocol: The keyword arguments of `n_way` if `ways` is among them, otherwise those of
            `all_way`.

    Returns:
        An `Evaluation` for each classifier. `build_score_table` makes one table of them.
    """
    if not isinstance(classifiers, list | tuple) or not classifiers:
        raise PasError(f"classifiers must be a list of one or more, not {classifiers!r}.")
    evaluator = create_evaluator(features, representations, **protocol)
    return EvaluationSet(_evaluate_each(evaluator, classifiers))


def _evaluate_each(evaluator: Evaluator, specs: Sequence[AnyClassifier | None]) -> list[Evaluation]:
    """Validate all the classifiers `specs`, and then score them."""
    classifier_lists = list(map(evaluator.resolve_classifiers, specs))
    descriptions = [(first.name, first.settings) for first, *_ in classifier_lists]
    for index, description in enumerate(descriptions):
        if description in descriptions[:index]:
            raise PasError(
                f"--classifier {description[0]} is given twice with the same settings. Remove or "
                "rename one, or give each its own as NAME(KEY=VALUE)."
            )
    evaluator.check_pool_is_used(*classifier_lists)
    return list(map(evaluator.evaluate, classifier_lists))
