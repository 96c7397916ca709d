"""What rows may hold, how columns are named, and what a bad row does."""

import re

import numpy as np
import pytest
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from flintml.errors import InvalidDataError
from tests.support.catalog import BOOSTED, NEIGHBORS
from tests.support.frames import as_rows, frame, from_partitions, sample, sparse

GOOD = Vectors.dense(1, 2, 3, 4)


def with_last_row(spark, row):
    rows = as_rows(*sample())
    return from_partitions(spark, [rows[:20], rows[20:40], [*rows[40:], row]])


def scalars(df, kind="double"):
    """One column per feature."""
    array = vector_to_array("features")
    return df.select(*(array[i].cast(kind).alias(name) for i, name in enumerate("abcd")), "label")


@pytest.mark.parametrize(
    ("vector", "complaint"),
    [
        (Vectors.dense(1, np.nan, 3, 4), "'features', at index 1, holds NaN"),
        (Vectors.sparse(4, [3], [-np.inf]), "'features', at index 3, holds an infinite value"),
        (None, "'features' holds a null"),
        (Vectors.dense(1, 2, 3), "'features' holds rows of size 4 and of size 3"),
    ],
    ids=["nan", "infinity", "null", "size"],
)
@pytest.mark.shared_code
@pytest.mark.first_case
def test_a_bad_vector_on_the_last_rank(spark, entry, vector, complaint):
    rank = "[012]" if entry in NEIGHBORS else 2  # They read a stored copy.
    with pytest.raises(InvalidDataError, match=f"{re.escape(complaint)}.*rank {rank}"):
        entry.fit(with_last_row(spark, (vector, 1.0, 1.0)), num_workers=3)


@pytest.mark.shared_code
def test_a_null_array_element(spark, entry):
    rows = [[([1.0, 2.0], 0.0)], [([3.0, 1.0], 1.0), ([1.0, None], 0.0)]]
    with pytest.raises(InvalidDataError, match="'features', at index 1, holds a null"):
        entry.fit(from_partitions(spark, rows, "features array<double>, label double"))


@pytest.mark.shared_code
def test_ranks_that_disagree_on_the_size(spark, entry):
    parts = [as_rows(*sample(num_features=4)), as_rows(*sample(num_features=5))]
    with pytest.raises(InvalidDataError, match="rows of size 4 and of size 5"):
        entry.fit(from_partitions(spark, parts), num_workers=2)


@pytest.mark.takes("labelCol")
@pytest.mark.parametrize(("label", "what"), [(None, "a null"), (np.nan, "NaN")])
@pytest.mark.shared_code
@pytest.mark.first_case
def test_a_bad_label(spark, entry, label, what):
    with pytest.raises(InvalidDataError, match=f"Label column 'label' holds {what}"):
        entry.fit(with_last_row(spark, (GOOD, label, 1.0)))


@pytest.mark.takes("weightCol")
@pytest.mark.parametrize(("weight", "what"), [(-1.0, "the negative weight -1"), (None, "a null")])
@pytest.mark.shared_code
@pytest.mark.first_case
def test_a_bad_weight(spark, entry, weight, what):
    with pytest.raises(InvalidDataError, match=f"Weight column 'w' holds {what}"):
        entry.fit(with_last_row(spark, (GOOD, 1.0, weight)), weightCol="w")


@pytest.mark.takes("weightCol")
def test_rows_of_weight_zero_count_for_nothing(spark, entry, model):
    label = 1.0 if entry.kind._binary_labels else 7.0
    outlier = with_last_row(spark, (Vectors.dense(900, 0, 0, 0), label, 0.0))
    entry.assert_same(entry.fit(outlier, weightCol="w"), model)


@pytest.mark.runtime
def test_only_rows_of_weight_zero(entry, df):
    with pytest.raises(InvalidDataError, match="no rows with a positive weight in 'w'"):
        entry.fit(df.withColumn("w", F.lit(0)), weightCol="w")


def test_sparse_vectors_give_the_dense_model(spark, entry, model):
    entry.assert_same(entry.fit(frame(spark, *sample(), sizes=[25, 35], vectors=[sparse])), model)


@pytest.mark.costly
@pytest.mark.shared_code
def test_sparse_vectors_among_dense_ones(spark, entry, model, route):
    vectors = sparse, Vectors.dense
    fitted = entry.fit(frame(spark, *sample(), sizes=[25, 35], vectors=vectors))
    entry.assert_same(fitted, model)
    assert fitted.fit_report.route == route


@pytest.mark.costly
@pytest.mark.parametrize("kind", ["float", "int", "long", "double", "decimal(9,2)"])
@pytest.mark.shared_code
@pytest.mark.first_case
def test_any_numeric_type_gives_the_same_model(entry, df, model, kind):
    columns = scalars(df, kind).withColumn("label", F.col("label").cast(kind))
    arrays = columns.select(F.array(*"abcd").alias("features"), "label")
    for data, features in ((columns, list("abcd")), (arrays, "features")):
        fitted = entry.fit(data, features)
        entry.assert_same(fitted, model)
        if entry.output != "distances":
            assert fitted.transform(data).columns[: len(data.columns)] == data.columns
    np.testing.assert_allclose(entry.outputs(fitted, arrays), entry.outputs(model, df), 1e-8, 1e-8)


@pytest.mark.costly
def test_several_columns_are_scored_like_a_vector(entry, df, model):
    columns = scalars(df)
    fitted = entry.fit(columns, list("abcd"))
    np.testing.assert_allclose(entry.outputs(fitted, columns), entry.outputs(model, df), 1e-8, 1e-8)
    if entry in BOOSTED:  # To them, a null is a missing value.
        return
    with pytest.raises(Exception, match=r"holds? a null"):
        entry.outputs(fitted, columns.withColumn("c", F.lit(None).cast("double")))


@pytest.mark.shared_code
@pytest.mark.mllib
def test_float32_inputs_rounds_only_when_asked(spark, entry):
    x, y = sample()
    x = x + np.sin(x)
    exact, rounded = frame(spark, x, y), frame(spark, x.astype(np.float32), y)
    asked = entry.fit(exact, float32_inputs=True)
    entry.assert_same(asked, entry.fit(rounded), tolerance=1e-12)
    assert np.abs(entry.numbers(asked) - entry.numbers(entry.fit(exact))).max() > 1e-11


@pytest.mark.costly
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("a.b", "`a.b`"),
        ("my column", "my column"),
        ("a.b", "a.b"),
        ("back`tick", "`back``tick`"),
        ("größe'; --", "größe'; --"),
        ("Mixed", "mIXED"),
    ],
)
@pytest.mark.shared_code
@pytest.mark.first_case
def test_odd_column_names(entry, df, model, name, written):
    renamed = df.toDF(name, "label", "w")
    fitted = entry.fit(renamed, written)
    entry.assert_same(fitted, model)
    np.testing.assert_allclose(entry.outputs(fitted, renamed), entry.outputs(model, df), 1e-8, 1e-8)


@pytest.mark.costly
@pytest.mark.shared_code
def test_nested_fields(entry, df, model):
    nested = df.select(F.struct("features", "label").alias("row"))
    label = {"labelCol": "row.label"} if entry.takes("labelCol") else {}
    fitted = entry.fit(nested, "row.features", **label)
    entry.assert_same(fitted, model)
    np.testing.assert_allclose(entry.outputs(fitted, nested), entry.outputs(model, df), 1e-8, 1e-8)


def test_a_wrong_column_is_named(entry, df):
    with pytest.raises(InvalidDataError, match=r"column 'featurs'.* such as 'features'"):
        entry.fit(df, "featurs")
    with pytest.raises(InvalidDataError, match="'features' has the type string"):
        entry.fit(df.withColumn("features", F.lit("1,2")))
    with pytest.raises(InvalidDataError, match="ambiguous"):
        entry.fit(df.select("features", F.col("w").alias("features"), "label"))


@pytest.mark.costly
@pytest.mark.shared_code
def test_a_bad_value_in_an_assembled_vector_is_named_by_its_column(entry, df):
    columns = scalars(df).withColumn("c", F.lit(np.inf))
    assembled = VectorAssembler(inputCols=list("abcd"), outputCol="features").transform(columns)
    with pytest.raises(InvalidDataError, match="Feature 'c', at index 2 of the column 'features'"):
        entry.fit(assembled)


@pytest.mark.runtime
@pytest.mark.parametrize("fault", ["assembler", "shuffled", "udf"])
def test_an_error_upstream_opens_with_its_cause(entry, df, fault):
    columns = scalars(df).withColumn("c", F.when(F.col("a") > 0, F.col("c")))
    broken = VectorAssembler(inputCols=list("abcd"), outputCol="features").transform(columns)
    cause = "Encountered null while assembling a row"
    if fault == "shuffled":
        broken = broken.repartition(2)
    elif fault == "udf":
        broken = df.withColumn("label", F.udf(lambda label: {}["colour"], "double")("label"))
        cause = "KeyError: 'colour'"
    with pytest.raises((Py4JJavaError, PySparkException)) as raised:  # as from MLlib
        entry.fit(broken)
    assert cause in str(raised.value).splitlines()[0]
