"""The model does not depend on how the rows are split, or on what made them."""

import numpy as np
import pytest
from pyspark.sql import functions as F

from flintml.errors import InvalidDataError
from flintml.spark.backend import is_connect
from tests.support.catalog import NEIGHBORS
from tests.support.frames import SCHEMA, frame, from_partitions, sample


@pytest.mark.costly
def test_empty_partitions_are_reported_and_change_nothing(spark, entry):
    x, y = sample(rows=6, num_features=2)
    expected = entry.fit(frame(spark, x, y))
    for sizes, empty in (([3, 0, 3, 0], [1, 3]), ([0, 3, 0, 3], [0, 2])):
        model = entry.fit(frame(spark, x, y, sizes=sizes), num_workers=4)
        entry.assert_same(model, expected)
        rows, reported = model.fit_report.rows_per_rank, model.fit_report.empty_partitions
        if entry in NEIGHBORS:  # Spark deals out the partitions of a stored copy in any order.
            assert sum(rows) == entry.reads * 6
            assert reported == [rank for rank in range(4) if rows[rank] == 0]
        else:
            assert (rows, reported) == (sizes, empty)


@pytest.mark.shared_code
def test_no_rows_is_one_clear_error(spark, entry, df):
    empties = from_partitions(spark, [[]] * 4), df.limit(0), spark.createDataFrame([], SCHEMA)
    for empty in empties:
        with pytest.raises(InvalidDataError, match="no rows"):
            entry.fit(empty)
    assert is_connect(spark) or not list(spark.sparkContext.statusTracker().getActiveStageIds())


def test_rows_sorted_by_label(spark, entry, model):
    """With 2 classes a rank sees one label. With 4, each rank lacks some."""

    def fit_sorted(x, y):
        order = y.argsort()
        return entry.fit(frame(spark, x[order], y[order], sizes=[15, 45]), num_workers=2)

    entry.assert_same(fit_sorted(*sample()), model)
    if getattr(entry.kind, "_class_labels", False) and not entry.kind._binary_labels:
        four = sample(classes=4)
        entry.assert_same(fit_sorted(*four), entry.fit(frame(spark, *four)))


SOURCES = {
    "union": lambda df: df.where("label = 0").union(df.where("label = 1")),
    "coalesce": lambda df: df.repartition(7).coalesce(3),
    "limit": lambda df: df.limit(40),
    "sample": lambda df: df.sample(0.7, seed=1),
    "join": lambda df: df.join(df.select("label").distinct().hint("merge"), "label"),
    "udf": lambda df: df.withColumn("label", F.udf(lambda y: 1 - y, "double")("label")),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.runtime
def test_input_needs_no_repartition(spark, entry, df, source):
    made = SOURCES[source](df).select(*SCHEMA.names)
    entry.assert_same(entry.fit(made), entry.fit(from_partitions(spark, [made.collect()])))


@pytest.mark.parametrize("ranks", [3, 2, 4])
@pytest.mark.first_case
def test_any_number_of_ranks(entry, df, model, ranks):
    spread = entry.fit(df, num_workers=ranks)
    entry.assert_same(spread, model)
    assert spread.fit_report.ranks == ranks
    assert sum(spread.fit_report.rows_per_rank) == entry.reads * 60


@pytest.mark.runtime
@pytest.mark.classic
def test_thousands_of_tiny_partitions(spark, entry):
    def numbers(partitions):
        features = F.array(F.sin("id"), F.cos(F.col("id") * 3)).alias("features")
        return spark.range(0, 3000, 1, partitions).select(features, F.expr("id % 2 as label"))

    entry.assert_same(entry.fit(numbers(2000)), entry.fit(numbers(1)))


@pytest.mark.costly
@pytest.mark.shared_code
def test_nearly_all_rows_in_one_partition(spark, entry):
    x, y = sample(rows=300)
    skewed = entry.fit(frame(spark, x, y, sizes=[1, 297, 1, 1]))
    entry.assert_same(skewed, entry.fit(frame(spark, x, y)))


@pytest.mark.costly
def test_the_same_layout_gives_the_same_bits(entry, df):
    first, second = (entry.numbers(entry.fit(df, num_workers=3)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
