"""`predict`, its confidence, and `FewShotClassifier`."""

import csv
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import pas_eval
from pas_eval import FewShotClassifier
from pas_store import DamagedStoreError, PasError
from support import add_test_representation, create_arrays, normalize_rows, select_rows


def import_rows(store, rows, labels=None, digest="m", name="x"):
    np.savez("e.npz", embedding=rows, **{} if labels is None else {"fine": labels})
    split = "query" if labels is None else "reference"
    return pas_eval.import_embeddings("e.npz", store, name, split=split, model_digest=digest)


def generate_dataset(class_count, shots, query_count, noise, width=32):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(class_count, width))
    labels = np.arange(class_count).repeat(shots)
    true_labels = rng.integers(class_count, size=query_count)
    references, queries = (
        centres[y] + noise * rng.normal(size=(len(y), width)) for y in (labels, true_labels)
    )
    return references, labels, queries, true_labels


def compute_calibration_error(confidence, is_correct):
    bins = np.array_split(np.argsort(confidence), 10)
    return np.mean(
        [abs(confidence[indices].mean() - is_correct[indices].mean()) for indices in bins]
    )


def test_command_function_and_estimator_predict_nearest_prototype(cli):
    references, labels, queries, _ = generate_dataset(30, 4, 9000, 2)
    names = np.array([f"={c:02} é" for c in range(30)])
    import_rows("r.zarr", references, names[labels])
    import_rows("q.zarr", queries)
    cosines = (
        normalize_rows(queries)
        @ normalize_rows(normalize_rows(references).reshape(30, 4, -1).mean(1)).T
    )
    expected = np.argsort(-cosines)[:, :3]

    actual = pas_eval.predict("r.zarr", "q.zarr")
    assert (actual.classes == expected).mean() > 0.9999
    np.testing.assert_allclose(actual.score, cosines.max(1), atol=1e-6)
    estimator = pas_eval.FewShotClassifier().fit(references, names[labels])
    top_classes, probabilities = estimator.predict_top(queries)
    assert (top_classes == names[expected]).mean() > 0.9999
    np.testing.assert_allclose(probabilities, actual.confidence, atol=1e-3)
    np.testing.assert_allclose(
        estimator.predict_proba(queries).max(1), probabilities[:, 0], atol=0.02
    )

    command = ["predict", "--features", "r.zarr", "--queries", "q.zarr"]
    cli(*command, "--out", "p.csv")
    text = cli(*command)
    assert Path("p.csv").read_text("utf-8") == "\ufeff" + text
    assert "--replace" in cli(*command, "--out", "p.csv", fails=True)
    rows = list(csv.DictReader(io.StringIO(text)))
    assert (len(rows), rows[7]["path"], rows[7]["calibrated"]) == (9000, "0007", "yes")
    assert [rows[7][key] for key in ("class", "runner_up_2")] == [
        f"'{n}" for n in names[expected[7, ::2]]
    ]
    assert float(rows[7]["confidence"]) == pytest.approx(actual.confidence[7, 0], abs=1e-4)


@pytest.mark.parametrize(("classes", "shots", "noise"), [(4, 80, 4), (60, 10, 2), (900, 5, 1.3)])
def test_confidence_is_calibrated(classes, shots, noise):
    references, labels, queries, true_labels = generate_dataset(classes, shots, 10_000, noise)
    top_classes, probabilities = (
        pas_eval.FewShotClassifier().fit(references, labels).predict_top(queries, 1)
    )
    assert 0.3 < (is_correct := top_classes[:, 0] == true_labels).mean() < 0.9
    assert compute_calibration_error(probabilities[:, 0], is_correct) < 0.07


@pytest.mark.parametrize("shot_counts", [(10, 10), (1, 60), (5, 60)])
def test_confidence_is_calibrated_on_real_embeddings(real_data, shot_counts):
    with np.load(real_data / "cifar100-embeddings" / "resnet18.npz") as file:
        rows, fine, split = file["embedding"], file["fine"], file["split"]
    indices_by_class = [
        np.flatnonzero((split == "reference") & (fine == c))[: shot_counts[index % 2]]
        for index, c in enumerate(np.unique(fine))
    ]
    indices, is_query = np.concatenate(indices_by_class), split == "query"
    top_classes, probabilities = (
        pas_eval.FewShotClassifier().fit(rows[indices], fine[indices]).predict_top(rows[is_query])
    )
    assert (
        compute_calibration_error(probabilities[:, 0], top_classes[:, 0] == fine[is_query]) < 0.06
    )


def test_predict_proba_stays_below_one_on_separable_references():
    references, labels, queries, _ = generate_dataset(2, 5, 100, 0.01)
    probabilities = (
        pas_eval.FewShotClassifier().fit(references, labels).predict_proba(queries).max(1)
    )
    assert 0.9 < probabilities.min() <= probabilities.max() < 0.97


def test_one_reference_per_class_is_uncalibrated(caplog):
    references, labels, queries, _ = generate_dataset(40, 1, 5, 1)
    import_rows("r.zarr", references, labels)
    import_rows("q.zarr", queries)
    assert not pas_eval.predict("r.zarr", "q.zarr").calibrated
    assert "not calibrated" in caplog.text


def test_ties_predict_lowest_class():
    identical_rows = np.ones((50, 8))
    assert (
        pas_eval.FewShotClassifier()
        .fit(identical_rows, np.arange(50))
        .predict(identical_rows)
        .tolist()
        == [0] * 50
    )


def test_different_or_unknown_model_digests_are_rejected():
    references, labels, queries, _ = generate_dataset(3, 2, 5, 1)
    import_rows("r.zarr", references, labels, None, "unknown")
    import_rows("r.zarr", references, labels, "a", "a")
    for name, digest in (("unknown", None), ("a", "b")):
        import_rows("q.zarr", queries, None, digest, name)
        with pytest.raises(PasError, match="not made by the same model"):
            pas_eval.predict("r.zarr", "q.zarr")
    import_rows("q.zarr", -queries, None, "a", "other-name")
    expected = pas_eval.FewShotClassifier().fit(references, labels).predict(-queries)
    assert pas_eval.predict("r.zarr", "q.zarr").classes[:, 0].tolist() == expected.tolist()


def test_predict_on_one_store_requires_explicit_representation(store, cli):
    assert "--representation: good, noisy" in cli("predict", "--features", store.path, fails=True)
    actual = pas_eval.predict(store, representation="good", runners_up=0)
    true_labels = np.array(store.taxonomy.names)[store.fine("query")]
    expected = pas_eval.all_way(store, "good", shots="all").get(classes="novel").mean
    assert 100 * (
        np.array(actual.names)[actual.classes[:, 0]] == true_labels
    ).mean() == pytest.approx(expected)


def test_swapped_query_chunks_raise_checksum_error():
    references, labels, queries, _ = generate_dataset(3, 4, 5000, 1)
    import_rows("r.zarr", references, labels)
    import_rows("q.zarr", queries)
    chunks = Path("q.zarr/representations/x/query/embedding/c")
    (chunks / "1/0").write_bytes((chunks / "0/0").read_bytes())
    with pytest.raises(DamagedStoreError, match="checksum"):
        pas_eval.predict("r.zarr", "q.zarr")


def test_store_without_references_is_rejected(cli):
    import_rows("store.zarr", np.ones((2, 2)))
    assert "no reference split" in cli("predict", fails=True)
    add_test_representation("full.zarr")
    assert "same model" in cli(
        "predict", "--features", "full.zarr", "--queries", "store.zarr", fails=True
    )


def test_estimator_passes_scikit_learn_checks():
    check_estimator(pas_eval.FewShotClassifier(), on_skip=None)


@pytest.mark.parametrize("classifier", ["bd-cspn", "laplacian-shot", "pt-map", "tim"])
@pytest.mark.parametrize("query_count", [1, 60])
def test_balanced_classifiers_reject_single_class_queries(classifier, query_count):
    references, labels, queries, true_labels = generate_dataset(3, 5, 300, 0.3)
    estimator = pas_eval.FewShotClassifier(classifier).fit(references, labels)
    with pytest.raises(PasError, match=f"{classifier} requires .* these {query_count} are too"):
        estimator.predict(queries[true_labels == 1][:query_count])


def test_balanced_queries_use_transductive_classifier():
    references, labels, queries, true_labels = generate_dataset(3, 5, 300, 0.3)
    actual = pas_eval.FewShotClassifier("pt-map").fit(references, labels).predict(queries)
    assert np.mean(actual == true_labels) > 0.95


@pytest.mark.parametrize("classifier", ["knn", "sklearn.neighbors:KNeighborsClassifier"])
@pytest.mark.parametrize("class_count", [2, 12])
def test_runner_up_without_a_vote_is_blank(classifier, class_count):
    references, labels, queries, _ = generate_dataset(class_count, 5, 20, 0.2)
    import_rows("r.zarr", references, labels)
    import_rows("q.zarr", queries)
    predictions = pas_eval.predict("r.zarr", "q.zarr", classifier=classifier)
    rows = list(csv.DictReader(io.StringIO("".join(predictions.iter_csv()))))
    assert {(row["runner_up_1"], row["runner_up_1_confidence"]) for row in rows} == {("", "")}
    estimator = pas_eval.FewShotClassifier(classifier).fit(references, labels)
    assert estimator.predict_top(queries, 2)[0].mask.tolist() == [[False, True]] * 20
    assert (estimator.predict_proba(queries).argmax(1) == estimator.predict(queries)).all()


@pytest.mark.parametrize("classifier", ["prototype", "ridge", "knn"])
@pytest.mark.parametrize("shots", [1, 10])
def test_outlier_query_gets_low_confidence(classifier, shots):
    references, labels, queries, _ = generate_dataset(5, shots, 50, 0.7, width=64)
    estimator = pas_eval.FewShotClassifier(classifier).fit(references + 4, labels)
    outliers = np.random.default_rng(1).normal(size=(50, 64))
    assert estimator.predict_top(outliers)[1].max() < 0.01
    assert estimator.predict_top(queries + 4)[1][:, 0].min() > 0.2
    np.testing.assert_allclose(estimator.predict_proba(outliers), 0.2, atol=0.01)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_copies_of_references_do_not_raise_confidence(noise):
    references, labels, queries, true_labels = generate_dataset(20, 5, 2000, 3, width=64)
    copies = references.repeat(3, 0) + np.random.default_rng(1).normal(0, noise, (300, 64))
    estimator = pas_eval.FewShotClassifier().fit(copies, labels.repeat(3))
    classes, confidence = estimator.predict_top(queries, 1)
    assert confidence.mean() == pytest.approx((classes[:, 0] == true_labels).mean(), abs=0.1)


def test_predict_reads_pool_from_another_store(store, cli):
    arrays = create_arrays()
    add_test_representation("trained.zarr", arrays=arrays, model_digest="m")
    is_new = np.isin(arrays["split"], ["reference", "query"]) & (arrays["coarse"] != "p0")
    add_test_representation("new.zarr", arrays=select_rows(arrays, is_new), model_digest="m")
    add_test_representation(
        "both.zarr",
        arrays=select_rows(arrays, is_new | np.isin(arrays["split"], ["base", "coarse"])),
    )
    command = ["predict", "--classifier", "calibrated-parent", "--features"]
    assert "--pool" in cli(*command, "new.zarr", fails=True)
    assert cli(*command, "new.zarr", "--pool", "trained.zarr") == cli(*command, "both.zarr")
    assert "same model" in cli(*command, "new.zarr", "--pool", store.path, fails=True)


def test_estimator_accepts_any_classifier_and_pickles(store):
    stored = store["good"]
    pools = [(stored.embeddings("base"), store.coarse("base"), store.fine("base"))]
    pools += [(stored.embeddings("coarse"), store.coarse("coarse"))]
    for name in ("calibrated", "tim"):
        estimator = FewShotClassifier(name, pools).fit(
            stored.raw("reference"), store.fine("reference")
        )
        actual = pickle.loads(pickle.dumps(estimator)).predict(stored.raw("query"))
        expected = pas_eval.predict(store, representation="good", classifier=name)
        assert actual.tolist() == estimator.classes_[expected.classes[:, 0]].tolist()
