"""``transform``: a UDF that sees only the features, and gets the model by broadcast."""

import functools
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu import Cpu
from flintml.compute.device import Device
from flintml.errors import FlintError
from flintml.formats.batches import with_type
from flintml.predictors.base import Describe, Kernel, Outputs, OutputSpec, Predictor
from flintml.predictors.umap import UMAPPredictor
from flintml.predictors.umap.metric import EUCLIDEAN, Metric
from flintml.predictors.umap.settings import LayoutSettings
from flintml.spark.backend import backend_of
from flintml.spark.data.block_format import RowSpec, pack
from flintml.spark.data.columns import feature_column
from flintml.spark.data.validation import BlockValidator
from flintml.spark.resources.devices import choose_device
from flintml.spark.transform.dispatch import wants_gpus
from flintml.spark.transform.task import OnGpu
from flintml.spark.transform.udf import score_in_python

# So that all transforms by a model and its copies send it once.
_sent: weakref.WeakKeyDictionary[UMAPPredictor, tuple[Any, list[Any]]] = weakref.WeakKeyDictionary()


def embed(
    df: DataFrame,
    features: str | list[str],
    fitted: UMAPPredictor,
    metric: Metric,
    settings: LayoutSettings,
    device: str | None,
) -> Column:
    backend = backend_of(df.sparkSession)
    application, pieces = _sent.get(fitted, (None, []))
    if application is not backend.application:
        pieces = list(map(backend.broadcast, fitted.pieces()))
        _sent[fitted] = backend.application, pieces
    dtype = fitted.rows.dtype
    kind = feature_column(df, features)[1]
    spec = RowSpec(features, kind=kind, single_precision=bool(dtype == np.float32))
    predictor = _BroadcastPredictor(
        pieces=pieces,
        shape=fitted.rows.shape,
        dtype=dtype,
        metric=metric,
        settings=settings,
        spec=spec,
    )
    device = device or backend.conf().device
    if device == "auto" and not (is_dense(fitted.rows) and metric.name in EUCLIDEAN):
        device = "cpu"  # The search would be on the host anyway.
    on_gpu = _on_gpus(df.sparkSession, device)
    return score_in_python(df, features, predictor, on_gpu).cast("array<float>")


@dataclass(frozen=True, eq=False)
class _BroadcastPredictor(Predictor):
    """Places rows on an executor, where it joins the model's broadcast pieces."""

    pieces: list[Any]  # broadcasts
    shape: tuple[int, int]  # of the fitted rows
    dtype: np.dtype
    metric: Metric
    settings: LayoutSettings
    spec: RowSpec

    @property
    def num_features(self) -> int:
        return self.shape[1]

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        return {"outputCol": OutputSpec(size=self.settings.n_components, sql_type="float")}

    def gpu_kernel(self, cuda: Device) -> Kernel:
        return self._kernel(cuda)

    def _predict(self, x: Matrix) -> Outputs:
        return self._cpu_kernel(x)

    @functools.cached_property
    def _cpu_kernel(self) -> Kernel:
        task = TaskContext.get()
        return self._kernel(Cpu(task.cpus() if task else 1))

    def _kernel(self, device: Device) -> Kernel:
        fitted = UMAPPredictor.from_pieces([piece.value for piece in self.pieces])
        return replace(fitted, metric=self.metric, settings=self.settings).kernel(device)

    def _prepare(self, x: Matrix, describe: Describe) -> Matrix:
        """Refuse what a fit would, in the same words."""
        list(BlockValidator(self.spec).read([pack(with_type(x, self.dtype), [])]))
        self.metric.check(x, describe(-1))
        return x


def _on_gpus(spark: SparkSession, requested: str) -> OnGpu:
    if choose_device(spark, requested, "cuvs").name == "cpu":
        return False
    try:
        return wants_gpus(spark, "cuda", gains=True) and (requested == "cuda" or "auto")
    except FlintError:
        if requested == "cuda":
            raise
        return False
