"""Ids for rows that have none."""

from pyspark.sql import DataFrame, functions

from flintml.spark.backend import backend_of


def with_new_ids(df: DataFrame, name: str, lasting: bool = False) -> DataFrame:
    """A stored copy with a first column of ids. It has no lineage, so no id can ever move.

    A ``lasting`` one goes to the checkpoint folder, where Spark leaves it, if there is one.
    """
    numbered = df.select(functions.monotonically_increasing_id().alias(name), "*")
    return backend_of(df.sparkSession).freeze(numbered, lasting)
