import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from pas_eval.kernels import svm as kernel
from pas_train.models.svm import SvmHead, solve_dual


def create_problem(scale, ways=3, shots=3):
    rng = np.random.default_rng(0)
    rows = scale * (rng.normal(size=(ways * shots, 12)) + 1).clip(0)
    return rows, np.eye(ways).repeat(shots, 1)


def solve_with_both_solvers(rows, targets):
    products, labels = (rows @ rows.T)[None], targets.argmax(0).astype("i4")
    return (
        solve_dual(torch.from_numpy(products), torch.from_numpy(targets))[0].numpy(),
        kernel.solve_dual(products.astype("f4"), labels, len(targets), 0.1)[0],
    )


@pytest.mark.parametrize("scale", [0.1, 1, 5])
@pytest.mark.parametrize(("ways", "shots"), [(2, 1), (3, 3), (5, 2)])
def test_svm_dual_matches_general_solver(scale, ways, shots):
    rows, targets = create_problem(scale, ways, shots)
    y, hessian = targets.ravel(), np.kron(np.eye(ways), rows @ rows.T + np.eye(len(rows)))
    expected = minimize(
        lambda a: (a @ hessian @ a / 2 - y @ a, hessian @ a - y),
        np.zeros(len(y)),
        jac=True,
        method="SLSQP",
        bounds=[(None, 0.1 * value) for value in y],
        constraints={"type": "eq", "fun": lambda a: a.reshape(ways, -1).sum(0)},
        options={"ftol": 1e-14, "maxiter": 1000},
    ).x
    for actual in solve_with_both_solvers(rows, targets):
        np.testing.assert_allclose(actual.ravel(), expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_svm_gradient_matches_finite_differences(scale):
    rows, targets = map(torch.from_numpy, create_problem(scale))
    torch.autograd.gradcheck(
        lambda x: solve_dual(x @ x.mT, targets), rows[None].requires_grad_(), eps=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("scale", [0, 1, 1000])
@pytest.mark.parametrize("copies", [[0] * 9, [0, 0, 0, 0, 1, 2, 3, 3, 3]])
def test_svm_is_finite_on_zero_and_duplicate_references(scale, copies):
    rows, targets = create_problem(scale)
    assert np.isfinite(solve_with_both_solvers(rows[copies], targets)).all()
    inputs = torch.tensor(rows[copies], dtype=torch.float32, requires_grad=True)
    (logits := SvmHead()(inputs.view(1, 3, 3, -1), inputs[None])).square().sum().backward()
    assert logits.isfinite().all()
    assert inputs.grad.isfinite().all()
