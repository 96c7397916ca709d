"""Selects features that may have nulls, strings and booleans, and puts base margins after them.

A null becomes NaN, and a string its key, as ``predictors/levels.py`` describes.
"""

import math
from collections.abc import Collection

from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.types import ArrayType, BooleanType, FloatType, NumericType, StringType

from flintml.errors import InvalidDataError
from flintml.predictors.levels import MAX_LEVELS, Levels
from flintml.spark.data.arrow import as_struct
from flintml.spark.data.block_format import Kind
from flintml.spark.data.columns import feature_column, resolve


def string_features(df: DataFrame, features: str | list[str]) -> list[int]:
    """The indices of the features that are string columns."""
    names = [] if isinstance(features, str) else features
    types = (resolve(df, name, "feature")[1].dataType for name in names)
    return [index for index, found in enumerate(types) if isinstance(found, StringType)]


def loose_features(
    df: DataFrame, features: str | list[str], rounded: bool = False
) -> tuple[Column, Kind]:
    """Do as ``feature_column``. With ``rounded``, listed numbers have float32's precision."""
    if isinstance(features, list):
        found = [resolve(df, name, "feature") for name in features]
        kind: Kind = (
            "float" if all(isinstance(f.dataType, FloatType) for _, f in found) else "double"
        )
        columns = []
        for name, (column, field) in zip(features, found, strict=True):
            if isinstance(field.dataType, StringType):
                column = functions.when(column.isNotNull(), _key(column.cast("binary")))
            elif not isinstance(field.dataType, NumericType | BooleanType):
                raise InvalidDataError(
                    f"Feature column {name!r} has the type {field.dataType.simpleString()}. "
                    "Cast it to a number, or to a string if it is a category."
                )
            elif rounded:
                column = column.cast("float")
            columns.append(_or_nan(column, kind))
        return functions.array(*columns), kind
    column, kind = feature_column(df, features)
    if kind == "vector":
        return column, kind
    # A search that finds nothing gives null exactly when it met one. It is quicker than a lambda.
    has_null = functions.array_contains(column, functions.lit(-math.inf).cast(kind)).isNull()
    filled = functions.transform(column, lambda value: _or_nan(value, kind))
    return functions.when(has_null, filled).otherwise(column), kind


def find_levels(df: DataFrame, features: list[str], strings: Collection[int]) -> tuple[Levels, ...]:
    """Read the distinct values of the features with these indices, in one Spark job."""
    values = functions.array(
        *(resolve(df, features[i], "feature")[0].cast("binary") for i in strings)
    )
    distinct = df.select(functions.posexplode(values)).toDF("place", "text").dropna().distinct()
    keyed = distinct.withColumn("key", _key(functions.col("text")))
    found: list[list[tuple]] = [[] for _ in strings]
    for place, text, key in keyed.limit(MAX_LEVELS * len(strings) + 1).collect():
        found[place].append((bytes(text).decode(errors="replace"), key))
    levels = []
    for index, pairs in zip(strings, map(sorted, found), strict=True):
        if len(pairs) > MAX_LEVELS:
            raise InvalidDataError(
                f"Feature column {features[index]!r} has more than {MAX_LEVELS:,} distinct "
                "strings. Merge the rare ones, or leave it out if it is an id."
            )
        levels.append(Levels(index, tuple(p[0] for p in pairs), tuple(p[1] for p in pairs)))
    return tuple(levels)


def count_margins(df: DataFrame, name: str) -> int:
    """How many base margins a row has. For an array or a vector, the first row tells."""
    column, listed = _margins(df, name)
    first = df.select(functions.size(column)).first() if listed else None
    return max(first[0] or 1, 1) if first else 1


def with_margins(df: DataFrame, features: Column, kind: Kind, name: str, count: int) -> Column:
    """Append ``count`` margins, which are NaN if a row lacks them. Vectors become their struct."""
    column, listed = _margins(df, name)
    values = [column]
    if listed:
        values = [functions.when(functions.size(column) == count, column[i]) for i in range(count)]
    elif count > 1:
        values = [functions.lit(None)] * count
    margins = functions.array(*(_or_nan(value, "double") for value in values))
    if kind != "vector":
        return functions.concat(features.cast("array<double>"), margins)
    struct = as_struct(features)
    size, indices = struct["size"], struct["indices"]
    places = functions.array(*(size + i for i in range(count)))
    more = functions.when(size.isNull(), indices).otherwise(functions.concat(indices, places))
    extended = struct.withField("size", size + count).withField("indices", more)
    return extended.withField("values", functions.concat(struct["values"], margins))


def _margins(df: DataFrame, name: str) -> tuple[Column, bool]:
    """The column of base margins, and whether it is an array."""
    column, field = resolve(df, name, "base margin")
    if isinstance(field.dataType, NumericType):
        return column, False
    column, _ = feature_column(df, name, "base margin")
    if isinstance(field.dataType, ArrayType):
        return column, True
    from pyspark.ml.functions import vector_to_array  # Workers are spared pyspark.ml.

    return functions.when(column.isNotNull(), vector_to_array(column)), True


def _key(text: Column) -> Column:
    return functions.shiftright(functions.xxhash64(text), 11)


def _or_nan(column: Column, kind: str) -> Column:
    return functions.coalesce(column.cast(kind), functions.lit(math.nan).cast(kind))
