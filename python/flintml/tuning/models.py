"""What the validators return."""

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
    _metric_names: ClassVar[tuple[str, ...]]

    bestModel: Model
    subModels: Any
    tuning_report: TuningReport | None = None  # None for a model that pyspark tuned and saved
    fit_report: FitReport | None = None  # of the last shared job, until the model is saved

    def copy(self: Any, extra: dict[Param, Any] | None = None) -> Any:
        """With copies of the models. Unlike pyspark's, it does not need sub-models."""
        metrics = {name: list(getattr(self, name)) for name in self._metric_names}
        that = type(self)(
            self.bestModel.copy(extra or {}), subModels=_copies(self.subModels), **metrics
        )
        that.tuning_report, that.fit_report = self.tuning_report, self.fit_report
        return self._copyValues(that, extra)

    @property
    def _mean_metrics(self) -> np.ndarray:
        """Each point's, over the folds."""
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
    """The best model that :class:`CrossValidator` found, and each point's metric."""

    _stock_class = stock.CrossValidatorModel
    _metric_names = "avgMetrics", "stdMetrics"

    @classmethod
    def _of(cls, best: Model, metrics: np.ndarray, sub_models: Any) -> "CrossValidatorModel":
        return cls(best, metrics.mean(axis=0).tolist(), sub_models, metrics.std(axis=0).tolist())

    def _sub_model_names(self) -> list[Any]:
        points = range(len(self.getEstimatorParamMaps()))
        return [[f"fold{fold}/{point}" for point in points] for fold in range(self.getNumFolds())]


class TrainValidationSplitModel(_TunedModel, stock.TrainValidationSplitModel):
    """The best model that :class:`TrainValidationSplit` found, and each point's metric."""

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
