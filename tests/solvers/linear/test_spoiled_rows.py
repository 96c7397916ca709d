"""A linear model of spoiled rows reaches the least loss, or says that it did not converge.

The least loss comes from the clean rows, or from a well-conditioned form of the spoiled ones.
"""

import functools

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, minimize
from scipy.special import log_softmax

from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.huber import HuberSettings
from tests.solvers import spoiling
from tests.solvers.layouts import MIXED, PLAIN, SPARSE, widen
from tests.solvers.linear import huber, least_squares, logistic
from tests.solvers.linear.logistic import both_families
from tests.solvers.reference import huber_objective, huber_optimum
from tests.solvers.spoiling import OVERWRITING, SPOILERS, spoil

ROWS, WIDTH = 400, 5
GAP = 1e-5  # in the mean loss, which is about 1
CASES = SPOILERS | {
    "barely_distinct": functools.partial(spoiling.near_collinear, exponents=(6, 7)),
    "huge_outlier": functools.partial(spoiling.outlier, exponents=(13, 38)),
}
# With these, the optimum can lie beyond what sums of squares in float64 resolve.
EXTREME = {"barely_distinct", "sentinel_row"}
every_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture
def route(request, method):
    return request.node.callspec.params["method"]


def layout_of(seed):
    return [PLAIN, SPARSE, MIXED][seed % 3]


def clean(seed, classes=0):
    """Labels are numbers if there are no classes."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROWS, WIDTH))
    if not classes:
        return x, x @ rng.normal(size=WIDTH) + 1 + rng.standard_t(4, ROWS)
    margins = x @ rng.normal(0, 0.8, (WIDTH, classes)) + rng.gumbel(size=(ROWS, classes))
    return x, margins.argmax(axis=1)


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


def orthogonal(x):
    return np.linalg.qr(x / np.abs(x).max(axis=0))[0] * np.sqrt(len(x))


def tame(x, spoiled):
    """Columns that span, with a constant, what the spoiled ones do."""
    if not len(spoiled.rows):
        return x
    first, *others = spoiled.columns
    x = spoiled.x.copy()
    x[:, others] -= x[:, [first]]
    return x / x.std(axis=0)


def logistic_loss(margins, y):
    margins = margins if margins.shape[1] > 1 else np.c_[0 * margins, margins]
    return -log_softmax(margins, axis=1)[np.arange(len(y)), y].mean()


def least_logistic_loss(design, y, classes, limits=None):
    """``limits`` has a row for each sum of the (classes × columns) table that must be over 1."""

    def loss(flat):
        logs = log_softmax(design @ flat.reshape(classes, -1).T, axis=1)
        errors = np.exp(logs) - np.eye(classes)[y]
        return -logs[np.arange(len(y)), y].mean(), (errors.T @ design).ravel() / len(y)

    constraints = []
    if limits is not None:
        size = np.abs(limits).max()
        constraints = [LinearConstraint(limits / size, 1 / size)]
    start, options = np.zeros(classes * design.shape[1]), {"ftol": 1e-12, "maxiter": 500}
    found = minimize(loss, start, (), "SLSQP", True, constraints=constraints, options=options)
    assert found.success
    return found.fun


def logistic_optimum(x, y, classes, spoiled):
    if not len(spoiled.rows):
        return least_logistic_loss(with_ones(x), y, classes)
    labels = np.unique(y[spoiled.rows])
    if len(labels) > 1:
        return least_logistic_loss(with_ones(tame(x, spoiled)), y, classes)
    # The rows cost nothing as long as their class's margin is 40 above the others'.
    leads = np.delete(np.eye(classes)[labels] - np.eye(classes), labels, axis=0)
    rows, intact = with_ones(spoiled.x), spoiled.intact
    limits = np.vstack([np.kron(leads, row) for row in rows[spoiled.rows[:1]]]) / 40
    return least_logistic_loss(rows[intact], y[intact], classes, limits) * intact.mean()


def margins_of(model, x):
    intercepts = model.predictor.margin_terms[1]
    return (x.astype(np.longdouble) @ model.predictor.coefficients.T + intercepts).astype(float)


def judge(model, gap, must_converge, seed):
    assert model.convergence.converged or not must_converge, (seed, gap)
    assert gap < GAP or not model.convergence.converged, (seed, gap)


@pytest.mark.in_ci("newton-*", "l-bfgs-*-binomial", "reused-hessian-*outlier-binomial")
@both_families
@every_case
def test_logistic_regression(route, classes, name, seeds):
    for seed in seeds(2):
        x, y = clean(seed, classes)
        spoiled = spoil(x, CASES[name], seed)
        if seed % 2 and len(spoiled.rows):  # Then the model can become sure of those rows.
            y[spoiled.rows] = y[spoiled.rows[0]]
        model = logistic.fit(spoiled.x, y, layout=layout_of(seed))
        loss = logistic_loss(margins_of(model, spoiled.x), y)
        # An outlier can tie two classes' coefficients to within one part in its size.
        tied = OVERWRITING if route == "l-bfgs" else ["sentinels"]
        hard = name in EXTREME or (classes > 2 and name in ["huge_outlier", *tied])
        judge(model, loss - logistic_optimum(x, y, classes, spoiled), not hard, seed)


@pytest.mark.parametrize("layout", [PLAIN, SPARSE], ids=["dense", "sparse"])
def test_an_outlier_in_a_column_that_few_rows_have(layout):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60_000, 2))
    x[np.arange(len(x)) % 2000 != 7, 1] = 0
    y = (x @ [1, 2] + rng.logistic(size=len(x)) > 0).astype(float)
    expected = logistic.fit(x[:-1], y[:-1]).predictor.coefficients
    x[-1, 1], y[-1] = 1e12, 1
    model = logistic.fit(x, y, layout=layout)
    assert model.convergence.converged
    np.testing.assert_allclose(model.predictor.coefficients, expected, rtol=1e-3)


@pytest.mark.parametrize("column", ["flag", "rating", "mostly-huge"])
def test_varied_outliers_that_outnumber_a_columns_usual_values(column):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2))
    if column != "mostly-huge":
        x[:, 0] = rng.integers(0, 2 if column == "flag" else 5, len(x))
    usual = rng.random(len(x)) < (0.3 if column == "mostly-huge" else 0.98)
    x[~usual, 0] = rng.uniform(1e12, 2e12, (~usual).sum())
    y = x @ [1, -1] + rng.logistic(size=len(x)) > 0
    model, expected = logistic.fit(x, y), logistic.fit(x[usual], y[usual])
    assert model.convergence.converged
    np.testing.assert_allclose(
        model.predictor.coefficients, expected.predictor.coefficients, rtol=1e-3
    )


@pytest.mark.in_ci("*-huge_means-binomial")
@both_families
@pytest.mark.parametrize("name", ["huge_means", "timestamps"])
@pytest.mark.parametrize("intercept", ["bounded", "none", "bounded-with-coefficients"])
def test_logistic_without_a_free_intercept(route, classes, name, intercept, seeds):
    outputs = 1 if classes == 2 else classes
    sides = np.full((outputs, WIDTH), 50.0) if "coefficients" in intercept else None
    bounds = Bounds(None, sides, np.full(outputs, -1.0), np.full(outputs, 1.0))
    options = {"fit_intercept": False} if intercept == "none" else {"bounds": bounds}
    for seed in seeds(2):
        x, y = clean(seed, classes)
        x = spoil(x, CASES[name], seed).x
        model = logistic.fit(x, y, layout=layout_of(seed), **options)
        assert np.abs(model.predictor.intercepts).max() <= 1
        gap = logistic_loss(margins_of(model, x), y) - least_logistic_loss(
            orthogonal(x), y, classes
        )
        judge(model, gap, sides is None, seed)


@pytest.mark.in_ci("*-normal-*", "True-*-sentinel_row")
@every_case
@pytest.mark.parametrize("solver", ["normal", "l-bfgs", "wide"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_squared_error(solver, name, fit_intercept, seeds):
    options = {"fit_intercept": fit_intercept, "solver": "auto" if solver == "wide" else solver}
    for seed in seeds(1 if solver == "wide" else 3):
        x, y = clean(seed)
        spoiled = spoil(x, CASES[name], seed)
        rows = widen(spoiled.x, least_squares.WIDE) if solver == "wide" else spoiled.x
        model = least_squares.fit(
            rows, y, None, SPARSE if solver == "wide" else layout_of(seed), **options
        )
        x = with_ones(tame(x, spoiled)) if fit_intercept else tame(spoiled.x, spoiled)
        basis = orthogonal(x)
        least = np.mean((y - basis @ (y @ basis) / ROWS) ** 2)
        loss = np.mean((y - margins_of(model, rows)) ** 2)
        judge(model, loss / least - 1, name not in EXTREME, seed)


@pytest.mark.in_ci("newton-*")
@every_case
def test_hubers_loss(route, name, seeds):
    for seed in seeds(2):
        x, y = clean(seed)
        spoiled, settings = spoil(x, CASES[name], seed), HuberSettings()
        model = huber.fit(spoiled.x, y, layout=layout_of(seed))
        x = tame(x, spoiled)
        least = huber_objective(x, y, None, settings, *huber_optimum(x, y, None, settings))
        margins = margins_of(model, spoiled.x)[:, None]
        loss = huber_objective(margins, y, None, settings, np.ones(1), 0.0, model.predictor.scale)
        judge(model, loss - least, name not in EXTREME, seed)


@pytest.mark.parametrize("sentinel", [1e12, -(2.0**63), 3.4e38])
def test_huber_with_sentinel_labels(route, sentinel):
    (x, y), missing = clean(0), np.arange(ROWS) % 20 == 0
    model = huber.fit(x, np.where(missing, sentinel, y))
    expected = huber_optimum(
        x, np.where(missing, np.sign(sentinel) * 100, y), None, HuberSettings()
    )
    assert model.convergence.converged
    assert np.allclose(huber.numbers(model), np.hstack(expected), rtol=0, atol=1e-4)
