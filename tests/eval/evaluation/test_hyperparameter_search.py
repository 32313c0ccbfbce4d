"""`tune`, and the validation classes that it selects on."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pas_eval
from pas_store import Guesses, PasError, Provenance, Store, add_representation
from pas_store.layout import build_class_sets
from support import (
    add_test_representation,
    build_layout_and_representation,
    create_arrays,
    normalize_rows,
    select_rows,
)

VALIDATION_CLASSES = ["p0c3", "p1c3", "p2c3"]
GRID = {"penalty": [0.001, 1, 1000]}


def add_study(path, arrays, name="x", source=None, has_validation=True, **fields):
    layout, representation = build_layout_and_representation(arrays, **fields)
    names = VALIDATION_CLASSES * has_validation
    validation = np.flatnonzero(np.isin(layout.taxonomy.names, names)).astype(np.int32)
    sets = build_class_sets(layout.class_sets["novel"], layout.withheld, validation)
    layout = replace(layout, class_sets=sets, source=source or {})
    return add_representation(path, layout, name, representation).store


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return add_study(tmp_path_factory.mktemp("study") / "s.zarr", create_arrays(noise=2))


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda s: pas_eval.all_way(s, runs=5, breakdown=True, classifier="bd-cspn"),
        lambda s: pas_eval.all_way(s, runs=5, with_base=True),
        lambda s: pas_eval.n_way(s, runs=5, queries=3, one_pool=True),
        lambda s: pas_eval.compare("x", "x:nn-ext", s, runs=5),
    ],
)
def test_reported_scores_equal_those_without_the_validation_rows(evaluate, study):
    arrays = create_arrays(noise=2)
    arrays = select_rows(arrays, ~np.isin(arrays["fine"], VALIDATION_CLASSES))
    expected = evaluate(add_test_representation("s.zarr", "x", arrays).store)
    assert evaluate(study).records() == expected.records()


def test_validation_classes_are_scored_only_by_name(study, store):
    evaluation = pas_eval.all_way(study, classes="validation", runs=5)
    assert evaluation.protocol.classes.names == tuple(VALIDATION_CLASSES)
    assert list(pas_eval.replay(evaluation).references) == VALIDATION_CLASSES
    with pytest.raises(PasError, match="no validation classes"):
        pas_eval.n_way(store, classes="validation")


def test_ami_excludes_coarse_rows_of_validation_classes():
    arrays = create_arrays()
    arrays["fine"][(arrays["fine"] == "p0c1") & (arrays["split"] == "coarse")] = "p0c3"
    guesses = {"coarse": Guesses(*np.zeros((2, 48), np.int32))}
    (agreement,) = pas_eval.ami(add_study("s.zarr", arrays, guesses=guesses))
    assert (agreement.class_count, agreement.image_count) == (7, 42)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", (None, 15, True)),
        ("--queries 4 --max-parents 2", (2, 4, True)),
        ("--no-one-pool", (None, 15, False)),
        ("--queries all", (None, None, False)),
    ],
)
def test_standard_benchmark_defaults_to_the_usual_protocol(options, expected, cli):
    sizes = {"base": 1, "coarse": 1, "reference": 5, "query": 15}
    add_study("store.zarr", create_arrays(sizes=sizes), source={"protocol": "standard"})
    cli("n-way", "--runs", 3, "--out", "r.json", *options.split())
    protocol = pas_eval.load("r.json").protocol
    assert (protocol.ways, protocol.max_parents, protocol.queries, protocol.one_pool) == (
        5,
        *expected,
    )


@pytest.mark.parametrize("protocol", [{}, {"ways": 3, "queries": 4, "one_pool": True}])
def test_tune_selects_on_validation_and_scores_novel_with_the_best(protocol, study):
    evaluate = pas_eval.n_way if protocol else pas_eval.all_way
    tuned = pas_eval.tune_classifier("ridge", GRID, study, runs=12, search_runs=7, **protocol)
    search = tuned.searches["x"]
    for trial, penalty in zip(search.trials, GRID["penalty"], strict=True):
        classifier = f"ridge(penalty={penalty})"
        expected = evaluate(study, classifier=classifier, classes="validation", runs=7, **protocol)
        assert trial == pas_eval.Trial({"penalty": penalty}, [r.mean for r in expected])
    assert search.best_trial.mean == max(t.mean for t in search.trials) > search.trials[0].mean
    best = pas_eval.classifier_of("ridge", **search.best_trial.settings)
    assert tuned.results == evaluate(study, classifier=best, runs=12, **protocol).results
    assert (search.source, search.class_count) == ("validation", 3)


class RowRecorder:
    """A plug-in that records the rows that it receives, for each value of `tag`."""

    calls = None

    def __init__(self, tag=0):
        self.tag = tag

    def prepare(self, pool):
        self.pool = pool

    def classify(self, references, labels, queries):
        self.calls.append((self.tag, self.pool, references.copy(), queries.copy()))
        return queries @ references.T @ np.eye(labels.max() + 1)[labels]


def find_rows(arrays, rows):
    """Return the index in `arrays` of each of the normalized `rows`."""
    return (rows @ normalize_rows(arrays["embedding"]).T).argmax(1)


@pytest.mark.parametrize("has_validation", [True, False])
@pytest.mark.parametrize("protocol", [{}, {"ways": 2, "queries": 2, "one_pool": True}])
def test_search_sees_no_reported_row_and_no_held_out_class(has_validation, protocol, monkeypatch):
    monkeypatch.setattr(RowRecorder, "calls", calls := [])
    arrays = create_arrays()
    store = add_study("s.zarr", arrays, has_validation=has_validation)
    tuned = pas_eval.tune_classifier(
        RowRecorder, {"tag": [1, 2]}, store, runs=4, shots=1, classes="novel", **protocol
    )
    assert tuned.classifiers["x"]["settings"] == {"tag": 1}  # A tie, so tag 2 is only searched.
    is_reported = np.isin(arrays["split"], ["reference", "query"])
    is_reported &= ~np.isin(arrays["fine"], VALIDATION_CLASSES * has_validation)
    search_calls = [call for call in calls if call[0] == 2]
    assert len(search_calls) == 4
    assert len(calls) == 3 * 4  # Each setting, and then the novel classes once.
    for _, pool, *episode in search_calls:
        pool_rows, references, queries = (find_rows(arrays, r) for r in (pool.features, *episode))
        assert not is_reported[[*pool_rows, *references, *queries]].any()
        assert set(references).isdisjoint(queries)
        assert set(arrays["fine"][pool_rows]).isdisjoint(arrays["fine"][queries])
        assert (pool.classes >= 0).any()
    first_calls = [call for call in calls if call[0] == 1][:4]
    for first, second in zip(first_calls, search_calls, strict=True):
        assert all(map(np.array_equal, first[2:], second[2:]))


@pytest.mark.parametrize("has_validation", [True, False])
def test_selection_does_not_depend_on_reported_embeddings(has_validation):
    arrays, outputs = create_arrays(noise=2), []
    is_reported = np.isin(arrays["split"], ["reference", "query"])
    is_reported &= ~np.isin(arrays["fine"], VALIDATION_CLASSES * has_validation)
    for path in ("original.zarr", "changed.zarr"):
        store = add_study(path, arrays, has_validation=has_validation)
        outputs.append(pas_eval.tune_classifier("nn-ext", {"neighbours": "1,9"}, store, runs=8))
        arrays["embedding"][is_reported] = create_arrays(5, noise=9)["embedding"][is_reported]
    assert outputs[0].searches == outputs[1].searches
    assert outputs[0].get().mean > outputs[1].get().mean + 5


def test_cross_validation_hides_copies_of_held_out_images(monkeypatch):
    monkeypatch.setattr(RowRecorder, "calls", calls := [])
    arrays = create_arrays()
    base, coarse = (np.flatnonzero(arrays["split"] == split) for split in ("base", "coarse"))
    arrays["embedding"][base[1::6]] = arrays["embedding"][base[::6]]
    arrays["embedding"][coarse[: len(base)]] = arrays["embedding"][base]
    store = add_study("s.zarr", arrays, has_validation=False)
    pas_eval.tune_classifier(RowRecorder, {"tag": [1, 2]}, store, runs=4, shots="all")
    similarities = [
        (queries @ np.concatenate([pool.features, references]).T).max()
        for tag, pool, references, queries in calls
        if tag == 2
    ]
    assert len(similarities) == 4
    assert max(similarities) < 0.999


def test_command_says_that_it_cross_validates_and_its_record_joins_the_table(store, cli, caplog):
    Path("idea.py").write_text(
        "def transform(features, width=1, fill='none'):\n    return features[:, :width]\n"
    )
    options = ["--features", store.path, "--representation", "good", "--runs", 8]
    grid = ["--param", "width=2,12,4", "--param", "fill=a,b"]
    output = cli("tune", "--classifier=idea.py:transform", *grid, *options, "--out=t.json")
    assert all("cross-validation over the base" in text for text in (output, caplog.text))
    assert "the best width (12) is at the end of the range" in caplog.text
    record = json.loads(Path("t.json").read_text())["results"][0]
    assert record["settings"] == {"width": 12, "fill": "a"}
    assert (record["search"]["source"], len(record["search"]["trials"])) == ("base", 6)
    episode = pas_eval.replay("t.json", 3, classifier="idea.py:transform")
    assert episode.accuracy == pytest.approx(record["scores"]["runs"][3])
    cli("all-way", *options, "--out", "p.json")
    latex = cli("table", "t.json", "p.json", "--format", "latex")
    assert "good & idea.py:transform (tuned) & I & " in latex
    assert "idea.py:transform(width=12, fill=a), the best of 6 by cross-validation" in latex


def test_training_seeds_share_the_selection():
    for seed in range(2):
        add_study(
            "s.zarr", create_arrays(seed, noise=2), f"a{seed}", provenance=Provenance("a", seed)
        )
    both, *single = (
        pas_eval.tune_classifier("ridge", GRID, Store("s.zarr"), names, runs=5, shots=5).searches
        for names in (None, "a0", "a1")
    )
    assert both["a0"] == both["a1"]
    expected = np.mean(
        [[t.mean for t in search.trials] for s in single for search in s.values()], 0
    )
    assert [trial.mean for trial in both["a0"].trials] == pytest.approx(expected)


def test_search_tasks_shrink_to_the_validation_classes(study):
    search = pas_eval.tune_classifier("ridge", GRID, study, ways=5, runs=5).searches["x"]
    assert search.chance == pytest.approx(100 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--param penalty=1", "--param gives 1. List the values"),
        ("--param penalty=1,1", "--param gives 1."),
        ("--param penalty=1,,2", "has an empty value"),
        ("--param penalty=1,-2", "penalty must be a number above 0, not -2"),
        ("--param alpha=1,2", "no setting of ridge named 'alpha'"),
        ("--param penalty=1,2 --classes validation", "cannot report them"),
        ("--param penalty=1,2 --search-runs 0", "search runs must be between 1"),
        ("--param penalty=1,2 --queries 3", "need --ways"),
    ],
)
def test_invalid_option_gives_one_error_line(arguments, message, study, cli):
    command = ["tune", "--classifier", "ridge", "--features", study.path, *arguments.split()]
    assert message in cli(*command, fails=True)


def test_tune_requires_validation_or_base_classes():
    labels = np.arange(4).repeat(3)
    rows = np.eye(4)[labels]
    with pytest.raises(PasError, match="requires validation classes or a base split"):
        pas_eval.tune_classifier("ridge", GRID, pas_eval.Arrays(rows, labels, rows, labels))
    sets = {"novel": [0, 1], "validation": [2, 3]}
    arrays = pas_eval.Arrays(rows, labels, rows, labels, class_sets=sets)
    other = replace(arrays, class_sets=None, name="other")
    tuned = pas_eval.tune_classifier("ridge", GRID, [arrays, other], runs=2)
    assert ({r.classes for r in tuned}, tuned.searches["other"].class_count) == ({"novel"}, 2)
