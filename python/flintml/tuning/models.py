"""The models that the validators return."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import Model
from pyspark.ml import tuning as stock
from pyspark.ml.param import Param

from flintml.spark.report import FitReport
from flintml.tuning.persistence import ValidatorFiles
from flintml.tuning.report import TuningReport

__all__ = ["CrossValidatorModel", "TrainValidationSplitModel"]


class _TunedModel(ValidatorFiles):
    """Base class of the validators' models."""

    _metric_names: ClassVar[tuple[str, ...]]

    bestModel: Model
    subModels: Any
    tuning_report: TuningReport | None = None
    """How the search ran, and why. None for a model that pyspark tuned and saved."""
    fit_report: FitReport | None = None
    """The report of the last shared job. It is not saved."""

    def copy(self: Any, extra: dict[Param, Any] | None = None) -> Any:
        """A copy with copies of the models. Unlike pyspark's, it does not need sub-models."""
        metrics = {name: list(getattr(self, name)) for name in self._metric_names}
        that = type(self)(
            self.bestModel.copy(extra or {}), subModels=_copies(self.subModels), **metrics
        )
        that.tuning_report, that.fit_report = self.tuning_report, self.fit_report
        return self._copyValues(that, extra)

    @property
    def _mean_metrics(self) -> np.ndarray:
        """Each point's mean metric over the folds."""
        return np.array(getattr(self, self._metric_names[0]), float)

    def _results(self) -> dict[str, Any]:
        return {name: list(map(float, getattr(self, name))) for name in self._metric_names}

    def _extras(self) -> dict[str, Any]:
        return {"tuningReport": self.tuning_report and dataclasses.asdict(self.tuning_report)}

    def _restore(self, metadata: dict[str, Any], side: dict[str, Any]) -> None:
        for name in self._metric_names:
            setattr(self, name, list(metadata[name]))
        saved, known = side["tuningReport"], TuningReport.__dataclass_fields__
        self.tuning_report = saved and TuningReport(**{k: saved[k] for k in saved if k in known})


class CrossValidatorModel(_TunedModel, stock.CrossValidatorModel):
    """The best model of a cross-validation, and the metric of each param map.

    ``CrossValidator.fit`` returns this model, and ``transform`` calls the best model's.

    Attributes:
        bestModel: The model of the best param map, fitted on all rows.
        avgMetrics: Each param map's mean metric over the folds.
        stdMetrics: The standard deviation of each param map's metric over the folds.
        subModels: With ``collectSubModels=True``, the models by fold and then by param map.
    """

    _stock_class = stock.CrossValidatorModel
    _metric_names = "avgMetrics", "stdMetrics"

    @classmethod
    def _of(cls, best: Model, metrics: np.ndarray, sub_models: Any) -> "CrossValidatorModel":
        return cls(best, metrics.mean(axis=0).tolist(), sub_models, metrics.std(axis=0).tolist())

    def _sub_model_names(self) -> list[Any]:
        points = range(len(self.getEstimatorParamMaps()))
        return [[f"fold{fold}/{point}" for point in points] for fold in range(self.getNumFolds())]


class TrainValidationSplitModel(_TunedModel, stock.TrainValidationSplitModel):
    """The best model on a validation split, and the metric of each param map.

    ``TrainValidationSplit.fit`` returns this model, and ``transform`` calls the best model's.

    Attributes:
        bestModel: The model of the best param map, fitted on all rows.
        validationMetrics: Each param map's metric on the validation rows.
        subModels: With ``collectSubModels=True``, each param map's model.
    """

    _stock_class = stock.TrainValidationSplitModel
    _metric_names = ("validationMetrics",)

    @classmethod
    def _of(cls, best: Model, metrics: np.ndarray, sub_models: Any) -> "TrainValidationSplitModel":
        return cls(best, metrics[0].tolist(), sub_models and sub_models[0])

    def _sub_model_names(self) -> list[Any]:
        return list(map(str, range(len(self.getEstimatorParamMaps()))))


def _copies(models: Any) -> Any:
    if isinstance(models, list):
        return list(map(_copies, models))
    return None if models is None else models.copy()
