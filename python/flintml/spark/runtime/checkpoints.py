"""The driver's store of one job's checkpoints: in memory, and in ``checkpointDir`` if set."""

import functools
import hashlib
import logging
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from pyspark.sql import SparkSession

from flintml import __version__
from flintml.comm.deadline import Deadline
from flintml.comm.locks import WatchedLock
from flintml.errors import CollectiveTimeoutError, ModelFileError
from flintml.solvers.base import Checkpoint
from flintml.spark.background import within
from flintml.spark.conf import Conf
from flintml.spark.encryption import CheckpointCipher, Setting
from flintml.spark.runtime.job import Job
from flintml.spark.worker import checkpoints

if TYPE_CHECKING:
    from flintml.spark.classic.hadoop_folder import HadoopFolder

T = TypeVar("T")

# The rows' fingerprint is known only once they are loaded, so the ranks get the newest few.
_MAX_FILES = 16
_NAME = re.compile(r"[0-9a-f]{16}-\d+\.npz")

_log = logging.getLogger("flintml")


class CheckpointStore:
    """The latest checkpoint of one job, for each fingerprint of rows.

    Files are <directory>/<hash of solver, params and version>/<fingerprint>-<iteration>.npz.
    """

    def __init__(self, spark: SparkSession, setting: Setting, job: Job, conf: Conf) -> None:
        self._timeout = conf.timeout
        self._lock = WatchedLock("the checkpoint store")
        self._known: dict[str, Checkpoint] = {}
        self._read: set[str] = set()
        self._furthest = 0
        self.folder: HadoopFolder | None = None
        self.cipher = CheckpointCipher()
        if job.takes_checkpoints and (directory := conf.checkpoint_dir):  # never under Connect
            from flintml.spark.classic import hadoop_folder

            solver = f"{job.solve.__module__}.{job.solve.__qualname__}"
            work = solver, job.settings, job.stages and job.stages.identity, __version__
            key = hashlib.sha256(repr(work).encode()).hexdigest()
            self.cipher = CheckpointCipher.of(conf.checkpoint_secret, setting, key)
            self._directory = directory

            def create() -> "HadoopFolder":
                (parent := hadoop_folder.HadoopFolder(spark, directory)).create()
                return parent.child(key[:32])

            try:
                self.folder = self._in_time(create)
            except ModelFileError as error:
                raise ModelFileError(f"{error} Change spark.flintml.checkpointDir.") from error

    def candidates(self) -> checkpoints.Checkpoints:
        """The checkpoints that the next attempt may start from."""
        with self._lock:
            names = [name for name in self._names() if name not in self._read]
            self._read.update(names)
            for name in names[:_MAX_FILES]:
                if (folder := self.folder) is None:
                    break
                try:
                    data = self._in_time(functools.partial(folder.read, name))
                    self._learn(*checkpoints.decode(self.cipher.decrypt(data)))
                except Exception as error:  # zipfile and NumPy raise many kinds.
                    _log.warning("Ignoring the checkpoint %s/%s: %s", folder, name, error)
            return dict(self._known)

    def gained_on(self, before: checkpoints.Checkpoints) -> bool:
        """Whether the attempt that began with ``before`` got further than any before it."""
        new = [c.iteration for key, c in self.candidates().items() if c is not before.get(key)]
        furthest = self._furthest
        self._furthest = max([self._furthest, *new])
        return self._furthest > furthest

    def keep(self, data: bytes) -> None:
        fingerprint, checkpoint = checkpoints.decode(data)
        with self._lock:
            self._learn(fingerprint, checkpoint)
            if (folder := self.folder) is not None:
                name = checkpoints.file_name(fingerprint, checkpoint)
                try:
                    self._in_time(lambda: folder.write(name, self.cipher.encrypt(data)))
                    self._read.add(name)
                    self._delete(fingerprint, but=name)
                except ModelFileError as error:
                    _log.warning("The fit goes on, with its checkpoint in memory alone. %s", error)

    def discard(self, fingerprint: str) -> None:
        """Delete the files of a fit that has succeeded."""
        try:
            self._delete(fingerprint)
            if self.folder is not None:
                self._in_time(self.folder.delete_if_empty)
        except ModelFileError as error:
            _log.warning("The fit succeeded, but left a checkpoint. %s", error)

    def _learn(self, fingerprint: str, checkpoint: Checkpoint) -> None:
        if (
            fingerprint not in self._known
            or checkpoint.iteration > self._known[fingerprint].iteration
        ):
            self._known[fingerprint] = checkpoint

    def _names(self) -> list[str]:
        try:
            names = self._in_time(self.folder.newest_first) if self.folder else []
            return list(filter(_NAME.fullmatch, names))
        except ModelFileError as error:
            _log.warning("The fit goes on without the checkpoints on disk. %s", error)
            return []

    def _delete(self, fingerprint: str, but: str = "") -> None:
        for name in self._names():
            if self.folder is not None and name.startswith(fingerprint) and name != but:
                self._in_time(functools.partial(self.folder.delete, name))

    def _in_time(self, use_folder: Callable[[], T]) -> T:
        """Use the file system. If that blocks, the job does without it from then on."""
        try:
            return within(Deadline(self._timeout, f"for {self._directory}"), use_folder)
        except CollectiveTimeoutError:
            self.folder = None
            raise ModelFileError(
                f"The file system of {self._directory} did not answer for {self._timeout:g} s "
                "(spark.flintml.timeout)."
            ) from None
