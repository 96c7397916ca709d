"""Turns a column of scores into a model's output columns, with MLlib's metadata."""

import math
import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql import Column, DataFrame, functions

from flintml.estimator.params import FlintParams
from flintml.spark.classic.stock_models import to_vector

# By param: an output column, and its "ml_attr" metadata.
Outputs = dict[str, tuple[Column, dict[str, Any]]]


def with_outputs(
    dataset: DataFrame, model: FlintParams, scores: Column, outputs: Callable[[Column], Outputs]
) -> DataFrame:
    """Those that the model has a name for."""
    # In a column of their own, so that Spark computes them once for all outputs.
    added = f"flintml_{uuid.uuid4().hex}"
    scored = dataset.withColumn(added, scores)
    for param, (column, attribute) in outputs(functions.col(added)).items():
        if name := model._get(param):
            # As in MLlib, it replaces a column whose name differs only in its letter case.
            scored = scored.withColumn(name, column.alias(name, metadata={"ml_attr": attribute}))
    return scored.drop(added)


def class_outputs(scores: Column, classes: int) -> Outputs:
    """``scores`` are the class, the raw predictions and the probabilities."""
    raw, probability = (functions.slice(scores, 2 + n, classes) for n in (0, classes))
    return {
        "rawPredictionCol": (to_vector(raw), {"num_attrs": classes}),
        "probabilityCol": (to_vector(probability), {"num_attrs": classes}),
        "predictionCol": (element(scores, 0), {"type": "nominal", "num_vals": classes}),
    }


def element(array: Column, index: int) -> Column:
    """Marked as never null, as MLlib's outputs are."""
    return functions.coalesce(array[index], functions.lit(math.nan))
