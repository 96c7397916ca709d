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
from flintml.estimator import validation
from flintml.estimator.base import MLlibEstimator
from flintml.estimator.model import MLlibModel
from flintml.estimator.outputs import Outputs
from flintml.estimator.params import HasFeaturesCols
from flintml.estimator.summaries.clustering import kmeans_summary
from flintml.formats.models import read_kmeans
from flintml.formats.parquet import Fetch
from flintml.predictors.models import unit_centers
from flintml.solvers.kmeans import KMeansFit, KMeansSettings, directions_of, fit_kmeans, load_kmeans
from flintml.solvers.sizes import for_moments
from flintml.spark.classic.stock_centers import centers_in_jvm
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.validation import describe_features
from flintml.spark.runtime.job import Job
from flintml.spark.transform.dispatch import rows_can_reach_python
from flintml.spark.transform.scorers import NearestCenters, NearestDirections, OnGpu, Scorer

_MEASURES = validation.one_of("euclidean", "cosine")


class _KMeansParams(HasFeaturesCols, stock._KMeansParams):
    def __init__(self) -> None:
        super().__init__()
        self._setDefault(seed=0)  # The stock default changes from one process to the next.


class KMeansModel(MLlibModel, _KMeansParams):
    """The centers that :class:`KMeans` found."""

    _stock_class = stock.KMeansModel
    _stock_reads_arrays = True
    _data_schema = StructType().add("clusterIdx", IntegerType()).add("clusterCenter", VectorUDT())
    _summarize = kmeans_summary

    def __init__(self, centers: Matrix) -> None:
        super().__init__()
        self._centers = matrices.compact(centers)

    @property
    def numFeatures(self) -> int:
        return self._centers.shape[1]

    def clusterCenters(self) -> list[np.ndarray]:
        return list(self._centers.copy() if is_dense(self._centers) else self._centers.toarray())

    @property
    def cluster_centers_(self) -> list[list[float]]:
        """``clusterCenters()``, as spark-rapids-ml gives them."""
        return matrices.stored_as(self._centers, dense=True).tolist()

    def predict(self, value: Vector) -> int:
        """The index of the nearest center."""
        row, centers = self._row(value), self._used_centers()
        if self._cosine:
            return int((centers @ directions_of(row[None], "predict")[0]).argmax())
        if is_dense(centers):
            gaps = (centers[part] - row for part in small_slices(*centers.shape))
            return int(np.concatenate(list(map(matrices.row_squares, gaps))).argmin())
        copies = csr_array(row[None])[np.zeros(centers.shape[0], int)]
        return int(matrices.row_squares(centers - copies).argmin())

    def __repr__(self) -> str:
        return (
            f"KMeansModel: uid={self.uid}, k={self._centers.shape[0]}, "
            f"distanceMeasure={self.getDistanceMeasure()}, numFeatures={self.numFeatures}"
        )

    @property
    def _cosine(self) -> bool:
        validation.enforce(self, {"distanceMeasure": _MEASURES})  # A file may say anything.
        return self.getDistanceMeasure() == "cosine"

    def _used_centers(self) -> Matrix:
        return unit_centers(self._centers) if self._cosine else self._centers

    def _transform_by_jvm(self, dataset: DataFrame) -> DataFrame:
        if is_dense(self._centers) or not rows_can_reach_python():
            return super()._transform_by_jvm(dataset)
        # MLlib would walk along each sparse center for every row, where we read only the row's
        # own columns. That is worth the trip to Python.
        return self._transform_in_python(dataset)

    def _wants_gpus(self, dataset: DataFrame, scorer: Scorer) -> OnGpu:
        # A GPU needs the centers dense, so it gets sparse ones only if it is asked for by name.
        if not is_dense(self._centers) and self._conf(dataset.sparkSession).device == "auto":
            return False
        return super()._wants_gpus(dataset, scorer)

    def _outputs(self, scores: Column) -> Outputs:
        return {"predictionCol": (scores, {"type": "nominal", "num_vals": self._centers.shape[0]})}

    def _jvm_arguments(self) -> list[Any]:
        return [centers_in_jvm(self._used_centers(), self.getDistanceMeasure())]

    def _scorer(self) -> NearestCenters:
        return (NearestDirections if self._cosine else NearestCenters)(self._used_centers())

    def _data_rows(self) -> list[tuple]:
        return list(enumerate(_vectors(self._used_centers())))

    @classmethod
    def _read_data(cls, fetch: Fetch, metadata: dict[str, Any]) -> "KMeansModel":
        return cls(read_kmeans(fetch, metadata))


def _vectors(centers: Matrix) -> Iterator[Vector]:
    if is_dense(centers):
        return map(DenseVector, centers)
    return (SparseVector(centers.shape[1], *row) for row in matrices.sparse_rows(centers))


class KMeans(MLlibEstimator[KMeansModel], _KMeansParams):
    """KMeans with the params of ``pyspark.ml.clustering.KMeans``.

    A seed gives the same centers however the rows are split or ordered.
    """

    _stock_class = stock.KMeans
    _rules: ClassVar = {
        "k": validation.at_least(2),
        "initMode": validation.one_of("k-means||", "random"),
        "initSteps": validation.at_least(1),
        "distanceMeasure": _MEASURES,
        "solver": validation.no_effect(validation.one_of("auto", "row", "block")),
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
        return Job(
            name="KMeans", settings=settings, solve=fit_kmeans, load=load, model_size=for_moments
        )

    def _model(self, result: KMeansFit) -> KMeansModel:
        return KMeansModel(result.centers)
