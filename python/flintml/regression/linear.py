"""Linear regression."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml import regression as stock
from pyspark.ml.linalg import DenseVector, SparseVector, Vector, VectorUDT
from pyspark.sql.types import DoubleType, StructType

from flintml.compute.gain import if_small_or_narrow
from flintml.errors import warn
from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.linear import LinearModel, linear_settings, warn_if_short
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.summaries.regression import linear_summary
from flintml.formats.models import read_linear
from flintml.formats.parquet import Fetch
from flintml.predictors.models import Linear, vector_is_sparse
from flintml.solvers.linear.huber import HuberSettings, fit_huber
from flintml.solvers.linear.least_squares import (
    LeastSquaresFit,
    LeastSquaresSettings,
    fit_least_squares,
    least_squares_size,
    load_least_squares,
)
from flintml.solvers.sizes import for_moments
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job
from flintml.spark.transform.scorers import LinearScores, Products

_HUBER_RULES = {
    "solver": validation.Rule(
        lambda value: value != "normal", 'cannot be "normal" with loss="huber"'
    ),
    "elasticNetParam": validation.Rule(
        lambda value: value == 0, 'must be 0 with loss="huber", which takes only an L2 penalty'
    ),
}


class LinearRegressionModel(
    LinearModel, HasFeaturesCols, stock._LinearRegressionParams, stock.RegressionModel
):
    """The coefficients that :class:`LinearRegression` found."""

    _stock_class = stock.LinearRegressionModel
    _summarize = linear_summary
    _data_schema = (
        StructType()
        .add("intercept", DoubleType())
        .add("coefficients", VectorUDT())
        .add("scale", DoubleType())
    )

    def __init__(self, coefficients: np.ndarray, intercept: float, scale: float = 1.0) -> None:
        super().__init__()
        self._coefficients = coefficients
        self.intercept = intercept
        self.scale = scale

    @property
    def numFeatures(self) -> int:
        return len(self._coefficients)

    @property
    def coefficients(self) -> Vector:
        """As in MLlib, they are sparse if that takes fewer bytes."""
        if vector_is_sparse(self._coefficients):
            stored = np.flatnonzero(self._coefficients)
            return SparseVector(self.numFeatures, stored, self._coefficients[stored])
        return DenseVector(self._coefficients.copy())

    @property
    def coef_(self) -> list[float]:
        """``coefficients``, as spark-rapids-ml gives them."""
        return self._coefficients.tolist()

    @property
    def intercept_(self) -> float:
        """``intercept``, under spark-rapids-ml's name."""
        return self.intercept

    def predict(self, value: Vector) -> float:
        return float(self._score_row(value, "predictionCol"))

    def __repr__(self) -> str:
        return f"LinearRegressionModel: uid={self.uid}, numFeatures={self.numFeatures}"

    def _jvm_arguments(self) -> list[Any]:
        return [self.coefficients, self.intercept, self.scale]

    def _identity_arguments(self) -> list[Any]:
        return [DenseVector([1.0]), self.intercept, self.scale]

    def _scorer(self) -> Products:
        return Products(self._coefficients[None])

    def _whole_scorer(self) -> LinearScores:
        return LinearScores(Linear(self._coefficients, self.intercept))

    def _data_rows(self) -> list[tuple]:
        return [(self.intercept, self.coefficients, self.scale)]

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "LinearRegressionModel":
        return cls(*read_linear(fetch, metadata))


class LinearRegression(
    MLlibEstimator[LinearRegressionModel],
    HasFeaturesCols,
    stock._LinearRegressionParams,
    stock.Regressor,
):
    """Least squares or Huber's loss, as ``pyspark.ml.regression.LinearRegression``."""

    _stock_class = stock.LinearRegression
    _rules: ClassVar = {
        "solver": validation.one_of("auto", "normal", "l-bfgs"),
        "loss": validation.one_of("squaredError", "huber"),
        "epsilon": validation.Rule(lambda value: 1 < value < np.inf, "must be above 1, and finite"),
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
                name="LinearRegression", settings=huber, solve=fit_huber, model_size=for_moments
            )
        settings = LeastSquaresSettings(**linear_settings(self), solver=self.getSolver())
        return Job(
            name="LinearRegression",
            settings=settings,
            solve=fit_least_squares,
            load=load_least_squares,
            model_size=least_squares_size,
            prefers_cpu=if_small_or_narrow,
        )

    def _model(self, result: LeastSquaresFit) -> LinearRegressionModel:
        warn_if_short(self, result.convergence)
        return LinearRegressionModel(result.coefficients, result.intercept, result.scale)
