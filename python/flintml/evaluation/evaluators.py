"""The evaluators: subclasses of pyspark's that compute the same metrics in one pass."""

from abc import abstractmethod
from typing import Any

from pyspark.ml import evaluation as stock
from pyspark.sql import DataFrame

from flintml.errors import FlintError
from flintml.estimator import validation
from flintml.estimator.compat.evaluator import StockEvaluatorMixin
from flintml.evaluation import aggregates, rows
from flintml.evaluation.areas import area_under_curve
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass, Regression
from flintml.solvers.tuning.silhouette import Silhouette
from flintml.spark.runtime.retry import require_batch
from flintml.spark.stock_errors import as_illegal_arguments

__all__ = [
    "BinaryClassificationEvaluator",
    "ClusteringEvaluator",
    "MulticlassClassificationEvaluator",
    "RegressionEvaluator",
]

_LOSSES = "weightedFalsePositiveRate", "falsePositiveRateByLabel", "logLoss", "hammingLoss"


class BaseEvaluator(StockEvaluatorMixin):
    """Base class of flintml's evaluators."""

    @staticmethod
    @abstractmethod
    def _metric_of(evaluator: Any) -> Any:
        """Check the params of an evaluator of this class or of the stock one, and read them."""

    @abstractmethod
    def _compute(self, dataset: DataFrame, metric: Any) -> float: ...

    @as_illegal_arguments()
    def _evaluate(self, dataset: DataFrame) -> float:
        require_batch(dataset)
        return self._compute(dataset, self._metric_of(self))


class RegressionEvaluator(BaseEvaluator, stock.RegressionEvaluator):
    """Computes the RMSE, MSE, R², MAE or explained variance of predictions.

    Examples:
        >>> from flintml.evaluation import RegressionEvaluator
        >>> df = spark.range(4).selectExpr("double(id) AS label", "id + 2d AS prediction")
        >>> RegressionEvaluator(metricName="mse").evaluate(df)
        4.0
    """

    _stock_class = stock.RegressionEvaluator

    def isLargerBetter(self) -> bool:
        """Whether a larger metric means a better model."""
        return self.getMetricName() in ("r2", "var")

    @staticmethod
    def _metric_of(evaluator: Any) -> Regression:
        validation.enforce(evaluator, {"metricName": validation.one_of(*Regression.NAMES)})
        return Regression(evaluator.getMetricName(), evaluator.getThroughOrigin())

    def _compute(self, dataset: DataFrame, metric: Regression) -> float:
        return aggregates.regression_error(rows.predictions(dataset, self), metric)


class BinaryClassificationEvaluator(BaseEvaluator, stock.BinaryClassificationEvaluator):
    """Computes the area under the ROC curve or the precision-recall curve.

    ``rawPredictionCol`` holds each row's score for the class 1: a number, or a vector's second
    value. A label above 0.5 is positive.

    Examples:
        >>> from flintml.evaluation import BinaryClassificationEvaluator
        >>> df = spark.range(4).selectExpr("id % 2 AS label", "double(id) AS rawPrediction")
        >>> BinaryClassificationEvaluator().evaluate(df)
        0.75
    """

    _stock_class = stock.BinaryClassificationEvaluator

    def isLargerBetter(self) -> bool:
        """Whether a larger metric means a better model, as it does for both areas."""
        return True

    @staticmethod
    def _metric_of(evaluator: Any) -> Binary:
        rules = {"metricName": validation.one_of(*Binary.NAMES), "numBins": validation.at_least(0)}
        validation.enforce(evaluator, rules)
        return Binary(evaluator.getMetricName(), evaluator.getNumBins())

    def _compute(self, dataset: DataFrame, metric: Binary) -> float:
        return area_under_curve(rows.scores(dataset, self), metric)


class MulticlassClassificationEvaluator(BaseEvaluator, stock.MulticlassClassificationEvaluator):
    """Computes a metric of the confusion matrix, such as F1 or accuracy, or the log loss.

    Examples:
        >>> from flintml.evaluation import MulticlassClassificationEvaluator
        >>> df = spark.range(4).selectExpr("id % 3 AS label", "id % 2d AS prediction")
        >>> MulticlassClassificationEvaluator(metricName="accuracy").evaluate(df)
        0.5
    """

    _stock_class = stock.MulticlassClassificationEvaluator

    def isLargerBetter(self) -> bool:
        """Whether a larger metric means a better model."""
        return self.getMetricName() not in _LOSSES

    @staticmethod
    def _metric_of(evaluator: Any) -> Multiclass:
        rules = {
            "metricName": validation.one_of(*Multiclass.NAMES),
            "metricLabel": validation.at_least(0),
            "beta": validation.Rule(lambda beta: beta > 0, "must be above 0"),
            "eps": validation.Rule(lambda eps: 0 < eps < 0.5, "must be between 0 and 0.5"),
        }
        validation.enforce(evaluator, rules)
        return Multiclass(*map(evaluator.getOrDefault, rules))

    def _compute(self, dataset: DataFrame, metric: Multiclass) -> float:
        if metric.name == "logLoss":
            return aggregates.log_loss(rows.label_probabilities(dataset, self), metric.eps)
        return aggregates.confusion_metric(rows.predictions(dataset, self), metric)


class ClusteringEvaluator(BaseEvaluator, stock.ClusteringEvaluator):
    """Computes the mean silhouette, by squared Euclidean or cosine distance.

    The silhouette needs every row twice, so the columns that it reads are cached meanwhile.

    Examples:
        >>> from flintml.evaluation import ClusteringEvaluator
        >>> df = spark.range(4).selectExpr("array(id % 2d) AS features", "id % 2 AS prediction")
        >>> ClusteringEvaluator().evaluate(df)
        1.0
    """

    _stock_class = stock.ClusteringEvaluator

    def isLargerBetter(self) -> bool:
        """Whether a larger metric means a better model, as it does for the silhouette."""
        return True

    @staticmethod
    def _metric_of(evaluator: Any) -> Silhouette:
        rules = {
            "metricName": validation.any_case("silhouette"),
            "distanceMeasure": validation.any_case("squaredeuclidean", "cosine"),
        }
        validation.enforce(evaluator, rules)
        return Silhouette(cosine=evaluator.getDistanceMeasure().lower() == "cosine")

    def _compute(self, dataset: DataFrame, metric: Silhouette) -> float:
        if self._java_obj is None:
            raise FlintError(
                "ClusteringEvaluator needs a classic session, or Spark Connect 4.0 or later. "
                "Make the evaluator after such a session has started."
            )
        measure = "cosine" if metric.cosine else "squaredEuclidean"
        inner = stock.ClusteringEvaluator(distanceMeasure=measure, weightCol="weight")
        with rows.cached(rows.clustered(dataset, self)) as frame:
            return inner._evaluate(frame)  # MLflow would log a call of evaluate a second time.
