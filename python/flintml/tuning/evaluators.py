"""What the ranks must compute to give an evaluator's number."""

from typing import Any

from flintml import registry
from flintml.errors import InvalidParamError
from flintml.estimator.base import MLlibEstimator
from flintml.evaluation import evaluators
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass
from flintml.solvers.tuning.plan import Metric
from flintml.solvers.tuning.silhouette import Silhouette


class UnsharedError(Exception):
    """Raised with the reason why a point of the grid cannot be fitted in a shared job."""


def metric_of(evaluator: Any) -> Metric:
    """The ranks' version of an evaluator's metric.

    A param that is out of range leaves the evaluator itself to say so.
    """
    name = type(evaluator).__name__
    ours = getattr(evaluators, name) if name in registry.EVALUATORS else None
    if ours is None or type(evaluator) not in (ours, ours._stock_class):
        raise UnsharedError(f"The ranks cannot compute the metrics of a {name}.")
    try:
        return ours._metric_of(evaluator)
    except InvalidParamError:
        raise UnsharedError(f"The ranks do not know this {name}'s metric, or its params.") from None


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
