"""Scores a DataFrame inside the JVM, with a stock model that holds our coefficients."""

import uuid
from typing import Any

import pyspark
from pyspark.ml.wrapper import JavaModel, JavaParams, JavaWrapper
from pyspark.sql import Column, DataFrame, SparkSession, functions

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
    added = f"flintml_{uuid.uuid4().hex}"
    stock._set(**{features_param: added})
    return df.withColumn(added, as_vectors(column, kind, features)), added


def as_vectors(column: Column, kind: Kind, features: str | list[str]) -> Column:
    if kind == "vector":
        return column
    return to_vector(without_nulls(column.cast("array<double>"), "double", features))


def load_in_jvm(spark: SparkSession, class_name: str, path: str) -> Any:
    """Load a stage by its Scala reader, and wrap it in its Python class."""
    reader = getattr(spark._jvm, class_name).read().session(spark._jsparkSession)
    return JavaParams._from_java(reader.load(path))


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


def new_java_object(class_name: str, *arguments: Any) -> Any:
    """Call a constructor in the driver's JVM. Vectors and matrices become MLlib's."""
    return JavaWrapper._new_java_obj(class_name, *arguments)


def with_params_in_jvm(model: JavaModel) -> JavaModel:
    """Hand a stock model's params to its Java object, which pyspark does only in ``transform``."""
    model._transfer_params_to_java()
    return model


def stock_estimator(stock_class: Any, jvm_name: str, uid: str) -> Any:
    """A stock estimator under this uid, so that params made for that uid address its model."""
    stock = stock_class()._resetUid(uid)
    stock._java_obj = new_java_object(jvm_name, uid)
    return stock
