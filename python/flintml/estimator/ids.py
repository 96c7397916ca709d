"""Ids for rows that have none."""

from pyspark import StorageLevel
from pyspark.sql import DataFrame, functions


def with_new_ids(df: DataFrame, name: str, lasting: bool = False) -> DataFrame:
    """A stored copy with a first column of ids. It has no lineage, so no id can ever move.

    A ``lasting`` one goes to the checkpoint folder, where Spark leaves it, if there is one.
    """
    sc = df.sparkSession.sparkContext
    numbered = df.select(functions.monotonically_increasing_id().alias(name), "*")
    if lasting and sc.getCheckpointDir():
        return numbered.checkpoint()
    if sc._jsc.isLocal() or sc.version.startswith("3."):
        return numbered.localCheckpoint()
    return numbered.localCheckpoint(storageLevel=StorageLevel.MEMORY_AND_DISK_2)
