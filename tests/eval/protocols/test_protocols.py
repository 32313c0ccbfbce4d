"""The sampling of tasks, references and queries, and the validation of its settings."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import chisquare

import pas_eval
from pas_eval import Arrays
from pas_store import PasError

RUNS = np.arange(30_000, dtype=np.int32)


def build_sibling_arrays(*children, references=6, queries=4, with_parents=True):
    count, rng = sum(children), np.random.default_rng(0)
    labels = [np.arange(count).repeat(n) for n in (references, queries)]
    rows = [rng.normal(size=(len(column), 4)) for column in labels]
    parents = dict(enumerate(np.repeat(range(len(children)), children))) if with_parents else {}
    return Arrays(rows[0], labels[0], rows[1], labels[1], parents)


def test_tasks_are_uniform_over_feasible_parent_sets():
    sizes = [1, 3, 1, 2, 4]
    children = np.split(np.arange(11), np.cumsum(sizes)[:-1])
    pools = [np.concatenate(pair) for pair in combinations(children, 2) if sum(map(len, pair)) >= 4]
    probabilities = Counter()
    for pool in pools:
        tasks = list(combinations(pool.tolist(), 4))
        probabilities.update(dict.fromkeys(tasks, 1 / len(tasks) / len(pools)))
    protocol = pas_eval.n_way(build_sibling_arrays(*sizes), ways=4, max_parents=2, runs=1).protocol
    counts = Counter(map(tuple, protocol.draw_tasks("novel", RUNS).tolist()))
    assert counts.keys() == probabilities.keys()
    assert (
        chisquare(
            [counts[task] for task in probabilities],
            [p * len(RUNS) for p in probabilities.values()],
        ).pvalue
        > 1e-3
    )


def test_rare_parent_set_is_drawn_without_rejection():
    actual = pas_eval.n_way(
        build_sibling_arrays(*[1] * 300, 2, 2, references=1, queries=1), shots=1, runs=200
    )
    names = np.array(actual.protocol.classes.names, int)[
        actual.protocol.draw_tasks("novel", RUNS[:200])
    ]
    assert (np.sort(names)[:, 1:] == [300, 301, 302, 303]).all()


def test_one_pool_draws_disjoint_rows_from_both_splits():
    actual = pas_eval.n_way(build_sibling_arrays(3, 3), queries=5, one_pool=True, runs=1)
    protocol, runs = actual.protocol, RUNS[:50]
    (query_batch,) = protocol.iter_query_batches(runs, np.ones((50, 1), np.int32))
    rows = np.hstack([protocol.draw_references(1, runs, 5), query_batch.rows])
    assert (np.sort(rows) == np.arange(10, 20)).all()


def test_small_class_outside_class_set_has_no_effect():
    labels = np.repeat(range(4), [9, 9, 9, 2])
    rows = np.random.default_rng(0).normal(size=(len(labels), 4))
    pools = Arrays(rows, labels, class_sets={"novel": range(3)}), Arrays(rows[:27], labels[:27])
    actual = [pas_eval.n_way(p, ways=2, shots=2, queries=3, one_pool=True, runs=99) for p in pools]
    assert actual[0].get().ci95_images == pytest.approx(actual[1].get().ci95_images)


def test_standard_protocol_needs_no_taxonomy_or_query_split():
    arrays = build_sibling_arrays(8, references=20)
    pool = Arrays(arrays.references, arrays.reference_labels)
    actual = pas_eval.n_way(pool, queries=15, one_pool=True, runs=300)
    assert [round(result.mean / 5) for result in actual] == [4, 4]  # Chance level.
    assert actual.get().scores.attempts.sum() == 300 * 5 * 15


def test_default_shots_are_limited_to_reference_count(caplog):
    assert pas_eval.all_way(build_sibling_arrays(3, references=3), runs=2).protocol.shots == (
        1,
        3,
        "all",
    )
    assert "has 3 references" in caplog.text
    assert pas_eval.n_way(build_sibling_arrays(5, references=1), runs=2).protocol.shots == (1,)


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        (
            build_sibling_arrays(1, 1, 1, 1, 1),
            {},
            "No 3 parents have 5 novel classes.*the maximum is 3",
        ),
        (build_sibling_arrays(4), {}, "'novel' has 4 classes, too few for --ways 5"),
        (build_sibling_arrays(5), {"shots": 7}, "Class '0' has 6 references, too few for 7 shots"),
        (build_sibling_arrays(5), {"shots": 0}, "positive integers"),
        (build_sibling_arrays(5), {"shots": "all"}, "must be integers for n-way"),
        (build_sibling_arrays(5), {"queries": 5}, "Class '0' has 4 queries"),
        (
            build_sibling_arrays(5),
            {"queries": 8, "one_pool": True, "shots": 3},
            "2 references after reserving 8",
        ),
        (build_sibling_arrays(5), {"one_pool": True}, "--queries"),
        (build_sibling_arrays(5, with_parents=False), {"max_parents": 3}, "no parents"),
        (build_sibling_arrays(5), {"classes": "seen"}, "no class set 'seen'. Choose from: novel"),
        (build_sibling_arrays(5), {"runs": 10**9}, "runs must be between 1 and 1,000,000"),
        (build_sibling_arrays(5), {"ways": 1}, "ways must be between 2"),
        (build_sibling_arrays(3, 3), {"max_parents": 0}, "max parents must be between 1"),
    ],
)
def test_infeasible_task_is_rejected(arrays, settings, message):
    with pytest.raises(PasError, match=message):
        pas_eval.n_way(arrays, **settings)


@pytest.mark.parametrize("one_pool", [False, True])
def test_imbalanced_queries_are_dirichlet_and_preserve_inductive_score(one_pool):
    rng, labels = np.random.default_rng(0), np.arange(8).repeat(80)
    arrays = pas_eval.Arrays(
        *(x for _ in "rq" for x in (np.eye(8)[labels] + rng.normal(0, 0.6, (640, 8)), labels))
    )
    options = {"queries": 15, "shots": 5, "runs": 4000, "one_pool": one_pool}
    actual, balanced = (pas_eval.n_way(arrays, imbalance=a, **options) for a in (2, None))
    protocol, runs = actual.protocol, np.arange(4000, dtype=np.int32)
    tasks = protocol.draw_tasks("novel", runs)
    (query_batch,) = protocol.iter_query_batches(runs, tasks)
    assert query_batch.rows.shape == (4000, 75)
    np.testing.assert_allclose(query_batch.counts.mean(0), 15, atol=0.5)
    np.testing.assert_allclose(query_batch.counts.std(0) / 75, (0.2 * 0.8 / 11) ** 0.5, rtol=0.05)
    assert (
        protocol.classes.query_labels[query_batch.rows].ravel()
        == tasks.repeat(query_batch.counts.ravel())
    ).all()
    reference_indices = np.hstack([protocol.draw_references(c, runs[:1], 5) for c in tasks[0]])
    assert not one_pool or len({*reference_indices[0], *query_batch.rows[0]}) == 100
    assert actual.get().mean == pytest.approx(balanced.get().mean, abs=0.5)
    assert actual.get().ci95_images == pytest.approx(balanced.get().ci95_images, rel=0.2)
    assert pas_eval.replay(actual, 5, arrays).accuracy == pytest.approx(
        100 * actual.get().scores.runs[5, 0]
    )
    with pytest.raises(PasError, match="may need 200"):
        pas_eval.n_way(arrays, imbalance=2, queries=40)


def test_class_set_of_one_class_is_not_scored():
    labels, sets = [0, 0, 1, 1], {"novel": [0, 1], "novel-unseen": [1]}
    arrays = pas_eval.Arrays(np.eye(4), labels, np.eye(4) + 1, labels, class_sets=sets)
    assert {result.classes for result in pas_eval.all_way(arrays)} == {"novel"}
