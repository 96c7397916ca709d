"""Saves the stages inside a validator so that stock Spark reads them, and loads them as ours."""

import copy
import enum
import importlib
import json
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyspark
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.pipeline import PipelineSharedReadWrite
from pyspark.ml.util import DefaultParamsReader, JavaMLWritable, MLWritable
from pyspark.sql import SparkSession

from flintml.errors import InvalidParamError
from flintml.estimator import formats
from flintml.estimator.base import FlintEstimator
from flintml.estimator.persistence import Saveable
from flintml.local.files.header import SIDE_FILE
from flintml.spark.backend import backend_of
from flintml.spark.folder import Folder


class Needs(enum.IntEnum):
    """What it takes to load a folder."""

    SPARK = 0  # in any language
    PYSPARK = 1
    FLINTML = 2


class Layout:
    """The folders of one save, by their paths within it. Nothing is written until all are known."""

    def __init__(self, spark: SparkSession, as_stock: bool) -> None:
        self._spark, self._as_stock = spark, as_stock
        self._parts: dict[str, Any] = {}
        self._headers: dict[str, tuple[dict, dict | None]] = {}
        self.contents: dict[str, Any] = {}  # what is in each that is a pipeline, or flintml's

    def add(self, part: Any, name: str) -> Needs:
        if type(part) in (Pipeline, PipelineModel):
            return self._add_pipeline(part, name)
        if not isinstance(part, MLWritable):
            raise InvalidParamError(
                f"Cannot save {part.uid}, which is not writable. Make its class inherit "
                "DefaultParamsWritable and DefaultParamsReadable."
            )
        needs = Needs.SPARK if isinstance(part, JavaMLWritable) else Needs.PYSPARK
        if isinstance(part, Saveable):
            self.contents[name] = {"class": part._own_name()}
            if self._as_stock and isinstance(part, FlintEstimator):
                part = _as_stock(part)
            needs = Needs.SPARK if part._saves_as_stock() else Needs.FLINTML
        self._parts[name] = part
        return needs

    def add_header(self, name: str, metadata: dict[str, Any], side: dict | None = None) -> None:
        """For a folder that holds others, after those."""
        stamp = {"timestamp": int(time.time() * 1000), "sparkVersion": self._spark.version}
        self._headers[name] = {"defaultParamMap": {}} | stamp | metadata, side

    def write(self, root: Folder) -> None:
        # A header makes its folder, unless this is written in place. There it marks the save whole.
        if not root.rewrites_to_move:
            self._write_headers(root, reversed(self._headers))
        for name, part in self._parts.items():
            part.write().session(self._spark).save(f"{root}/{name}")
        if root.rewrites_to_move:
            self._write_headers(root, self._headers)

    def _write_headers(self, root: Folder, names: Iterable[str]) -> None:
        for name in names:
            metadata, side = self._headers[name]
            with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
                formats.write_metadata(Path(staging, "metadata"), metadata)
                if side is not None:
                    Path(staging, SIDE_FILE).write_text(json.dumps(side, indent=1))
                folder = backend_of(self._spark).folder(f"{root}/{name}") if name else root
                folder.write_model(Path(staging), {})

    def _add_pipeline(self, pipeline: Any, name: str) -> Needs:
        kind = type(pipeline).__name__
        stages = pipeline.getStages() if kind == "Pipeline" else pipeline.stages
        uids = [stage.uid for stage in stages]
        needs = max(map(self.add, stages, _stage_names(name, uids)), default=Needs.SPARK)
        self.contents[name] = {"class": kind, "uid": pipeline.uid, "stageUids": uids}
        params = {"stageUids": uids} | ({"language": "Python"} if needs > Needs.SPARK else {})
        module = "pyspark.ml.pipeline" if needs > Needs.SPARK else "org.apache.spark.ml"
        self.add_header(
            name, {"class": f"{module}.{kind}", "uid": pipeline.uid, "paramMap": params}
        )
        return needs


def load_part(spark: SparkSession, root: str, name: str, contents: dict[str, Any]) -> Any:
    if (entry := contents.get(name)) is None:
        # Before Spark 4, it takes only a SparkContext.
        source: Any = spark.sparkContext if pyspark.__version__.startswith("3.") else spark
        return DefaultParamsReader.loadParamsInstance(f"{root}/{name}", source)
    if entry["class"] in ("Pipeline", "PipelineModel"):
        names = _stage_names(name, entry["stageUids"])
        stages = [load_part(spark, root, stage, contents) for stage in names]
        kind = Pipeline if entry["class"] == "Pipeline" else PipelineModel
        return kind(stages=stages)._resetUid(entry["uid"])
    module, _, kind = entry["class"].rpartition(".")
    return (
        getattr(importlib.import_module(module), kind).read().session(spark).load(f"{root}/{name}")
    )


def _stage_names(name: str, uids: list[str]) -> list[str]:
    path = PipelineSharedReadWrite.getStagePath
    return [path(uid, index, len(uids), f"{name}/stages") for index, uid in enumerate(uids)]


def _as_stock(estimator: FlintEstimator) -> FlintEstimator:
    """One that saves under MLlib's name, unless MLlib could not read its columns."""
    if isinstance(estimator._features(), list):
        return estimator
    twin = copy.copy(estimator)
    twin._saves_as_stock = lambda: True  # type: ignore[method-assign]
    return twin
