"""Frames for the tests of ids and of wide rows."""

from pyspark.ml.linalg import Vectors

from flintml.clustering import DBSCAN

WIDTH = 2**31 - 1


def widest(spark):
    """Forty rows in four clusters."""
    rows = [(i, Vectors.sparse(WIDTH, {WIDTH - 1 - i % 4: 9 + i * i / 1e4})) for i in range(40)]
    return spark.createDataFrame(rows, ["id", "features"])


def write_blobs(spark, path):
    """Three blobs, 100 apart."""
    point = "array(id % 3 * 100 + sin(id), cos(id * id)) as features"
    rows = spark.range(0, 600, 1, 2).selectExpr("sha1(string(id)) as name", "id as row", point)
    rows.write.parquet(str(path))
    return spark.read.parquet(str(path))


def assert_one_label_a_blob(df):
    labelled = DBSCAN(eps=3, idCol="id", num_workers=2).fit(df).transform(df)
    assert labelled.columns == [*df.columns, "prediction"]
    pairs = [(row.row % 3, row.prediction) for row in labelled.collect()]
    assert len(pairs) == 600
    assert len(set(pairs)) == len({label for _, label in pairs}) == 3
