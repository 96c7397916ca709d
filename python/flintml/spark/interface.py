"""The interface behind which a classic session and Spark Connect differ.

``classic/`` and ``connect/`` implement it, and ``backend.py`` chooses between them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from pyspark.sql import Column, DataFrame, SparkSession

from flintml.errors import FlintError
from flintml.spark.conf import Conf
from flintml.spark.runtime.request import AttemptResult, JobRequest, StoredRows
from flintml.spark.storage.folder import Folder
from flintml.spark.worker import checkpoints

T = TypeVar("T")


class Backend(ABC):
    """All that flintml does differently in a classic session and under Spark Connect."""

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
    def require_running(self) -> None:
        """Raise if the session has stopped."""

    @abstractmethod
    def setting(self, key: str) -> str | None:
        """The value of one of Spark's own settings."""

    @abstractmethod
    def conf(self) -> Conf:
        """flintml's settings, as a job will use them."""

    @abstractmethod
    def attempt(
        self, request: JobRequest, starts: checkpoints.Checkpoints, rank0_coordinates: bool
    ) -> AttemptResult:
        """Run the ranks once. ``rank0_coordinates`` puts their coordinator on rank 0."""

    @abstractmethod
    def stored(self, rows: Any, remake: Callable[[], Any]) -> StoredRows:
        """Wrap an ``AttemptResult``'s rows. ``remake`` runs their job again."""

    @abstractmethod
    def on_an_executor(self, probe: Callable[[], T]) -> T:
        """Call ``probe`` in one task, and return what it returns."""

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
    def folder(self, path: str) -> Folder:
        """A folder on Spark's file system, which need not exist."""

    @abstractmethod
    def broadcast(self, value: Any) -> Any:
        """An object whose ``value`` is this one, for a UDF that is used many times."""

    @abstractmethod
    def portable(self, value: T) -> T:
        """What a UDF can capture in place of a value of any size."""

    def require_jvm(self, what: str, remedy: str) -> None:
        if not self.has_jvm:
            raise FlintError(f"{what} needs the driver's JVM, which Spark Connect hides. {remedy}")


def session_stopped() -> FlintError:
    """The error for a DataFrame whose session has stopped."""
    return FlintError("This DataFrame's Spark session has stopped. Make it again in a new one.")
