"""The rows that a job put out, kept on the executors."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.errors import FlintError
from flintml.formats.batches import read_stream
from flintml.spark.connect import tables
from flintml.spark.connect.server import Server
from flintml.spark.data.records import unpack_batches
from flintml.spark.encryption import encrypts_disks
from flintml.spark.runtime import results
from flintml.spark.runtime.version_check import checked


@dataclass(frozen=True)
class RecordTable:
    """A stored table of records, and the number of ranks that made them."""

    table: DataFrame
    ranks: int


def keep(records: DataFrame, ranks: int) -> RecordTable:
    """Store a stage's records after a shuffle, without which a reader is a barrier stage too."""
    dealt = tables.deal(records, records["part"], ranks).sortWithinPartitions("place")
    return RecordTable(_on_executors(dealt), ranks)


def materialize(df: DataFrame) -> DataFrame:
    """A copy in the checkpoint folder, or else on two executors."""
    return df.checkpoint() if _wants_folder(df.sparkSession) else _on_executors(df)


def can_checkpoint(spark: SparkSession) -> bool:
    """Whether both client and server can cut a frame's lineage, as from Spark 4.0."""
    return hasattr(type(spark.range(0)), "localCheckpoint") and not spark.version.startswith("3.")


def no_storage() -> FlintError:
    """The error for a job that stores rows, on a server that refuses to."""
    return FlintError(
        "Neighbor searches, DBSCAN and UMAP keep rows on the executors, but this server refuses "
        "to cache a DataFrame. Use compute that allows it."
    )


def _wants_folder(spark: SparkSession) -> bool:
    server = Server(spark)
    has_folder = not server.local and "spark.checkpoint.dir" in server.settings
    # Spark encrypts nothing there.
    return has_folder and not encrypts_disks(server.settings.get) and can_checkpoint(spark)


def _on_executors(df: DataFrame) -> DataFrame:
    """A stored copy. Before Spark 4.0 it is only cached, and so keeps its lineage."""
    level = None if Server(df.sparkSession).local else StorageLevel.MEMORY_AND_DISK_2
    if can_checkpoint(df.sparkSession):
        return df.localCheckpoint(storageLevel=level)
    table, release = tables.cache(df, level)
    if table is df:
        raise no_storage()
    # Every frame that is made from this one refers to its plan.
    weakref.finalize(table._plan, release).atexit = False
    table.count()
    return table


class StoredTable:
    """A job's ``StoredRows`` under Spark Connect."""

    def __init__(
        self, spark: SparkSession, rows: RecordTable, remake: Callable[[], "StoredTable"]
    ) -> None:
        self.spark = spark
        self.rows = rows
        self._remake = remake

    def frame(self, schema: StructType) -> DataFrame:
        unpack = checked(unpack_batches(schema.names))
        frame = tables.spaced(self.rows.table).mapInArrow(unpack, schema)
        return frame.checkpoint() if _wants_folder(self.spark) else frame

    def batches(self) -> Iterator[pa.RecordBatch]:
        setting = Server(self.spark).settings.get
        return map(read_stream, results.fetch(self.rows.table, tables.position(), setting))

    def recompute_if_lost(self, error: Exception) -> bool:
        if "Checkpoint block" not in f"{error} {error.__cause__}":
            return False
        try:  # The error names an RDD, whose number Connect does not tell.
            self.rows.table.count()
        except Exception:
            self.rows = self._remake().rows
            return True
        return False

    def release(self) -> None:
        """Let go of the rows. The server drops them once no frame refers to them."""
        self.rows = RecordTable(self.rows.table.sparkSession.createDataFrame([], tables.SCHEMA), 1)
