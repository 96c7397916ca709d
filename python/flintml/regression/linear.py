"""The LinearRegression estimator and its model."""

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
    """A linear function of the features: ``x · coefficients + intercept``.

    ``LinearRegression.fit`` returns this model. ``transform`` adds ``predictionCol``. ``summary``
    and ``evaluate`` give metrics such as ``r2``. ``fit_report`` describes the fit, and ``cpu()``
    gives the same model as pyspark's class.
    """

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
        """The constant term, which is 0 with ``fitIntercept=False``."""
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
    """Linear regression by least squares with an elastic net penalty, or by Huber's loss.

    With squared error, the coefficients w and the intercept b minimize

        mean((label - x·w - b)^2) / 2
        + regParam * (a * |w|_1 + (1 - a) * |w|^2 / (2 * s))

    where the mean is weighted, a is ``elasticNetParam``, and s is the label's standard deviation,
    as in MLlib. Huber's loss is linear for large errors, so outliers pull the fit less.

    It takes all the params of ``pyspark.ml.regression.LinearRegression``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        loss: "squaredError" (the default) or "huber", which takes only an L2 penalty.
        epsilon: Where Huber's loss turns linear, in units of the fitted ``scale``. Default 1.35.
        regParam: The strength of the penalty. Default 0.
        elasticNetParam: The L1 share of the penalty, from 0 (the default) to 1.
        fitIntercept: Whether to fit an intercept. Default True.
        standardization: Whether to penalize the coefficients of features scaled to unit variance.
            Default True. The model's coefficients are in the original units either way.
        maxIter: The most iterations. Default 100. Unlike in MLlib, too few give a warning.
        tol: The tolerance of the gradient, or of the last step's relative size. Default 1e-6.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.regression import LinearRegression
        >>> df = spark.range(10).selectExpr("array(double(id)) AS features", "2d * id + 1 AS label")
        >>> model = LinearRegression().fit(df)
        >>> model.coefficients.toArray().round(3).tolist(), round(model.intercept, 3)
        ([2.0], 1.0)

    References:
        Zou and Hastie, "Regularization and variable selection via the elastic net", 2005.

        Owen, "A robust hybrid of lasso and ridge regression", 2007.
    """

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
