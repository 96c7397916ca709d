"""Monitors this thread's Spark jobs, and cancels them when they can no longer succeed."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from types import TracebackType

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException

KILL_SECONDS = 6.0  # Spark kills the worker of a cancelled task within 4 s.
_CHECK_SECONDS = 0.5


class JobMonitor:
    """While entered, runs ``check`` twice a second on another thread.

    Once that raises, the jobs are cancelled, which makes Spark kill their workers, and its error
    replaces Spark's. Jobs are found by a tag of our own, so the user's job group stays as it is.
    """

    def __init__(self, sc: SparkContext, check: Callable[[], None]) -> None:
        self._sc = sc
        self._check = check
        self._tag = f"flintml-{uuid.uuid4().hex}"
        self._finished = threading.Event()
        self._check_error: Exception | None = None
        self._thread = threading.Thread(target=self._watch, name="flintml-monitor", daemon=True)

    def last_stage_is_running(self) -> bool:
        tracker = self._sc._jsc.sc().statusTracker()
        jobs = [
            self._sc.statusTracker().getJobInfo(job) for job in tracker.getJobIdsForTag(self._tag)
        ]
        stages = [stage for job in jobs if job for stage in job.stageIds]
        stage = self._sc.statusTracker().getStageInfo(max(stages)) if stages else None
        return stage is not None and stage.numActiveTasks > 0

    def wait_for_tasks_to_end(self) -> None:
        limit = time.monotonic() + KILL_SECONDS
        with contextlib.suppress(Py4JError, AttributeError):  # The application may have stopped.
            while self.last_stage_is_running() and time.monotonic() < limit:
                time.sleep(0.1)

    def __enter__(self) -> "JobMonitor":
        self._sc.addJobTag(self._tag)
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        check_error = self._check_error
        self._finished.set()
        self._thread.join()
        with contextlib.suppress(Exception):  # The application may have stopped.
            if error is not None:
                self._sc.cancelJobsWithTag(self._tag)
            self._sc.removeJobTag(self._tag)
        if check_error is not None and isinstance(error, Py4JError | PySparkException):
            raise check_error from None

    def _watch(self) -> None:
        while not self._finished.wait(_CHECK_SECONDS):
            try:
                if self._check_error is None:
                    self._check()
            except (Py4JError, AttributeError):
                pass  # The application has stopped, which ends the jobs too.
            except Exception as error:
                self._check_error = error
            if self._check_error is not None:
                with contextlib.suppress(Exception):
                    self._sc.cancelJobsWithTag(self._tag)
