"""What all summaries share."""

import uuid
from functools import cached_property

from pyspark.sql import Column, DataFrame, functions

from flintml.estimator.model import MLlibModel
from flintml.solvers.base import Convergence
from flintml.spark.data.columns import quoted, resolve, select_inputs


class Summary:
    """Base class of the summaries, which hold no Java object. It goes before the stock class."""

    _java_obj = None

    def __init__(
        self, model: MLlibModel, dataset: DataFrame, convergence: Convergence | None
    ) -> None:
        self._model = model.copy()  # A later setThreshold must not change the summary.
        self._dataset = dataset
        self._convergence = convergence or Convergence()
        for param in ("predictionCol", self._score_param):
            if self._model._get(param) == "":  # Turned off, but the metrics need it.
                self._model._set(**{param: f"{param.removesuffix('Col')}_{uuid.uuid4()}"})

    @property
    def _score_param(self) -> str:
        """The param of the column by which a classifier's curves rank the rows."""
        return "probabilityCol" if self._model.hasParam("probabilityCol") else "rawPredictionCol"

    @cached_property
    def predictions(self) -> DataFrame:
        return self._model.transform(self._dataset)

    @property
    def predictionCol(self) -> str:
        return self._model._get("predictionCol")

    @property
    def featuresCol(self) -> str | list[str]:
        return self._model._features()

    def _output(self, param: str) -> Column:
        return self.predictions[quoted(self._model._get(param))]


class LabeledSummary(Summary):
    """Base class of the summaries that compare predictions with labels."""

    @property
    def labelCol(self) -> str:
        return self._model._get("labelCol")

    def _weight_name(self) -> str | None:
        return self._model._get("weightCol") or None

    def _plan(self) -> DataFrame:
        """The predictions' label, weight, prediction and any score, under those names."""
        frame, name = self.predictions, self._weight_name()
        select_inputs(self._dataset, self.featuresCol, self.labelCol, name)  # for its checks
        columns = {
            "label": resolve(frame, self.labelCol, "label")[0],
            "weight": resolve(frame, name, "weight")[0] if name else functions.lit(1),
            "prediction": self._output("predictionCol"),
        }
        selected = [column.cast("double").alias(role) for role, column in columns.items()]
        if self._model.hasParam(self._score_param):
            selected.append(self._output(self._score_param).alias("score"))
        return frame.select(*selected)


class TrainingSummary(Summary):
    """Adds the fit's iterations to a summary."""

    @property
    def objectiveHistory(self) -> list[float]:
        """The objective at each iteration. As in MLlib, it is [0.0] for a fit that has none."""
        return [float(objective) for objective in self._convergence.history] or [0.0]

    @property
    def totalIterations(self) -> int:
        return self._convergence.iterations
