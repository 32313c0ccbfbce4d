"""The distribution and the reproducibility of random draws."""

from collections import Counter

import numpy as np
from scipy.stats import chisquare

from pas_eval.kernels.sampling import derive_key, draw_without_replacement

RUNS = np.arange(30_000, dtype=np.int32)


def test_draws_are_uniform_nested_and_without_replacement():
    candidate_indices = np.arange(10, 15, dtype=np.int32)
    samples = draw_without_replacement(derive_key(0), RUNS, candidate_indices, 3)
    counts = Counter(map(tuple, samples.tolist()))
    assert len(counts) == 5 * 4 * 3
    assert chisquare(list(counts.values())).pvalue > 1e-3
    np.testing.assert_equal(
        draw_without_replacement(derive_key(0), RUNS[7:], candidate_indices, 2),
        samples[7:, :2],
    )


def test_draws_are_independent_between_runs_and_classes():
    candidate_indices = np.arange(6, dtype=np.int32)
    a, b = (
        draw_without_replacement(derive_key(0, c), RUNS, candidate_indices, 1)[:, 0] for c in (0, 1)
    )
    for first, second in ((a, b), (a[1:], a[:-1])):
        assert chisquare(np.bincount(6 * first + second)).pvalue > 1e-3
