"""pyspark's pipelines, with flintml's way of saving and loading."""

import os
from collections.abc import Iterator
from typing import Any

import pyspark.ml.pipeline as stock
from pyspark.ml.util import MLReader, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from flintml.errors import warn
from flintml.estimator.compat.mlflow import allow_autologging
from flintml.estimator.persistence import opening, save_folder
from flintml.pipeline.parts import SavePlan, load_pipeline
from flintml.serving import column_types


class _Persistent:
    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(fitted=issubclass(cls, PipelineModel))

    def _extras(self) -> dict[str, Any]:
        """What the side file holds besides the format's version."""
        return {}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        """``extras`` is empty if stock Spark saved the pipeline."""


class Pipeline(_Persistent, stock.Pipeline):
    """A ``pyspark.ml.Pipeline`` that overwrites safely, and fits flintml's ``PipelineModel``."""

    def _fit(self, dataset: DataFrame) -> "PipelineModel":
        allow_autologging()
        return fitted_on(dataset, super()._fit(dataset).stages)


class PipelineModel(_Persistent, stock.PipelineModel):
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


class _Writer(MLWriter):
    def __init__(self, pipeline: _Persistent) -> None:
        super().__init__()
        self._pipeline = pipeline

    def save(self, path: str | os.PathLike) -> None:
        if self.optionMap:  # No error, since that would cost an unedited script its model.
            warn(f"As in pyspark, a pipeline's save has no use for {list(self.optionMap)}.")
        layout = SavePlan(self.sparkSession, as_stock=True)
        layout.add_pipeline(self._pipeline, "")
        save_folder(self, path, layout.write, nested=True)


class _Reader(MLReader):
    def __init__(self, fitted: bool) -> None:
        super().__init__()
        self._kind = PipelineModel if fitted else Pipeline

    def load(self, path: str | os.PathLike) -> Any:
        with opening(self, path, self._kind) as saved:
            contents = saved.header.side.get("contents", {})
            return load_pipeline(self._kind, saved, "", contents)
