"""The selection of NN-Ext's neighbours through int8 bounds."""

import numpy as np
import pytest

from pas_eval.kernels.candidates import quantize_rows, select_nearest_candidates
from support import normalize_rows


def create_rows(width, offset):
    """Return unit-norm rows and a zero row. An `offset` in one column coarsens the int8 codes."""
    rows = np.random.default_rng(0).normal(size=(300, width))
    rows[:, 0] += offset
    return np.vstack([normalize_rows(rows), np.zeros(width)]).astype(np.float32)


@pytest.mark.parametrize("offset", [0, -40])
def test_quantization_error_is_below_its_bound(offset):
    codes, factors = quantize_rows(rows := create_rows(37, offset))
    errors = np.linalg.norm(rows - codes * factors[:, :1], axis=1)
    assert (errors < factors[:, 1]).all()
    assert errors.max() < np.sqrt(37) / 254


@pytest.mark.parametrize(("candidate_count", "count"), [(1, 1), (7, 7), (201, 10)])
@pytest.mark.parametrize("offset", [0, -40])
def test_selection_matches_exact_ranking(offset, candidate_count, count):
    rows, rng = create_rows(37, offset), np.random.default_rng(0)
    prototypes = rows[:50] + rows[50:100]
    candidates = rng.random((50, len(rows))).argsort()[:, :candidate_count].astype(np.int32)
    actual = select_nearest_candidates(prototypes, rows, *quantize_rows(rows), candidates, count)
    similarities = prototypes.astype(np.float64) @ rows.T
    expected = -np.sort(-np.take_along_axis(similarities, candidates, 1))[:, :count]
    np.testing.assert_allclose(np.take_along_axis(similarities, actual, 1), expected, atol=1e-6)


def test_first_of_equal_candidates_is_selected():
    rows, candidates = np.full((6, 4), 0.5, np.float32), np.array([[4, 1, 5, 0, 2]], np.int32)
    actual = select_nearest_candidates(rows[:1], rows, *quantize_rows(rows), candidates, 3)
    assert actual.tolist() == [[4, 1, 5]]
