"""The back end for a classic session, which has a SparkContext, RDDs and the driver's JVM."""

from collections.abc import Callable
from typing import Any, TypeVar

from pyspark import SparkContext
from pyspark.sql import Column, DataFrame, SparkSession

from flintml.spark.classic.attempt import Attempt
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.hadoop_folder import HadoopFolder
from flintml.spark.classic.outputs import StoredRdd, materialize
from flintml.spark.classic.repeatable import is_repeatable
from flintml.spark.conf import PREFIX, Conf, parse_conf
from flintml.spark.interface import Backend, session_stopped
from flintml.spark.runtime.request import AttemptResult, JobRequest
from flintml.spark.runtime.version_check import checked
from flintml.spark.worker import checkpoints

T = TypeVar("T")


class ClassicBackend(Backend):
    """The back end that works through RDDs, Py4J and flintml's jar."""

    has_jvm = True

    @property
    def application(self) -> SparkContext:
        return self.spark.sparkContext

    @property
    def local(self) -> bool:
        return self.application._jsc.isLocal()

    def require_running(self) -> None:
        if self.application._jsc is None:
            raise session_stopped()

    def setting(self, key: str) -> str | None:
        return self.application._conf.get(key)

    def conf(self) -> Conf:
        return read_conf(self.spark)

    def attempt(
        self, request: JobRequest, starts: checkpoints.Checkpoints, rank0_coordinates: bool
    ) -> AttemptResult:
        return Attempt(self.spark, request, starts, rank0_coordinates).run()

    def stored(self, rows: Any, remake: Callable[[], Any]) -> StoredRdd:
        return StoredRdd(self.spark, rows, remake)

    def on_an_executor(self, probe: Callable[[], T]) -> T:
        with self._cluster().running():
            once = self.application.parallelize([None], 1)
            return once.map(checked(lambda _: probe())).collect()[0]

    def allows_profiles(self) -> bool:
        return self._cluster().allows_profiles()

    @property
    def cuts_lineage(self) -> bool:
        return True

    def materialize(self, df: DataFrame) -> DataFrame:
        return materialize(df)

    def is_repeatable(self, df: DataFrame, ids: Column) -> bool:
        return is_repeatable(df, ids)

    def folder(self, path: str) -> HadoopFolder:
        return HadoopFolder(self.spark, path)

    def broadcast(self, value: Any) -> Any:
        return self.application.broadcast(value)

    def portable(self, value: T) -> T:
        return value  # Spark broadcasts a large function by itself.

    def _cluster(self) -> Cluster:
        return Cluster(self.application, self.conf().timeout)


def read_conf(spark: SparkSession) -> Conf:
    """The ``spark.flintml.*`` settings of a classic session."""
    keys = spark._jsparkSession.conf().getAll().keys().mkString("\n").split("\n")
    return parse_conf({key: spark.conf.get(key) or "" for key in keys if key.startswith(PREFIX)})
