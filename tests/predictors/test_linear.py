"""Linear predictors, without Spark."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.predictors.linear import LinearRegressionPredictor, LogisticPredictor
from flintml.solvers.base import Convergence, FitResult
from flintml.solvers.grid import allgather_fits
from tests.support.ranks import run_ranks

WEIGHTS = np.arange(12.0).reshape(3, 4) % 5 - 2
X = np.random.default_rng(0).normal(size=(9, 4))

every_predictor = pytest.mark.parametrize(
    "predictor",
    [
        LinearRegressionPredictor(WEIGHTS[0], 0.5),
        LogisticPredictor(WEIGHTS[:1], np.ones(1), 2, False, threshold=0.3),
        LogisticPredictor(csr_array(WEIGHTS), np.arange(3.0), 3, True),
    ],
)


def assert_same_outputs(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values)


@every_predictor
def test_outputs_follow_from_a_devices_products(predictor):
    params = {"thresholds": [1, 2, 3][: predictor.outputs["predictionCol"].categories]}
    predictor = predictor.with_params(params)
    device = SimpleNamespace(products=lambda matrix: lambda rows: rows @ matrix)
    found = predictor.predict(X, kernel=predictor.gpu_kernel(device))
    assert list(found) == list(predictor.outputs)
    assert_same_outputs(found, predictor.predict(X))


@every_predictor
def test_a_fit_reaches_every_rank_whole(predictor):
    ends = {4: Convergence(), 1: Convergence(2, False, 0.5, [2.0, 1.0, 0.5])}

    def work(comm):
        own = {n: FitResult(predictor, end) for n, end in ends.items() if n % 3 == comm.rank}
        return list(allgather_fits(own, type(predictor), comm))

    for fits in run_ranks(3, work):
        assert [number for number, _ in fits] == [1, 4]
        for number, fit in fits:
            assert fit.convergence == ends[number]
            assert fit.convergence.history == list(ends[number].history)
            assert list(map(type, vars(fit.predictor).values())) == list(
                map(type, vars(predictor).values())
            )
            assert_same_outputs(fit.predictor.predict(X), predictor.predict(X))
