"""Has MLflow's autologging treat our models as it treats MLlib's. MLflow is never imported here.

MLflow patches ``Estimator.fit``, which ours inherit, but logs a model only if its class is on a
list. That list and the fits under way are private names, and without them nothing here acts.
"""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from pyspark.ml import Estimator, Model, Pipeline, PipelineModel

from flintml.errors import warn
from flintml.spark.report import FitReport
from flintml.subclasses import all_subclasses

_AUTOLOG = "mlflow.pyspark.ml"
# MLflow's own list lacks these, so each is logged where a model like it would be.
_STANDS_FOR = {
    "PCAModel": "pyspark.ml.feature.StandardScalerModel",
    "BoostedTreesClassifierModel": "pyspark.ml.classification.GBTClassificationModel",
    "BoostedTreesRegressorModel": "pyspark.ml.regression.GBTRegressionModel",
}


def allow_autologging() -> None:
    """List each of our model classes whose stock class is listed. ``autolog()`` starts anew."""
    allowed = getattr(sys.modules.get(_AUTOLOG), "_log_model_allowlist", None)
    if not isinstance(allowed, set):
        return
    prefixes = tuple(name[:-1] for name in allowed.copy() if name.endswith("*"))
    for cls in all_subclasses(Model):
        if cls.__module__.startswith("flintml."):
            stock = _name(getattr(cls, "_stock_class", None) or _stock_base(cls))
            if {stock, _STANDS_FOR.get(cls.__name__)} & allowed or stock.startswith(prefixes):
                allowed.add(_name(cls))
    autolog: Any = sys.modules[_AUTOLOG]
    if (check := getattr(autolog, "_should_log_model", None)) and not hasattr(check, "__wrapped__"):
        autolog._should_log_model = _checking_stages(check)


def _checking_stages(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Wrap MLflow's check, which looks at a pipeline's stages only under the stock class name."""

    @functools.wraps(check)
    def should_log(model: Any) -> bool:
        ours = isinstance(model, PipelineModel) and type(model).__module__.startswith("flintml.")
        return check(PipelineModel(model.stages) if ours else model)

    return should_log


def autolog_report(estimator: Estimator, report: FitReport) -> None:
    """Add a fit's figures to the run, if it is being autologged alone or as a pipeline's stage."""
    sessions = getattr(sys.modules.get(_AUTOLOG), "_SparkTrainingSession", None)
    callers = [session.estimator for session in getattr(sessions, "_session_stack", [])]
    if not callers or not all(isinstance(c, Pipeline) or c.uid == estimator.uid for c in callers):
        return
    if len({caller.uid for caller in callers}) < len(callers):  # MLflow skips a list of param maps.
        return
    # As in the params' names, which tell apart two stages of one class.
    metadata = getattr(callers[0], "_autologging_metadata", None)
    stage = getattr(metadata, "uid_to_indexed_name_map", {}).get(estimator.uid)
    prefix = "" if callers[0].uid == estimator.uid else f"{stage or type(estimator).__name__}."
    figures = {
        "training_objective": report.objective,
        "training_iterations": report.iterations,
        "training_rows": sum(report.rows_per_rank),
        "training_seconds": report.seconds.get("total"),
    }
    metrics = {prefix + k: v for k, v in figures.items() if v is not None and math.isfinite(v)}
    try:
        if (mlflow := sys.modules["mlflow"]).active_run() is not None:
            mlflow.log_metrics(metrics)
    except Exception as error:  # A tracking server that is down must not cost the model.
        warn(f"MLflow did not record the fit's metrics: {error}")


def _stock_base(cls: type) -> type:
    return next(b for b in cls.__mro__ if issubclass(b, Model) and _name(b).startswith("pyspark."))


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"
