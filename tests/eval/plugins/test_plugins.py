"""Users' functions, classes and scikit-learn classifiers."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import pas_eval
from pas_store import PasError, Visibility
from support import (
    add_test_representation,
    create_arrays,
    extract_code_blocks,
    extract_documented_commands,
    normalize_rows,
)

PLUGIN_SOURCE = """
import numpy as np

def compute_means(references, labels):
    return np.array([references[labels == c].mean(0) for c in range(labels.max() + 1)])

def classify(references, labels, queries, sign=1):
    centres = compute_means(references, labels)
    return sign * 1e-9 * queries @ (centres / np.linalg.norm(centres, axis=1, keepdims=True)).T

def scale_features(features):
    return 3 * np.hstack([features, features]).astype(float)

def mutate_inputs(references, labels, queries):
    scores = classify(references, labels, queries)
    references[:], labels[:], queries[:] = 1, 0, 1
    return scores

class TwoSteps:
    def __init__(self, sign=1):
        self.sign = sign

    transform = staticmethod(scale_features)

    def prototypes(self, references, labels):
        return self.sign * compute_means(references, labels)

def raise_key_error(references, labels, queries):
    return {}["key"]
"""


@pytest.fixture(autouse=True)
def _write_plugin_file(monkeypatch):
    Path("custom.py").write_text(PLUGIN_SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    "name", ["classify", "compute_means", "scale_features", "mutate_inputs", "TwoSteps"]
)
@pytest.mark.parametrize(
    "command", ["all-way --breakdown", "n-way", "n-way --ways 3 --queries 2 --imbalance 2"]
)
def test_every_plugin_form_matches_prototype(name, command, store, cli):
    def compute_records(classifier):
        options = ["--features", store.path, "--runs", 12, "--json", "--classifier", classifier]
        text = cli(*command.split(), *options)
        actual = json.loads(text, parse_float=lambda number: round(float(number), 6))
        return [record | {"classifier": "", "transductive": ""} for record in actual]

    assert compute_records(f"custom.py:{name}") == compute_records("prototype")


@pytest.mark.parametrize("name", ["custom.py:classify", "custom:TwoSteps"])
def test_parameters_reach_compare_and_predict(name, store, cli):
    options = ["--features", store.path, "--runs", 5, "--json"]
    unchanged = json.loads(cli("compare", f"good:{name}", "good", *options))
    assert [d["difference"] for d in unchanged] == pytest.approx([0] * 9)
    negated = json.loads(cli("compare", f"good:{name}", "good", "--param", "sign=-1", *options))
    assert {d["verdict"] for d in negated} == {"b is better"}
    (inline, *_) = json.loads(cli("compare", f"good:{name}(sign=-1)", f"good:{name}", *options))
    assert (inline["a"], inline["difference"]) == (
        f"good:{name}(sign=-1)",
        pytest.approx(negated[0]["difference"]),
    )
    actual, expected = (
        pas_eval.predict(store, representation="good", classifier=c) for c in (name, "prototype")
    )
    np.testing.assert_equal(actual.classes, expected.classes)
    np.testing.assert_allclose(actual.confidence, expected.confidence, atol=0.01)
    assert "no parameter 'x'" in cli("n-way", "--classifier", name, "--param", "x=1", fails=True)


@pytest.mark.parametrize("ways", [2, 3])
def test_scikit_learn_classifier_matches_its_own_predict(ways, store):
    def classify_with_svc(references, labels, queries):
        return np.eye(ways)[SVC(C=3).fit(references, labels).predict(queries)]

    actual = [
        pas_eval.n_way(store, "noisy", classifier=c, ways=ways, runs=9).get(shots=5).scores.runs
        for c in (classify_with_svc, "sklearn.svm:SVC(C=3)", "sklearn.svm.SVC(C=3)", SVC(C=3))
    ]
    np.testing.assert_equal(actual[1:], actual[:1] * 3)


def test_pipelines_and_random_models_predict_repeatably(store):
    stored = store["noisy"]
    for model in (make_pipeline(StandardScaler(), SVC()), RandomForestClassifier(3)):
        first, second = (
            pas_eval.predict(store, representation="noisy", classifier=model) for _ in range(2)
        )
        np.testing.assert_equal(first.confidence, second.confidence)
        actual = pas_eval.n_way(store, "good", classifier=model, runs=2)
        pas_eval.save(actual, "r.json", replace=True)
    labels = np.unique(store.fine("reference"), return_inverse=True)[1]
    expected = SVC().fit(stored.embeddings("reference"), labels).predict(stored.embeddings("query"))
    actual = pas_eval.predict(store, representation="noisy", classifier=SVC())
    np.testing.assert_equal(actual.classes[:, 0], expected)


@pytest.mark.parametrize("evaluate", [pas_eval.all_way, pas_eval.n_way])
def test_query_order_does_not_leak_labels(evaluate):
    labels = np.arange(5).repeat(300)
    rows = np.random.default_rng(0).normal(size=(len(labels), 4))

    def classify_by_position(references, labels, queries):
        return np.eye(5)[np.arange(len(queries)) * 5 // len(queries)]

    arrays = pas_eval.Arrays(rows, labels, rows, labels)
    assert (
        abs(evaluate(arrays, classifier=classify_by_position, runs=5, shots=1).get().mean - 20) < 4
    )


def test_plugin_class_receives_pool_raw_features_and_parents():
    arrays, name_by_parent = create_arrays(), {}
    visibility = Visibility(*[np.arange(24) >= 6] * 3)
    store = add_test_representation("s.zarr", arrays=arrays, visibility={"base": visibility}).store
    parent_by_value = dict(zip(arrays["embedding"][:, 0].round(4), arrays["coarse"], strict=True))

    def assert_parents_match(rows, parents):
        for row, parent in zip(rows[:, 0].astype(float), parents.tolist(), strict=True):
            name = parent_by_value[min(parent_by_value, key=lambda value: abs(value - row))]
            assert name_by_parent.setdefault(parent, name) == name

    class PoolClassifier:
        raw = True

        def prepare(self, pool):
            assert np.bincount(pool.classes + 1).tolist() == [48, 6, 6, 6]
            assert (np.diff(pool.parents) != 0).mean() > 0.5
            assert_parents_match(pool.features, pool.parents)

        def classify(self, references, labels, queries, parents):
            assert_parents_match(references, parents)
            return queries @ references.T

    actual = pas_eval.n_way(store, classifier=PoolClassifier, shots=1, runs=9).get()
    assert (actual.uses_reference_parents, actual.transductive, len(name_by_parent)) == (
        True,
        None,
        4,
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda r, y, q: (q @ r.T).T, r"shape \(5, 35\), not \(queries, classes\) = \(35, 5\)"),
        (lambda r, y, q: (q @ r.T).argmax(1), r"shape \(35,\)"),
        (lambda r, y, q: None, "NoneType, not an array"),
        (
            lambda r, y, q: np.where(np.eye(35, 5, -30), np.nan, 0),
            "NaN when it had run 0 of 'good'",
        ),
        (lambda r, y: r[:, :3], r"not \(classes, width\)"),
        (lambda x: x - x.mean(0), "depend on the other rows"),
        (lambda x: x * np.inf, "infinite"),
        (lambda r, y, q, z: 0, "needs a default"),
        (3, "not a function"),
    ],
)
def test_invalid_plugin_result_is_reported(function, message, store):
    with pytest.raises(PasError, match=message):
        pas_eval.n_way(store, "good", classifier=function, shots=1, runs=3)


def test_plugin_exception_reports_name_episode_and_line(store, cli):
    calls = []

    def fail_on_eighth_call(references, labels, queries):
        calls.append(references)
        return normalize_rows(queries) @ references.T / (len(calls) < 8 or sys.exit("no"))

    with pytest.raises(
        PasError, match=r"eighth_call failed when it had run 7 of 'good' \(5-way, 1-shot"
    ):
        pas_eval.n_way(store, "good", classifier=fail_on_eighth_call, shots=1)
    Path("bad.py").write_text("def f(:")
    for name, message in [
        ("custom.py:raise_key_error", "KeyError: 'key' (custom.py, line 29)"),
        ("custom.py:absent", "defines no 'absent'"),
        ("custom.py", "custom.py:NAME"),
        ("absent.py:f", "no file"),
        ("absent.module:f", "No module named 'absent'"),
        ("bad.py:f", "SyntaxError"),
        ("sklearn.svm:SVC(C=-1)", "'C' parameter"),
    ]:
        assert message in cli("all-way", "--features", store.path, "--classifier", name, fails=True)


def test_replay_runs_plugin_only_if_passed_again(store, cli):
    plugin_options = ["--classifier", "custom.py:classify", "--param", "sign=-1"]
    cli("n-way", "--features", store.path, "--runs", 4, "--out", "r.json", *plugin_options)
    assert "custom.py:classify(sign=-1)" in cli("replay", "r.json", fails=True)
    episode = json.loads(cli("replay", "r.json", "--run", 3, "--json", *plugin_options))
    assert episode["accuracy"] == pytest.approx(
        100 * pas_eval.load("r.json").get().scores.runs[3, 0]
    )


def test_documented_plugin_example_runs(cli):
    arrays = create_arrays(parents=6, noise=2)
    is_novel = np.isin(arrays["split"], ["reference", "query"])
    np.savez(
        "embeddings.npz", embedding=arrays["embedding"][is_novel], fine=arrays["fine"][is_novel]
    )
    Path("my_idea.py").write_text("\n".join(extract_code_blocks("classifiers.md", "python")))
    (lines,) = (b for b in extract_documented_commands("classifiers.md") if "import" in b[0])
    *_, output = (cli(*shlex.split(line)[1:]) for line in lines)
    assert "my_idea.py:classify (tuned)" in output
    assert "the best of 3 on the validation classes" in output
