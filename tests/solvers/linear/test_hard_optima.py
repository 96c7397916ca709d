"""Penalties, bounds and grids beside an outlier or a large mean."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from flintml.compute.folds import Folds
from flintml.solvers.linear import iterative, sample
from flintml.solvers.linear import standardization as scaling
from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.logistic import LogisticSettings
from tests.solvers.grids import fit_linear_grid
from tests.solvers.layouts import LAYOUTS, MIXED, Layout, widen
from tests.solvers.linear import huber, least_squares
from tests.solvers.linear.logistic import both_families, fit, labelled

each_method = pytest.mark.usefixtures("method")
ROWS = 3000
RAW = {"standardization": False, "reg_param": 1e-3}


def rows(size=None):
    """One row of label 1 has ``size`` as its first feature, whose true coefficient is 2."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 5))
    y = rng.random(ROWS) < expit(x @ [2, -1, 0.5, 1, 0])
    x[7, 0], y[7] = size or 100.0, True  # At 100 its loss is already nothing.
    return x, y


def assert_same_model(model, expected):
    assert model.convergence.converged
    assert_allclose(model.predictor.coefficients[:, :5], expected.predictor.coefficients, atol=1e-4)
    assert_allclose(model.predictor.intercepts, expected.predictor.intercepts, atol=1e-4)


@each_method
@pytest.mark.parametrize("size", [1e9, 1e12, 3e38])
@pytest.mark.parametrize(
    "options",
    [
        {},
        RAW,
        RAW | {"elastic_net": 1.0},
        {"bounds": Bounds(np.zeros((1, 5)), None, np.full(1, 0.5))},
        {"fit_intercept": False},
    ],
    ids=["plain", "ridge", "lasso", "bounded", "origin"],
)
def test_how_far_a_well_predicted_outlier_lies_changes_nothing(size, options):
    assert_same_model(fit(*rows(size), **options), fit(*rows(), **options))


@pytest.mark.parametrize("layout", ["mixed-ranks", "float32", "cuda"])
def test_an_outlier_in_any_layout(layout):
    x, y = (part[:300] for part in rows(2.0**40))
    assert_same_model(
        fit(x, y, layout=LAYOUTS[layout]), fit(np.minimum(x, 100), y, layout=LAYOUTS["plain"])
    )


def test_an_outlier_is_found_where_the_sample_has_under_a_row_for_each_block(monkeypatch):
    monkeypatch.setattr(sample, "_SAMPLE_ROWS", 16)  # as with many ranks
    layout = Layout(cuts=(0.3, 0.6), blocks_per_rank=8)
    assert_same_model(fit(*rows(1e12), layout=layout), fit(*rows()))


def test_an_outlier_among_wide_sparse_rows_with_one_step_to_an_iteration(monkeypatch):
    monkeypatch.setattr(iterative, "_MAX_STEPS_PER_ITERATION", 1)  # as on large data
    x, y = rows(1e12)
    assert_same_model(fit(widen(x, 1300), y, layout=LAYOUTS["sparse-ranks"]), fit(*rows()))


@each_method
def test_a_sentinel_among_timestamps():
    x, y = rows()
    stamped = np.c_[1.7e12 - 1e4 * x[:, 0], x[:, 1:]]
    stamped[7, 0] = -1
    model = fit(stamped, y)
    assert model.convergence.converged
    assert_allclose(
        model.predictor.coefficients * [-1e4, 1, 1, 1, 1],
        fit(x, y).predictor.coefficients,
        atol=1e-4,
    )


@each_method
@pytest.mark.parametrize("mean", [1e6, 1e9])
def test_a_loose_intercept_bound_changes_nothing_beside_a_large_mean(mean):
    x, y = rows()
    model = fit(x + mean * np.eye(5)[0], y, bounds=Bounds(None, None, np.full(1, -1e12)))
    assert model.convergence.converged
    assert_allclose(model.predictor.coefficients, fit(x, y).predictor.coefficients, atol=1e-4)


def assert_as_without_a_pivot(solve):
    """These means call for a pivot, yet leave Newton's method enough precision without one."""
    model = solve(np.array([0, 3e3, 0, -2e3, 0, 0]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scaling.Standardization, "_is_free", lambda *_: False)
        patch.setattr(iterative, "_hessian_lifetime", lambda *shape: 1)
        expected = solve(np.array([0, 3e3, 0, -2e3, 0, 0]))
    assert model.convergence.converged
    assert_allclose(model.predictor.coefficients, expected.predictor.coefficients, atol=1e-4)
    assert model.convergence.objective == pytest.approx(expected.convergence.objective)
    return model, expected


@each_method
@both_families
@pytest.mark.parametrize("standardization", [True, False])
def test_ridge_beside_large_means_without_a_free_intercept(classes, standardization):
    (x, y), steps = labelled(classes), np.arange(1 if classes == 2 else 3)
    ridge = {"reg_param": 0.05, "standardization": standardization}
    bounds = Bounds(None, None, 700.1 * steps - 700.3, 700.1 * steps - 699.7)
    assert_as_without_a_pivot(lambda means: fit(x + means, y, fit_intercept=False, **ridge))
    models = assert_as_without_a_pivot(lambda means: fit(x + means, y, bounds=bounds, **ridge))
    assert (
        models[0].predictor.intercepts[0] == models[1].predictor.intercepts[0] in (-700.3, -699.7)
    )


@pytest.mark.parametrize("module", [huber, least_squares], ids=["huber", "squared"])
def test_regression_with_ridge_beside_large_means_without_an_intercept(module):
    x, y, options = huber.X, huber.Y, {"reg_param": 0.3, "fit_intercept": False}
    assert_as_without_a_pivot(lambda means: module.fit(x + means, y, **options))


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_grid_gives_what_lone_fits_do(fit_intercept):
    x, y = rows(1e12)
    x[:, 1:3] += 0 if fit_intercept else 1e5
    options = {"fit_intercept": fit_intercept, "standardization": False}
    grid = [{"reg_param": r, "elastic_net": e} | options for r in (0, 1e-3, 0.1) for e in (0, 0.5)]

    def work(blocks, comm, device):
        folds = Folds(((block, np.arange(len(block)) % 2) for block in blocks), 2, device)
        return fit_linear_grid(folds, comm, [0, 1], [LogisticSettings(**point) for point in grid])

    for model, point in zip(MIXED.run(work, x, 1.0 * y)[0], grid, strict=True):
        assert_same_model(model, fit(np.c_[rows()[0][:, 0], x[:, 1:]], y, **point))
