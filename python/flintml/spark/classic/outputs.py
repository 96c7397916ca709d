"""The records of a classic stage of ranks: notes for the driver, and rows that are stored."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from py4j.java_gateway import JavaObject
from py4j.protocol import Py4JError
from pyspark import RDD, SparkContext
from pyspark.serializers import CPickleSerializer
from pyspark.sql import DataFrame, SparkSession, functions
from pyspark.sql.types import StructType

from flintml.formats.batches import read_stream
from flintml.spark.data.records import BATCH, NOTE, is_kind, read_notes, unpack_batches
from flintml.spark.encryption import encrypts_disks
from flintml.spark.runtime import results
from flintml.spark.runtime.version_check import checked

Task = Callable[[Iterable[bytes]], Iterable[bytes]]


class Output:
    """The output of a stage whose job has only a result, which is collected."""

    rows: JavaObject | None = None

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        # A step that sees each record as it comes, before any is stored.
        self.filter_records: Callable[[JavaObject], JavaObject] = lambda records: records

    def stage(self, blocks: RDD, task: Task, barrier: bool) -> JavaObject:
        """The JavaRDD of the tasks' records."""
        task = checked(task)
        stage = blocks.barrier().mapPartitions(task) if barrier else blocks.mapPartitions(task)
        stage._bypass_serializer = True  # type: ignore[attr-defined]
        return self.filter_records(stage._jrdd)

    def collect(self, records: JavaObject) -> dict[str, Any]:
        """Run the stage, and return its notes."""
        return dict(RDD(records, self.spark.sparkContext, CPickleSerializer()).collect())

    def discard(self) -> None:
        """Release what a failed attempt stored."""


class RowOutput(Output):
    """The output of a stage whose records are stored as the ranks make them."""

    def stage(self, blocks: RDD, task: Task, barrier: bool) -> JavaObject:
        # Whatever reads a barrier RDD is a barrier stage, even once its lineage is cut. So the
        # stored RDD is a plain one, and a step after it asks for the barrier.
        self.rows = super().stage(blocks, task, barrier=False)
        rdd = self.rows.rdd().localCheckpoint()
        _replicate(self.spark.sparkContext, rdd)
        if not barrier:
            return self.rows
        assert self.spark._jvm is not None
        identity = getattr(self.spark._jvm.scala.Predef, "$conforms")()
        return rdd.barrier().mapPartitions(identity, False, self.rows.classTag()).toJavaRDD()

    def collect(self, records: JavaObject) -> dict[str, Any]:
        notes = as_frame(self.spark, records).where(is_kind(NOTE)).collect()
        return read_notes(row[0] for row in notes)

    def discard(self) -> None:
        if self.rows is not None:
            release(self.spark, self.rows.id())


class StoredRdd:
    """A job's rows, a partition for each rank. They go when nothing refers to them any more."""

    def __init__(
        self, spark: SparkSession, records: JavaObject, remake: Callable[[], "StoredRdd"]
    ) -> None:
        self.spark = spark
        self.records = records
        self._remake = remake

    def frame(self, schema: StructType) -> DataFrame:
        """The batches as a frame that outlives an executor. The schema must be theirs."""
        table = as_frame(self.spark, self.records).where(is_kind(BATCH))
        frame = table.mapInArrow(checked(unpack_batches(schema.names)), schema)
        return frame.checkpoint() if _wants_folder(self.spark.sparkContext) else frame

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Bring the batches to the driver, in rank order."""
        return map(read_stream, fetch_records(self.spark, self.records, BATCH))

    def recompute_if_lost(self, error: Exception) -> bool:
        """Run the job again, if the error says that some of these rows went with their executor."""
        lost = f"Checkpoint block rdd_{self.records.id()}_" in f"{error} {error.__cause__}"
        if lost:
            self.release()
            self.records = self._remake().records
        return lost

    def release(self) -> None:
        release(self.spark, self.records.id())


def materialize(df: DataFrame) -> DataFrame:
    """A copy with no lineage, in the checkpoint folder or else on two executors."""
    sc = df.sparkSession.sparkContext
    if _wants_folder(sc):
        return df.checkpoint()
    copy = df.localCheckpoint(eager=False)  # Before Spark 4 it takes no storage level.
    rdd = copy._jdf.queryExecution().analyzed().rdd()
    _replicate(sc, rdd)
    rdd.count()
    return copy


def _wants_folder(sc: SparkContext) -> bool:
    has_folder = not sc._jsc.isLocal() and sc.getCheckpointDir() is not None
    return has_folder and not encrypts_disks(sc._conf.get)  # Spark encrypts nothing there.


def _replicate(sc: SparkContext, rdd: JavaObject) -> None:
    """Store a local checkpoint on two executors. When one goes, Spark copies it to another."""
    if not sc._jsc.isLocal():
        assert sc._jvm is not None
        rdd.persist(sc._jvm.org.apache.spark.storage.StorageLevel.MEMORY_AND_DISK_2())


def fetch_records(spark: SparkSession, records: JavaObject, kind: bytes) -> Iterator[bytes]:
    """Bring the stored records of one kind to the driver, in rank order."""
    table = as_frame(spark, records).where(is_kind(kind))
    # A record's number stays the same from job to job, since the partitions are stored.
    position = functions.monotonically_increasing_id()
    yield from results.fetch(table, position, spark.sparkContext._conf.get)


def as_frame(spark: SparkSession, records: JavaObject) -> DataFrame:
    """A JavaRDD of bytes, as the column "value"."""
    assert spark._jvm is not None
    binary = spark._jvm.org.apache.spark.sql.Encoders.BINARY()
    return DataFrame(spark._jsparkSession.createDataset(records.rdd(), binary).toDF(), spark)


def release(spark: SparkSession, rdd_id: int) -> None:
    """Drop a stored RDD's blocks."""
    # RDD.unpersist would log a warning about the cut lineage.
    with contextlib.suppress(Py4JError, AttributeError):  # The application may have stopped.
        spark.sparkContext._jsc.sc().unpersistRDD(rdd_id, False)
