"""A grid over folds gives the models of lone fits, however much it shares between them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from flintml.compute.block import Block
from flintml.compute.folds import Folds
from flintml.compute.matrices import stored_as
from flintml.compute.memory import Limit, Memory
from flintml.errors import InvalidDataError
from flintml.solvers.linear import grid as grids
from flintml.solvers.linear.huber import HuberSettings, fit_huber
from flintml.solvers.linear.least_squares import (
    LeastSquaresSettings,
    fit_least_squares,
    load_least_squares,
)
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from tests.solvers.grids import fit_linear_grid
from tests.solvers.layouts import LAYOUTS, MIXED, PLAIN, SPARSE, random_rows, random_weights

ROWS = 240
FOLD = np.random.default_rng(3).integers(3, size=ROWS)
# The last column is constant in the first two folds, and the third fold has another spread.
X = np.c_[random_rows(ROWS, 6) * np.where(FOLD == 2, 4, 1)[:, None], np.where(FOLD == 2, 7, 0.5)]
W = random_weights(ROWS)
VALUES = X[:, :6] @ np.linspace(-0.3, 0.3, 6) + np.random.default_rng(2).normal(size=ROWS)
CLASSES = np.digitize(VALUES, np.quantile(VALUES, [0.3, 0.6])).astype(float)
SPLITS = [0, 1], [1, 2], [0, 1, 2]
PENALTIES = list(itertools.product([0.001, 0.1], [0.0, 0.5]))
CASES = {
    "linear": (VALUES, [LeastSquaresSettings(*p) for p in PENALTIES] + [HuberSettings(0.01)]),
    "binomial": (
        np.minimum(CLASSES, 1),
        [LogisticSettings(*p) for p in PENALTIES] + [LogisticSettings(0.1, fit_intercept=False)],
    ),
    "multinomial": (CLASSES, [LogisticSettings(*p) for p in PENALTIES] + [LogisticSettings()]),
}
every_case = pytest.mark.parametrize(("y", "grid"), CASES.values(), ids=CASES)


def hold(blocks, device):
    """The folds come in place of the validation flags."""
    return Folds(((Block(b.x, b.y, b.w), b.held_out) for b in blocks), 3, device)


def lone(x, y, w, settings):
    def work(blocks, comm, device):
        if isinstance(settings, LeastSquaresSettings):
            return fit_least_squares(load_least_squares(blocks, device, settings), comm, settings)
        solve = fit_huber if isinstance(settings, HuberSettings) else fit_logistic
        return solve(device.hold(blocks), comm, settings)

    return (SPARSE if sparse.issparse(x) else PLAIN).run(work, x, y, w)[0]


def numbers(fit):
    """Outputs × (width + 1)."""
    coefficients, intercepts = fit.predictor.margin_terms
    return np.c_[stored_as(coefficients, dense=True), intercepts]


def assert_like_lone_fits(layout, y, grid, x=X, w=W, fold=FOLD, splits=SPLITS, memory=None):
    def work(blocks, comm, device):
        device.memory = memory or device.memory
        folds = hold(blocks, device)
        cache = {}
        return [fit_linear_grid(folds, comm, training, grid, cache) for training in splits]

    first, *others = layout.run(work, x, y, w, fold)
    for split, training in enumerate(splits):
        rows = np.flatnonzero(np.isin(fold, training))
        for place, settings in enumerate(grid):
            fit = first[split][place]
            expected = lone(x[rows], y[rows], None if w is None else w[rows], settings)
            assert_allclose(numbers(fit), numbers(expected), atol=2e-5)
            assert np.array_equal(numbers(fit) == 0, numbers(expected) == 0)
            assert fit.convergence.converged == expected.convergence.converged
            assert fit.convergence.objective == pytest.approx(expected.convergence.objective)
            assert all(np.array_equal(numbers(o[split][place]), numbers(fit)) for o in others)


@pytest.mark.in_ci("mixed-ranks-*", "*-binomial")
@every_case
@pytest.mark.parametrize("layout", ["mixed-ranks", "float32", "cuda"])
def test_each_model_is_a_lone_fits(layout, y, grid):
    w, splits = None if layout == "float32" else W, SPLITS[:1] if layout == "cuda" else SPLITS
    assert_like_lone_fits(LAYOUTS[layout], y, grid, w=w, splits=splits)


@every_case
def test_the_first_rank_may_have_no_training_rows(y, grid):
    order = np.argsort(-FOLD, kind="stable")
    columns = {"x": X[order], "w": W[order], "fold": FOLD[order]}
    assert_like_lone_fits(LAYOUTS["ranks"], y[order], grid, **columns, splits=SPLITS[:1])


@every_case
def test_spilled_rows_and_moments_too_large_to_keep(y, grid, monkeypatch):
    monkeypatch.setattr(grids, "_MAX_KEPT_VALUES", 0)
    memory = Memory(Limit(4000))
    assert_like_lone_fits(LAYOUTS["threads"], y, grid, splits=SPLITS[:1], memory=memory)
    assert memory.spilled


@pytest.mark.parametrize("limit", [{"max_iter": 2}, {"tol": 0.1}], ids=["max_iter", "tol"])
def test_a_fit_that_stops_early_gains_nothing_from_the_others(limit):
    grid = [LogisticSettings(reg_param, **limit) for reg_param in (0.1, 0.01, 0.001)]
    assert_like_lone_fits(MIXED, CASES["binomial"][0], grid)


@pytest.mark.parametrize("name", CASES)
def test_wide_sparse_rows(name):
    x = sparse.hstack([X, sparse.csr_array((ROWS, 5000))], format="csr")
    y, grid = CASES[name]
    assert_like_lone_fits(SPARSE, y, grid[2:4], sparse.csr_array(x), splits=SPLITS[:1])


def test_training_folds_without_rows_are_refused():
    with pytest.raises(InvalidDataError, match="training folds have no rows"):
        assert_like_lone_fits(MIXED, *CASES["linear"], fold=np.full(ROWS, 2))
