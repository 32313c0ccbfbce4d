"""Compares scores on real embeddings with those of an independent implementation."""

import json

import numpy as np
import pytest

import pas_eval


@pytest.fixture(scope="module")
def real_store_and_expected(real_data, tmp_path_factory):
    directory = real_data / "cifar100-embeddings"
    path = tmp_path_factory.mktemp("real") / "s.zarr"
    stored = pas_eval.import_embeddings(directory / "resnet18.npz", path)
    return stored.store, json.loads((directory / "expected.json").read_text())


def assert_matches_expected(result, expected):
    error = np.hypot(expected["sd_of_one_run"] / expected["runs"] ** 0.5, result.ci95 / 1.96)
    assert abs(result.mean - expected["mean"]) < 3 * error
    run_deviation = result.ci95 / 1.96 * result.runs**0.5
    assert run_deviation == pytest.approx(expected["sd_of_one_run"], rel=0.1)


def test_all_way_matches_independent_implementation(real_store_and_expected):
    store, expected = real_store_and_expected
    sampled, exact = pas_eval.all_way(store), pas_eval.all_way(store, shots=1, exact=True)
    for name, members in store.class_sets.items():
        tolerance = 100 / (120 * len(members))
        assert abs(sampled.get(None, name, "all").mean - expected[name]["all-shot"]) < tolerance
        assert_matches_expected(sampled.get(None, name, 5), expected[name]["5-shot"])
        expected_mean = expected[name]["1-shot, expectation over every possible run"]
        assert exact.get(None, name).mean == pytest.approx(expected_mean, abs=1e-3)
        assert (
            abs(sampled.get(None, name, 1).mean - expected_mean)
            < 1.5 * sampled.get(None, name, 1).ci95
        )


def test_five_way_matches_independent_implementation(real_store_and_expected):
    store, expected = real_store_and_expected
    for result in pas_eval.n_way(store):
        assert_matches_expected(result, expected["5-way, novel"][f"{result.shots}-shot"])


@pytest.mark.parametrize("classifier", ["nn-ext", "nn-ext-any"])
def test_nn_ext_matches_independent_implementation(real_store_and_expected, classifier):
    store, expected = real_store_and_expected
    actual = pas_eval.all_way(store, classifier=classifier, shots=1)
    assert_matches_expected(actual.get(), expected["all-way 1-shot, novel"][classifier])


@pytest.mark.parametrize(
    ("classifier", "control", "margins"),
    [
        ("calibrated", "prototype", {1: 3, 5: 2.5, "all": 0}),
        ("calibrated-parent", "nn-ext", {1: 4, 5: 4}),
    ],
)
def test_calibrated_classifiers_exceed_control_by_margin(
    real_store_and_expected, classifier, control, margins
):
    for difference in pas_eval.compare(
        classifier, control, real_store_and_expected[0], shots=list(margins), runs=100
    ):
        assert difference.classes != "novel" or difference.difference >= margins[difference.shots]
