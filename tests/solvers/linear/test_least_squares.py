import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.linear_model import ElasticNet

from flintml.errors import InvalidDataError
from flintml.solvers.linear.least_squares import (
    LeastSquaresSettings,
)
from tests.solvers.layouts import (
    MIXED,
    PLAIN,
    SPARSE,
    Layout,
    dense_and_sparse,
    every_layout,
    random_rows,
    random_weights,
    weighted_or_not,
    widen,
)
from tests.solvers.linear.least_squares import WIDE, fit
from tests.solvers.reference import every_penalty, least_squares_optimum, relative_error, std

both_solvers = pytest.mark.parametrize("solver", ["normal", "l-bfgs"])
narrow_and_wide = pytest.mark.parametrize("num_features", [8, WIDE], ids=["narrow", "wide"])


def assert_optimal(x, y, w=None, layout=PLAIN, error=1e-6, **options):
    model, settings = fit(x, y, w, layout, **options), LeastSquaresSettings(**options)
    sample = settings.solver == "l-bfgs" or x.shape[1] >= WIDE
    coefficients, intercept = least_squares_optimum(x, y, w, settings, model, sample)
    assert model.convergence.converged
    assert relative_error(model.predictor.coefficients, coefficients) < error
    assert np.array_equal(model.predictor.coefficients == 0, coefficients == 0)
    assert model.predictor.intercept == pytest.approx(intercept, rel=error, abs=error * y.std())


def labelled(rows=150, num_features=8, density=0.6):
    x = random_rows(rows, num_features, density)
    noise = np.random.default_rng(2).normal(size=rows)
    return x, x[:, :4] @ [2, -1, 0.5, 0.1] + 3 + noise


def ordinary(x, y):
    return np.linalg.lstsq(x - x.mean(axis=0), y - y.mean(), rcond=None)[0]


@every_penalty
@both_solvers
@weighted_or_not
def test_penalized_fit_is_optimal(penalty, solver, weighted):
    w = random_weights(150, weighted)
    assert_optimal(*labelled(), w, MIXED, reg_param=0.3, solver=solver, **penalty)


@every_penalty
def test_correlated_real_columns(penalty):
    assert_optimal(*load_diabetes(return_X_y=True, scaled=False), reg_param=0.5, **penalty)


@every_penalty
def test_wide_fit_is_optimal(penalty):
    x, y = labelled()
    w = random_weights(150)
    assert_optimal(widen(x, WIDE), y, w, SPARSE, error=1e-5, reg_param=0.3, **penalty)


@every_layout
@narrow_and_wide
@weighted_or_not
def test_any_layout(layout, num_features, weighted):
    x, y = labelled()
    w = random_weights(150, weighted)
    assert_optimal(widen(x, num_features), y, w, layout, error=1e-5, reg_param=0.3, elastic_net=0.5)


def test_wide_sparse_rows_match_scikit_learn():
    rng = np.random.default_rng(0)
    x = sparse.csr_array(sparse.random(600, 5000, density=0.01, random_state=rng))
    y = x @ (rng.normal(size=5000) * (rng.random(5000) < 0.1)) + rng.normal(size=600)
    l1, l2 = 0.002, 0.002 / y.std(ddof=1)
    expected = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12).fit(x, y)
    layout = Layout(cuts=(0.3,), storage=("sparse",))
    model = fit(x, y, None, layout, reg_param=0.004, elastic_net=0.5, standardization=False)
    assert np.count_nonzero(expected.coef_) > 100
    assert relative_error(model.predictor.coefficients, expected.coef_) < 1e-4
    assert model.predictor.intercept == pytest.approx(expected.intercept_, abs=1e-5)


@narrow_and_wide
def test_reported_objective(num_features):
    (x, y), w, sample = labelled(), random_weights(150), num_features == WIDE
    model = fit(widen(x, num_features), y, w, reg_param=0.4, elastic_net=0.25)
    coefficients = model.predictor.coefficients[:8]
    loss = np.average((y - x @ coefficients - model.predictor.intercept) ** 2, weights=w) / 2
    scaled = coefficients * std(x, w, sample)
    penalty = 0.1 * np.abs(scaled).sum() + 0.3 * (scaled @ scaled) / 2 / std(y, w, sample)
    assert model.convergence.objective == pytest.approx(loss + penalty)


@both_solvers
@pytest.mark.parametrize(("reg_param", "elastic_net"), [(0, 0), (0.1, 0), (0.1, 0.5), (0.1, 1)])
def test_duplicate_columns_share_equally(solver, reg_param, elastic_net):
    x, y = labelled()
    options = {"solver": solver, "reg_param": reg_param, "elastic_net": elastic_net}
    twins = fit(np.c_[x, x[:, 0]], y, **options).predictor.coefficients
    assert twins[0] == pytest.approx(twins[-1], rel=1e-4)
    assert twins[0] == pytest.approx(fit(x, y, **options).predictor.coefficients[0] / 2, rel=0.05)


@dense_and_sparse
@pytest.mark.parametrize("num_features", [9, WIDE])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_constant_column_gets_zero(layout, num_features, fit_intercept):
    x, y = labelled()
    x = widen(np.c_[x, np.full(150, 0.1)], num_features)
    assert_optimal(x, y, random_weights(150), layout, error=1e-5, fit_intercept=fit_intercept)


@both_solvers
@narrow_and_wide
def test_only_constant_columns(solver, num_features):
    y = np.arange(10.0)
    solver = "auto" if solver == "normal" else solver
    for fit_intercept, intercept in [(True, 4.5), (False, 0)]:
        model = fit(np.ones((10, num_features)), y, solver=solver, fit_intercept=fit_intercept)
        assert not model.predictor.coefficients.any()
        assert model.predictor.intercept == pytest.approx(intercept)


def test_constant_label():
    x, y = labelled()[0], np.full(150, 0.1)
    model = fit(x, y, random_weights(150), MIXED, reg_param=0.1)
    assert not model.predictor.coefficients.any() and model.predictor.intercept == 0.1
    assert not fit(x, 0 * y, fit_intercept=False, reg_param=0.1).predictor.coefficients.any()
    through_origin = fit(x, y, fit_intercept=False)
    assert_allclose(through_origin.predictor.coefficients, np.linalg.lstsq(x, y, rcond=None)[0])
    with pytest.raises(InvalidDataError, match="label is constant"):
        fit(x, y, fit_intercept=False, reg_param=0.1)


def test_one_row():
    model = fit(np.array([[1.0, 2.0]]), np.array([3.0]), solver="l-bfgs")
    assert not model.predictor.coefficients.any() and model.predictor.intercept == 3


@every_penalty
def test_more_features_than_rows(penalty):
    assert_optimal(*labelled(rows=20, num_features=60), reg_param=0.02, **penalty)


@both_solvers
def test_more_features_than_rows_unpenalized_takes_the_smallest_fit(solver):
    x, y = labelled(rows=20, num_features=60)
    expected = ordinary(x / x.std(axis=0), y) / x.std(axis=0)
    assert relative_error(fit(x, y, solver=solver).predictor.coefficients, expected) < 1e-4


@dense_and_sparse
@narrow_and_wide
def test_huge_means(layout, num_features):
    x, y = labelled()
    x, y = x + 1e9, y + 1e9
    model = fit(widen(x, num_features), y, layout=layout)
    assert relative_error(model.predictor.coefficients[:8], ordinary(x - 1e9, y - 1e9)) < 1e-5
    assert abs(np.mean(y - x @ model.predictor.coefficients[:8] - model.predictor.intercept)) < 1e-5


@both_solvers
@narrow_and_wide
def test_one_huge_mean_without_an_intercept(solver, num_features):
    x, y = labelled()
    x[:, 0] += 1e9
    norms = np.linalg.norm(x, axis=0)
    expected = np.linalg.lstsq(x / norms, y, rcond=None)[0]
    solver = "auto" if solver == "normal" else solver
    model = fit(widen(x, num_features), y, solver=solver, fit_intercept=False)
    assert relative_error(model.predictor.coefficients[:8] * norms, expected) < 1e-5


@both_solvers
@narrow_and_wide
def test_wildly_different_scales(solver, num_features):
    x, y = labelled()
    scales = np.logspace(-12, 12, 8)
    model = fit(widen(x * scales, num_features), y, solver="auto" if solver == "normal" else solver)
    assert relative_error(model.predictor.coefficients[:8] * scales, ordinary(x, y)) < 1e-5


@narrow_and_wide
@pytest.mark.parametrize("elastic_net", [0, 0.5, 1])
def test_wildly_different_scales_under_a_raw_penalty(num_features, elastic_net):
    x, y = labelled()
    x = widen(x * np.logspace(6, -6, 8), num_features)
    assert_optimal(x, y, error=1e-4, reg_param=0.1, elastic_net=elastic_net, standardization=False)


@narrow_and_wide
def test_no_iterations_give_the_mean(num_features):
    x, y = labelled()
    model = fit(widen(x, num_features), y, layout=MIXED, solver="l-bfgs", max_iter=0)
    assert not model.predictor.coefficients.any() and model.predictor.intercept == pytest.approx(
        y.mean()
    )
    assert (model.convergence.iterations, model.convergence.converged) == (0, False)


def test_the_closed_form_needs_no_iterations():
    assert_optimal(*labelled(), reg_param=0.1, max_iter=0)


def test_the_normal_solver_refuses_wide_rows():
    with pytest.raises(InvalidDataError, match="at most 4096 features"):
        fit(np.ones((2, WIDE)), np.arange(2.0), solver="normal")
