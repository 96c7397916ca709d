"""What the ranks must compute to give a stock evaluator's number."""

from typing import Any

from pyspark.ml import evaluation as stock

from flintml.estimator.base import MLlibEstimator
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass, Regression
from flintml.solvers.tuning.plan import Metric
from flintml.solvers.tuning.silhouette import Silhouette

_DISTANCES = {"squaredeuclidean": False, "cosine": True}


class UnsharedError(Exception):
    """Raised with the reason why a point of the grid cannot be fitted in a shared job."""


def metric_of(evaluator: Any) -> Metric:
    """The ranks' version of an evaluator's metric.

    A param that is out of range leaves the evaluator itself to say so.
    """
    kind, get = type(evaluator), evaluator.getOrDefault
    if kind is stock.RegressionEvaluator:
        if get("metricName") in Regression.NAMES:
            return Regression(get("metricName"), get("throughOrigin"))
    elif kind is stock.BinaryClassificationEvaluator:
        if get("metricName") in Binary.NAMES and get("numBins") >= 0:
            return Binary(get("metricName"), get("numBins"))
    elif kind is stock.MulticlassClassificationEvaluator:
        metric = Multiclass(*map(get, ("metricName", "metricLabel", "beta", "eps")))
        in_range = metric.label >= 0 and metric.beta > 0 and 0 < metric.eps < 0.5
        if metric.name in Multiclass.NAMES and in_range:
            return metric
    elif kind is stock.ClusteringEvaluator:
        measure = get("distanceMeasure").lower()
        if get("metricName").lower() == "silhouette" and measure in _DISTANCES:
            return Silhouette(_DISTANCES[measure])
    else:
        raise UnsharedError(f"The ranks cannot compute the metrics of a {kind.__name__}.")
    raise UnsharedError(f"The ranks do not know this {kind.__name__}'s metric, or its params.")


def weight_column(evaluator: Any) -> str:
    return evaluator.getWeightCol() if evaluator.isDefined("weightCol") else ""


def output_of(estimator: MLlibEstimator, evaluator: Any, metric: Metric) -> str:
    """The param of the estimator's output that the evaluator reads.

    Raises ``UnsharedError`` if the evaluator reads anything that the ranks lack.
    """
    clusters, classifies = not estimator.hasParam("labelCol"), estimator._class_labels
    suited = {Silhouette: clusters, Multiclass: classifies}.get(type(metric), not clusters)
    if not suited:
        names = type(evaluator).__name__, type(estimator).__name__
        raise UnsharedError("The ranks do not pair a {} with a {}.".format(*names))
    given = "featuresCol" if clusters else "labelCol"
    if evaluator.getOrDefault(given) != (
        estimator._features() if clusters else estimator._get(given)
    ):
        raise UnsharedError(f"The evaluator's {given} is not the estimator's.")

    param, outputs = "predictionCol", ["predictionCol"]
    if isinstance(metric, Binary):
        param = "rawPredictionCol"
        outputs += ["rawPredictionCol", "probabilityCol"]
    elif isinstance(metric, Multiclass) and metric.name == "logLoss":
        param, outputs = "probabilityCol", ["probabilityCol"]
    name = evaluator.getOrDefault(param)
    if not (found := [output for output in outputs if name and estimator._get(output) == name]):
        raise UnsharedError(f"The evaluator's {param} {name!r} is no such output of the estimator.")

    return found[0]
