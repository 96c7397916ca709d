"""Logistic regression within bounds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from flintml.errors import InvalidParamError
from flintml.solvers.base import Checkpoint
from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from flintml.solvers.optimize.problem import Box
from flintml.solvers.optimize.quadratic import minimize_model
from tests.solvers.layouts import MIXED, PLAIN, every_layout, random_weights, widen
from tests.solvers.linear.logistic import (
    both_families,
    fit,
    labelled,
    probabilities,
    real,
)
from tests.solvers.reference import logistic_objective, std

each_method = pytest.mark.usefixtures("method")


def around(model, intercepts=True):
    """Bounds of every kind in turn, about half of which keep this model out."""
    table, inf = np.c_[model.predictor.coefficients, model.predictor.intercepts], np.inf
    gaps = np.array([(0.5, inf), (-inf, -0.3), (-inf, inf), (-2, 2), (0.2, 0.2)])
    turns = gaps[np.arange(table.size)[::-1].reshape(table.shape) % len(gaps)]
    lower, upper = (table + turns[..., side] * (np.abs(table) + 1e-9) for side in (0, 1))
    return Bounds(lower[:, :-1], upper[:, :-1], *(lower[:, -1], upper[:, -1])[: 2 * intercepts])


def assert_optimal(x, y, w=None, layout=PLAIN, **options):
    """The model is within its bounds, and only those keep its gradient from zero."""
    model, settings = fit(x, y, w, layout, **options), LogisticSettings(**options)
    table, spread = np.c_[model.predictor.coefficients, model.predictor.intercepts], std(x, w, True)
    lower, upper = np.full(table.shape, -np.inf), np.full(table.shape, np.inf)
    places = lower[:, :-1], upper[:, :-1], lower[:, -1], upper[:, -1]
    for place, given in zip(places, vars(settings.bounds).values(), strict=True):
        place[...] = place if given is None else given
    assert model.convergence.converged
    assert np.all((lower <= table) & (table <= upper))

    errors = probabilities(model, x)
    errors[np.arange(len(y)), y.astype(int)] -= 1
    errors = errors[:, -len(table) :].T * (np.ones(len(y)) if w is None else w / w.mean()) / len(y)
    pull = (
        settings.reg_param * model.predictor.coefficients * spread ** (2 * settings.standardization)
    )
    gradient = np.c_[errors @ x + pull, errors.sum(axis=1) * settings.fit_intercept]
    gradient /= np.r_[np.where(np.ptp(x, axis=0) > 0, np.sqrt(np.mean(x**2, axis=0)), np.inf), 1]
    held = ((table == lower) & (gradient > 0)) | ((table == upper) & (gradient < 0))
    assert np.abs(gradient[held]).max() > 1e-4
    assert np.abs(gradient[~held]).max(initial=0) < 2e-6
    objective = logistic_objective(
        x, y, w, settings, model.predictor.coefficients, model.predictor.intercepts
    )
    assert model.convergence.objective == pytest.approx(objective)
    return model


@each_method
@pytest.mark.parametrize("name", ["breast_cancer", "wine"])
@pytest.mark.parametrize("standardization", [True, False])
@pytest.mark.parametrize("intercept", ["bounded", "free", "none"])
def test_defaults_reach_the_optimum_of_real_data(name, standardization, intercept):
    options = {"standardization": standardization, "fit_intercept": intercept != "none"}
    bounds = around(fit(*real(name), reg_param=0.01, **options), intercept == "bounded")
    assert_optimal(*real(name), reg_param=0.01, bounds=bounds, **options)


@every_layout
@both_families
def test_any_layout(layout, classes):
    x, y = labelled(classes)
    assert_optimal(x, y, random_weights(200), layout, bounds=around(fit(x, y)))


@each_method
@pytest.mark.parametrize(("classes", "side"), [(2, 0), (2, 1), (2, 2), (2, 3), (3, 0), (3, 1)])
def test_each_side_alone(classes, side):
    """Softmax would shift all intercepts past a lone side, so that one binds only two classes."""
    x, y = labelled(classes)
    values = np.full((1 if classes == 2 else 3, 6), -1.0 if side % 2 else 1.0)
    given = values / 10 if side < 2 else 3 * values[:, 0]
    assert_optimal(x, y, reg_param=0.01, bounds=Bounds(*[None] * side, given))


@both_families
@pytest.mark.parametrize("endless", [np.inf, np.finfo(float).max])
def test_endless_bounds_change_nothing(classes, endless):
    x, y = labelled(classes)
    expected = fit(x, y, reg_param=0.01)
    upper = np.full(expected.predictor.coefficients.shape, endless)
    model = fit(x, y, reg_param=0.01, bounds=Bounds(-upper, upper))
    assert_allclose(model.predictor.coefficients, expected.predictor.coefficients)


@both_families
@pytest.mark.parametrize("num_features", [8, 2000])
@pytest.mark.parametrize("intercept", ["bounded", "free", "none"])
def test_constant_columns_keep_to_their_bounds(classes, num_features, intercept):
    (x, y), outputs = labelled(classes), 1 if classes == 2 else 3
    x, lower = widen(np.c_[x, np.full(200, 0.7)], num_features), np.zeros((outputs, num_features))
    lower[0, 6:8] = 0.5
    bounds = Bounds(lower, None, np.zeros(outputs) if intercept == "bounded" else None)
    options = {"reg_param": 0.01, "standardization": False, "fit_intercept": intercept != "none"}
    model = assert_optimal(x, y, bounds=bounds, **options)
    assert np.array_equal(model.predictor.coefficients[:, 6:], lower[:, 6:])


@each_method
@pytest.mark.parametrize("label", [0, 1])
def test_a_single_label_keeps_to_its_bounds(label):
    bounds = Bounds(None, None, np.array([-2.0]), np.array([2.0]))
    model = assert_optimal(labelled(2)[0], np.full(200, label), reg_param=0.1, bounds=bounds)
    assert model.predictor.intercepts == 4 * label - 2


@each_method
def test_a_fit_goes_on_from_its_checkpoint_on_other_ranks():
    (x, y), reports = real("wine"), []
    options = {"reg_param": 0.01, "tol": 1e-9, "bounds": around(fit(x, y, reg_param=0.01))}
    undisturbed = fit(x, y, progress=lambda *report: reports.append(Checkpoint(*report)), **options)

    def resume(blocks, comm, device):
        settings = LogisticSettings(**options)
        return fit_logistic(device.hold(blocks), comm, settings, start=reports[1])

    model = MIXED.run(resume, x, y.astype(float))[0]
    assert model.convergence.history[0] == pytest.approx(reports[1].objective, rel=1e-12)
    assert_allclose(model.predictor.coefficients, undisturbed.predictor.coefficients, atol=1e-5)


def test_settings_that_differ_in_one_bound_share_no_checkpoints():
    one, other = np.zeros((1, 5000)), np.eye(1, 5000, 2500)
    names = [repr(LogisticSettings(bounds=Bounds(side))) for side in (one, one.copy(), other)]
    assert names[0] == names[1] != names[2]


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ([np.zeros((1, 6))], r"lowerBoundsOnCoefficients has the shape \(1, 6\).*needs \(3, 6\)"),
        ([np.zeros((3, 6)), np.ones((3, 5))], r"upperBoundsOnCoefficients has the shape \(3, 5\)"),
        ([None, None, np.zeros(2)], r"lowerBoundsOnIntercepts has the shape \(2,\).*needs \(3,\)"),
        ([np.eye(3, 6, 4), np.zeros((3, 6))], r"At \[0, 4\], lowerBoundsOnCoefficients is 1"),
        ([None, None, None, np.full(3, np.nan)], "upperBoundsOnIntercepts holds nan"),
        ([np.full((3, 6), np.inf)], "lowerBoundsOnCoefficients holds inf"),
    ],
)
def test_bounds_that_cannot_hold_are_refused(sides, message):
    with pytest.raises(InvalidParamError, match=message):
        fit(*labelled(3), layout=MIXED, bounds=Bounds(*sides))


@pytest.mark.parametrize("independence", [1, 1e-2, 1e-4])
def test_a_quadratic_in_a_box_matches_scipy_however_correlated(independence):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(80, 1)) + independence * rng.normal(size=(80, 30)), rng.normal(size=80)
    box = Box(-rng.choice([0, 1, np.inf], 30), rng.choice([0.1, 1, np.inf], 30))
    best = minimize_model(a.T @ a, -a.T @ b, np.zeros(30), np.zeros(30), box)
    assert_allclose(best, lsq_linear(a, b, box, method="bvls", tol=1e-14).x, rtol=1e-5, atol=1e-7)
