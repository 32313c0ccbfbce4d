"""The contract of all built-in classifiers, and the properties of individual ones."""

import json
from unittest import mock

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, RidgeClassifier

import pas_eval
from pas_eval import Arrays
from pas_eval.classifiers import CLASSIFIERS, logistic
from pas_eval.classifiers.support import Support
from pas_store import PasError
from support import (
    HEADLESS_CLASSIFIERS,
    add_test_representation,
    create_arrays,
    normalize_rows,
    select_rows,
)

for_each_classifier = pytest.mark.parametrize("name", HEADLESS_CLASSIFIERS)


def compute_episode_scores(name, references, sizes, queries):
    """Return the (queries, classes) scores of one episode."""
    starts = np.cumsum([0, *sizes[:-1]])[:, None]
    members = np.where(np.arange(max(sizes)) < np.c_[sizes], starts + np.arange(max(sizes)), -1)
    support = Support(references.astype("f4"), members[None].astype("i4"), None, str)
    return pas_eval.classifier_of(name).fit(support).compute_scores(queries[None].astype("f4"))[0].T


@for_each_classifier
def test_classifier_handles_signed_features_and_unequal_classes(name):
    arrays = create_arrays(noise=0.3, parents=6)
    drop_mask = (arrays["fine"] == "p0c1") & np.char.endswith(arrays["id"], "/3")
    store = add_test_representation("s.zarr", arrays=select_rows(arrays, ~drop_mask)).store
    options = {"classifier": "nn-ext-any(neighbours=1)" if name == "nn-ext-any" else name}
    options["classifier"] = "nn-ext(neighbours=1)" if name == "nn-ext" else options["classifier"]
    actual = pas_eval.all_way(store, shots=[5, "all"], runs=9, breakdown=True, **options)
    for result in [*actual, *pas_eval.n_way(store, shots=5, runs=30, **options)]:
        assert result.mean > 90
    all_shot_result = actual.get(shots="all")
    assert np.mean([c.accuracy for c in all_shot_result.breakdown.classes]) == pytest.approx(
        all_shot_result.mean
    )
    predictions = pas_eval.predict(store, **options)
    true_labels = np.array(store.taxonomy.names)[store.fine("query")]
    assert (np.array(predictions.names)[predictions.classes[:, 0]] == true_labels).mean() > 0.9
    assert predictions.calibrated


@for_each_classifier
def test_identical_embeddings_score_chance(name):
    arrays = create_arrays()
    store = add_test_representation(
        "s.zarr", arrays=arrays | {"embedding": np.ones_like(arrays["embedding"])}
    ).store
    assert [r.mean for r in pas_eval.n_way(store, classifier=name, runs=9)] == pytest.approx(
        [20, 20]
    )


@for_each_classifier
def test_transductive_flag_matches_behaviour_and_output(name, store, cli):
    """An inductive classifier's score for a query does not depend on the other queries."""
    arrays, classifier_type = create_arrays(), CLASSIFIERS[name]
    drop_mask = (arrays["split"] == "query") & np.strings.endswith(arrays["id"], "/0")
    subset_store = add_test_representation(
        "part.zarr", "good", select_rows(arrays, ~drop_mask)
    ).store
    subset_predictions, all_predictions = (
        pas_eval.predict(s, representation="good", classifier=name) for s in (subset_store, store)
    )
    full_scores = all_predictions.score[np.isin(store.ids("query"), subset_store.ids("query"))]
    assert (
        np.allclose(subset_predictions.score, full_scores, atol=1e-5)
        != classifier_type.transductive
    )

    label = "transductive" if classifier_type.transductive else "inductive"
    options = ["--runs", 2]
    options += ["--features", store.path]
    assert f"{name} ({label})" in cli("n-way", "--classifier", name, *options)
    assert f"{name} ({label})" in cli("compare", f"good:{name}", "noisy", "--ways", 3, *options)
    record = json.loads(cli("n-way", "--classifier", name, "--json", *options))[0]
    assert record["transductive"] == classifier_type.transductive
    assert [name, label] in [line.split()[:2] for line in cli("classifiers").splitlines()]


@pytest.mark.parametrize("name", ["euclidean", "simpleshot"])
@pytest.mark.parametrize("evaluate", [pas_eval.all_way, pas_eval.n_way])
def test_kernel_distances_match_numpy(name, evaluate):
    arrays = create_arrays(noise=2)
    arrays = select_rows(arrays, np.random.default_rng(0).random(len(arrays["id"])) < 0.93)
    store = add_test_representation("s.zarr", arrays=arrays).store
    centre = arrays["embedding"][arrays["split"] == "base"].mean(0) * (name == "simpleshot")

    def classify_by_distance(references, labels, queries):
        references, queries = normalize_rows(references - centre), normalize_rows(queries - centre)
        means = [references[labels == c].mean(0) for c in range(labels.max() + 1)]
        return -np.linalg.norm(queries[:, None] - means, axis=2)

    classify_by_distance.raw = True
    for runs in (2, 60):
        actual_evaluation, expected_evaluation = (
            evaluate(store, classifier=c, runs=runs) for c in (name, classify_by_distance)
        )
        for result, expected in zip(actual_evaluation, expected_evaluation, strict=True):
            np.testing.assert_allclose(result.scores.runs, expected.scores.runs)
            np.testing.assert_equal(result.scores.hits, expected.scores.hits)
            assert result.ci95_images == pytest.approx(expected.ci95_images)


@pytest.mark.parametrize("sizes", [[1, 1, 1], [40, 3, 9]])
@pytest.mark.parametrize("penalty", [0.01, 1, 30])
def test_linear_models_match_scikit_learn(sizes, penalty):
    rng, labels = np.random.default_rng(0), np.arange(3).repeat(sizes)
    references, queries = (normalize_rows(rng.normal(0.5, size=(n, 8))) for n in (len(labels), 20))
    ridge = RidgeClassifier(penalty).fit(references, labels).decision_function(queries)
    actual = compute_episode_scores(f"ridge(penalty={penalty})", references, sizes, queries)
    np.testing.assert_allclose(2 * actual - 1, ridge, atol=1e-3)
    model = LogisticRegression(alpha=penalty, tol=1e-9).fit(references, labels)
    actual = np.exp(
        compute_episode_scores(f"logistic(penalty={penalty})", references, sizes, queries)
    )
    actual /= actual.sum(1, keepdims=True)
    np.testing.assert_allclose(actual, model.predict_proba(queries), atol=3e-3)


@pytest.mark.parametrize(("penalty", "noise", "max_step_ratio"), [(1, 3, 0.6), (0.1, 0.2, 1)])
def test_large_logistic_problem_reaches_same_optimum_in_fewer_steps(
    penalty, noise, max_step_ratio, monkeypatch
):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 12, 100)
    centres = rng.normal(size=(100, 16)).repeat(sizes, 0)
    references = normalize_rows(centres + noise * rng.normal(size=centres.shape))
    compute_gradient = mock.Mock(wraps=logistic._compute_gradient)
    monkeypatch.setattr(logistic, "_compute_gradient", compute_gradient)

    def fit_and_count_steps():
        compute_gradient.reset_mock()
        name = f"logistic(penalty={penalty})"
        scores = compute_episode_scores(name, references, sizes, references)
        return scores - scores.mean(1, keepdims=True), compute_gradient.call_count

    expected, bounded_step_count = fit_and_count_steps()
    monkeypatch.setattr(logistic, "_SCORES_PER_BLOCK", 1000)
    actual, adaptive_step_count = fit_and_count_steps()
    np.testing.assert_allclose(actual, expected, atol=5e-3)
    assert adaptive_step_count < max_step_ratio * bounded_step_count


@pytest.mark.parametrize("name", ["bd-cspn", "laplacian-shot"])
def test_implicit_shift_matches_shifted_queries(name):
    rng = np.random.default_rng(0)
    references, queries = (
        normalize_rows(rng.normal(size=(6, 8))),
        normalize_rows(rng.normal(0.6, size=(30, 8))),
    )
    shifted = queries + references.mean(0) - queries.mean(0)
    initial, rows = (
        normalize_rows(references.reshape(3, 2, 8).mean(1)),
        np.vstack([references, shifted]),
    )
    cosines = normalize_rows(rows) @ initial.T
    weights = np.eye(3)[[0, 0, 1, 1, 2, 2, *cosines[6:].argmax(1)]] * np.exp(cosines)
    prototypes = weights.T @ rows / weights.sum(0)[:, None]
    expected, setting = shifted @ normalize_rows(prototypes).T, name
    if name == "laplacian-shot":
        expected, setting = -((shifted[:, None] - prototypes) ** 2).sum(2), f"{name}(weight=0)"
    actual = compute_episode_scores(setting, references, [2] * 3, queries)
    np.testing.assert_allclose(actual - actual[:, :1], expected - expected[:, :1], atol=1e-5)


def test_pt_map_keeps_negative_features():
    arrays = create_arrays(noise=0.3)
    store = add_test_representation(
        "s.zarr", arrays=arrays | {"embedding": arrays["embedding"] - 9}
    ).store
    signed, clipped = (
        pas_eval.n_way(store, classifier=f"pt-map(signed={flag})", shots=5, runs=20).get().mean
        for flag in (True, False)
    )
    assert (signed, clipped) == pytest.approx((100, 20), abs=3)


def test_calibrated_learns_metric_without_withheld_labels():
    arrays = create_arrays(
        parents=8, noise=0.4, sizes={"base": 30, "coarse": 30, "reference": 8, "query": 9}
    )
    arrays["embedding"][:, :2] += np.random.default_rng(0).normal(0, 5, (len(arrays["id"]), 2))
    unlabelled = arrays | {"fine": np.where(arrays["split"] == "coarse", "", arrays["fine"])}
    np.savez("a.npz", **arrays)
    np.savez("b.npz", **unlabelled)
    prototype, calibrated, without_withheld = (
        pas_eval.all_way(
            pas_eval.import_embeddings(f"{file}.npz", f"{c}{file}").store, classifier=c, runs=20
        ).get(shots=1)
        for file, c in [("a", "prototype"), ("a", "calibrated"), ("b", "calibrated")]
    )
    assert without_withheld.mean == calibrated.mean > prototype.mean + 20


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        ("knn(neighbours=0)", "between 1 and"),
        ("knn(neighbours=2.5)", "must be an integer"),
        ("ridge(penalty=abc)", "number above 0"),
        ("ridge(alpha=1)", "Choose from: penalty"),
        ("ridge(1)", "key=value"),
        ("bd-cspn(shifted=2)", "true or false"),
        ("rigde", "Choose from: prototype"),
        ("simpleshot", "mean of the base split"),
        ("calibrated", "has neither"),
        ("calibrated-parent", "coarse labels"),
    ],
)
def test_invalid_classifier_is_rejected(classifier, message):
    with pytest.raises(PasError, match=message):
        pas_eval.all_way(Arrays(np.eye(2), [0, 1], np.eye(2), [0, 1]), classifier=classifier)


@pytest.mark.parametrize("name", HEADLESS_CLASSIFIERS)
def test_scores_are_invariant_to_feature_scale(name):
    means = []
    for scale in (2**-20, 1, 2**20):
        arrays = create_arrays(
            sizes={"base": 12, "coarse": 6, "reference": 8, "query": 7}, parents=6
        )
        store = add_test_representation(
            f"{scale}.zarr", arrays=arrays | {"embedding": scale * arrays["embedding"]}
        ).store
        evaluation = pas_eval.all_way(
            store, classifier=name, shots=2, runs=3, image_intervals=False
        )
        means.append(evaluation.get().mean)
    assert means == pytest.approx([means[1]] * 3)
