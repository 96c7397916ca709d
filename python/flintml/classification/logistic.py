"""Logistic regression."""

from typing import Any, ClassVar

import numpy as np
from pyspark.ml import classification as stock
from pyspark.ml.linalg import (
    DenseMatrix,
    DenseVector,
    Matrix,
    MatrixUDT,
    SparseMatrix,
    SparseVector,
    Vector,
    VectorUDT,
)
from pyspark.sql import Column, DataFrame
from pyspark.sql.types import BooleanType, IntegerType, StructType
from scipy.sparse import csr_array

from flintml.compute import block
from flintml.compute.matrices import stored_as
from flintml.errors import FlintError
from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.linear import LinearModel, linear_settings, warn_if_short
from flintml.estimator.outputs import Outputs, class_outputs
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.summaries.classification import logistic_summary
from flintml.formats.models import read_logistic
from flintml.formats.parquet import Fetch
from flintml.predictors.models import Logistic, matrix_is_sparse
from flintml.solvers.linear.bounds import Bounds
from flintml.solvers.linear.logistic import LogisticFit, LogisticSettings, fit_logistic
from flintml.solvers.sizes import for_moments
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job
from flintml.spark.transform.scorers import LinearScores, Products

_THRESHOLD_RULES = {"threshold": validation.FRACTION, "thresholds": validation.THRESHOLDS}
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
    LinearModel,
    HasFeaturesCols,
    stock._LogisticRegressionParams,
    stock.ProbabilisticClassificationModel,
):
    """The coefficients that :class:`LogisticRegression` found."""

    _stock_class = stock.LogisticRegressionModel
    _summarize = logistic_summary
    _data_schema = (
        StructType()
        .add("numClasses", IntegerType())
        .add("numFeatures", IntegerType())
        .add("interceptVector", VectorUDT())
        .add("coefficientMatrix", MatrixUDT())
        .add("isMultinomial", BooleanType())
    )

    def __init__(
        self,
        coefficients: block.Matrix,
        intercepts: np.ndarray,
        num_classes: int,
        multinomial: bool,
    ) -> None:
        super().__init__()
        self._coefficients = coefficients  # CSR, for some multinomial models
        self._intercepts = intercepts
        self._num_classes = num_classes
        self._multinomial = multinomial

    @property
    def numFeatures(self) -> int:
        return self._coefficients.shape[1]

    @property
    def numClasses(self) -> int:
        return self._num_classes

    @property
    def coefficientMatrix(self) -> Matrix:
        """One row for a binomial model, and one per class for a multinomial one.

        As in MLlib, it is sparse if that takes fewer bytes.
        """
        outputs, num_features = self._coefficients.shape
        if matrix_is_sparse(self._coefficients):
            rows = csr_array(self._coefficients, copy=True)
            rows.eliminate_zeros()
            return SparseMatrix(outputs, num_features, rows.indptr, rows.indices, rows.data, True)
        values = stored_as(self._coefficients, dense=True).flatten()
        return DenseMatrix(outputs, num_features, values, isTransposed=True)

    @property
    def interceptVector(self) -> Vector:
        return DenseVector(self._intercepts.copy())

    @property
    def coefficients(self) -> Vector:
        self._require_binomial("coefficientMatrix")
        if isinstance(matrix := self.coefficientMatrix, SparseMatrix):
            return SparseVector(self.numFeatures, matrix.rowIndices, matrix.values)
        return DenseVector(self._coefficients[0].copy())

    @property
    def intercept(self) -> float:
        self._require_binomial("interceptVector")
        return float(self._intercepts[0])

    @property
    def coef_(self) -> list[list[float]]:
        """``coefficientMatrix``, as spark-rapids-ml gives it."""
        return stored_as(self._coefficients, dense=True).tolist()

    @property
    def intercept_(self) -> list[float]:
        """``interceptVector``, as spark-rapids-ml gives it."""
        return self._intercepts.tolist()

    @property
    def classes_(self) -> list[float]:
        """The labels, as spark-rapids-ml gives them."""
        return [float(label) for label in range(self.numClasses)]

    @property
    def num_iters(self) -> int | None:
        """``fit_report.iterations``, under spark-rapids-ml's name. None if MLlib fitted it."""
        return self.fit_report.iterations if self.fit_report else None

    def predictRaw(self, value: Vector) -> Vector:
        return DenseVector(self._score_row(value, "rawPredictionCol"))

    def predictProbability(self, value: Vector) -> Vector:
        return DenseVector(self._score_row(value, "probabilityCol"))

    def predict(self, value: Vector) -> float:
        self._check_thresholds()
        return float(self._score_row(value, "predictionCol"))

    def __repr__(self) -> str:
        sizes = f"numClasses={self.numClasses}, numFeatures={self.numFeatures}"
        return f"LogisticRegressionModel: uid={self.uid}, {sizes}"

    def _transform(self, dataset: DataFrame) -> DataFrame:
        self._check_thresholds()
        return super()._transform(dataset)

    def _check_thresholds(self) -> None:
        validation.enforce(self, _THRESHOLD_RULES)
        self._checkThresholdConsistency()
        validation.check_threshold_count(self._get("thresholds"), self.numClasses)

    def _require_binomial(self, instead: str) -> None:
        if self._multinomial:
            raise FlintError(f"This model is multinomial, with a row per class. Use {instead}.")

    def _jvm_arguments(self) -> list[Any]:
        return [self.coefficientMatrix, self.interceptVector, self.numClasses, self._multinomial]

    def _identity_arguments(self) -> list[Any]:
        # Sparse, or a row would cost classes² steps, and 0 × infinity would give NaN.
        size = self._coefficients.shape[0]
        identity = SparseMatrix(size, size, range(size + 1), range(size), np.ones(size), True)
        return [identity, self.interceptVector, self.numClasses, self._multinomial]

    def _scorer(self) -> Products:
        return Products(self._coefficients)

    def _whole_scorer(self) -> LinearScores:
        limits = self._get("threshold"), self._get("thresholds")
        return LinearScores(
            Logistic(self._coefficients, self._intercepts, self._multinomial, *limits)
        )

    def _outputs(self, scores: Column) -> Outputs:
        return class_outputs(scores, self.numClasses if self._multinomial else 2)

    def _data_rows(self) -> list[tuple]:
        sizes = self.numClasses, self.numFeatures
        return [(*sizes, self.interceptVector, self.coefficientMatrix, self._multinomial)]

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "LogisticRegressionModel":
        return cls(*read_logistic(fetch, metadata))


class LogisticRegression(
    MLlibEstimator[LogisticRegressionModel],
    HasFeaturesCols,
    stock._LogisticRegressionParams,
    stock.ProbabilisticClassifier,
):
    """Logistic regression with the params of ``pyspark.ml.classification.LogisticRegression``."""

    _stock_class = stock.LogisticRegression
    _class_labels = True
    _rules: ClassVar = {
        **_THRESHOLD_RULES,
        "family": validation.any_case("auto", "binomial", "multinomial"),
    }

    def setParams(self, **params: Any) -> "LogisticRegression":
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
            name="LogisticRegression", settings=settings, solve=fit_logistic, model_size=for_moments
        )

    def _model(self, result: LogisticFit) -> LogisticRegressionModel:
        validation.check_threshold_count(self._get("thresholds"), result.num_classes)
        warn_if_short(self, result.convergence)
        return LogisticRegressionModel(
            result.coefficients, result.intercepts, result.num_classes, result.multinomial
        )
