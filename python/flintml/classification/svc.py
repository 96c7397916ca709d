"""The LinearSVC estimator and its model."""

import math
from typing import Any, ClassVar

from pyspark.ml import classification as stock
from pyspark.ml.linalg import DenseVector, Vector

from flintml.errors import InvalidDataError
from flintml.estimator import validation
from flintml.estimator.linear import LinearEstimator, LinearModel, linear_settings
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.predictions import ClassifierModel
from flintml.estimator.summaries.classification import classifier_summary
from flintml.predictors.svc import SVCPredictor
from flintml.solvers.linear.standardization import LinearSettings
from flintml.solvers.linear.svc import SVC_GRID, fit_svc
from flintml.solvers.sizes import for_moments
from flintml.spark.data.block_format import RowSpec
from flintml.spark.runtime.job import Job


class LinearSVCModel(
    LinearModel[SVCPredictor],
    ClassifierModel[SVCPredictor],
    HasFeaturesCols,
    stock._LinearSVCParams,
    stock.ClassificationModel,
):
    """A linear classifier of two classes, which compares a row's margin with ``threshold``.

    ``LinearSVC.fit`` returns this model. ``transform`` adds ``rawPredictionCol``, which holds the
    negated margin and the margin, and ``predictionCol``. ``fit_report`` describes the fit, and
    ``cpu()`` gives the same model as pyspark's class.
    """

    _stock_class = stock.LinearSVCModel
    _predictor_class = SVCPredictor
    _settable = (*LinearModel._settable, "threshold")
    _summarize = classifier_summary

    @property
    def coefficients(self) -> Vector:
        """The coefficient of each feature."""
        return DenseVector(self._predictor.coefficients.copy())

    @property
    def intercept(self) -> float:
        """The margin of a row of zeros."""
        return self._predictor.intercept

    def summary(self) -> Any:
        """The model's metrics on its training data, which is read again when a metric needs it.

        As in pyspark, this is a method, although other models have a property. A model that was
        loaded or unpickled raises ``NoSummaryError``.
        """
        return super().summary

    def __repr__(self) -> str:
        return f"LinearSVCModel: uid={self.uid}, numClasses=2, numFeatures={self.numFeatures}"

    def _jvm_arguments(self) -> list[Any]:
        return [self.coefficients, self.intercept]


class LinearSVC(
    LinearEstimator[LinearSVCModel], HasFeaturesCols, stock._LinearSVCParams, stock.Classifier
):
    """A linear support vector machine for the labels 0 and 1, with an L2 penalty.

    The coefficients w and the intercept b minimize

        mean(max(0, 1 - (2 * label - 1) * (x·w + b))) + regParam * |w|^2 / 2

    where the mean is weighted. The objective is MLlib's, but the solver takes Newton steps on a
    hinge that it smooths less and less, which needs far fewer passes. Wide problems use L-BFGS.

    It takes all the params of ``pyspark.ml.classification.LinearSVC``, and adds ``featuresCols``,
    ``num_workers``, ``device``, ``float32_inputs`` and ``verbose``. Features can be a vector or an
    array.

    Args:
        regParam: The strength of the penalty. Default 0.
        threshold: The margin above which the model predicts 1. It may be infinite. Default 0.
        fitIntercept: Whether to fit an intercept. Default True.
        standardization: Whether to penalize the coefficients of features scaled to unit variance.
            Default True. The model's coefficients are in the original units either way.
        maxIter: The most iterations. Default 100. Unlike in MLlib, too few give a warning.
        tol: The share of the objective that may be left to gain. Default 1e-6.
        featuresCols: Numeric columns to read instead of ``featuresCol``.
        num_workers: How many ranks run. By default, this follows the cluster and the data.
        device: "cpu", "cuda" or "auto" (the default).

    Examples:
        >>> from flintml.classification import LinearSVC
        >>> df = spark.range(10).selectExpr("array(double(id)) AS features", "int(id > 4) AS label")
        >>> model = LinearSVC(regParam=0.1).fit(df)
        >>> model.predict([1.0]), model.predict([8.0])
        (0.0, 1.0)

    References:
        Chen and Mangasarian, "A class of smoothing functions for nonlinear and mixed
        complementarity problems", 1996.
    """

    _stock_class = stock.LinearSVC
    _model_class = LinearSVCModel
    _class_labels = _binary_labels = True
    _rules: ClassVar = {
        "threshold": validation.Rule(lambda value: not math.isnan(value), "must be a number")
    }

    def _job(self, spec: RowSpec) -> Job:
        if spec.num_classes not in (None, 2):
            raise InvalidDataError(
                f"LinearSVC learns two classes, but the metadata of label column {spec.label!r} "
                f"declares {spec.num_classes}. For more classes, use OneVsRest."
            )
        return Job(
            name="LinearSVC",
            settings=LinearSettings(**linear_settings(self)),
            solve=fit_svc,
            model_size=for_moments,
            fit_grid=SVC_GRID,
        )
