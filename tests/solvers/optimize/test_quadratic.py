import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.solvers.optimize.quadratic import minimize_model, solve_semidefinite


@pytest.mark.parametrize("noise", [1, 1e-2, 1e-3])
@pytest.mark.parametrize("seed", range(3))
def test_lasso_model_meets_its_kkt_conditions_however_correlated(noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100, 1)) + noise * rng.normal(size=(100, 30))
    hessian, start = x.T @ x / 100, rng.normal(size=30)
    gradient = hessian @ (start - rng.normal(size=30))
    l1 = np.r_[0, np.full(29, 0.3 * noise**2)]

    best = minimize_model(hessian, gradient, l1, start)
    slope, zero = gradient + hessian @ (best - start), best == 0
    assert zero.any() and np.all(np.abs(slope[zero]) <= l1[zero] * (1 + 1e-6))
    assert_allclose(slope[~zero], -(l1 * np.sign(best))[~zero], atol=1e-12)


def test_a_singular_system_gets_its_smallest_solution():
    x = np.random.default_rng(0).normal(size=(4, 9))
    x /= np.linalg.norm(x, axis=0)
    assert_allclose(solve_semidefinite(x.T @ x, x[0]), np.linalg.pinv(x)[:, 0])
