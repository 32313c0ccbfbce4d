"""Replays one episode of an evaluation, with the prediction for each query."""

from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pas_eval.classifiers import CLASSIFIERS
from pas_eval.classifiers.classifier import Classifier
from pas_eval.data import DataSource, PoolSource, open_evaluation_data
from pas_eval.data.base_classes import BASE, HARMONIC, NOVEL
from pas_eval.evaluation.compare import Comparison
from pas_eval.evaluation.records import EvaluationOutput, load
from pas_eval.evaluation.results import Evaluation, EvaluationSet
from pas_eval.kernels.nearest_prototype import count_correct_by_class
from pas_eval.kernels.parallel import create_executor
from pas_eval.plugins.loader import AnyClassifier, classifier_of
from pas_eval.plugins.plugin import Plugin
from pas_eval.protocols.protocol import Shots
from pas_eval.protocols.with_base import AllWayWithBase
from pas_eval.scoring.episodes import EpisodeScorer
from pas_eval.scoring.harmonic import compute_harmonic_mean
from pas_eval.scoring.prepared_classifier import prepare_classifier
from pas_store.layout import VALIDATION
from pas_store.plugins.loader import parse_literal
from pas_store.utils.errors import (
    PasError,
    check_range,
    create_unknown_name_error,
    get_registry_entry,
)
from pas_store.utils.files import StrPath
from pas_store.utils.parsing import parse_integers
from pas_store.utils.urls import is_url


@dataclass(frozen=True)
class QueryPrediction:
    """One query of an episode: its image id, true class and predicted class."""

    id: str
    truth: str
    prediction: str


@dataclass(frozen=True)
class Episode:
    """One run of an evaluation.

    Attributes:
        representation: The representation's name.
        classes: The class set.
        shots: The number of references per class, or "all".
        run: The run index, from 0.
        accuracy: The run's accuracy in percent, as the protocol defines it.
        references: The reference ids of each class.
        queries: Each query's `id`, true class (`truth`) and `prediction`.
    """

    representation: str
    classes: str
    shots: Shots
    run: int
    accuracy: float
    references: dict[str, list[str]]
    queries: list[QueryPrediction]


def replay(
    evaluation: EvaluationOutput | StrPath,
    run: int = 0,
    features: DataSource | None = None,
    *,
    representation: str | None = None,
    classes: str | None = None,
    shots: int | str | None = None,
    side: str = "a",
    classifier: AnyClassifier | None = None,
    pool: PoolSource = None,
) -> Episode:
    """Recompute one run of the first result that matches the arguments.

    Args:
        evaluation: An evaluation, a set of them, a comparison, or the path of a saved record.
        run: The run index, from 0.
        features: The evaluated embeddings. The default is the store named in `evaluation`, unless
            that is at a URL.
        representation: Select the result of this representation.
        classes: Select the result on this class set.
        shots: Select the result at this shot count.
        side: For a comparison, "a" or "b".
        classifier: The plug-in that was evaluated. It must be passed again, because loading a
            record never runs code. It gets the recorded settings that it does not set. In a set of
            evaluations, it also selects one; the default is the first.
        pool: The store that was passed as `pool`. The default is found as for `features`.

    Returns:
        The run's references and predictions.
    """
    if isinstance(evaluation, str | PathLike):
        evaluation = load(evaluation)
    if isinstance(evaluation, Comparison):
        evaluation = get_registry_entry(
            "side", side.lower(), {"a": evaluation.a, "b": evaluation.b}
        )
    elif side != "a":
        raise PasError("--side has no effect, because the record is not a comparison.")
    requested = None if classifier is None else classifier_of(classifier)
    if isinstance(evaluation, EvaluationSet):
        evaluation = _select_evaluation(evaluation, requested)
    if len(shot_counts := parse_integers("--shots", shots, "all")) > 1:
        raise PasError(f"--shots must be one shot count for replay, not {shots}.")
    result, protocol = evaluation.get(representation, classes, *shot_counts), evaluation.protocol
    check_range("run", run, 0, protocol.runs - 1)
    if pool is not None and not evaluation.pool:
        raise PasError("--pool has no effect, because this evaluation read no pool store.")
    features = features or _get_local_path(evaluation.store, "--features")
    if evaluation.pool:
        pool = pool or _get_local_path(evaluation.pool, "--pool")
    with_base = isinstance(protocol, AllWayWithBase)
    is_validation = result.classes == VALIDATION
    data = open_evaluation_data(features, result.representation, pool, with_base, is_validation)
    if pool and (
        data.pool_description["representations"][result.representation]
        != evaluation.pool["representations"][result.representation]
    ):
        raise PasError(
            f"{data.pool_description['path']} is not the pool that was evaluated: its digest "
            "differs. Pass the original store as --pool."
        )
    (reader,) = data.representations
    actual_classes = replace(data.build_classes(protocol.one_pool), sets=protocol.classes.sets)
    expected_digest = evaluation.origins[result.representation].digest
    if reader.origin.digest != expected_digest or actual_classes != protocol.classes:
        raise PasError(
            f"{result.representation!r} is not the representation that was evaluated: its digest "
            "differs. Pass the original store as --features."
        )
    stored_classifier = evaluation.classifiers[result.representation]
    name, settings = stored_classifier["name"], stored_classifier["settings"]
    if classifier is None and name not in CLASSIFIERS:
        raise PasError(
            "This evaluation used the plug-in "
            f"{evaluation.format_classifier(result.representation)}, and a record never runs code. "
            "Pass it as --classifier."
        )
    resolved_classifier = _restore_settings(
        requested or classifier_of(name, **settings), name, settings
    )
    reference_ids, query_ids = data.sort_column(data.read_ids, protocol.one_pool)

    run_indices, names = np.array([run], np.int32), protocol.classes.names
    (task_classes,) = task = protocol.draw_tasks(result.classes, run_indices)
    sampler = partial(protocol.draw_references, shots=result.shots)
    with create_executor(None) as executor:
        prepared_and_queries = prepare_classifier(
            resolved_classifier, data, reader, protocol.one_pool, protocol.seed, executor
        )
        scorer = EpisodeScorer(protocol, *prepared_and_queries, executor)
        ((query_batch, (task_predictions,)),) = scorer.predict_episodes(
            result.classes, [sampler], run_indices, task
        )
    rows = query_batch.rows[0]
    true_labels = task_classes.repeat(query_batch.counts[0])
    predictions = task_classes[task_predictions[0]]
    correct = count_correct_by_class(
        task_predictions, query_batch.rows, query_batch.counts, np.zeros(len(query_ids))
    )

    def compute_accuracy(class_set: str) -> float:
        counts = query_batch.counts * np.isin(task, protocol.classes.sets[class_set])
        return 100 * float((correct * protocol.compute_weights(counts)[..., 0]).sum())

    accuracy = compute_accuracy(result.classes)
    if with_base and result.classes == HARMONIC:
        accuracy = compute_harmonic_mean(compute_accuracy(BASE), compute_accuracy(NOVEL))
    members = set(protocol.classes.sets[result.classes])
    return Episode(
        result.representation,
        *result.task,
        run,
        accuracy,
        {
            names[c]: reference_ids[sampler(c, run_indices)[0]].tolist()
            for c in task_classes.tolist()
        },
        [
            QueryPrediction(image_id, names[true_label], names[prediction])
            for image_id, true_label, prediction in zip(
                query_ids[rows].tolist(), true_labels, predictions, strict=True
            )
            if true_label in members
        ],
    )


def _select_evaluation(evaluations: EvaluationSet, requested: Classifier | None) -> Evaluation:
    """Return the evaluation of the classifier `requested`, or the first."""
    if requested is None:
        return evaluations.evaluations[0]
    entries = [(e, e.get().representation) for e in evaluations.evaluations]
    namesakes = [(e, name) for e, name in entries if e.classifiers[name]["name"] == requested.name]
    for evaluation, name in namesakes:
        if len(namesakes) == 1 or evaluation.classifiers[name]["settings"] == requested.settings:
            return evaluation
    labels = [evaluation.format_classifier(name) for evaluation, name in entries]
    raise create_unknown_name_error("evaluated classifier", requested.name, labels)


def _restore_settings(classifier: Classifier, name: str, settings: dict[str, Any]) -> Classifier:
    """Give `classifier` those recorded `settings` of the classifier `name` that it leaves unset."""
    if not isinstance(classifier, Plugin):
        is_unset = classifier.name == name and classifier == type(classifier)()
        return classifier.replace_settings(settings) if is_unset else classifier
    return classifier.replace_settings(
        {
            key: parse_literal(value) if isinstance(value, str) else value
            for key, value in settings.items()
            if key not in classifier.settings | classifier.parameters
            and classifier.has_setting(key)
        }
    )


def _get_local_path(store: dict[str, Any], option: str) -> str:
    if (path := store.get("path")) is None:
        raise PasError(
            "This evaluation has no store path. Pass the evaluated Arrays as `features`."
        )
    if is_url(path):
        raise PasError(
            f"This evaluation read {path}, and a record never causes a network request. Pass that "
            f"URL as {option}."
        )
    if option == "--pool" and not Path(path).exists():
        raise PasError(
            f"This evaluation read the pool {path}, which is missing. Pass it as --pool."
        )
    return str(path)
