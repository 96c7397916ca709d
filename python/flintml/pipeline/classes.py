"""pyspark's pipelines, with flintml's way of saving and loading."""

from collections.abc import Callable, Iterator
from typing import Any

import pyspark.ml.pipeline as stock
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.errors import warn
from flintml.estimator.compat.mlflow import allow_autologging
from flintml.estimator.read_write import ReadWriteMixin, SavedFolder
from flintml.pipeline.fitting import fit_stages
from flintml.pipeline.parts import SavePlan, load_pipeline
from flintml.pipeline.report import PipelineReport
from flintml.pipeline.scoring import apply_stages
from flintml.serving import column_types
from flintml.spark.data.columns import type_name
from flintml.spark.storage.folder import Folder


class _PipelineFiles(ReadWriteMixin):
    """Saving and loading, for both pipeline classes."""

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
    """A sequence of transformers and estimators that is fitted as one.

    ``fit`` runs the stages in order, and fits each estimator on the output of the stages before it.
    This subclass of ``pyspark.ml.Pipeline`` fits the usual feature stages and the estimator after
    them in one job, which reads the rows once. It returns flintml's ``PipelineModel``, and a failed
    overwrite leaves the old files in place.

    Args:
        stages: The transformers and estimators: flintml's, pyspark's or your own.

    Examples:
        >>> from flintml import Pipeline
        >>> from flintml.feature import VectorAssembler
        >>> from flintml.regression import LinearRegression
        >>> df = spark.range(10).selectExpr("id AS x", "2d * id AS label")
        >>> assembler = VectorAssembler(inputCols=["x"], outputCol="features")
        >>> model = Pipeline(stages=[assembler, LinearRegression()]).fit(df)
        >>> model.transform(df).columns
        ['x', 'label', 'features', 'prediction']
    """

    def _fit(self, dataset: DataFrame) -> "PipelineModel":
        allow_autologging()
        stages, report = fit_stages(self.getStages(), dataset)
        model = fitted_on(dataset, stages)
        model.pipeline_report = report
        return model


class PipelineModel(_PipelineFiles, stock.PipelineModel):
    """A fitted pipeline, whose ``transform`` applies its ``stages`` in order.

    This subclass of ``pyspark.ml.PipelineModel`` writes MLlib's files, and adds the types of the
    fitted columns for ``load_local``. A failed overwrite leaves the old model in place. ``load``
    gives flintml's class for each stage that has one, also if stock Spark saved it.

    Examples:
        >>> from flintml import Pipeline, PipelineModel
        >>> from flintml.regression import LinearRegression
        >>> df = spark.range(10).selectExpr("array(double(id)) AS features", "2d * id AS label")
        >>> Pipeline(stages=[LinearRegression()]).fit(df).write().overwrite().save("pipeline")
        >>> PipelineModel.load("pipeline").stages
        [LinearRegressionModel: uid=..., numFeatures=1]
    """

    pipeline_report: PipelineReport | None = None
    """Where each stage was fitted, and why. None once the model has been saved and loaded."""

    _column_types: dict[str, str] | None = None  # of the rows that it was fitted on

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return apply_stages(self.stages, dataset)

    def copy(self, extra: Any = None) -> "PipelineModel":
        copied = PipelineModel(super().copy(extra).stages)
        copied._column_types = self._column_types
        copied.pipeline_report = self.pipeline_report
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
        if isinstance(kind, StructType):
            yield from _types_in(kind, f"{name}.")
        else:
            yield name, type_name(field)
