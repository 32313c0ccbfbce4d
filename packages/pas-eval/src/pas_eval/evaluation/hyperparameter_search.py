"""`tune_classifier`: select a classifier's settings without the queries that are reported."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from pas_eval.classifiers.classifier import Classifier
from pas_eval.data import DataSource, PoolSource, has_validation_classes, open_evaluation_data
from pas_eval.data.base_folds import build_base_folds
from pas_eval.data.evaluation_data import EvaluationData, FeatureReader
from pas_eval.evaluation.evaluator import Evaluator, create_evaluator
from pas_eval.evaluation.results import Evaluation, Search, Trial, group_by_seed
from pas_eval.plugins.loader import AnyClassifier, apply_shared_settings
from pas_eval.plugins.plugin import encode_setting
from pas_eval.protocols.all_way import AllWay
from pas_eval.protocols.n_way import NWay
from pas_eval.protocols.protocol import MAX_RUNS
from pas_eval.protocols.scaled import scale_protocol
from pas_store.layout import VALIDATION
from pas_store.plugins.loader import parse_literal
from pas_store.reader import open_store
from pas_store.utils.errors import PasError, check_range
from pas_store.utils.parsing import split_values

MAX_TRIALS = 10_000
_MIN_SEARCH_RUNS, _SEARCH_RUN_FRACTION = 100, 0.2

_log = logging.getLogger("pas_eval")


def tune_classifier(
    classifier: AnyClassifier,
    grid: Mapping[str, Any],
    features: DataSource = "store.zarr",
    representations: str | Sequence[str] | None = None,
    *,
    pool: PoolSource = None,
    search_runs: int | None = None,
    **protocol: Any,
) -> Evaluation:
    """Select the best settings in `grid` on the validation classes, and score the novel ones once.

    Without validation classes, it cross-validates over the images of the base classes. All settings
    are scored on the same episodes. The selection is by the mean over the shot counts, and is
    shared by the training seeds of a method.

    Args:
        classifier: As in `all_way`.
        grid: The values to try for each setting, as a list or comma-separated. Every combination is
            scored.
        features: A store, its path, or one or more `Arrays`.
        representations: Names, as a list or comma-separated. The default is all.
        pool: As in `all_way`. It may also provide the base split to cross-validate over.
        search_runs: The number of runs for each combination. The default is a fifth of `runs`, and
            at least 100 if `runs` is.
        **protocol: The keyword arguments of `n_way` if `ways` is among them, otherwise those of
            `all_way` except `with_base`.

    Returns:
        The scores of the novel classes. Its `searches` have every trial.
    """
    if protocol.get("classes") == VALIDATION:
        raise PasError("tune selects on --classes validation, so it cannot report them. Remove it.")
    if protocol.get("with_base"):
        raise PasError("tune may select on base images, which with_base would report. Remove it.")
    candidates, trial_settings = _expand_grid(classifier, grid)
    if isinstance(features, str | PathLike):
        features = open_store(features)
    evaluator = create_evaluator(features, representations, pool=pool, **protocol)
    runs = evaluator.protocol.runs
    if search_runs is None:
        search_runs = max(round(_SEARCH_RUN_FRACTION * runs), min(runs, _MIN_SEARCH_RUNS))
    check_range("search runs", search_runs, 1, MAX_RUNS)
    entries = evaluator.plan_entries(evaluator.resolve_classifiers(candidates[0]))
    protocols = {reader.origin.name: entry_protocol for reader, _, entry_protocol in entries}
    readers = [reader for reader, *_ in entries]
    evaluator = replace(evaluator, data=replace(evaluator.data, representations=readers))

    if has_validation := has_validation_classes(features):
        evaluator.check_pool_is_used([candidates[0]] * len(readers))
        search_data = open_evaluation_data(features, list(protocols), pool, validation=True)
    else:
        _log.warning(
            "There are no validation classes, so the settings are chosen by cross-validation over "
            "the base classes' images."
        )
        search_data = evaluator.data
    search_readers = {reader.origin.name: reader for reader in search_data.representations}

    def search_representation(name: str) -> Search:
        reader, reported = search_readers[name], protocols[name]
        if has_validation:
            folds = [replace(search_data, representations=[reader])]
        else:
            max_shots = max((k for k in reported.shots if k != "all"), default=1)
            max_class_size = 2 * max(*reported.classes.references, *reported.classes.queries)
            folds = build_base_folds(
                _cache_pools(reader), candidates[0].uses_pool, max_shots, max_class_size
            )
        template = replace(reported, runs=math.ceil(search_runs / len(folds)))
        return _run_trials(
            candidates, trial_settings, folds, template, evaluator.threads, has_validation
        )

    searches: dict[str, Search] = {}
    for group in group_by_seed([reader.origin for reader in readers]):
        search = _average_searches(list(map(search_representation, group)))
        _log_boundary_values(search, group[0])
        searches |= dict.fromkeys(group, search)
    selected = [candidates[searches[name].best_index] for name in protocols]
    return replace(evaluator.evaluate(selected), searches=searches)


def _expand_grid(
    classifier: AnyClassifier, grid: Mapping[str, Any]
) -> tuple[list[Classifier], list[dict[str, Any]]]:
    """Return a classifier for each combination, and its values of the settings that vary."""
    values = {key: _parse_values(key, value) for key, value in grid.items()}
    if not 2 <= (count := math.prod(map(len, values.values()))) <= MAX_TRIALS:
        raise PasError(
            f"tune requires 2 to {MAX_TRIALS:,} combinations of settings, but --param gives "
            f"{count:,}. List the values to try as --param KEY=A,B,C."
        )
    combinations = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    (first,) = apply_shared_settings([classifier], combinations[0])
    if first is None:
        raise PasError("classifier is None. Name the classifier to tune.")
    keys = [key for key in values if len(values[key]) > 1]
    return (
        [first.replace_settings(combination) for combination in combinations],
        [{key: encode_setting(combination[key]) for key in keys} for combination in combinations],
    )


def _parse_values(key: str, value: Any) -> list[Any]:
    """Return the distinct values in a sequence or in comma-separated text."""
    if isinstance(value, str):
        value = parse_literal(value)
    if isinstance(value, str):
        if "" in (texts := split_values(value)):
            raise PasError(f"--param {key}={value} has an empty value. Remove it.")
        value = list(map(parse_literal, texts))
    values = value if isinstance(value, list | tuple | range | np.ndarray) else [value]
    values = [v.item() if isinstance(v, np.generic) else v for v in values]
    return list({repr(v): v for v in values}.values())


def _cache_pools(reader: FeatureReader) -> FeatureReader:
    """Read each form of the pool once for all the trials."""
    read_pools = cache(lambda raw: list(reader.iter_pools(raw)))
    return replace(reader, iter_pools=lambda raw: iter(read_pools(raw)))


def _run_trials(
    candidates: list[Classifier],
    trial_settings: list[dict[str, Any]],
    folds: list[EvaluationData],
    template: AllWay | NWay,
    threads: int | None,
    has_validation: bool,
) -> Search:
    """Score `candidates` on the `folds` of one representation, with tasks like `template`'s."""
    protocols = scale_protocol(template, [fold.build_classes(template.one_pool) for fold in folds])

    def score_fold(fold: EvaluationData, protocol: AllWay | NWay) -> Iterator[list[float]]:
        (reader,) = fold.representations
        reader = replace(
            _cache_pools(reader),
            origin=replace(reader.origin, shots=None),
            read_embeddings=cache(reader.read_embeddings),
            read_overlap=dict,
        )
        evaluator = Evaluator(replace(fold, representations=[reader]), protocol, False, threads)
        return ([result.mean for result in evaluator.evaluate([c])] for c in candidates)

    means = np.mean([list(score_fold(*pair)) for pair in zip(folds, protocols, strict=True)], 0)
    classes = [protocol.classes for protocol in protocols]
    query_count = sum(c.count_queries(VALIDATION) for c in classes)
    return Search(
        "validation" if has_validation else "base",
        len({c.names[i] for c in classes for i in c.sets[VALIDATION]}),
        # With one pool, the two folds of a class have the same rows.
        query_count // (2 if template.one_pool and not has_validation else 1),
        float(np.mean([protocol.compute_chance(VALIDATION) for protocol in protocols])),
        list(protocols[0].shots),
        template.runs * len(folds),
        [
            Trial(settings, row.tolist())
            for settings, row in zip(trial_settings, means, strict=True)
        ],
    )


def _average_searches(searches: list[Search]) -> Search:
    """Average the trials of several training seeds."""
    means = np.mean([[trial.means for trial in search.trials] for search in searches], 0)
    trials = zip(searches[0].trials, means.tolist(), strict=True)
    return replace(searches[0], trials=[Trial(trial.settings, row) for trial, row in trials])


def _log_boundary_values(search: Search, name: str) -> None:
    if len({round(trial.mean, 9) for trial in search.trials}) == 1:
        _log.warning(
            f"All settings score {search.trials[0].mean:.2f}% for {name}: using the first."
        )
        return
    for key, best in search.best_trial.settings.items():
        values = {trial.settings[key] for trial in search.trials}
        is_numeric = len(values) > 2 and all(isinstance(value, Real) for value in values)
        if is_numeric and best in (min(values), max(values)):
            _log.warning(
                f"For {name}, the best {key} ({best}) is at the end of the range that was tried."
            )
