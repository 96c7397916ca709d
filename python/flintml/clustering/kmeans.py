"""KMeans."""

import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from pyspark.ml import clustering as stock
from pyspark.ml.linalg import DenseVector, SparseVector, Vector, VectorUDT
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import IntegerType, StructType
from scipy.sparse import csr_array

from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.estimator import rules
from flintml.estimator.base import FlintEstimator
from flintml.estimator.model import FlintModel
from flintml.estimator.outputs import Outputs
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.summaries.clustering import kmeans_summary
from flintml.local.files.models import read_kmeans
from flintml.local.files.tables import Fetch
from flintml.local.predictors import unit_centres
from flintml.solvers.kmeans import KMeansFit, KMeansSettings, directions_of, fit_kmeans, load_kmeans
from flintml.solvers.sizes import for_moments
from flintml.spark.ingest import describe_features
from flintml.spark.packed import RowSpec
from flintml.spark.scoring.centres import centres_in_jvm
from flintml.spark.scoring.choice import rows_can_reach_python
from flintml.spark.scoring.tasks import NearestCentres, NearestDirections, OnGpu, Scorer
from flintml.spark.task import Job

_MEASURES = rules.one_of("euclidean", "cosine")


class _KMeansParams(HasFeaturesCols, stock._KMeansParams):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(seed=0)  # The stock default changes from one process to the next.


class KMeansModel(FlintModel, _KMeansParams):
    """The centres that :class:`KMeans` found."""

    _stock_class = stock.KMeansModel
    _stock_reads_arrays = True
    _data_schema = StructType().add("clusterIdx", IntegerType()).add("clusterCenter", VectorUDT())
    _summarise = kmeans_summary

    def __init__(self, centres: Matrix) -> None:
        super().__init__()
        self._centres = matrices.compact(centres)

    @property
    def numFeatures(self) -> int:
        return self._centres.shape[1]

    def clusterCenters(self) -> list[np.ndarray]:
        return list(self._centres.copy() if is_dense(self._centres) else self._centres.toarray())

    @property
    def cluster_centers_(self) -> list[list[float]]:
        """``clusterCenters()``, as spark-rapids-ml gives them."""
        return matrices.stored_as(self._centres, dense=True).tolist()

    def predict(self, value: Vector) -> int:
        """The index of the nearest centre."""
        row, centres = self._row(value), self._used_centres()
        if self._cosine:
            return int((centres @ directions_of(row[None], "predict")[0]).argmax())
        if is_dense(centres):
            gaps = (centres[part] - row for part in small_slices(*centres.shape))
            return int(np.concatenate(list(map(matrices.row_squares, gaps))).argmin())
        copies = csr_array(row[None])[np.zeros(centres.shape[0], int)]
        return int(matrices.row_squares(centres - copies).argmin())

    def __repr__(self) -> str:
        return (
            f"KMeansModel: uid={self.uid}, k={self._centres.shape[0]}, "
            f"distanceMeasure={self.getDistanceMeasure()}, numFeatures={self.numFeatures}"
        )

    @property
    def _cosine(self) -> bool:
        rules.enforce(self, {"distanceMeasure": _MEASURES})  # A file may say anything.
        return self.getDistanceMeasure() == "cosine"

    def _used_centres(self) -> Matrix:
        return unit_centres(self._centres) if self._cosine else self._centres

    def _transform_by_jvm(self, dataset: DataFrame) -> DataFrame:
        if is_dense(self._centres) or not rows_can_reach_python():
            return super()._transform_by_jvm(dataset)
        # MLlib would walk along each sparse centre for every row, where we read only the row's
        # own columns. That is worth the trip to Python.
        return self._transform_in_python(dataset)

    def _wants_gpus(self, dataset: DataFrame, scorer: Scorer) -> OnGpu:
        # A GPU needs the centres dense, so it gets sparse ones only if it is asked for by name.
        if not is_dense(self._centres) and self._conf(dataset.sparkSession).device == "auto":
            return False
        return super()._wants_gpus(dataset, scorer)

    def _outputs(self, scores: Column) -> Outputs:
        return {"predictionCol": (scores, {"type": "nominal", "num_vals": self._centres.shape[0]})}

    def _jvm_arguments(self) -> list[Any]:
        return [centres_in_jvm(self._used_centres(), self.getDistanceMeasure())]

    def _scorer(self) -> NearestCentres:
        return (NearestDirections if self._cosine else NearestCentres)(self._used_centres())

    def _data_rows(self) -> list[tuple]:
        return list(enumerate(_vectors(self._used_centres())))

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "KMeansModel":
        return cls(read_kmeans(fetch, metadata))


def _vectors(centres: Matrix) -> Iterator[Vector]:
    if is_dense(centres):
        return map(DenseVector, centres)
    return (SparseVector(centres.shape[1], *row) for row in matrices.sparse_rows(centres))


class KMeans(FlintEstimator[KMeansModel], _KMeansParams):
    """KMeans with the params of ``pyspark.ml.clustering.KMeans``.

    A seed gives the same centres however the rows are split or ordered.
    """

    _stock_class = stock.KMeans
    _rules: ClassVar = {
        "k": rules.at_least(2),
        "initMode": rules.one_of("k-means||", "random"),
        "initSteps": rules.at_least(1),
        "distanceMeasure": _MEASURES,
        "solver": rules.idle(rules.one_of("auto", "row", "block")),
    }

    def _job(self, spec: RowSpec) -> Job:
        settings = KMeansSettings(
            k=self.getK(),
            init_mode=self.getInitMode(),
            init_steps=self.getInitSteps(),
            max_iter=self.getMaxIter(),
            tol=self.getTol(),
            seed=self.getSeed(),
            cosine=self.getDistanceMeasure() == "cosine",
        )
        # Not by the spec's precision: a column of floats gives the same model as one of doubles.
        float32 = self._conf(SparkSession.active()).float32_inputs
        load = functools.partial(load_kmeans, where=describe_features(spec), float32=float32)
        return Job(settings, fit_kmeans, load, for_moments)

    def _model(self, result: KMeansFit) -> KMeansModel:
        return KMeansModel(result.centres)
