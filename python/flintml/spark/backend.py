"""All that differs between a classic session and Spark Connect, behind one interface.

``classic.py`` and ``connect/`` implement it. Each is imported only when it is needed, because
pyspark-client lacks py4j, SparkContext and RDD, and plain pyspark may lack gRPC.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructType

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.watchdog import RankState
from flintml.errors import FlintError
from flintml.spark.conf import Conf
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.runtime.job import Job, RowJob
from flintml.spark.storage.folder import Folder
from flintml.spark.worker import checkpoints
from flintml.spark.worker.task import RankResult

if TYPE_CHECKING:
    from flintml.spark.data.columns import Inputs
    from flintml.spark.runtime.checkpoints import CheckpointStore

T = TypeVar("T")


class StoredRows(Protocol):
    """What a ``RowJob`` put out. It stays on the executors until nothing refers to it."""

    spark: SparkSession

    def frame(self, schema: StructType) -> DataFrame:
        """The batches as a frame that outlives an executor. The schema must be theirs."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """On the driver, in rank order."""

    def recompute_if_lost(self, error: Exception) -> bool:
        """Run the job again, if the error says that some of these rows went with their executor."""

    def release(self) -> None: ...


@dataclass(frozen=True)
class JobRequest:
    """A job, with all that stays the same from one attempt at it to the next."""

    inputs: Mapping[str, "Inputs | StoredRows"]
    job: Job | RowJob
    conf: Conf
    store: "CheckpointStore"
    seating: GpuPlacement | None  # None on the CPU
    origin: DataFrame | None  # the user's frame, whose cache can tell the rows' size
    nccl: bool = True  # False once it has failed to start


@dataclass(frozen=True)
class AttemptResult:
    outcome: RankResult
    ranks: list[RankState]
    route: str
    seconds: dict[str, float]
    rows: Any  # what a RowJob put out, for ``Backend.stored``


class Backend(ABC):
    # Whether this process can call the driver's JVM, and so build MLlib's objects there.
    has_jvm: ClassVar[bool]

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark

    @property
    @abstractmethod
    def application(self) -> Any:
        """A weak key for what is known of the cluster."""

    @property
    @abstractmethod
    def local(self) -> bool:
        """Whether the executor is the driver's own process."""

    @abstractmethod
    def require_running(self) -> None: ...

    @abstractmethod
    def setting(self, key: str) -> str | None:
        """One of Spark's own."""

    @abstractmethod
    def conf(self) -> Conf:
        """flintml's settings, as a job will use them."""

    @abstractmethod
    def attempt(
        self, order: JobRequest, starts: checkpoints.Checkpoints, rank0_coordinates: bool
    ) -> AttemptResult:
        """Run the ranks once. ``rank0_coordinates`` puts their coordinator on rank 0."""

    @abstractmethod
    def stored(self, rows: Any, remake: Callable[[], Any]) -> StoredRows: ...

    @abstractmethod
    def on_an_executor(self, probe: Callable[[], T]) -> T: ...

    @abstractmethod
    def allows_profiles(self) -> bool:
        """Whether a stage of ranks may ask for GPUs of its own."""

    @property
    @abstractmethod
    def cuts_lineage(self) -> bool:
        """Whether Spark can never compute a frame from ``materialize`` again."""

    @abstractmethod
    def materialize(self, df: DataFrame) -> DataFrame:
        """A stored copy that outlives an executor: in the checkpoint folder, or on two of them."""

    @abstractmethod
    def is_repeatable(self, df: DataFrame, ids: Column) -> bool:
        """Whether every read of the frame is known to give each id the same row."""

    @abstractmethod
    def folder(self, path: str) -> Folder: ...

    @abstractmethod
    def broadcast(self, value: Any) -> Any:
        """An object whose ``value`` is this one, for a UDF that is used many times."""

    @abstractmethod
    def portable(self, value: T) -> T:
        """What a UDF can capture in place of a value of any size."""

    def require_jvm(self, what: str, remedy: str) -> None:
        if not self.has_jvm:
            raise FlintError(f"{what} needs the driver's JVM, which Spark Connect hides. {remedy}")


def backend_of(spark: SparkSession) -> Backend:
    if is_connect(spark):
        from flintml.spark.connect.backend import ConnectBackend

        return ConnectBackend(spark)
    from flintml.spark.classic.backend import ClassicBackend

    return ClassicBackend(spark)


def backend_for(df: DataFrame) -> Backend:
    """It also checks that ``df`` is a DataFrame that can be used."""
    # In Spark 3.5, Connect's is no subclass of the classic one.
    if not (isinstance(df, DataFrame) or (is_connect(df) and type(df).__name__ == "DataFrame")):
        raise TypeError(f"Expected a Spark DataFrame, but got {type(df).__name__}.")
    backend = backend_of(df.sparkSession)
    backend.require_running()
    return backend


def is_connect(thing: SparkSession | DataFrame | Column) -> bool:
    return any(base.__module__.startswith("pyspark.sql.connect.") for base in type(thing).__mro__)


def group_config_of(conf: Conf, rank0_coordinates: bool, dynamic: bool = False) -> GroupConfig:
    return GroupConfig(
        heartbeat=conf.heartbeat_timeout,
        timeout=conf.timeout,
        arrival=conf.arrival_timeout if dynamic else conf.timeout,
        lock_timeout=conf.lock_timeout,
        sync_after_collective=conf.sync_after_collective,
        ports=conf.port_range,
        report_progress=conf.verbose,
        rank0_coordinates=rank0_coordinates,
    )


def stopped() -> FlintError:
    return FlintError("This DataFrame's Spark session has stopped. Make it again in a new one.")
