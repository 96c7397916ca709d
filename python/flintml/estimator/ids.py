"""Ids that stay with their rows, from a job that reads a frame to a join that reads it again."""

from collections.abc import Callable

from pyspark.sql import DataFrame, functions

from flintml.errors import FlintError
from flintml.spark.backend import backend_of
from flintml.spark.data.columns import id_column, resolve


def with_new_ids(df: DataFrame, name: str) -> DataFrame:
    """A stored copy of the frame, with a first column of ids."""
    backend = backend_of(df.sparkSession)
    if not backend.cuts_lineage:
        raise FlintError(
            "Before Spark 4.0, Connect cannot store rows so that new ids stay with them. "
            "Set idCol to a column of unique integers or strings."
        )
    return backend.materialize(df.select(functions.monotonically_increasing_id().alias(name), "*"))


def with_fixed_ids(df: DataFrame, name: str) -> DataFrame:
    """A frame in which each id stays with its row: this one if it does, or else a stored copy.

    Generated ids follow the rows' order, which even the choice of columns to read can change.
    """
    id_column(df, name)  # A wrong column is an error before the cost of a copy.
    backend = backend_of(df.sparkSession)
    return df if backend.is_repeatable(df, resolve(df, name, "id")[0]) else backend.materialize(df)


class KeptFrame:
    """A model's frame with ids, which is made again from its source if the copy is lost."""

    def __init__(self, source: DataFrame, make: Callable[[DataFrame], DataFrame]) -> None:
        self.source = source
        self._make = make
        self._frame = make(source)

    def get(self) -> DataFrame:
        if self._frame is not self.source and _is_lost(self._frame):
            self._frame = self._make(self.source)
        return self._frame


def _is_lost(copy: DataFrame) -> bool:
    if backend_of(copy.sparkSession).local:
        return False
    try:
        copy.limit(1).count()  # It reads the first row of every partition.
    except Exception as error:
        if "Checkpoint block" in str(error):
            return True
        raise
    return False
