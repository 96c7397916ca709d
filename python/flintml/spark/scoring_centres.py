"""Gives the JVM a KMeans model's centres, at a cost that follows their stored values."""

import numpy as np
from py4j.java_gateway import JavaObject
from pyspark.ml.classification import LogisticRegressionModel
from pyspark.ml.linalg import DenseVector, SparseMatrix
from pyspark.ml.wrapper import JavaWrapper
from pyspark.mllib import linalg as old
from pyspark.mllib.common import _py2java
from pyspark.sql import Column, DataFrame, SparkSession, functions

from flintml.compute import matrices
from flintml.compute.block import Matrix, is_dense
from flintml.compute.shift import Shifter
from flintml.solvers.kmeans import no_direction
from flintml.spark.columns import feature_column, quoted
from flintml.spark.ingest import describe_features
from flintml.spark.packed import RowSpec
from flintml.spark.scoring import as_vectors, with_features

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


def nearest_in_jvm(
    df: DataFrame, features: str | list[str], centres: Matrix, cosine: bool, name: str
) -> DataFrame:
    """Add the index of each row's nearest CSR centre, as the column ``name``.

    MLlib's KMeans would walk along every centre for every row. The nearest has the highest
    x·c - |c|²/2, so a multinomial model finds it, and that reads only the row's own columns.
    """
    count, width = centres.shape
    origin = matrices.shared_origin(centres)
    shifted = Shifter(origin)(centres)
    offsets = DenseVector(-matrices.row_squares(shifted) / 2 - shifted @ origin)
    by_column = shifted.tocsc()
    matrix = SparseMatrix(count, width, by_column.indptr, by_column.indices, by_column.data)
    arguments = "centres", matrix, offsets, count, True
    stock = LogisticRegressionModel(
        JavaWrapper._new_java_obj(
            "org.apache.spark.ml.classification.LogisticRegressionModel", *arguments
        )
    )
    stock._set(predictionCol=name, probabilityCol="", rawPredictionCol="")
    vectors = _checked(as_vectors(*feature_column(df, features), features), features, cosine)
    prepared, added = with_features(df, stock, "featuresCol", vectors)
    index = functions.coalesce(functions.col(quoted(name)).cast("int"), functions.lit(-1))
    return stock.transform(prepared).drop(added).withColumn(name, as_cluster(index, name, count))


def as_cluster(index: Column, name: str, count: int) -> Column:
    return index.alias(name, metadata={"ml_attr": {"type": "nominal", "num_vals": count}})


def _checked(vectors: Column, features: str | list[str], cosine: bool) -> Column:
    where, values = describe_features(RowSpec(features)), functions.unwrap_udt(vectors)["values"]
    # To Spark, NaN is the greatest number. An empty array has no extremes.
    extremes = functions.array_max(values), -functions.array_min(values), functions.lit(0.0)
    peak, remedy = functions.greatest(*extremes), "Filter out or impute those rows."
    faults = {
        f"{where} holds a null. {remedy}": vectors.isNull(),
        f"{where} holds NaN or an infinite value, so that row has no nearest centre. {remedy}": (
            peak >= np.inf
        ),
    }
    if cosine:
        faults[no_direction(where)] = peak == 0
    for message, fault in reversed(faults.items()):
        error = functions.raise_error(functions.lit(message))
        vectors = functions.when(fault, error).otherwise(vectors)
    return vectors
