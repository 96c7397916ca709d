"""One attempt at a job, from the driver: start the ranks, and end with a result or its cause."""

import contextlib
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from pyspark import RDD, SparkContext

from flintml.comm.coordinator import Coordinator, RankState
from flintml.comm.member import Timeouts
from flintml.errors import FlintError, RankFailedError
from flintml.spark.packed import RowSpec
from flintml.spark.task import Job, RankTask

# Time for ranks to leave by themselves, which keeps their workers warm for the next job.
_GRACE_SECONDS = 1.5
# Spark kills the worker of a cancelled task within 4 s.
_KILL_SECONDS = 5.0

_LOST = re.compile(
    r"ExecutorLostFailure|FetchFailed|Python worker exited unexpectedly|PYTHON_WORKER_EXITED"
    r"|Checkpoint block \S+ not found|SPARK-24819"
)


@contextlib.contextmanager
def cancellable(sc: SparkContext) -> Iterator[Callable[[], None]]:
    """Tag this thread's Spark jobs, and cancel them if the block raises.

    The tag is ours alone, so the user's job group stays as it is.
    """
    tag = f"flintml-{uuid.uuid4().hex}"

    def cancel() -> None:
        with contextlib.suppress(Exception):  # The application may have stopped.
            sc.cancelJobsWithTag(tag)

    sc.addJobTag(tag)
    try:
        yield cancel
    except BaseException:
        cancel()
        raise
    finally:
        with contextlib.suppress(Exception):
            sc.removeJobTag(tag)


def launch(
    blocks: RDD, spec: RowSpec, job: Job, timeouts: Timeouts, log: Callable[[str], None]
) -> tuple[Any, list[RankState]]:
    """Run one rank on each partition of packed blocks."""
    sc = blocks.context
    local = sc._jsc.isLocal()
    coordinator = Coordinator(_driver_host(sc, local), blocks.getNumPartitions(), timeouts, log)
    task = RankTask(job, spec, coordinator.invitation, local)
    with contextlib.closing(coordinator), cancellable(sc) as cancel:
        results, spark_error = _collect(blocks.barrier().mapPartitions(task), coordinator, cancel)
    cause = _root_cause(coordinator, spark_error)
    if cause is not None:
        raise cause
    return results[0], [coordinator.ranks[task] for task in range(coordinator.size)]


def _driver_host(sc: SparkContext, local: bool) -> str:
    return "127.0.0.1" if local else (sc.getConf().get("spark.driver.host") or "").strip("[]")


def _collect(
    stage: RDD, coordinator: Coordinator, cancel: Callable[[], None]
) -> tuple[list[Any], Exception | None]:
    """The stage's results, or Spark's error unless that only says that we cancelled."""
    finished, cancelled = threading.Event(), threading.Event()

    def cancel_after_failure() -> None:
        coordinator.stopping.wait()
        while not finished.wait(_GRACE_SECONDS):
            cancelled.set()
            cancel()  # This is what makes Spark kill a worker that cannot leave.

    watcher = threading.Thread(target=cancel_after_failure, name="flintml-watcher", daemon=True)
    watcher.start()
    try:
        return stage.collect(), None
    except Exception as error:
        return [], None if cancelled.is_set() else error
    except BaseException:
        cancel()
        raise
    finally:
        finished.set()
        coordinator.abort()
        watcher.join()
        coordinator.wait_until_empty(_KILL_SECONDS)


def _root_cause(coordinator: Coordinator, spark_error: Exception | None) -> Exception | None:
    seen = coordinator.root_cause
    if seen is not None and not isinstance(seen, RankFailedError):
        return seen
    if spark_error is None:
        echo = coordinator.echo
        return seen or (echo and RankFailedError(str(echo)))
    # Spark ends every rank when one task fails, so only it can say why they went.
    explained = explain_spark_error(spark_error)
    if seen is not None and isinstance(explained, RankFailedError):
        seen.__cause__ = spark_error
        return seen
    return explained


def explain_spark_error(error: Exception) -> Exception:
    """Our own error for a failure that we know. Any other, such as a user's UDF's, stays."""
    text = str(error)
    explained: Exception
    if unreachable := re.search(r"FlintError: (An executor cannot reach the driver.*)", text):
        explained = FlintError(unreachable[1])
    elif "No module named 'flintml'" in text:
        explained = FlintError(
            "The executors' Python cannot import flintml. Install it there, or point "
            "PYSPARK_PYTHON at a Python that has it."
        )
    elif lost := _LOST.search(text):
        line = text[lost.start() :].splitlines()[0]
        explained = RankFailedError(f"Spark lost an executor or a Python worker: {line}")
    else:
        return error
    explained.__cause__ = error
    return explained
