"""pyspark's pipelines, with flintml's way of saving and loading."""

from collections.abc import Callable, Iterator
from typing import Any

import pyspark.ml.pipeline as stock
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.errors import warn
from flintml.estimator.compat.mlflow import allow_autologging
from flintml.estimator.read_write import ReadWriteMixin, SavedFolder
from flintml.pipeline.parts import SavePlan, load_pipeline
from flintml.serving import column_types
from flintml.spark.storage.folder import Folder


class _PipelineFiles(ReadWriteMixin):
    _holds_parts = True

    def _plan_save(self, spark: SparkSession, options: dict[str, Any]) -> Callable[[Folder], None]:
        if options:  # No error, since that would cost an unedited script its model.
            warn(f"As in pyspark, a pipeline's save has no use for {list(options)}.")
        plan = SavePlan(spark, as_stock=True)
        plan.add_pipeline(self, "")
        return plan.write

    @classmethod
    def _load(cls, saved: SavedFolder) -> Any:
        kind = PipelineModel if issubclass(cls, PipelineModel) else Pipeline
        return load_pipeline(kind, saved, "", saved.header.side.get("contents", {}))

    def _extras(self) -> dict[str, Any]:
        """What the side file holds besides the format's version."""
        return {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        """``extras`` is empty if stock Spark saved the pipeline."""


class Pipeline(_PipelineFiles, stock.Pipeline):
    """A ``pyspark.ml.Pipeline`` that overwrites safely, and fits flintml's ``PipelineModel``."""

    def _fit(self, dataset: DataFrame) -> "PipelineModel":
        allow_autologging()
        return fitted_on(dataset, super()._fit(dataset).stages)


class PipelineModel(_PipelineFiles, stock.PipelineModel):
    """A ``pyspark.ml.PipelineModel`` that overwrites safely, and loads its stages as flintml's.

    The files are MLlib's. An overwrite that fails leaves the old model in place.

    >>> model = Pipeline(stages=[assembler, LogisticRegression()]).fit(df)  # doctest: +SKIP
    >>> model.write().overwrite().save(path)  # doctest: +SKIP
    >>> PipelineModel.load(path).stages[-1].fit_report  # doctest: +SKIP
    """

    _column_types: dict[str, str] | None = None  # of the rows that it was fitted on

    def copy(self, extra: Any = None) -> "PipelineModel":
        copied = PipelineModel(super().copy(extra).stages)
        copied._column_types = self._column_types
        return copied

    def _extras(self) -> dict[str, Any]:
        return {column_types.SIDE_KEY: self._column_types} if self._column_types else {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        self._column_types = extras.get(column_types.SIDE_KEY)


def fitted_on(dataset: DataFrame, stages: list[Any]) -> PipelineModel:
    """A model that saves the types of the dataset's columns, which ``load_local`` needs."""
    model = PipelineModel(stages)
    if isinstance(schema := getattr(dataset, "schema", None), StructType):  # A mock has none.
        model._column_types = dict(_types_in(schema, ""))
    return model


def _types_in(schema: StructType, prefix: str) -> Iterator[tuple[str, str]]:
    for field in schema.fields:
        name, kind = prefix + field.name, field.dataType
        size = field.metadata.get("ml_attr", {}).get("num_attrs")
        if isinstance(kind, StructType):
            yield from _types_in(kind, f"{name}.")
        else:
            yield name, f"vector({size})" if size else kind.simpleString()
