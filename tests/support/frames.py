"""Small DataFrames whose rows lie exactly where a test wants them."""

import itertools

import numpy as np
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import DoubleType, LongType, StructField, StructType

from flintml.compute.matrices import sparse_rows
from flintml.spark.backend import is_connect
from flintml.spark.connect.tables import deal

SCHEMA = StructType().add("features", VectorUDT()).add("label", DoubleType()).add("w", DoubleType())


def sample(rows=60, num_features=4, classes=2):
    """Features that are whole numbers, many of them 0, with noisy class labels."""
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, (rows, num_features)) * (rng.random((rows, num_features)) < 0.7)
    signal = x @ rng.normal(size=num_features) + 8 * rng.normal(size=rows)
    return x.astype(float), (signal.argsort().argsort() * classes // rows).astype(float)


def sparse(row):
    return Vectors.sparse(len(row), np.flatnonzero(row), row[row != 0])


def as_rows(x, y=None, w=None, vectors=(Vectors.dense,)):
    """Rows for SCHEMA. The makers in ``vectors`` take turns."""
    y, w = (np.ones(len(x)) if column is None else column for column in (y, w))
    makers = itertools.cycle(vectors)
    return [(next(makers)(row), float(a), float(b)) for row, a, b in zip(x, y, w, strict=True)]


def from_partitions(spark, partitions, schema=SCHEMA):
    if is_connect(spark):
        return _through_connect(spark, partitions, schema)
    rdd = spark.sparkContext.parallelize(partitions, len(partitions))
    return spark.createDataFrame(rdd.flatMap(list), schema)


def _through_connect(spark, partitions, schema):
    schema = spark.createDataFrame([], schema).schema if isinstance(schema, str) else schema
    numbered = StructType([*schema, StructField("part", LongType()), StructField("n", LongType())])
    rows = [(*row, part, n) for part, some in enumerate(partitions) for n, row in enumerate(some)]
    df = spark.createDataFrame(rows, numbered)
    return deal(df, df["part"], len(partitions)).sortWithinPartitions("n").drop("part", "n")


def frame(spark, x, y=None, w=None, sizes=None, vectors=(Vectors.dense,)):
    """``sizes`` are the partitions' row counts."""
    rows = iter(as_rows(x, y, w, vectors))
    return from_partitions(spark, [list(itertools.islice(rows, n)) for n in sizes or [len(x)]])


def from_csr(spark, x):
    """The rows of a CSR matrix as sparse vectors, in two partitions."""
    rows = [(Vectors.sparse(x.shape[1], *row),) for row in sparse_rows(x)]
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 2), ["features"])
