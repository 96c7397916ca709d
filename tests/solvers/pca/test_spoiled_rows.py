"""PCA of spoiled rows finds the true components, or says that it did not converge."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.solvers.pca import NARROW_WIDTH
from tests.solvers import spoiling
from tests.solvers.layouts import LAYOUTS, MIXED, PLAIN, SPARSE, widen
from tests.solvers.pca.fitting import fit
from tests.solvers.pca.reference import correlated, true_components
from tests.solvers.spoiling import SPOILERS, spoil

# The columns that vary, and all columns.
ROUTES = {
    "narrow": (5, 5),
    "divide-and-conquer": (60, 60),
    "arpack": (60, 1001),
    "trial": (110, 1100),
    "whole-matrix": (8, NARROW_WIDTH + 1),
    "lanczos": (110, NARROW_WIDTH + 1),
}
# Sums of squares cannot hold what such a row or such twins leave to the other components.
EXTREME = {
    "sentinel_row": SPOILERS["sentinel_row"],
    "near_collinear": functools.partial(spoiling.near_collinear, exponents=(6, 12)),
}
ORDINARY = {name: spoiler for name, spoiler in SPOILERS.items() if name != "sentinel_row"}
ORDINARY["near_collinear"] = functools.partial(spoiling.near_collinear, exponents=(2, 5))


def is_true(model, x):
    vectors, shares = true_components(x)
    k = len(model.predictor.explained_variance)
    cosines = np.abs(np.sum(model.predictor.components[: x.shape[1]] * vectors[:, :k], axis=0))
    return cosines.min() > 1 - 1e-7 and np.allclose(
        model.predictor.explained_variance, shares[:k], 1e-4, 0
    )


def fit_spoiled(route, spoiler, seed):
    varying, num_features = ROUTES[route]
    x = spoil(correlated(150, varying, seed), spoiler, seed).x
    layout = PLAIN if route == "trial" else [PLAIN, SPARSE, MIXED][seed % 3]
    return fit(widen(x, num_features), 4, layout), x


@pytest.mark.in_ci("*-narrow", "*-lanczos", "timestamps-*")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_spoilings_give_the_true_components(route, name, seeds):
    for seed in seeds(1):
        model, x = fit_spoiled(route, ORDINARY[name], seed)
        assert model.convergence.converged and is_true(model, x), seed


@pytest.mark.parametrize("route", ["narrow", "lanczos"])
@pytest.mark.parametrize("name", EXTREME)
def test_extreme_spoilings_give_them_or_say_not(route, name, seeds):
    for seed in seeds(4):
        model, x = fit_spoiled(route, EXTREME[name], seed)
        assert not model.convergence.converged or is_true(model, x), seed


@pytest.mark.parametrize("layout", ["plain", "cuda"])
@pytest.mark.parametrize("num_features", [6, NARROW_WIDTH + 1])
def test_a_start_and_an_end_time_leave_the_duration_and_the_rest(layout, num_features):
    x = correlated(150, 6, 0)
    x[:, 1] = spoiling.EPOCH_MILLISECONDS + spoiling.WEEK * x[:, 1]
    x[:, 4] = x[:, 1] + 1e5 * x[:, 4]
    model = fit(widen(x, num_features), 6, LAYOUTS[layout])
    assert model.convergence.converged and is_true(model, x)
    # A timestamp's tiny share of a component is still multiplied by the timestamp.
    centered = x - x.mean(axis=0)
    scores = centered @ model.predictor.components[:6]
    assert_allclose(np.abs(scores), np.abs(centered @ true_components(x)[0]), rtol=1e-5, atol=1e-4)
