"""Adjusted mutual information (Vinh et al. 2010), normalized by the mean of the two entropies."""

import numpy as np
from numpy.typing import NDArray

type _Counts = NDArray[np.intp]
type _Doubles = NDArray[np.float64]


def compute_adjusted_mutual_information(left: _Counts, right: _Counts) -> float:
    """Compare two equally long labellings, each of which uses every label from 0 to its max."""
    left_sizes, right_sizes, row_count = np.bincount(left), np.bincount(right), len(left)
    cells, cell_sizes = np.unique(left * len(right_sizes) + right, return_counts=True)
    if len(cells) == len(left_sizes) == len(right_sizes):  # The partitions are identical.
        return 1.0
    if 1 in (len(left_sizes), len(right_sizes)):
        return 0.0
    left_labels, right_labels = np.divmod(cells, len(right_sizes))
    size_products = left_sizes[left_labels] * right_sizes[right_labels]
    actual = _compute_cell_information(cell_sizes, size_products, row_count).sum()
    expected = _compute_expected_information(left_sizes, right_sizes, row_count)
    fractions = np.concatenate([left_sizes, right_sizes]) / row_count
    mean_entropy = -(fractions @ np.log(fractions)) / 2
    return float((actual - expected) / (mean_entropy - expected))


def _compute_cell_information(sizes: _Counts, size_products: _Counts, row_count: int) -> _Doubles:
    """Return the terms of the mutual information for contingency table cells of `sizes` > 0."""
    information: _Doubles = sizes / row_count * np.log(sizes * (row_count / size_products))
    return information


def _compute_expected_information(
    left_sizes: _Counts, right_sizes: _Counts, row_count: int
) -> float:
    """Return the mean mutual information over all permutations of the rows.

    A cell's size n is hypergeometric, and depends only on the sizes a and b of its two classes. So
    the sum is over pairs of distinct sizes, of which there are fewer than 2 × `row_count`.
    """
    from scipy.special import gammaln

    log_factorials = gammaln(np.arange(1, row_count + 2))

    def compute_log_binomial(total: _Counts | int, selected: _Counts) -> _Doubles:
        result: _Doubles = (
            log_factorials[total] - log_factorials[selected] - log_factorials[total - selected]
        )
        return result

    distinct_sizes, multiplicities = np.unique(right_sizes, return_counts=True)
    expected = 0.0
    for a, multiplicity in zip(*np.unique(left_sizes, return_counts=True), strict=True):
        means = a * distinct_sizes / row_count
        # By Bernstein's inequality, each tail beyond the radius has a probability below exp(-50).
        radii = 10 * np.sqrt(means) + 40
        starts = np.maximum(np.maximum(a + distinct_sizes - row_count, 1), means - radii)
        stops = np.minimum(np.minimum(a, distinct_sizes), means + radii) + 1
        lengths = stops.astype(np.intp) - starts.astype(np.intp)
        pairs = np.arange(len(lengths)).repeat(lengths)
        n = np.arange(len(pairs)) + (stops.astype(np.intp) - lengths.cumsum())[pairs]
        b = distinct_sizes[pairs]
        probabilities = np.exp(
            compute_log_binomial(a, n)
            + compute_log_binomial(row_count - a, b - n)
            - compute_log_binomial(row_count, distinct_sizes)[pairs]
        )
        terms = probabilities * _compute_cell_information(n, a * b, row_count)
        expected += multiplicity * (terms * multiplicities[pairs]).sum()
    return expected
