"""Scores a DataFrame inside the JVM, with a stock model that holds our coefficients.

These models are so cheap that sending the rows to Python would cost more than the scoring.
"""

import uuid

from pyspark.ml.functions import array_to_vector
from pyspark.ml.wrapper import JavaModel
from pyspark.sql import Column, DataFrame, functions

from flintml.spark.columns import feature_column, quoted


def score_in_jvm(
    df: DataFrame, stock: JavaModel, features_param: str, features: str | list[str]
) -> DataFrame:
    column, kind = feature_column(df, features)
    if kind == "vector" and features in df.columns and quoted(features)[1:-1].isidentifier():
        return stock.transform(df)
    if kind != "vector":
        column = array_to_vector(_without_nulls(column.cast("array<double>"), features))
    spare = f"flintml_{uuid.uuid4().hex}"
    return stock._set(**{features_param: spare}).transform(df.withColumn(spare, column)).drop(spare)


def _without_nulls(array: Column, features: str | list[str]) -> Column:
    """Raise on a null, which array_to_vector would silently read as 0."""
    # A search that finds nothing gives null exactly when it met one.
    has_null = functions.array_contains(array, float("-inf")).isNull()
    message = f"The features in {features!r} hold a null. Filter out or impute those rows."
    return functions.when(has_null, functions.raise_error(functions.lit(message))).otherwise(array)
