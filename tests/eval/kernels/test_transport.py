"""Sinkhorn scaling."""

import numpy as np

from pas_eval.kernels.transport import balance_transport_plan


def test_transport_plan_has_equal_class_sums():
    plan = np.exp(5 * np.random.default_rng(0).normal(size=(3, 4, 22))).astype(np.float32)
    balance_transport_plan(plan, np.ones((3, 4), np.float32))
    np.testing.assert_allclose(plan.sum(1), 1, atol=1e-3)
    np.testing.assert_allclose(plan.sum(2), 5.5, atol=1e-3)
