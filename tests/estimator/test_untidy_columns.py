"""Fits of frames with a timestamp, an outlier or a large mean give the clean frame's model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vectors
from scipy.special import expit
from sklearn import linear_model

from flintml.classification import LogisticRegression
from flintml.feature import PCA
from tests.solvers.pca.reference import correlated, true_components
from tests.solvers.spoiling import EPOCH_MILLISECONDS, WEEK
from tests.support.frames import frame


@pytest.fixture(scope="module")
def clean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 5))
    return x, 1.0 * (rng.random(3000) < expit(x @ [2, -1, 0.5, 1, 0]))


def optimum(x, y):
    return linear_model.LogisticRegression(C=1e15, tol=1e-10, solver="newton-cholesky").fit(x, y)


def test_pca_beside_a_timestamp(spark):
    x = correlated(500, 5, 0)
    x[:, -1] = EPOCH_MILLISECONDS + np.random.default_rng(1).uniform(0, 5 * WEEK, 500)
    model = PCA(k=3, inputCol="features", outputCol="out").fit(frame(spark, x))
    cosines = np.sum(model.pc.toArray() * true_components(x)[0][:, :3], axis=0)
    assert model.fit_report.converged
    assert_allclose(np.abs(cosines), 1, rtol=1e-9)


@pytest.mark.parametrize("size", [pytest.param(1e9, marks=pytest.mark.slow), 1e12])
def test_logistic_regression_beside_an_outlier(spark, clean, size):
    x, y = clean
    df = frame(spark, np.r_[x, [[size, 0, 0, 0, 0]]], np.r_[y, 1], sizes=[1000, 2001])
    model, expected = LogisticRegression(num_workers=2).fit(df), optimum(x, y)
    assert model.fit_report.converged
    assert_allclose(model.coefficients.toArray(), expected.coef_[0], atol=1e-5)
    assert model.intercept == pytest.approx(expected.intercept_[0], abs=1e-5)


@pytest.mark.parametrize("bound", [pytest.param(-1e7, marks=pytest.mark.slow), -1e6])
def test_a_bounded_intercept_beside_a_large_mean(spark, clean, bound):
    """The free intercept is about -2·10⁶. The tighter bound fixes the first coefficient near 1."""
    x, y = clean
    moved = x + 1e6 * np.eye(5)[0]
    estimator = LogisticRegression(lowerBoundsOnIntercepts=Vectors.dense(bound))
    model = estimator.fit(frame(spark, moved, y))
    errors = expit(moved @ model.coefficients.toArray() + model.intercept) - y
    assert model.fit_report.converged
    assert np.abs(errors @ np.c_[x[:, 1:], moved[:, 0] / 1e6]).max() < 1e-6 * len(x)
    if bound == -1e6:
        assert model.intercept == bound
    else:
        assert_allclose(model.coefficients.toArray(), optimum(x, y).coef_[0], atol=1e-5)
