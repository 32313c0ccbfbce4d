"""The run interval and the image interval."""

import numpy as np
import pytest

import pas_eval
from simulation import FIVE_WAY, SyntheticDataset

SIZES = (20,) * 8


@pytest.mark.parametrize(
    "dataset",
    [
        SyntheticDataset("all-way", SIZES, SIZES, 16, 0.5, protocol={"runs": 300}),
        SyntheticDataset("5-way", SIZES, SIZES, 16, 0.5, (1, 5), FIVE_WAY | {"runs": 1000}),
        pytest.param(
            SyntheticDataset(
                "paired", SIZES, SIZES, 16, 0.5, (1, "all"), {"runs": 300}, paired=True
            ),
            marks=pytest.mark.slow,
        ),
    ],
    ids=lambda dataset: dataset.name,
)
def test_image_interval_has_95_percent_coverage_unlike_run_interval(dataset):
    # With 300 data sets, a true 95% is measured within 4 points.
    run_coverage, image_coverage = dataset.measure_coverage(300, task_count=10_000).T
    assert ((image_coverage > 91) & (image_coverage < 99)).all(), image_coverage
    assert (run_coverage < 60).all(), run_coverage


def test_run_interval_is_standard_error_of_runs(store):
    actual = pas_eval.all_way(store, runs=50)
    scores = 100 * actual.get().scores.runs[:, 0]
    assert actual.get().ci95 == pytest.approx(1.96 * scores.std(ddof=1) / 50**0.5)
    assert (actual.get(shots="all").ci95, actual.get(shots="all").runs) == (0, 1)


def test_inestimable_interval_is_none(store):
    single = pas_eval.all_way(store, shots=1, runs=1).get()
    assert (single.ci95, single.ci95_images) == (None, None)
    single_reference_arrays = pas_eval.Arrays(
        np.eye(2), [0, 1], np.eye(2).repeat(3, 0), [0, 0, 0, 1, 1, 1]
    )
    assert [result.ci95_images for result in pas_eval.all_way(single_reference_arrays)] == [
        None,
        None,
    ]


def test_all_shot_interval_does_not_depend_on_seed(store):
    intervals = {pas_eval.all_way(store, shots="all", seed=s).get().ci95_images for s in range(3)}
    assert len(intervals - {None}) == 1


@pytest.mark.parametrize(("error_count", "expected"), [(0, (83.9, 100)), (1, (76.4, 99.1))])
def test_interval_near_100_uses_wilson_bounds(error_count, expected):
    labels = np.arange(20) % 2
    queries = np.eye(2)[labels] + np.random.default_rng(0).normal(0, 0.01, (20, 2))
    queries[:error_count] = queries[:error_count, ::-1]
    result = pas_eval.all_way(pas_eval.Arrays(np.eye(2)[labels], labels, queries, labels)).get()
    assert result.ci95_images is None
    assert (result.ci95_images_low, result.ci95_images_high) == pytest.approx(expected, abs=1)
