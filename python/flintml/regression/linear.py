"""Linear regression."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml import regression as stock
from pyspark.ml.linalg import DenseVector, SparseVector, Vector

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import warn
from flintml.estimator import validation
from flintml.estimator.cuml_aliases import NOT_NEEDED, Alias
from flintml.estimator.linear import LINEAR_ALIASES, LinearEstimator, LinearModel, linear_settings
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.summaries.regression import linear_summary
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.solvers.linear.huber import HUBER_GRID, HuberSettings, fit_huber
from flintml.solvers.linear.least_squares import (
    LEAST_SQUARES_GRID,
    LeastSquaresSettings,
    fit_least_squares,
    least_squares_size,
    load_least_squares,
)
from flintml.solvers.sizes import for_moments
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job

_HUBER_RULES = {
    "solver": validation.Rule(
        lambda value: value != "normal", 'cannot be "normal" with loss="huber"'
    ),
    "elasticNetParam": validation.Rule(
        lambda value: value == 0, 'must be 0 with loss="huber", which takes only an L2 penalty'
    ),
}


class LinearRegressionModel(
    LinearModel[LinearRegressionPredictor],
    HasFeaturesCols,
    stock._LinearRegressionParams,
    stock.RegressionModel,
):
    """The coefficients that :class:`LinearRegression` found."""

    _stock_class = stock.LinearRegressionModel
    _predictor_class = LinearRegressionPredictor
    _summarize = linear_summary

    @property
    def coefficients(self) -> Vector:
        """One coefficient for each feature. As in MLlib, it is sparse if that takes fewer bytes."""
        values = self._predictor.coefficients
        if self._predictor.is_sparse:
            stored = np.flatnonzero(values)
            return SparseVector(self.numFeatures, stored, values[stored])
        return DenseVector(values.copy())

    @property
    def intercept(self) -> float:
        return self._predictor.intercept

    @property
    def scale(self) -> float:
        """The scale of the errors under Huber's loss, and otherwise 1."""
        return self._predictor.scale

    @property
    def coef_(self) -> list[float]:
        """``coefficients``, as spark-rapids-ml gives them."""
        return self._predictor.coefficients.tolist()

    @property
    def intercept_(self) -> float:
        """``intercept``, under spark-rapids-ml's name."""
        return self.intercept

    def __repr__(self) -> str:
        return f"LinearRegressionModel: uid={self.uid}, numFeatures={self.numFeatures}"

    def _jvm_arguments(self) -> list[Any]:
        return [self.coefficients, self.intercept, self.scale]


class LinearRegression(
    LinearEstimator[LinearRegressionModel],
    HasFeaturesCols,
    stock._LinearRegressionParams,
    stock.Regressor,
):
    """Least squares or Huber's loss, as ``pyspark.ml.regression.LinearRegression``."""

    _stock_class = stock.LinearRegression
    _model_class = LinearRegressionModel
    _rules: ClassVar = {
        "solver": validation.one_of("auto", "normal", "l-bfgs"),
        "loss": validation.one_of("squaredError", "huber"),
        "epsilon": validation.Rule(lambda value: 1 < value < np.inf, "must be above 1, and finite"),
    }
    _aliases: ClassVar = {
        **LINEAR_ALIASES,
        "alpha": Alias("regParam"),
        "normalize": "Use standardization.",
        "algorithm": "Use solver.",
        "copy_X": NOT_NEEDED,
        "shuffle": NOT_NEEDED,
    }

    def _check_params(self) -> None:
        super()._check_params()
        if self.getLoss() == "huber":
            validation.enforce(self, _HUBER_RULES)
        elif self.getEpsilon() != self._defaultParamMap[self.epsilon]:
            warn('epsilon has no effect unless loss="huber".')

    def _job(self, spec: RowSpec) -> Job:
        if self.getLoss() == "huber":
            huber = HuberSettings(**linear_settings(self), epsilon=self.getEpsilon())
            return Job(
                name="LinearRegression",
                settings=huber,
                solve=fit_huber,
                model_size=for_moments,
                fit_grid=HUBER_GRID,
            )
        settings = LeastSquaresSettings(**linear_settings(self), solver=self.getSolver())
        return Job(
            name="LinearRegression",
            settings=settings,
            solve=fit_least_squares,
            load=load_least_squares,
            model_size=least_squares_size,
            prefers_cpu=if_small_or_narrow,
            fit_grid=LEAST_SQUARES_GRID,
        )
