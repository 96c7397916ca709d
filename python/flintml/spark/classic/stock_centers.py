"""Gets a KMeans model's centers into the JVM, at a cost that follows their stored values."""

from typing import Any

from pyspark.ml.wrapper import JavaWrapper
from pyspark.sql import SparkSession

from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense

_MODEL = "org.apache.spark.mllib.clustering.KMeansModel"
_VALUES_PER_CALL = 1 << 20


def centers_in_jvm(centers: Matrix, measure: str) -> Any:
    """The ``mllib`` model that an ``ml`` one wraps."""
    # pyspark-client has no pyspark.mllib.
    from pyspark.mllib import linalg as old
    from pyspark.mllib.common import _py2java

    sc = SparkSession.active().sparkContext
    assert sc._jvm is not None
    count, num_features = centers.shape
    vectors, step = (
        sc._jvm.java.util.ArrayList(),
        max(1, _VALUES_PER_CALL * count // (centers.size + 1)),
    )
    for first in range(0, count, step):
        part = centers[first : first + step]
        if is_dense(part):
            vectors.addAll(_py2java(sc, list(map(old.DenseVector, part))))
        else:
            rows = matrices.sparse_rows(part)
            vectors.addAll(_py2java(sc, [old.SparseVector(num_features, *row) for row in rows]))
    as_array = JavaWrapper._new_java_obj(_MODEL, vectors).clusterCenters()
    return JavaWrapper._new_java_obj(_MODEL, as_array, measure, 0.0, -1)
