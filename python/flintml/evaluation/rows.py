"""Selects and checks the columns that an evaluator reads."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import NumericType

from flintml.errors import InvalidDataError
from flintml.spark.classic.stock_models import as_vectors
from flintml.spark.connect.tables import cache
from flintml.spark.data.columns import feature_column, numeric, resolve


@dataclass(frozen=True)
class ScoredRows:
    """A frame of the doubles "output", "label" and "weight", and the integer "fault".

    A row's fault is null, or its place in ``faults``. Tasks report it and do not raise it, so Spark
    retries nothing.
    """

    frame: DataFrame
    faults: list[str]

    def check(self, fault: int | None) -> None:
        if fault is not None:
            raise InvalidDataError(self.faults[fault])


def weight_column(evaluator: Any) -> str:
    return evaluator.getWeightCol() if evaluator.isDefined("weightCol") else ""


def predictions(df: DataFrame, evaluator: Any) -> ScoredRows:
    """Rows whose output is the prediction."""
    name = evaluator.getPredictionCol()
    return _select(df, evaluator, name, numeric(df, name, "prediction")[0], "double(given)", {})


def scores(df: DataFrame, evaluator: Any) -> ScoredRows:
    """Rows whose output is the score for the class 1."""
    name = evaluator.getRawPredictionCol()
    column, field = resolve(df, name, "raw prediction")
    if isinstance(field.dataType, NumericType):
        return _select(df, evaluator, name, column, "double(given)", {})
    size = field.metadata.get("ml_attr", {}).get("num_attrs", 2)
    message = f"Column {name!r} must hold numbers, or vectors with a score for each of two classes."
    if not isinstance(field.dataType, VectorUDT) or size != 2:
        found = f"vectors of {size}" if size != 2 else field.dataType.simpleString()
        raise InvalidDataError(f"{message} It holds {found}.")
    faults = {f"{_SIZE} < 2": message}
    return _select(df, evaluator, name, functions.unwrap_udt(column), _element("1"), faults)


def label_probabilities(df: DataFrame, evaluator: Any) -> ScoredRows:
    """Rows whose output is the probability of their label."""
    name = evaluator.getProbabilityCol()
    vectors = functions.unwrap_udt(as_vectors(*feature_column(df, name, "probability"), name))
    faults = {
        f"label < 0 OR label >= {_SIZE} OR label != rint(label)": (
            f"Column {evaluator.getLabelCol()!r} holds a label that {name!r} has no probability "
            "for. Labels must be whole numbers from 0, and below the number of classes."
        )
    }
    return _select(df, evaluator, name, vectors, _element("try_cast(label AS int)"), faults)


def clustered(df: DataFrame, evaluator: Any) -> DataFrame:
    """A frame of "features", "prediction" and "weight"."""
    name = evaluator.getFeaturesCol()
    return df.select(
        as_vectors(*feature_column(df, name), name).alias("features"),
        numeric(df, evaluator.getPredictionCol(), "prediction")[0].alias("prediction"),
        _weights(df, evaluator),
    )


@contextlib.contextmanager
def cached(df: DataFrame) -> Iterator[DataFrame]:
    """Store a frame on the executors as it is first read, and release it afterwards."""
    frame, release = cache(df)
    try:
        yield frame
    finally:
        release()


def _select(
    df: DataFrame, evaluator: Any, name: str, given: Column, output: str, faults: dict[str, str]
) -> ScoredRows:
    """``output`` and the keys of ``faults`` are SQL, in which the column ``name`` is "given"."""
    label = evaluator.getLabelCol()
    faults = {
        "given IS NULL": f"Column {name!r} holds a null. Filter out those rows.",
        "label IS NULL": f"Label column {label!r} holds a null. Filter out those rows.",
        "weight IS NULL OR weight < 0 OR weight >= double('inf')": (  # NaN is above infinity.
            f"Weight column {weight_column(evaluator)!r} is null, negative or not finite in some "
            "rows. Filter out those rows, or leave weightCol unset to weight rows equally."
        ),
        **faults,
    }
    cases = " ".join(f"WHEN {test} THEN {place}" for place, test in enumerate(faults))
    labels = numeric(df, label, "label")[0].cast("double").alias("label")
    named = df.select(given.alias("given"), labels, _weights(df, evaluator))
    frame = named.selectExpr(f"{output} AS output", "label", "weight", f"CASE {cases} END AS fault")
    return ScoredRows(frame, list(faults.values()))


def _weights(df: DataFrame, evaluator: Any) -> Column:
    name = weight_column(evaluator)
    column = numeric(df, name, "weight")[0].cast("double") if name else functions.lit(1.0)
    return column.alias("weight")


_SIZE = "if(given.type = 1, size(given.values), given.size)"


def _element(index: str) -> str:
    """SQL for one value of the dense or sparse vector "given"."""
    place = f"if(given.type = 1, {index}, int(array_position(given.indices, {index})) - 1)"
    return f"coalesce(get(given.values, {place}), 0d)"
