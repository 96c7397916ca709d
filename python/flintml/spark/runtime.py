"""Runs a job on a DataFrame, and tries again for as long as that can help."""

import time
import weakref
from collections.abc import Mapping
from typing import Any

from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from flintml.comm.locks import WatchedLock
from flintml.errors import FlintError, InvalidDataError, RankFailedError, warn
from flintml.spark.attempt import Attempt, Success
from flintml.spark.causes import UnreachableError
from flintml.spark.checkpoints import CheckpointStore
from flintml.spark.cluster import TooFewSlotsError
from flintml.spark.columns import Inputs
from flintml.spark.conf import Conf
from flintml.spark.gpus import choose_device
from flintml.spark.output import Stored
from flintml.spark.report import FitReport
from flintml.spark.task import Job, RowJob

_MAX_REPLANS = 20  # A cluster that keeps shrinking and growing must not keep a fit for ever.
_UNREACHABLE_SECONDS = 600

# Per application: the ports on which its driver could not be reached, and when to try them again.
_unreachable: weakref.WeakKeyDictionary[SparkContext, tuple[range | None, float]] = (
    weakref.WeakKeyDictionary()
)


def require_classic(df: DataFrame) -> None:
    if type(df).__module__.startswith("pyspark.sql.connect"):
        raise FlintError("flintml does not support Spark Connect. Use a classic Spark session.")
    if not isinstance(df, DataFrame):
        raise TypeError(f"Expected a Spark DataFrame, but got {type(df).__name__}.")
    if df.sparkSession.sparkContext._jsc is None:
        raise FlintError("This DataFrame's Spark session has stopped. Make it again in a new one.")


def require_batch(df: DataFrame) -> None:
    require_classic(df)
    if df.isStreaming:
        raise InvalidDataError("A streaming DataFrame cannot be fitted. Fit on a batch of it.")


def run_job(df: DataFrame, inputs: Inputs, job: Job, conf: Conf) -> tuple[Any, FitReport]:
    """``inputs`` are selected from ``df``."""
    require_batch(df)
    success, report = _run(df.sparkSession, {"rows": inputs}, job, conf, df)
    return success.outcome.result, report


def run_row_job(
    inputs: Mapping[str, Inputs | Stored], job: RowJob, conf: Conf
) -> tuple[Stored, FitReport]:
    frames = [rows.frame for rows in inputs.values() if isinstance(rows, Inputs)]
    for frame in frames:
        require_batch(frame)
    first = next(iter(inputs.values()))
    spark = first.spark if isinstance(first, Stored) else first.frame.sparkSession
    success, report = _run(spark, inputs, job, conf)
    return Stored(spark, success.rows, lambda: run_row_job(inputs, job, conf)[0]), report


def _run(
    spark: SparkSession,
    inputs: Mapping[str, Inputs | Stored],
    job: Job | RowJob,
    conf: Conf,
    origin: DataFrame | None = None,
) -> tuple[Success, FitReport]:
    started, WatchedLock.patience = time.perf_counter(), conf.lock_timeout
    device = choose_device(spark, conf.device, job.gpu_library if isinstance(job, RowJob) else None)
    if conf.managed_memory and device.name == "cpu":
        warn(f"spark.flintml.managedMemory does nothing, as this fit is on CPUs. {device.reason}")
    store = CheckpointStore(spark, job, conf.checkpoint_dir if isinstance(job, Job) else None)
    attempt = Attempt(spark, inputs, job, conf, store, device.seating, origin)
    success, attempts, hosted = _persist(attempt)
    outcome = success.outcome
    store.discard(outcome.fingerprint)
    if outcome.fallback is not None:
        warn(f"The GPUs used sockets, which are slower than NCCL. {outcome.fallback}")

    ranks, seconds = success.ranks, success.seconds
    for phase in ("load", "meet", "join", "solve", "checkpoints"):
        seconds[phase] = max(rank.seconds.get(phase, 0.0) for rank in ranks)
    report = FitReport(
        device=device.name,
        route=success.route,
        ranks=len(ranks),
        rows_per_rank=[rank.rows for rank in ranks],
        empty_partitions=[rank.task for rank in ranks if rank.rows == 0],
        attempts=attempts,
        seconds={**seconds, "total": time.perf_counter() - started},
        rendezvous="allGather" if hosted else "driver",
        resumed_from=outcome.resumed_from,
        device_reason=device.reason,
        communicator=outcome.communicator,
        fallback=outcome.fallback,
        spilled_bytes=sum(rank.spilled for rank in ranks),
    )
    return success, report


def _persist(attempt: Attempt) -> tuple[Success, int, bool]:
    """The attempt that succeeded, its number, and whether its coordinator was on rank 0."""
    conf, sc = attempt.conf, attempt.spark.sparkContext
    number, fruitless, replans, max_ranks = 1, 0, 0, None
    ports, until = _unreachable.get(sc, (None, 0.0))
    cut_off = conf.rendezvous == "auto" and ports == conf.port_range and time.monotonic() < until
    hosted, fell_back = cut_off or conf.rendezvous == "allGather", False
    starts = attempt.store.candidates()
    while True:
        try:
            success = attempt.run(starts, hosted, max_ranks)
            if fell_back:
                _unreachable[sc] = conf.port_range, time.monotonic() + _UNREACHABLE_SECONDS
            return success, number, hosted
        except TooFewSlotsError as error:
            if (replans := replans + 1) > _MAX_REPLANS:
                raise
            max_ranks = error.slots
            attempt.log(f"{error} Planning again.")
        except UnreachableError as error:
            if hosted or conf.rendezvous != "auto":
                raise
            hosted = fell_back = True
            warn(f"Taking the slower allGather route. {error}")
        except RankFailedError as error:
            stored = [rows for rows in attempt.inputs.values() if isinstance(rows, Stored)]
            if replans < _MAX_REPLANS and any(rows.mend(error) for rows in stored):
                replans += 1
                continue
            fruitless += not attempt.store.gained_on(starts)
            if fruitless == conf.max_attempts:
                error.args = (_giving_up(str(error), fruitless),)
                raise
            warn(f"Attempt {number} failed, so trying again. {error}")
            number, max_ranks, starts = number + 1, None, attempt.store.candidates()


def _giving_up(cause: str, attempts: int) -> str:
    limit = "spark.flintml.maxAttempts"
    text = f"{cause}\nGave up after {attempts} attempt(s) without progress ({limit})."
    if "Checkpoint block" in cause:
        text += (
            " A stored copy of the rows went with its executor. If flintml made it, to give them "
            "ids, fit again, and set idCol or sparkContext.setCheckpointDir."
        )
    elif cause.startswith(("Lost ", "Spark lost ")):
        text += (
            " If a worker was killed for its memory, raise spark.executor.memoryOverhead or add "
            "executors."
        )
    return text
