"""Small DataFrames whose rows lie exactly where a test wants them."""

import itertools

import numpy as np
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql.types import DoubleType, StructType

SCHEMA = StructType().add("features", VectorUDT()).add("label", DoubleType()).add("w", DoubleType())


def sample(rows=60, width=4, classes=2):
    """Features that are whole numbers, many of them 0, with noisy class labels."""
    rng = np.random.default_rng(0)
    x = rng.integers(-9, 10, (rows, width)) * (rng.random((rows, width)) < 0.7)
    signal = x @ rng.normal(size=width) + 8 * rng.normal(size=rows)
    return x.astype(float), (signal.argsort().argsort() * classes // rows).astype(float)


def sparse(row):
    return Vectors.sparse(len(row), np.flatnonzero(row), row[row != 0])


def as_rows(x, y=None, w=None, vectors=(Vectors.dense,)):
    """Rows for SCHEMA. The makers in ``vectors`` take turns."""
    y, w = (np.ones(len(x)) if column is None else column for column in (y, w))
    makers = itertools.cycle(vectors)
    return [(next(makers)(row), float(a), float(b)) for row, a, b in zip(x, y, w, strict=True)]


def from_partitions(spark, partitions, schema=SCHEMA):
    rdd = spark.sparkContext.parallelize(partitions, len(partitions))
    return spark.createDataFrame(rdd.flatMap(list), schema)


def frame(spark, x, y=None, w=None, sizes=None, vectors=(Vectors.dense,)):
    """``sizes`` are the partitions' row counts."""
    rows = iter(as_rows(x, y, w, vectors))
    return from_partitions(spark, [list(itertools.islice(rows, n)) for n in sizes or [len(x)]])
