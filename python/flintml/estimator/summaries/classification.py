"""Classifiers' summaries: MLlib's metrics, on our predictions."""

from functools import cache, cached_property
from typing import Any

from pyspark.ml import classification as stock
from pyspark.ml.wrapper import JavaWrapper
from pyspark.sql import DataFrame, functions

from flintml.errors import InvalidDataError
from flintml.estimator.summaries.base import LabeledSummary, Summary, TrainingSummary
from flintml.estimator.summaries.metrics import ClassifierMetrics
from flintml.solvers.base import Convergence
from flintml.spark.backend import backend_of
from flintml.spark.classic.stock_models import new_java_object
from flintml.spark.data.columns import resolve

# This class holds no model, and its curves are lazy, so it serves any classifier.
_METRICS = "org.apache.spark.ml.classification.BinaryLogisticRegressionSummaryImpl"
_CURVES = "roc", "pr", "fMeasureByThreshold", "precisionByThreshold", "recallByThreshold"


class _ClassifierSummary(LabeledSummary):
    """Base class of the classifiers' summaries."""

    @property
    def weightCol(self) -> str:
        return self._model._get("weightCol") or "weightCol"  # MLlib's name for none

    @property
    def probabilityCol(self) -> str:
        return self._model._get("probabilityCol")

    @property
    def scoreCol(self) -> str:
        return self._model._get(self._score_param)

    def _weight_name(self) -> str | None:
        """The weight column, or None if the DataFrame lacks it, as in MLlib."""
        if name := super()._weight_name():
            try:
                resolve(self._dataset, name, "weight")
            except InvalidDataError:
                return None
        return name

    def _call_java(self, name: str, *args: Any) -> Any:
        """Compute a metric. The stock classes ask for every one through this."""
        if isinstance(self._metrics, ClassifierMetrics):
            return getattr(self._metrics, name)(*args)
        return self._metrics._call_java(name, *args)

    @cached_property
    def _metrics(self) -> JavaWrapper | ClassifierMetrics:
        columns = "score", "prediction", "label", "features", "weight"
        rows = self._plan()
        complaint = functions.raise_error(
            f"A row has a null in {self.labelCol!r}, or a null or negative weight. Filter it out."
        )
        fine = rows["label"].isNotNull() & (rows["weight"] >= 0)
        rows = rows.where(functions.when(fine, True).otherwise(complaint))
        if not backend_of(rows.sparkSession).has_jvm:
            return ClassifierMetrics(rows)
        return JavaWrapper(new_java_object(_METRICS, rows, *columns))


def _curve(kind: type, name: str) -> property:
    return property(lambda self: self._call_java(name), doc=getattr(kind, name).__doc__)


@cache
def _subclass_of(kind: type) -> type[Summary]:
    """flintml's subclass of a stock summary class."""
    trained = [TrainingSummary] if issubclass(kind, stock._TrainingSummary) else []
    # Under Connect, the stock classes would ask the server for these.
    curves = {name: _curve(kind, name) for name in _CURVES if hasattr(kind, name)}
    return type(
        kind.__name__, (*trained, _ClassifierSummary, kind), {"__module__": __name__, **curves}
    )


def classifier_summary(model: Any, dataset: DataFrame, end: Convergence | None) -> Summary:
    """Any classifier's ``_summarize``. pyspark names its summary classes after the model's."""
    family = model._stock_class.__name__.removesuffix("Model")
    name = f"{family}Summary" if end is None else f"{family}TrainingSummary"
    if model.numClasses <= 2 and hasattr(stock, f"Binary{name}"):
        name = f"Binary{name}"
    return _subclass_of(getattr(stock, name))(model, dataset, end)
