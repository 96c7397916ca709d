"""Scores a DataFrame inside the JVM, with a stock model that holds our coefficients.

These models are so cheap that sending the rows to Python would cost more than the scoring.
"""

import uuid

from pyspark.ml.wrapper import JavaModel
from pyspark.sql import Column, DataFrame, functions

from flintml.spark.columns import feature_column, quoted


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
    if kind != "vector":
        array = _without_nulls(column.cast("array<double>"), features)
        # Not through pyspark.ml.functions, which in Spark 3.5 needs pandas.
        assert df.sparkSession._jvm is not None
        column = Column(
            df.sparkSession._jvm.org.apache.spark.ml.functions.array_to_vector(array._jc)
        )
    added = f"flintml_{uuid.uuid4().hex}"
    stock._set(**{features_param: added})
    return df.withColumn(added, column), added


def _without_nulls(array: Column, features: str | list[str]) -> Column:
    """Raise on a null, which array_to_vector would silently read as 0."""
    # A search that finds nothing gives null exactly when it met one.
    has_null = functions.array_contains(array, float("-inf")).isNull()
    message = f"The features in {features!r} hold a null. Filter out or impute those rows."
    return functions.when(has_null, functions.raise_error(functions.lit(message))).otherwise(array)
