"""Compares the kernels with a float64 implementation of equations 8 and 9 on equal episodes."""

from itertools import product
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pas_eval
from pas_eval import Arrays
from pas_eval.scoring import n_way, sweep
from support import HEADLESS_CLASSIFIERS, compute_expected_accuracy, normalize_rows


def build_arrays(references, queries, **fields):
    """Build `Arrays` from lists of rows by class."""
    labels = [np.repeat(range(len(rows)), list(map(len, rows))) for rows in (references, queries)]
    return Arrays(np.vstack(references), labels[0], np.vstack(queries), labels[1], **fields)


@st.composite
def generate_datasets(draw, min_queries=0):
    count, width = draw(st.integers(2, 9)), draw(st.sampled_from([3, 8, 33, 130]))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    centres = rng.normal(size=(count, width)) / width**0.25

    def sample_rows(sizes):
        scales = [rng.uniform(0.1, 9, (n, 1)) for n in sizes]
        return [
            s * (c + rng.normal(size=(len(s), width))) for c, s in zip(centres, scales, strict=True)
        ]

    references = sample_rows(draw(st.integers(1, 12)) + rng.integers(0, 30, count))
    return references, sample_rows(np.append(rng.integers(min_queries, 70, count - 1), 3))


def compute_expected_accuracies(evaluation, result, references, queries):
    """Yield each run's accuracy, computed in NumPy from the protocol's draws."""
    protocol, all_references = evaluation.protocol, np.vstack(references)
    all_queries = np.vstack([np.vstack([rows[::2], rows[1::2]]) for rows in queries])
    if protocol.one_pool:
        pairs = zip(references, queries, strict=True)
        all_references = all_queries = np.vstack([np.vstack(pair) for pair in pairs])
    for run in np.arange(result.runs, dtype=np.int32)[:, None]:
        (classes,) = task = protocol.draw_tasks(result.classes, run)
        (query_batch,) = protocol.iter_query_batches(run, task)
        query_rows = np.split(query_batch.rows[0], query_batch.counts.cumsum()[:-1])
        episode_references = [
            all_references[protocol.draw_references(c, run, result.shots)[0]] for c in classes
        ]
        yield compute_expected_accuracy(
            episode_references, [all_queries[rows] for rows in query_rows]
        )


@given(generate_datasets(), st.sampled_from([1, 3, 40]), st.booleans(), st.data())
def test_all_way_matches_equations_8_and_9(dataset, runs, use_small_blocks, data):
    count, max_shots = len(dataset[0]), min(map(len, dataset[0]))
    class_subsets = st.sets(st.integers(0, count - 1)).map(lambda selected: selected | {count - 1})
    sets = {name: data.draw(class_subsets) for name in ("a", "b", "c")}
    sets["a"] |= {0}  # All-way requires one class set of at least 2 classes.
    shots = [*data.draw(st.lists(st.integers(1, max_shots), min_size=1, max_size=2)), "all"]
    block_sizes = {"QUERIES_PER_BLOCK": 32, "ROWS_PER_TILE": 20, "RUNS_PER_CHUNK": 16}
    with mock.patch.dict(vars(sweep), block_sizes if use_small_blocks else {}):
        actual = pas_eval.all_way(build_arrays(*dataset, class_sets=sets), shots=shots, runs=runs)
    for result in actual:
        expected = list(compute_expected_accuracies(actual, result, *dataset))
        np.testing.assert_allclose(100 * result.scores.runs[:, 0], expected, atol=1e-9)
        assert result.mean == pytest.approx(np.mean(expected))


@given(generate_datasets(min_queries=3), st.sampled_from([None, 1, 3]), st.booleans(), st.data())
def test_n_way_matches_equations_8_and_9(dataset, queries, one_pool, data):
    with mock.patch.object(n_way, "QUERIES_PER_BLOCK", 32):
        actual = pas_eval.n_way(
            build_arrays(*dataset),
            shots=[1, data.draw(st.integers(1, min(map(len, dataset[0]))))],
            runs=data.draw(st.sampled_from([1, 60])),
            ways=data.draw(st.integers(2, len(dataset[0]))),
            max_parents=None,
            queries=queries,
            one_pool=one_pool and queries is not None,
        )
    for result in actual:
        expected = list(compute_expected_accuracies(actual, result, *dataset))
        np.testing.assert_allclose(100 * result.scores.runs[:, 0], expected, atol=1e-9)


def generate_rows(sizes, width=16, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=(n, width)) + np.eye(width)[c % width] for c, n in enumerate(sizes)]


@pytest.mark.parametrize("min_search_classes", [2, 10**6])
def test_identical_embeddings_predict_first_class(min_search_classes, monkeypatch):
    monkeypatch.setattr(sweep, "MIN_CLASSES_FOR_SEARCH", min_search_classes)
    row = np.random.default_rng(0).normal(size=515)
    rows = [np.tile(row, (n, 1)) for n in (7, 300, 11, 5, 64)]
    identical_arrays = build_arrays(
        rows, rows, class_sets={"all": range(5), "odd": [1, 3], "even": [0, 2, 4]}
    )
    for result in pas_eval.all_way(identical_arrays, runs=400, exact=True, breakdown=True):
        accuracies = [score.accuracy for score in result.breakdown.classes]
        assert accuracies == [100] + [0] * (len(accuracies) - 1)
        assert result.mean == pytest.approx(100 / len(accuracies))
    for queries in (None, 2):
        actual = pas_eval.n_way(
            identical_arrays, runs=50, ways=4, max_parents=None, queries=queries
        )
        assert [result.mean for result in actual] == pytest.approx([25, 25])
        episode = pas_eval.replay(actual, 7, identical_arrays)
        assert {query.prediction for query in episode.queries} == {min(episode.references)}


def test_references_with_zero_sum_score_zero():
    references, queries = [[[1, 0], [-1, 0]], [[0, 1], [0, 1]]], [[[0, -1]], [[0, 1]]]
    assert pas_eval.all_way(build_arrays(references, queries), shots="all").get().mean == 100


def test_faiss_search_matches_kernel(monkeypatch):
    arrays = build_arrays(
        generate_rows([3] * 50),
        generate_rows([9] * 50, seed=1),
        class_sets={"a": range(50), "b": range(9)},
    )
    expected = pas_eval.all_way(arrays, shots="all")
    monkeypatch.setattr(sweep, "MIN_CLASSES_FOR_SEARCH", 50)
    with mock.patch.object(sweep, "search_prototypes", wraps=sweep.search_prototypes) as search:
        assert pas_eval.all_way(arrays, shots="all").records() == expected.records()
    assert search.called


@pytest.mark.parametrize("classifier", HEADLESS_CLASSIFIERS)
@pytest.mark.parametrize("evaluate", [pas_eval.all_way, pas_eval.n_way])
def test_results_depend_on_seed_but_not_on_threads(evaluate, classifier, monkeypatch, store):
    monkeypatch.setattr(sweep, "QUERIES_PER_BLOCK", 32)

    def compute_records(**settings):
        return evaluate(store, "good", classifier=classifier, runs=100, **settings).records()

    assert (
        compute_records(threads=1)
        == compute_records(threads=2)
        == compute_records(threads=7)
        != compute_records(seed=1)
    )


def test_run_is_independent_of_run_count_and_other_shots(store):
    short_evaluation, long_evaluation = (
        pas_eval.all_way(store, "good", shots=s, runs=r) for s, r in ((2, 5), ([1, 2], 1500))
    )
    np.testing.assert_allclose(
        short_evaluation.get(shots=2).scores.runs, long_evaluation.get(shots=2).scores.runs[:5]
    )


def test_exact_mean_matches_enumeration_of_runs():
    references, queries = generate_rows([2, 3, 1, 4]), generate_rows([5, 9, 40, 1], seed=1)
    sets = {"all": range(4), "some": [1, 3]}
    for result in pas_eval.all_way(
        build_arrays(references, queries, class_sets=sets), shots=1, exact=True
    ):
        selected = sets[result.classes]
        runs = product(*(references[c][:, None] for c in selected))
        expected = np.mean(
            [compute_expected_accuracy(run, [queries[c] for c in selected]) for run in runs]
        )
        assert (result.mean, result.ci95) == (pytest.approx(expected), 0)


def test_sampled_mean_converges_to_exact_mean(store):
    exact = pas_eval.all_way(store, shots=1, exact=True)
    for expected, sampled in zip(
        exact, pas_eval.all_way(store, shots=1, runs=200_000), strict=True
    ):
        assert abs(sampled.mean - expected.mean) < 2 * sampled.ci95 < 0.15


def test_breakdown_matches_numpy_counts():
    references, queries = generate_rows([4] * 5), generate_rows([11, 30, 7, 20, 9], seed=1)
    parents = np.array([0, 0, 0, 1, 2])
    arrays = build_arrays(references, queries, parents=dict(enumerate(parents)))
    result = pas_eval.all_way(arrays, shots="all", breakdown=True).get()
    prototypes = normalize_rows([normalize_rows(rows).mean(0) for rows in references])
    predictions = [(normalize_rows(rows) @ prototypes.T).argmax(1) for rows in queries]
    percentages = 100 * np.array(
        [np.bincount(predicted, minlength=5) / len(predicted) for predicted in predictions]
    )
    actual, accuracies = result.breakdown, percentages.diagonal().copy()
    np.fill_diagonal(percentages, 0)
    assert [score.accuracy for score in actual.classes] == pytest.approx(accuracies)
    assert [score.accuracy for score in actual.parents] == pytest.approx(
        [accuracies[:3].mean(), *accuracies[3:]]
    )
    assert actual.errors_inside_parent == pytest.approx(percentages[:3, :3].sum() / 5)
    assert actual.errors_across_parents == pytest.approx(
        100 - accuracies.mean() - percentages[:3, :3].sum() / 5
    )
    assert actual.among_siblings == pytest.approx(
        compute_expected_accuracy(references[:3], queries[:3])
    )
    assert [score.among_siblings for score in actual.parents][1:] == [None, None]
    top_confusion = next(iter(actual.classes[1].confused_with.items()))
    assert top_confusion == (str(percentages[1].argmax()), pytest.approx(percentages[1].max()))


@pytest.mark.parametrize("name", ["svm", "ridge", "calibrated-parent"])
def test_per_class_scoring_matches_per_episode_scoring(name, store, monkeypatch):
    actual = pas_eval.n_way(store, classifier=name, runs=50)
    monkeypatch.setattr("pas_eval.scoring.n_way._is_linear", lambda *arguments: False)
    for result, expected in zip(
        actual, pas_eval.n_way(store, classifier=name, runs=50), strict=True
    ):
        np.testing.assert_allclose(result.scores.runs, expected.scores.runs)
        np.testing.assert_equal(result.scores.hits, expected.scores.hits)
