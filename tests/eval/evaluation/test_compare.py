"""Paired comparisons, and groups of training seeds."""

import numpy as np
import pytest

import pas_eval
from pas_store import PasError, Provenance
from support import add_test_representation, create_arrays
from verdict_simulation import CASES


def test_compare_subtracts_scores_on_same_episodes(store):
    evaluation = pas_eval.all_way(store)
    for difference in pas_eval.compare("noisy", "good", store):
        a, b = (
            evaluation.get(name, difference.classes, difference.shots) for name in ("noisy", "good")
        )
        runs = 100 * (a.scores.runs - b.scores.runs)[:, 0]
        assert difference.difference == pytest.approx(runs.mean())
        assert difference.ci95 == pytest.approx(1.96 * runs.std() / len(runs) ** 0.5, rel=1e-3)
        is_clear = -difference.difference > difference.margin > difference.ci95_images
        assert difference.verdict == ("b is better" if is_clear else "no clear difference")
        assert is_clear or difference.classes != "novel"


def test_identical_representations_have_zero_difference():
    add_test_representation("s.zarr", "a")
    add_test_representation("s.zarr", "b")
    comparison = pas_eval.compare("a", "b", "s.zarr")
    assert {(d.difference, d.verdict) for d in comparison} == {(0, "no clear difference")}
    assert min(d.ci95_images for d in comparison) > 0  # They could differ on other images.


def test_compare_accepts_two_classifiers_on_one_representation(store):
    side = pas_eval.Side("noisy", "nn-ext(candidates=3)")
    actual = pas_eval.compare(side, "noisy", store, shots=[1, "all"], runs=50)
    assert {(d.a, d.b) for d in actual} == {("noisy:nn-ext", "noisy:prototype")}
    for d in actual:
        assert d.difference == pytest.approx(
            100 * (actual.a.get(None, d.classes, d.shots).scores.mean) - d.mean_b
        )
        assert 0 < d.ci95 < d.ci95_images < 25


@pytest.fixture(scope="module")
def multi_seed_store(tmp_path_factory):
    """A store with three seeds each of a high-variance and a low-variance method."""
    path = tmp_path_factory.mktemp("seeds") / "s.zarr"
    sizes = {"base": 1, "coarse": 1, "reference": 30, "query": 200}
    for seed, noise in enumerate([0.8, 1.0, 2.2]):
        for method, noise_level in (("pas", noise), ("baseline", 1.8)):
            name = method + f"-seed{seed}" * bool(seed)
            add_test_representation(
                path,
                name,
                create_arrays(seed, noise=noise_level, sizes=sizes),
                provenance=Provenance(method, seed),
            )
    add_test_representation(
        path,
        "pas-long",
        create_arrays(sizes=sizes),
        provenance=Provenance("pas", 1, {"epochs": 99}),
    )
    return path


def test_seeds_are_summarised(multi_seed_store, cli):
    actual = pas_eval.all_way(multi_seed_store, shots=5, runs=20)
    group = ("pas", "pas-seed1", "pas-seed2")
    assert actual.seed_groups[1:] == [group, ("pas-long",)]
    means = [actual.get(name).mean for name in group]
    summary = next(r for r in actual.records() if r["representation"] == "pas")["seeds"]
    assert (summary["mean"], summary["sd"]) == pytest.approx(
        (np.mean(means), np.std(means, ddof=1))
    )
    lines = cli("all-way", "--features", multi_seed_store, "--shots", 5, "--runs", 20).splitlines()
    assert (
        next(line for line in lines if "pas (3 seeds)" in line).split()[3]
        == f"{np.mean(means):.2f}"
    )


def test_seed_variance_widens_comparison_interval(multi_seed_store):
    single_seed, all_seeds = (
        pas_eval.compare("pas", "baseline", multi_seed_store, shots=5, all_seeds=s)
        for s in (False, True)
    )
    explicit_seeds = pas_eval.compare(
        "pas-seed2,pas,pas-seed1",
        "baseline,baseline-seed1,baseline-seed2",
        multi_seed_store,
        shots=5,
    )
    assert explicit_seeds.records() == all_seeds.records()
    assert (single_seed.differences[0].verdict, all_seeds.differences[0].verdict) == (
        "a is better",
        "no clear difference",
    )
    seed_differences = [
        all_seeds.a.get(a).mean - all_seeds.b.get(b).mean
        for a, b in zip(all_seeds.a.origins, all_seeds.b.origins, strict=True)
    ]
    expected = 4.303 * np.std(seed_differences, ddof=1) / 3**0.5
    assert all_seeds.differences[0].ci95_images == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ("pas,pas-long", "baseline", "not one method under different training seeds"),
        ("pas", "pas", "Both sides have 'pas'"),
        ("pas", "base", "no representation 'base'"),
        ("pas:nn", "pas", "no classifier 'nn'"),
        ("nn-ext", "prototype", "needs a representation"),
    ],
)
def test_invalid_sides_are_rejected(multi_seed_store, a, b, message):
    with pytest.raises(PasError, match=message):
        pas_eval.compare(a, b, multi_seed_store)


def test_single_seed_side_uses_seed_variance_of_other_side(multi_seed_store):
    (difference,) = pas_eval.compare(
        "pas,pas-seed1,pas-seed2", "baseline", multi_seed_store, shots=5, ways=5, runs=200
    )
    evaluation = pas_eval.n_way(multi_seed_store, "pas,pas-seed1,pas-seed2", shots=5, runs=200)
    expected = 4.303 * np.std([result.mean for result in evaluation], ddof=1) * (1 / 3 + 1) ** 0.5
    assert difference.margin == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("case", [CASES[1], CASES[4]], ids=lambda case: case.name)
def test_equal_methods_rarely_get_a_verdict(case):
    assert case.measure_false_percent(100) <= 9  # A true 5% is measured within 4 points.
