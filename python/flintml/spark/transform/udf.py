"""Scores a DataFrame in Python workers, with a UDF that sees only the features."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions

from flintml.predictors.base import Predictor
from flintml.spark.backend import backend_of
from flintml.spark.classic.stock_models import without_nulls
from flintml.spark.data.arrow import as_struct
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import feature_column
from flintml.spark.runtime.version_check import checked
from flintml.spark.transform.task import OnGpu, Packing, score_batches

Score = Callable[[Iterator[pa.Array]], Iterator[pa.Array]]


def score_in_python(
    df: DataFrame, features: str | list[str], predictor: Predictor, on_gpu: OnGpu
) -> Column:
    """Each row's outputs, as their ``Packing`` lays them out. A lone NaN may come as null."""
    column, kind = feature_column(df, features)
    column = without_nulls(column, kind, features)
    column = as_struct(column) if kind == "vector" else column
    return score_column(df, column, RowSpec(features, kind=kind), predictor, on_gpu)


def score_column(
    df: DataFrame, column: Column, spec: RowSpec, predictor: Predictor, on_gpu: OnGpu
) -> Column:
    """Do as ``score_in_python``, for arrays or vectors' structs that hold no null."""
    packing = Packing(predictor.outputs)
    make_udf = _arrow_udf if has_arrow_udfs() else _pandas_udf
    sent = backend_of(df.sparkSession).portable(predictor)
    udf = make_udf(lambda batches: score_batches(sent, spec, batches, on_gpu), packing.sql_type)
    scores = udf(column)
    if packing.is_scalar or has_arrow_udfs():
        return scores
    # pandas hands NaN back as null.
    return functions.transform(scores, lambda x: functions.ifnull(x, functions.lit(math.nan)))


def has_arrow_udfs() -> bool:
    """Whether iterator UDFs work without pandas, as they do from Spark 4.1."""
    return hasattr(functions, "arrow_udf")


def _arrow_udf(score: Score, sql_type: str) -> Any:
    # Spark tells the kind of a UDF by its annotations, and shows its name in plans.
    def flintml_score(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return score(batches)

    udf: Any = functions.arrow_udf
    return udf(checked(flintml_score), sql_type)


def _pandas_udf(score: Score, sql_type: str) -> Any:
    import pandas as pd

    def flintml_score(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return (scores.to_pandas() for scores in score(map(_from_pandas, batches)))

    udf: Any = functions.pandas_udf
    return udf(checked(flintml_score), sql_type)


def _from_pandas(batch: Any) -> pa.Array:
    """A Series of arrays, or a struct's DataFrame. Only a dense vector's size is really null."""
    if batch.ndim == 1:
        return pa.array(batch, from_pandas=False)
    fields = [pa.array(batch[name], from_pandas=name == "size") for name in batch]
    fields[1] = fields[1].cast(pa.int32())
    return pa.StructArray.from_arrays(fields, list(batch))
