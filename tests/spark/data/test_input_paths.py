"""Both routes bring every value to the ranks, once, and refuse the same rows."""

from unittest import mock

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from flintml.errors import InvalidDataError
from flintml.spark.classic import jar
from tests.support.frames import frame, from_partitions, sample, sparse
from tests.support.jobs import count_rows, gather_rows, run


def in_order(rows):
    return rows[np.lexsort(rows.T)]


@pytest.mark.parametrize("cached", [False, True])
def test_values_arrive_bit_for_bit_across_many_blocks(spark, route, cached):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 300)) * (rng.random((1500, 300)) < 0.9)
    x[7] = 0
    y = np.arange(1500.0)
    df = frame(spark, x, y, vectors=(Vectors.dense, Vectors.dense, sparse))
    rows, report = run(df.cache() if cached else df, gather_rows, label="label")
    df.unpersist()
    assert report.route == route
    np.testing.assert_array_equal(in_order(rows), np.c_[x, y])


def test_arrays_arrive_in_their_own_precision(spark, route):
    def dtypes(shard, comm):
        return {block.x.dtype.name for block in shard.blocks()}

    df = spark.range(40_000).select(F.array(F.col("id") / 7, "id").alias("features"), "id")
    ids = np.arange(40_000)
    rows, _ = run(df, gather_rows, label="id")
    np.testing.assert_array_equal(in_order(rows), np.c_[ids / 7, ids, ids])
    floats = df.withColumn("features", F.col("features").cast("array<float>"))
    assert (run(df, dtypes)[0], run(floats, dtypes)[0]) == ({"float64"}, {"float32"})


def test_sparse_stays_sparse(spark, route):
    rows = [(Vectors.sparse(2**30, [i, 2**29], [1, 2]), 0.0, 1.0) for i in range(500)]
    stored, _ = run(
        from_partitions(spark, [rows]), lambda shard, _: [b.x.nnz for b in shard.blocks()]
    )
    assert sum(stored) == 1000


@pytest.mark.parametrize(("partitions", "ranks"), [(3, 3), (8, 4), (8, 2), (1, 3)])
def test_the_input_is_read_once_and_no_copy_is_left(spark, route, partitions, ranks):
    sc = spark.sparkContext
    reads, kept = sc.accumulator(0), len(sc._jsc.getPersistentRDDs())

    @F.udf("double")
    def counted(number):
        reads.add(1)
        return float(number)

    df = spark.range(0, 80, 1, partitions).select(counted("id").alias("a"))
    rows, report = run(df, count_rows, ["a"], num_workers=ranks)
    assert (rows, reads.value, report.ranks) == (80, 80, ranks)
    assert len(sc._jsc.getPersistentRDDs()) == kept


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ((None, 1.0), "Features column 'x' holds a null"),
        (([1.0, None], 1.0), "'x', at index 1, holds a null"),
        (([1.0, 2.0], None), "Label column 'y' holds a null"),
        (([1.0], 1.0), "rows of size [12] and of size [12]"),
        (([], 1.0), "a row of size 0"),
        (([1e200, 1.0], 1.0), "at index 0, holds 1e\\+200.*Rescale"),
    ],
)
def test_bad_rows(spark, route, row, complaint):
    df = from_partitions(spark, [[([1.0, 2.0], 0.0), row]], "x array<double>, y double")
    with pytest.raises(InvalidDataError, match=complaint):
        run(df, count_rows, "x", "y")


def test_a_missing_jar_is_a_warning_with_the_remedy(spark, monkeypatch, tmp_path):
    monkeypatch.setattr(jar, "JAR", tmp_path / "flintml.jar")
    monkeypatch.setattr(jar, "_attached", {})
    with pytest.warns(UserWarning, match="slower DataFrame route.*Install a JDK"):
        assert run(frame(spark, *sample()), count_rows)[0] == 60


def test_a_jar_that_does_not_load_falls_back_too(spark, monkeypatch, tmp_path):
    (tmp_path / "flintml.jar").write_text("not a jar")
    monkeypatch.setattr(jar, "JAR", tmp_path / "flintml.jar")
    monkeypatch.setattr(jar, "_attached", {})
    with pytest.warns(UserWarning, match="slower DataFrame route.*could not load"):
        assert run(frame(spark, *sample()), count_rows)[0] == 60


def test_a_stream_is_refused(spark):
    with pytest.raises(InvalidDataError, match="streaming"):
        run(spark.readStream.format("rate").load(), count_rows, ["value"])


def test_another_versions_jar_is_not_mixed_with_ours(spark, monkeypatch, tmp_path):
    jar.why_unavailable(spark)
    (tmp_path / "flintml.jar").write_bytes(jar.JAR.read_bytes() + b"newer")
    monkeypatch.setattr(jar, "JAR", tmp_path / "flintml.jar")
    monkeypatch.setattr(jar, "_class_loader", mock.Mock())
    assert "another version's" in jar._attach(spark)
