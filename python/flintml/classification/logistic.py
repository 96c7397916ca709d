"""The LogisticRegression estimator and its model."""

from typing import Any, ClassVar

from pyspark.ml import classification as stock
from pyspark.ml.linalg import (
    DenseMatrix,
    DenseVector,
    Matrix,
    SparseMatrix,
    SparseVector,
    Vector,
)

from flintml.compute.block import is_dense
from flintml.compute.matrices import stored_as
from flintml.errors import FlintError
from flintml.estimator import validation
from flintml.estimator.linear import LINEAR_ALIASES, LinearEstimator, LinearModel, linear_settings
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.predictions import ProbabilisticClassifierModel
from flintml.estimator.summaries.classification import classifier_summary
from flintml.predictors.linear import LogisticPredictor
from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.logistic import LOGISTIC_GRID, LogisticSettings, fit_logistic
from flintml.solvers.sizes import for_moments
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job

_BOUNDS = (
    "lowerBoundsOnCoefficients",
    "upperBoundsOnCoefficients",
    "lowerBoundsOnIntercepts",
    "upperBoundsOnIntercepts",
)
_ONLY_L2 = validation.Rule(
    lambda value: value == 0, "must be 0 with bounds, which allow no L1 penalty"
)
_NEEDS_INTERCEPT = validation.Rule(lambda value: False, "must be unset with fitIntercept=False")


class LogisticRegressionModel(
    LinearModel[LogisticPredictor],
    ProbabilisticClassifierModel[LogisticPredictor],
    HasFeaturesCols,
    stock._LogisticRegressionParams,
    stock.ProbabilisticClassificationModel,
):
    """A linear classifier that gives each class's probability.

    ``LogisticRegression.fit`` returns this model. ``transform`` adds ``rawPredictionCol``,
    ``probabilityCol`` and ``predictionCol``. A binomial model has ``coefficients`` and
    ``intercept``, and any model has ``coefficientMatrix`` and ``interceptVector``. ``fit_report``
    describes the fit, and ``cpu()`` gives the same model as pyspark's class.
    """

    _stock_class = stock.LogisticRegressionModel
    _predictor_class = LogisticPredictor
    _summarize = classifier_summary

    @property
    def coefficientMatrix(self) -> Matrix:
        """The coefficients: one row for a binomial model, and one per class for a multinomial one.

        As in MLlib, it is sparse if that takes fewer bytes.
        """
        matrix = self._predictor.stored_coefficients()
        rows, columns = matrix.shape
        if is_dense(matrix):
            return DenseMatrix(rows, columns, matrix.flatten(), isTransposed=True)
        return SparseMatrix(rows, columns, matrix.indptr, matrix.indices, matrix.data, True)

    @property
    def interceptVector(self) -> Vector:
        """One intercept for each row of ``coefficientMatrix``."""
        return DenseVector(self._predictor.intercepts.copy())

    @property
    def coefficients(self) -> Vector:
        """A binomial model's coefficient for each feature. A multinomial model raises an error."""
        self._require_binomial("coefficientMatrix")
        if isinstance(matrix := self.coefficientMatrix, SparseMatrix):
            return SparseVector(self.numFeatures, matrix.rowIndices, matrix.values)
        return DenseVector(self._predictor.coefficients[0].copy())

    @property
    def intercept(self) -> float:
        """A binomial model's intercept. A multinomial model raises an error."""
        self._require_binomial("interceptVector")
        return float(self._predictor.intercepts[0])

    @property
    def coef_(self) -> list[list[float]]:
        """``coefficientMatrix``, as spark-rapids-ml gives it."""
        return stored_as(self._predictor.coefficients, dense=True).tolist()

    @property
    def intercept_(self) -> list[float]:
        """``interceptVector``, as spark-rapids-ml gives it."""
        return self._predictor.intercepts.tolist()

    @property
    def classes_(self) -> list[float]:
        """The labels, as spark-rapids-ml gives them."""
        return [float(label) for label in range(self.numClasses)]

    @property
    def num_iters(self) -> int | None:
        """``fit_report.iterations``, under spark-rapids-ml's name. None if MLlib fitted it."""
        return self.fit_report.iterations if self.fit_report else None

    def __repr__(self) -> str:
        sizes = f"numClasses={self.numClasses}, numFeatures={self.numFeatures}"
        return f"LogisticRegressionModel: uid={self.uid}, {sizes}"

    def _configured(self) -> LogisticPredictor:
        predictor = super()._configured()
        self._checkThresholdConsistency()
        return predictor

    def _require_binomial(self, instead: str) -> None:
        if self._predictor.multinomial:
            raise FlintError(f"This model is multinomial, with a row per class. Use {instead}.")

    def _jvm_arguments(self) -> list[Any]:
        multinomial = self._predictor.multinomial
        return [self.coefficientMatrix, self.interceptVector, self.numClasses, multinomial]


class LogisticRegression(
    LinearEstimator[LogisticRegressionModel],
    HasFeaturesCols,
    stock._LogisticRegressionParams,
    stock.ProbabilisticClassifier,
):
    """Binomial or multinomial logistic regression, with an elastic net penalty or bounds.

    The coefficients w and the intercepts b minimize

        mean(-log p(label | x)) + regParam * (a * |w|_1 + (1 - a) * |w|^2 / 2)

    where the mean is weighted, a is ``elasticNetParam``, and p is the logistic function or the
    softmax of x·w + b. Labels count from 0. The objective is MLlib's, but the solver takes proximal
    Newton steps, which need far fewer passes. Wide problems use L-BFGS.

    It takes all the params of ``pyspark.ml.classification.LogisticRegression``, and adds
    ``featuresCols``, ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can
    be a vector or an array.

    Args:
        family: "binomial", "multinomial", or "auto" (the default) to go by the number of classes.
        threshold: The probability above which a binomial model predicts 1. Default 0.5.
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
        >>> from flintml.classification import LogisticRegression
        >>> df = spark.range(10).selectExpr("array(double(id)) AS features", "int(id > 4) AS label")
        >>> model = LogisticRegression(regParam=0.1).fit(df)
        >>> model.predict([1.0]), model.predict([8.0])
        (0.0, 1.0)

    References:
        Friedman, Hastie and Tibshirani, "Regularization paths for generalized linear models via
        coordinate descent", 2010.
    """

    _stock_class = stock.LogisticRegression
    _model_class = LogisticRegressionModel
    _class_labels = True
    _rules: ClassVar = {
        "threshold": validation.FRACTION,
        "thresholds": validation.THRESHOLDS,
        "family": validation.any_case("auto", "binomial", "multinomial"),
    }
    _aliases: ClassVar = {
        **LINEAR_ALIASES,
        "C": "Use regParam, which is 1 / C.",
        "penalty": "Use regParam, with elasticNetParam=0 for L2 or 1 for L1.",
        "enable_sparse_data_optim": "Sparse rows always stay sparse: leave it out.",
    }

    def setParams(self, **params: Any) -> "LogisticRegression":
        """Set any params by name, and check that ``threshold`` and ``thresholds`` agree."""
        super().setParams(**params)
        self._checkThresholdConsistency()
        return self

    def _check_params(self) -> None:
        super()._check_params()
        if self._bounds():
            validation.enforce(self, {"elasticNetParam": _ONLY_L2})
        if not self.getFitIntercept():
            validation.enforce(self, dict.fromkeys(_BOUNDS[2:], _NEEDS_INTERCEPT))

    def _bounds(self) -> Bounds | None:
        sides = [self._get(name) for name in _BOUNDS]
        if all(side is None for side in sides):
            return None
        return Bounds(*(None if side is None else side.toArray() for side in sides))

    def _job(self, spec: RowSpec) -> Job:
        self._checkThresholdConsistency()
        settings = LogisticSettings(
            **linear_settings(self),
            family=self.getFamily().lower(),
            num_classes=spec.num_classes,
            bounds=self._bounds(),
        )
        return Job(
            name="LogisticRegression",
            settings=settings,
            solve=fit_logistic,
            model_size=for_moments,
            fit_grid=LOGISTIC_GRID,
        )
