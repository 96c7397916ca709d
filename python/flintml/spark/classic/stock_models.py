"""Scores a DataFrame inside the JVM, with a stock model that holds our coefficients."""

import uuid

import pyspark
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import Column, DataFrame, functions

from flintml.spark.backend import is_connect
from flintml.spark.data.block_format import Kind
from flintml.spark.data.columns import feature_column, quoted


def score_in_jvm(
    df: DataFrame, stock: JavaModel, features_param: str, features: str | list[str]
) -> DataFrame:
    prepared, added = with_vectors(df, stock, features_param, features)
    scored = stock.transform(prepared)
    return scored.drop(added) if added else scored


def with_vectors(
    df: DataFrame, stock: JavaModel, features_param: str, features: str | list[str]
) -> tuple[DataFrame, str | None]:
    """A frame that ``stock`` can read, and the column that was added and set for that, if any."""
    column, kind = feature_column(df, features)
    if kind == "vector" and features in df.columns and quoted(features)[1:-1].isidentifier():
        return df, None
    return with_features(df, stock, features_param, as_vectors(column, kind, features))


def as_vectors(column: Column, kind: Kind, features: str | list[str]) -> Column:
    if kind == "vector":
        return column
    return to_vector(without_nulls(column.cast("array<double>"), "double", features))


def with_features(
    df: DataFrame, stock: JavaModel, features_param: str, vectors: Column
) -> tuple[DataFrame, str]:
    """Add a column under a new name, and have ``stock`` read it."""
    added = f"flintml_{uuid.uuid4().hex}"
    stock._set(**{features_param: added})
    return df.withColumn(added, vectors), added


def to_vector(array: Column) -> Column:
    if is_connect(array):
        from pyspark.ml.connect.functions import array_to_vector

        return array_to_vector(array)
    # Not through pyspark.ml.functions, which in Spark 3.5 needs pandas.
    jvm = pyspark.SparkContext._jvm
    assert jvm is not None
    return Column(jvm.org.apache.spark.ml.functions.array_to_vector(array._jc))


def without_nulls(column: Column, kind: Kind, features: str | list[str]) -> Column:
    """Raise on a null, which array_to_vector would silently read as 0, and pandas as NaN."""
    has_null = column.isNull()
    if kind != "vector":  # A search that finds nothing gives null exactly when it met one.
        absent = functions.lit(float("-inf")).cast(kind)
        has_null = functions.array_contains(column, absent).isNull()
    message = f"The features in {features!r} hold a null. Filter out or impute those rows."
    return functions.when(has_null, functions.raise_error(functions.lit(message))).otherwise(column)
