"""`write_row_argmax`."""

import numpy as np
import pytest

from pas_eval.kernels.argmax import write_row_argmax


def test_row_argmax_matches_numpy_on_ties_and_infinities():
    scores = np.random.default_rng(0).choice([-np.inf, -1, 0, 1e-300, np.inf], (2000, 4))
    actual = np.empty(len(scores), np.int32)
    assert not write_row_argmax(scores, actual)
    np.testing.assert_array_equal(actual, scores.argmax(1))


@pytest.mark.parametrize("column", range(3))
def test_nan_in_any_column_is_reported(column):
    scores = np.zeros((4, 3))
    scores[1, column] = np.nan
    assert write_row_argmax(scores, np.empty(4, np.int32))
