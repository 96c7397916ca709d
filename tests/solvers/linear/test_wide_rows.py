"""Linear models of hashed features, in which few of a million columns ever occur."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.losses import BinomialLoss, MultinomialLoss
from flintml.compute.matrices import stored_as
from flintml.solvers.linear.huber import HuberSettings, fit_huber
from flintml.solvers.linear.least_squares import LeastSquaresSettings, fit_least_squares
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from tests.solvers.layouts import PLAIN, Layout, random_rows
from tests.support.allocations import traced

WIDTH = 1 << 20
X = random_rows(300, 40, density=0.2)
X[:, 5], X[:, 6] = 0.3, X[:, 6] + 1e6  # a constant column, and one that needs an origin
COLUMNS = np.sort(np.random.default_rng(0).choice(WIDTH, 40, replace=False))
VALUES = X[:, :5].sum(axis=1) + np.random.default_rng(1).normal(size=300)
OPTIONS = {"reg_param": 0.02, "tol": 1e-9}
CASES = {
    "squared": (fit_least_squares, LeastSquaresSettings(**OPTIONS, solver="l-bfgs"), VALUES),
    "huber": (fit_huber, HuberSettings(**OPTIONS), VALUES),
    "binomial": (fit_logistic, LogisticSettings(**OPTIONS, elastic_net=0.5), VALUES > 1),
    "multinomial": (fit_logistic, LogisticSettings(**OPTIONS), np.digitize(VALUES, [0, 2])),
}


def hashed(x):
    """With a zero stored in a column that holds nothing else."""
    rows, columns = np.nonzero(x)
    places = np.r_[rows, 0], np.r_[COLUMNS[columns], WIDTH - 1]
    return csr_array((np.r_[x[rows, columns], 0], places), shape=(len(x), WIDTH))


@pytest.mark.parametrize(("solve", "settings", "y"), CASES.values(), ids=CASES)
def test_the_model_is_that_of_the_columns_that_occur_and_only_those_are_sent(solve, settings, y):
    sizes = []

    def work(blocks, comm, device):
        allreduce = comm.allreduce
        comm.allreduce = lambda array, *op: sizes.append(array.size) or allreduce(array, *op)
        return solve(device.hold(blocks), comm, settings)

    expected = PLAIN.run(work, X, y.astype(float))[0]
    model = Layout(cuts=(0.4,), storage=("sparse",)).run(work, hashed(X), y.astype(float))[0]
    assert model.convergence.converged
    assert model.predictor.coefficients.size <= WIDTH  # Several classes' are sparse.
    coefficients = stored_as(model.predictor.coefficients, dense=True)
    assert_allclose(coefficients[..., COLUMNS], expected.predictor.coefficients, atol=1e-6)
    assert np.count_nonzero(coefficients) == np.count_nonzero(expected.predictor.coefficients)
    assert sum(size >= WIDTH for size in sizes) == 2 * 2  # each rank's means and variances


@pytest.mark.parametrize("loss", [BinomialLoss(), MultinomialLoss(10)], ids=["one", "ten"])
def test_a_pass_makes_nothing_as_wide_as_the_rows(loss):
    shard = Cpu().hold(Block(hashed(x), np.ones(len(x))) for x in np.split(X, 10))
    origin = np.zeros(WIDTH)
    origin[COLUMNS[6]] = 1e6
    passes = shard.linear_passes(loss, origin)
    passes.narrow(COLUMNS)
    model = np.ones((loss.outputs, 40)), np.zeros(loss.outputs)
    passes.gradient(*model)  # which compiles the kernels
    assert traced(lambda: passes.gradient(*model))[1] < WIDTH / 4
