"""Gets a KMeans model's centres to the rows, at a cost that follows their stored values."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from py4j.java_gateway import JavaObject
from pyspark.ml.wrapper import JavaWrapper
from pyspark.mllib import linalg as old
from pyspark.mllib.common import _py2java
from pyspark.sql import SparkSession

from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.compute.cpu.nearest.sparse import SparseRanking
from flintml.errors import FlintError
from flintml.solvers.kmeans import directions_of
from flintml.spark.ingest import describe_features
from flintml.spark.packed import RowSpec
from flintml.spark.scoring.choice import require_udfs
from flintml.spark.scoring.tasks import NearestCentres

_MODEL = "org.apache.spark.mllib.clustering.KMeansModel"
_VALUES_PER_CALL = 1 << 20


def centres_in_jvm(centres: Matrix, measure: str) -> JavaObject:
    """The ``mllib`` model that an ``ml`` one wraps."""
    sc = SparkSession.active().sparkContext
    assert sc._jvm is not None
    count, width = centres.shape
    vectors, step = (
        sc._jvm.java.util.ArrayList(),
        max(1, _VALUES_PER_CALL * count // (centres.size + 1)),
    )
    for first in range(0, count, step):
        part = centres[first : first + step]
        if is_dense(part):
            vectors.addAll(_py2java(sc, list(map(old.DenseVector, part))))
        else:
            rows = matrices.sparse_rows(part)
            vectors.addAll(_py2java(sc, [old.SparseVector(width, *row) for row in rows]))
    as_array = JavaWrapper._new_java_obj(_MODEL, vectors).clusterCenters()
    return JavaWrapper._new_java_obj(_MODEL, as_array, measure, 0.0, -1)


@dataclass(frozen=True, eq=False)
class NearestOnCpus(NearestCentres):
    """For CSR centres. MLlib would walk along each for every row, where this reads only the
    row's own columns. That is worth the trip to Python."""

    cosine: bool

    def score(self, spec: RowSpec, batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        ranking = SparseRanking(matrices.staggered(self.matrix) if self.cosine else self.matrix)

        def nearest(x: Matrix) -> Matrix:
            x = matrices.stored_as(x, dense=False)
            pieces = small_slices(x.shape[0], self.matrix.shape[0])
            return matrices.stack([ranking.nearest(x[rows])[0] for rows in pieces])

        return (self._score_batch(nearest, spec, batch) for batch in batches)

    def _prepare(self, x: Matrix, spec: RowSpec) -> Matrix:
        return directions_of(x, describe_features(spec)) if self.cosine else x


def rows_can_reach_python() -> bool:
    try:
        require_udfs()
    except FlintError:
        return False
    return True
