"""All-way k-NN from shared neighbour lists equals k-NN with a search per run."""

from unittest import mock

import numpy as np
import pytest

import pas_eval
from pas_eval.classifiers import algebra
from pas_eval.scoring import neighbour_lists


def create_arrays_with_copies():
    """Unequal classes in two sets. Every seventh reference is a copy of one in another class.

    The features are ±1, so the cosines have no rounding error, and many are tied.
    """
    rng = np.random.default_rng(0)
    labels, centres = np.arange(12).repeat(rng.integers(12, 30, 12)), rng.normal(size=(12, 1024))
    references, queries = np.sign(centres[labels] + 4 * rng.normal(size=(2, len(labels), 1024)))
    references[::7] = np.roll(references, 40, 0)[::7]
    class_sets = {"novel": range(12), "subset": range(3, 9)}
    parents = {c: c // 3 for c in range(12)}
    return pas_eval.Arrays(references, labels, queries, labels, parents, class_sets)


@pytest.mark.parametrize("neighbours", [1, 5])
def test_lists_give_the_scores_of_a_search_per_run(neighbours, monkeypatch):
    def evaluate():
        return pas_eval.all_way(
            create_arrays_with_copies(),
            classifier=f"knn(neighbours={neighbours})",
            shots=[1, 5, "all"],
            runs=20,
            breakdown=True,
        )

    with mock.patch.object(neighbour_lists, "_MAX_LIST_ENTRIES", 0):
        expected_results = evaluate()
    monkeypatch.setattr(neighbour_lists, "_INSERTION_COST", 0)
    monkeypatch.setattr(algebra, "_ROWS_PER_TILE", 150)
    monkeypatch.setattr(algebra, "_SIMILARITIES_PER_BLOCK", 150 * 100)
    for actual, expected in zip(evaluate(), expected_results, strict=True):
        np.testing.assert_equal(vars(actual.scores), vars(expected.scores))
        assert actual.breakdown == expected.breakdown


def test_all_shot_run_and_its_interval_share_one_search_per_class_set(monkeypatch):
    search = mock.Mock(wraps=algebra.find_most_similar)
    monkeypatch.setattr(neighbour_lists, "_INSERTION_COST", 0)
    monkeypatch.setattr(neighbour_lists, "find_most_similar", search)
    pas_eval.all_way(create_arrays_with_copies(), classifier="knn", shots="all", runs=32)
    assert search.call_count == 2
