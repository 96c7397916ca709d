"""The support vector machine's solver, against exact optima."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import linprog, minimize
from sklearn.svm import SVC

from flintml.solvers.base import Checkpoint, no_progress
from flintml.solvers.linear import iterative
from flintml.solvers.linear.objective import DistributedObjective
from flintml.solvers.linear.standardization import LinearSettings
from flintml.solvers.linear.svc import fit_svc
from tests.solvers.layouts import MIXED, PLAIN, every_layout, random_weights, widen
from tests.solvers.linear.logistic import labelled, real
from tests.solvers.spoiling import AFFINE, OVERWRITING, spoil

X, Y = labelled(2)
W = random_weights(len(X))


def fit(x, y, w=None, layout=PLAIN, progress=no_progress, start=None, **options):
    def work(blocks, comm, device):
        return fit_svc(device.hold(blocks), comm, LinearSettings(**options), progress, start)

    return layout.run(work, x, y.astype(float), w)[0]


def hinge(margins, y, w=None):
    return np.average(np.maximum(0, 1 - (2 * y - 1) * margins), weights=w)


def margins_of(result, x):
    return result.predictor.margins(x)[:, 0]


def deviations(x, w):
    return np.sqrt(np.diagonal(np.cov(x.T, aweights=w)))


def objective(result, x, y, w, reg_param, units):
    penalty = reg_param * np.square(result.predictor.coefficients * units).sum() / 2
    return hinge(margins_of(result, x), y, w) + penalty


def by_libsvm(x, y, w, reg_param):
    """The least objective, with a penalty on the coefficients of ``x`` as it is."""
    x = x - x.mean(axis=0)
    model = SVC(kernel="linear", C=1 / (reg_param * w.sum()), tol=1e-9).fit(x, y, w)
    return hinge(model.decision_function(x), y, w) + reg_param * np.square(model.coef_).sum() / 2


def by_linear_program(x, y):
    """The coefficients, and then the intercept, of the least hinge loss."""
    signed = (2 * y - 1)[:, None] * np.c_[x, np.ones(len(x))]
    rows, unknowns = signed.shape
    costs = np.r_[np.zeros(unknowns), np.ones(rows)]
    bounds = [(None, None)] * unknowns + [(0, None)] * rows
    constraints = -sparse.hstack([sparse.csr_array(signed), sparse.identity(rows)])
    return linprog(costs, constraints, -np.ones(rows), bounds=bounds).x[:unknowns]


def least_hinge(x, y):
    model = by_linear_program(x, y)
    return hinge(x @ model[:-1] + model[-1], y)


def assert_ends_at(result, found, least):
    end = result.convergence
    assert end.converged
    assert found == pytest.approx(least, rel=2e-6, abs=1e-12)
    assert end.objective == end.history[-1] == pytest.approx(found, rel=1e-9, abs=1e-12)
    assert len(end.history) == end.iterations + 1
    assert list(end.history) == sorted(end.history, reverse=True)


@every_layout
def test_every_layout_gives_the_same_optimum(layout):
    result, std = fit(X, Y, W, layout, reg_param=0.01), deviations(X, W)
    assert_ends_at(result, objective(result, X, Y, W, 0.01, std), by_libsvm(X / std, Y, W, 0.01))
    assert_allclose(margins_of(result, X), margins_of(fit(X, Y, W, reg_param=0.01), X), atol=1e-9)


@pytest.mark.parametrize("standardization", [True, False])
@pytest.mark.parametrize("reg_param", [1e-3, 0.3])
def test_every_method_reaches_the_optimum(method, reg_param, standardization):
    result = fit(X, Y, W, reg_param=reg_param, standardization=standardization)
    units = deviations(X, W) if standardization else 1.0
    least = by_libsvm(X / units, Y, W, reg_param)
    assert_ends_at(result, objective(result, X, Y, W, reg_param, units), least)


def test_without_an_intercept_the_dual_has_the_same_optimum():
    result, std = fit(X, Y, W, MIXED, reg_param=0.1, fit_intercept=False), deviations(X, W)
    signed = (2 * Y - 1)[:, None] * X / std

    def negated_dual(multipliers):
        coefficients = multipliers @ signed / 0.1
        return 0.1 * coefficients @ coefficients / 2 - multipliers.sum(), signed @ coefficients - 1

    bounds = [(0, share) for share in W / W.sum()]
    options = {"ftol": 0, "gtol": 1e-12}
    dual = minimize(negated_dual, np.zeros(len(X)), jac=True, bounds=bounds, options=options)
    assert result.predictor.intercept == 0
    assert_ends_at(result, objective(result, X, Y, W, 0.1, std), -dual.fun)


def shapes():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(600, 5)), rng.normal(size=600)
    return {
        "noisy": (X, Y),
        "separable": real("breast_cancer"),
        "rare-class": (x, x[:, 0] + noise > 2.8),
        "binary-columns": (1.0 * (x > 0.5), 1.0 * (x[:, 0] > 0.5) + (x[:, 1] > 0.5) + noise > 1),
        "only-constant-columns": (np.ones((600, 2)), noise > 0.5),
    }


@pytest.mark.parametrize("name", shapes())
def test_without_a_penalty_it_solves_the_linear_program(name):
    x, y = shapes()[name]
    result = fit(x, y)
    least = 0.0 if name == "separable" else least_hinge(x, y)
    assert_ends_at(result, hinge(margins_of(result, x), y), least)


@pytest.mark.parametrize("layout", [PLAIN, MIXED], ids=["plain", "mixed"])
@pytest.mark.parametrize("seed", range(3))
def test_separable_classes_get_a_wide_margin(seed, layout):
    """With more columns than rows, any labels can be separated."""
    x, y = np.random.default_rng(seed).normal(size=(100, 200)), np.arange(100) % 2
    x[:, :20] += 0.6 * y[:, None]
    result = fit(x, y, layout=layout)
    assert_ends_at(result, hinge(margins_of(result, x), y), 0.0)
    assert result.convergence.objective == 0
    units = deviations(x, None)
    widest = SVC(kernel="linear", C=1e6).fit(x / units, y).coef_[0]
    ours = result.predictor.coefficients * units
    assert ours @ widest > 0.97 * np.linalg.norm(ours) * np.linalg.norm(widest)
    assert np.linalg.norm(ours) < 3 * np.linalg.norm(widest)


def test_constant_and_empty_columns_get_no_coefficient():
    result = fit(widen(np.c_[X, np.full(len(X), 0.1)], 1500), Y, W, MIXED, reg_param=0.01)
    assert not result.predictor.coefficients[X.shape[1] :].any()
    least = by_libsvm(X / deviations(X, W), Y, W, 0.01)
    assert_ends_at(result, result.convergence.objective, least)


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_single_class_has_no_loss(label, fit_intercept):
    x, y = np.abs(X) + 1, np.full(len(X), label)
    result = fit(x, y, W, MIXED, fit_intercept=fit_intercept)
    assert result.convergence.converged
    assert hinge(margins_of(result, x), y) == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", AFFINE)
def test_an_affine_map_of_the_rows_keeps_the_optimum(name, seed):
    x = spoil(X, AFFINE[name], seed).x
    result = fit(x, Y, layout=MIXED)
    assert result.convergence.converged
    assert hinge(margins_of(result, x), Y) == pytest.approx(least_hinge(X, Y), rel=1e-5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", OVERWRITING)
def test_extreme_values_do_not_stop_the_fit_early(name, seed):
    """The fit beats the models that ignore the spoiled rows or columns, or says that it failed."""
    spoiled = spoil(X, OVERWRITING[name], seed)
    x, intact = spoiled.x, spoiled.intact
    result = fit(x, Y)
    model = by_linear_program(x[intact], Y[intact])
    without_rows = hinge(x @ model[:-1] + model[-1], Y)
    without_columns = least_hinge(np.delete(x, spoiled.columns, axis=1), Y)
    is_good = hinge(margins_of(result, x), Y) <= min(without_rows, without_columns) * (1 + 1e-5)
    assert is_good or not result.convergence.converged
    assert (is_good and result.convergence.converged) or name == "sentinel_row"


def test_sampled_hessians_keep_the_optimum(monkeypatch):
    x, y = labelled(2, rows=20_000)
    exact, strides = fit(x, y, reg_param=1e-3), []
    sampled_hessian = DistributedObjective.sampled_hessian

    def record(self, x, stride):
        strides.append(stride)
        return sampled_hessian(self, x, stride)

    monkeypatch.setattr(DistributedObjective, "sampled_hessian", record)
    monkeypatch.setattr(iterative, "_MIN_SAMPLED_VALUES", 0)
    fit(x, y, reg_param=1e-3, max_iter=5)
    assert not strides  # The model of a fit that stops early would depend on the layout.
    result = fit(x, y, layout=MIXED, reg_param=1e-3)
    assert strides
    assert_ends_at(result, result.convergence.objective, exact.convergence.objective)


@pytest.mark.parametrize("max_iter", [0, 1, 7])
def test_max_iter_counts_the_iterations_of_all_stages(method, max_iter):
    result = fit(X, Y, W, MIXED, reg_param=0.01, max_iter=max_iter)
    end = result.convergence
    assert (end.iterations, len(end.history), end.converged) == (max_iter, max_iter + 1, False)
    assert end.objective == pytest.approx(objective(result, X, Y, W, 0.01, deviations(X, W)))


def test_a_tolerance_of_0_ends(method):
    end = fit(X, Y, tol=0.0, max_iter=10**6).convergence
    assert end.iterations < 1000
    assert end.objective == pytest.approx(least_hinge(X, Y), rel=1e-7)


@pytest.mark.parametrize("place", [0, 4, -1])
def test_a_fit_resumes_at_its_checkpoints_smoothing(method, place):
    def run(layout, start=None):
        reports = []

        def progress(*report):
            reports.append(Checkpoint(*report))

        return fit(X, Y, W, layout, progress, start, reg_param=0.01), reports

    whole, reports = run(MIXED)
    start = [report for report in reports if report.state is not None][place]
    resumed, rest = run(PLAIN, start)
    end = resumed.convergence
    assert [r.iteration for r in rest] == list(range(start.iteration + 1, end.iterations + 1))
    assert end.converged and end.history[0] == pytest.approx(start.objective)
    assert end.objective == pytest.approx(whole.convergence.objective, rel=2e-6)
