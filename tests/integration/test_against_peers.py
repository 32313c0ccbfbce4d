"""Compares the built-in classifiers with EasyFSL and scikit-learn on identical episodes."""

import numpy as np
import pytest

from pas_eval import Arrays, classifier_of
from pas_eval.data.arrays import create_array_reader
from pas_eval.scoring.prepared_classifier import PreparedClassifier
from peer_classifiers import MATCHING_SETTINGS, create_peer_model, predict_episode
from support import normalize_rows

CLASSIFIER_NAMES = [
    "prototype",
    "euclidean",
    "simpleshot",
    "knn",
    "ridge",
    "logistic",
    "finetune",
    "bd-cspn",
]
CLASSIFIER_NAMES += ["laplacian-shot", "tim", "transductive-finetuning", "pt-map"]
EPISODE_COUNT, WAYS, QUERY_COUNT = 12, 5, 15

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


@pytest.fixture(scope="module", params=["signed", "real"])
def class_features(request):
    """(classes, rows, width) raw features."""
    if request.param == "signed":
        rng = np.random.default_rng(0)
        return (0.5 + rng.normal(size=(20, 1, 16)) + 1.5 * rng.normal(size=(20, 40, 16))).astype(
            "f4"
        )
    with np.load(request.getfixturevalue("real_data") / "cifar100-embeddings/resnet18.npz") as file:
        rows, fine = file["embedding"], file["fine"]
    return np.array([rows[fine == c][:40] for c in np.unique(fine)[::5]], np.float32)


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", CLASSIFIER_NAMES)
def test_predictions_match_peer(name, shots, class_features):
    episode_count = 4 if name == "pt-map" else EPISODE_COUNT  # That peer is very slow.
    rng, classifier = (
        np.random.default_rng(shots),
        classifier_of(name, **MATCHING_SETTINGS.get(name, {})),
    )
    base = class_features.reshape(-1, class_features.shape[2])
    rows = base if classifier.raw else normalize_rows(base).astype(np.float32)
    tasks = np.array(
        [rng.permutation(len(class_features))[:WAYS] for _ in range(episode_count)], np.int32
    )
    row_indices = (
        rng.random((episode_count, WAYS, 40)).argsort()[..., : shots + QUERY_COUNT]
        + 40 * tasks[..., None]
    )
    reference_rows, query_rows = (
        row_indices[..., :shots].astype(np.int32),
        row_indices[..., shots:].reshape(episode_count, -1),
    )

    arrays = Arrays(rows, np.zeros(len(rows)), pools=[(base, [None] * len(base))])
    prepared = PreparedClassifier.create(
        classifier, create_array_reader(arrays, [None] * len(class_features)), 0, rows
    )
    actual = prepared.fit_episodes(reference_rows, tasks, str).predict_classes(
        prepared.pipeline.transform(rows)[query_rows]
    )
    model, labels = create_peer_model(name, base.mean(0), shots), np.arange(WAYS).repeat(shots)
    expected = [
        predict_episode(model, rows[episode_references.ravel()], labels, rows[episode_queries])
        for episode_references, episode_queries in zip(reference_rows, query_rows, strict=True)
    ]
    assert (actual == expected).mean() >= 0.995
    assert 0.3 < (actual == np.arange(WAYS).repeat(QUERY_COUNT)).mean() < 0.95
