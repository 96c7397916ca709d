"""The ``Backend`` for Spark Connect."""

import dataclasses
import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from pyspark.sql import Column, DataFrame

from flintml.errors import InvalidParamError
from flintml.spark.conf import PREFIX, Conf, parse_conf
from flintml.spark.connect import artifacts, tables
from flintml.spark.connect.attempt import attempt
from flintml.spark.connect.folder import ConnectFolder
from flintml.spark.connect.server import Server
from flintml.spark.connect.stored import StoredTable, can_checkpoint, materialize
from flintml.spark.interface import Backend, session_stopped
from flintml.spark.runtime.request import AttemptResult, JobRequest
from flintml.spark.worker import checkpoints

T = TypeVar("T")


class ConnectBackend(Backend):
    """The back end that uses only DataFrames, with the coordinator always on rank 0."""

    has_jvm = False

    @property
    def application(self) -> Any:
        return self.spark

    @property
    def local(self) -> bool:
        return self._server.local

    def require_running(self) -> None:
        if self.application.is_stopped:
            raise session_stopped()

    def setting(self, key: str) -> str | None:
        return self._server.settings.get(key)

    def conf(self) -> Conf:
        settings = self._server.settings
        conf = parse_conf({key: settings[key] for key in settings if key.startswith(PREFIX)})
        if conf.rendezvous == "driver":
            raise InvalidParamError(
                f"{PREFIX}rendezvous cannot be driver under Spark Connect, where executors do not "
                "reach this process. Unset it."
            )
        if conf.checkpoint_dir:
            raise InvalidParamError(
                f"{PREFIX}checkpointDir cannot be used under Spark Connect, where nothing can "
                "write there while the ranks run. Unset it, or use a classic session."
            )
        return dataclasses.replace(conf, rendezvous="allGather")

    def attempt(
        self, request: JobRequest, starts: checkpoints.Checkpoints, rank0_coordinates: bool
    ) -> AttemptResult:
        return attempt(self.spark, request)

    def stored(self, rows: Any, remake: Callable[[], Any]) -> StoredTable:
        return StoredTable(self.spark, rows, remake)

    def on_an_executor(self, probe: Callable[[], T]) -> T:
        with self._server.running(self.conf().timeout):
            return tables.run_once(self.spark, probe)

    def allows_profiles(self) -> bool:
        return False

    @property
    def cuts_lineage(self) -> bool:
        return can_checkpoint(self.spark)

    def materialize(self, df: DataFrame) -> DataFrame:
        with self._server.running(self.conf().timeout):
            return materialize(df)

    def is_repeatable(self, df: DataFrame, ids: Column) -> bool:
        return False  # Only the server knows what a plan means.

    def folder(self, path: str) -> ConnectFolder:
        return ConnectFolder(self.spark, path)

    def broadcast(self, value: Any) -> Any:
        return SimpleNamespace(value=self.portable(value))

    def portable(self, value: T) -> T:
        return artifacts.portable(self.spark, value)

    @functools.cached_property
    def _server(self) -> Server:
        return Server(self.spark)
