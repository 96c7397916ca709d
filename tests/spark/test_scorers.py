"""The parts of Python scoring that no classic ``transform`` reaches."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.estimator.trees.text import java_text
from flintml.predictors.models import Linear, Logistic
from flintml.spark.transform.scorers import LinearScores

WEIGHTS = np.arange(12.0).reshape(3, 4) % 5 - 2


@pytest.mark.parametrize(
    "predictor",
    [
        Linear(WEIGHTS[0], 0.5),
        Logistic(WEIGHTS[:1], np.ones(1), False, 0.3),
        Logistic(csr_array(WEIGHTS), np.arange(3.0), True, thresholds=[1, 2, 3]),
    ],
)
def test_a_linear_model_finishes_a_devices_products(predictor):
    x, scorer = np.random.default_rng(0).normal(size=(9, 4)), LinearScores(predictor)
    device = SimpleNamespace(products=lambda matrix: lambda rows: rows @ matrix)
    scores = scorer._kernel(device)(x)
    assert scores.shape == scorer._empty(9).shape
    np.testing.assert_allclose(scores[:, 0], predictor.outputs(x)["predictionCol"])
    np.testing.assert_allclose(scores, scorer._cpu_kernel()(x))


@pytest.mark.classic
def test_numbers_are_spelled_as_in_java(spark):
    for number in (0.0, -0.0, 3.0, 0.001, 0.00099, -1e7, 9999999.5, 1.25e-300, -np.inf, np.nan):
        assert java_text(number) == spark._jvm.java.lang.Double.toString(number)
