"""``transform``: a UDF that sees only the features, and gets the model by broadcast."""

import dataclasses
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, SparkSession

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu import Cpu
from flintml.compute.device import Device
from flintml.errors import FlintError
from flintml.solvers.umap.atlas import Atlas, Placer
from flintml.solvers.umap.metric import EUCLIDEAN, Metric
from flintml.solvers.umap.settings import LayoutSettings
from flintml.solvers.umap.tables import with_type
from flintml.spark.backend import backend_of
from flintml.spark.data.block_format import RowSpec, pack
from flintml.spark.data.validation import BlockValidator, describe_features
from flintml.spark.resources.devices import choose_device
from flintml.spark.transform.dispatch import wants_gpus
from flintml.spark.transform.scorers import Kernel, OnGpu, Scorer
from flintml.spark.transform.udf import score_in_python

# So that all transforms by a model and its copies send it once.
_sent: weakref.WeakKeyDictionary[Atlas, tuple[Any, list[Any]]] = weakref.WeakKeyDictionary()


def embed(
    df: DataFrame,
    features: str | list[str],
    atlas: Atlas,
    metric: Metric,
    settings: LayoutSettings,
    device: str | None,
) -> Column:
    backend = backend_of(df.sparkSession)
    application, pieces = _sent.get(atlas, (None, []))
    if application is not backend.application:
        pieces = list(map(backend.broadcast, atlas.pieces()))
        _sent[atlas] = backend.application, pieces
    places = Places(pieces, atlas.rows.shape[1], atlas.rows.dtype, metric, settings)
    device = device or backend.conf().device
    if device == "auto" and not (is_dense(atlas.rows) and metric.name in EUCLIDEAN):
        device = "cpu"  # The search would be on the host anyway.
    on_gpu = _on_gpus(df.sparkSession, device, places)
    return score_in_python(df, features, places, on_gpu).cast(places.sql_type)


@dataclass(frozen=True, eq=False)
class Places(Scorer):
    sql_type = "array<float>"

    pieces: list[Any]  # broadcasts
    features: int
    dtype: np.dtype
    metric: Metric
    settings: LayoutSettings

    @property
    def num_features(self) -> int:
        return self.features

    def _cpu_kernel(self) -> Kernel:
        task = TaskContext.get()
        return self._kernel(Cpu(task.cpus() if task else 1))

    def _kernel(self, device: Device) -> Kernel:
        atlas = Atlas.of([piece.value for piece in self.pieces])
        return Placer(atlas, self.metric, self.settings, device)

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.settings.n_components), np.float32)

    def _check(self, x: Matrix, spec: RowSpec) -> None:
        """Refuse what a fit would, in the same words."""
        super()._check(x, spec)
        with np.errstate(over="ignore"):
            rounded = pack(with_type(x, self.dtype), [])
        single = bool(self.dtype == np.float32)
        list(BlockValidator(dataclasses.replace(spec, single_precision=single)).read([rounded]))
        self.metric.check(x, describe_features(spec))


def _on_gpus(spark: SparkSession, requested: str, places: Places) -> OnGpu:
    if choose_device(spark, requested, "cuvs").name == "cpu":
        return False
    try:
        return wants_gpus(spark, "cuda", places) and (requested == "cuda" or "auto")
    except FlintError:
        if requested == "cuda":
            raise
        return False
