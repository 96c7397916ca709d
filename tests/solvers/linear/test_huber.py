import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.linear_model import HuberRegressor, QuantileRegressor

from flintml.solvers.base import Checkpoint
from flintml.solvers.linear import huber, iterative
from flintml.solvers.linear.huber import HuberSettings
from tests.solvers.layouts import (
    MIXED,
    PLAIN,
    SPARSE,
    dense_and_sparse,
    every_layout,
    widen,
)
from tests.solvers.linear.huber import NOISE, TRUTH, W, X, Y, fit, numbers
from tests.solvers.reference import huber_objective, huber_optimum, relative_error

each_method = pytest.mark.usefixtures("method")


def assert_optimal(x=X, y=Y, w=None, layout=PLAIN, **options):
    model, settings = fit(x, y, w, layout, **options), HuberSettings(**options)
    coefficients, intercept, scale = optimum = huber_optimum(x, y, w, settings)
    assert model.convergence.converged
    assert relative_error(model.predictor.coefficients, coefficients) < 1e-4
    assert (model.predictor.intercept, model.predictor.scale) == pytest.approx(
        (intercept, scale), rel=1e-4
    )
    assert model.convergence.objective == pytest.approx(
        huber_objective(x, y, w, settings, *optimum)
    )


@each_method
@pytest.mark.parametrize("standardization", [True, False])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("reg_param", "epsilon"), [(0, 1.35), (0.01, 1.1), (0.001, 4)])
def test_defaults_reach_the_optimum_of_real_data(
    standardization, fit_intercept, reg_param, epsilon
):
    options = {"standardization": standardization, "fit_intercept": fit_intercept}
    x, y = load_diabetes(return_X_y=True, scaled=False)
    assert_optimal(x, y, reg_param=reg_param, epsilon=epsilon, **options)


@every_layout
@pytest.mark.parametrize("num_features", [6, 5000], ids=["newton", "l-bfgs"])
def test_any_layout(layout, num_features):
    assert_optimal(widen(X, num_features), Y, W, layout, reg_param=0.05)


def test_it_matches_scikit_learn():
    expected = HuberRegressor(alpha=0.05 * W.sum(), tol=1e-10, max_iter=1000).fit(X, Y, W)
    model = fit(w=W, reg_param=0.05, standardization=False)
    assert_allclose(numbers(model), [*expected.coef_, expected.intercept_, expected.scale_], 1e-3)


def test_newtons_steps_are_few():
    assert fit(w=W, reg_param=0.05).convergence.iterations <= 10


@each_method
def test_how_far_an_outlier_lies_changes_nothing():
    near, far = (fit(y=Y + size * (np.arange(200) % 10 == 0)) for size in (1e2, 1e7))
    assert_allclose(numbers(far), numbers(near), atol=1e-3)


@each_method
def test_little_noise_gives_a_scale_as_little():
    clean = X @ TRUTH + 3
    assert fit(y=clean + 1e-6 * NOISE).predictor.scale == pytest.approx(
        1e-6 * fit().predictor.scale, rel=1e-3
    )


@each_method
@pytest.mark.parametrize("noisy", [0, 0.3])
def test_where_most_rows_fit_exactly_the_scale_vanishes(noisy):
    y = X @ TRUTH + 3 + NOISE * (np.arange(200) < 200 * noisy)
    least_absolute = QuantileRegressor(alpha=0).fit(X, y)
    expected = [*least_absolute.coef_, least_absolute.intercept_, 0]
    model = fit(y=y)
    assert model.predictor.scale > 0
    assert_allclose(numbers(model), expected, atol=1e-7)


def test_wide_rows_that_can_all_be_fitted_get_the_smallest_such_model(monkeypatch):
    monkeypatch.setattr(iterative, "_MAX_STEPS_PER_ITERATION", 1)  # as on large data
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random((300, 3000)) < 3 / (5 + np.arange(3000)) ** 0.8)
    y = x @ rng.normal(size=3000) + rng.normal(size=300)
    model = fit(x, y, layout=SPARSE, reg_param=1e-4, max_iter=150, tol=1e-8)
    varies = x.any(axis=0)
    design = (x - x.mean(axis=0))[:, varies] / x[:, varies].std(axis=0, ddof=1)
    smallest = np.linalg.lstsq(design, y - y.mean(), rcond=None)[0]
    assert model.convergence.objective == pytest.approx(1e-4 * smallest @ smallest / 2, rel=0.01)


@each_method
def test_one_huge_mean_without_an_intercept_acts_as_one():
    model, expected = fit(np.c_[X, 1e9 + np.arange(200) % 2], fit_intercept=False), fit()
    assert_allclose(numbers(model)[[0, 1, -1]], numbers(expected)[[0, 1, -1]], rtol=1e-3)


@dense_and_sparse
def test_huge_means_and_wild_scales(layout):
    scales, expected = 2.0 ** np.array([-40, -20, 0, 0, 20, 40]), fit()
    model = fit((X + 1e9) * scales, (Y + 1e9) * 2.0**70, layout=layout)
    assert (
        relative_error(
            model.predictor.coefficients * scales / 2.0**70, expected.predictor.coefficients
        )
        < 1e-5
    )
    assert model.predictor.scale / 2.0**70 == pytest.approx(expected.predictor.scale, rel=1e-5)


def test_constant_label():
    assert numbers(fit(y=np.full(200, 0.1), layout=MIXED)).tolist() == [*[0] * 6, 0.1, 1]
    assert not fit(y=np.zeros(200), fit_intercept=False).predictor.coefficients.any()
    x, y, settings = X[:, :2], np.full(200, 3.0), {"fit_intercept": False, "reg_param": 0.1}
    model = fit(x, y, **settings)  # MLlib refuses this one.
    assert_allclose(
        model.predictor.coefficients,
        huber_optimum(x, y + 1e-9 * NOISE, None, HuberSettings(**settings))[0],
        1e-4,
    )


@each_method
def test_a_fit_goes_on_from_its_checkpoint_on_other_ranks():
    reports, rest = [], []
    undisturbed = fit(w=W, progress=lambda *report: reports.append(Checkpoint(*report)), tol=1e-9)
    assert [report.objective for report in reports] == undisturbed.convergence.history[1:]
    model = fit(X, Y, W, MIXED, lambda *report: rest.append(report[0]), reports[0], tol=1e-9)
    assert rest[0] == 2
    assert model.convergence.history[0] == pytest.approx(reports[0].objective, rel=1e-12)
    assert_allclose(numbers(model), numbers(undisturbed), atol=1e-6)


@pytest.mark.parametrize(
    "labels", [Y, -Y, 1e9 + NOISE, NOISE * 1e-200, np.sign(NOISE) * (Y > 5), Y[:2]], ids=range(6)
)
def test_the_median_is_exact(labels):
    def work(blocks, comm, device):
        return huber._median(device.hold(blocks), comm, lambda y: y)

    layout = MIXED if len(labels) > 2 else PLAIN
    assert set(layout.run(work, X[: len(labels)], labels)) == {np.sort(labels)[len(labels) // 2]}
