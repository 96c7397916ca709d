"""Runs a job on a DataFrame, and tries again for as long as that can help."""

import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame

from flintml.comm.locks import WatchedLock
from flintml.comm.nccl import NcclStartError
from flintml.compute.cuda import GpuError
from flintml.compute.memory import NoRoomError
from flintml.errors import InvalidDataError, RankFailedError, warn
from flintml.spark.backend import (
    AttemptResult,
    Backend,
    JobRequest,
    StoredRows,
    backend_for,
    backend_of,
)
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.display.progress import watching
from flintml.spark.report import FitReport
from flintml.spark.resources.devices import DeviceChoice, choose_device
from flintml.spark.runtime.checkpoints import CheckpointStore
from flintml.spark.runtime.errors import UnreachableError
from flintml.spark.runtime.job import Job, RowJob
from flintml.spark.runtime.reporting import build_report

_MAX_MENDS = 20  # A cluster that keeps losing executors must not keep a job for ever.
_REMEMBERED_SECONDS = 600  # for which later jobs avoid a route that failed
_NO_ROOM = "With one rank for each GPU, the host has too little room"

# Per application: the ports on which its driver could not be reached, and when to try them again.
_unreachable: weakref.WeakKeyDictionary[Any, tuple[range | None, float]] = (
    weakref.WeakKeyDictionary()
)
# Per application: why NCCL did not start, and when to try it again.
_nccl_failed: weakref.WeakKeyDictionary[Any, tuple[str, float]] = weakref.WeakKeyDictionary()


def require_batch(df: DataFrame) -> None:
    backend_for(df)
    if df.isStreaming:
        raise InvalidDataError(
            "A streaming DataFrame cannot be fitted, evaluated, searched or clustered, since that "
            "needs all its rows. Give a batch, for example inside writeStream.foreachBatch."
        )


def run_job(df: DataFrame, inputs: Inputs, job: Job, conf: Conf) -> tuple[Any, FitReport]:
    """``inputs`` are selected from ``df``."""
    require_batch(df)
    success, report = _run(backend_of(df.sparkSession), {"rows": inputs}, job, conf, df)
    return success.outcome.result, report


def run_row_job(
    inputs: Mapping[str, Inputs | StoredRows], job: RowJob, conf: Conf
) -> tuple[StoredRows, FitReport]:
    frames = [rows.frame for rows in inputs.values() if isinstance(rows, Inputs)]
    for frame in frames:
        require_batch(frame)
    first = next(iter(inputs.values()))
    backend = backend_of(first.frame.sparkSession if isinstance(first, Inputs) else first.spark)
    success, report = _run(backend, inputs, job, conf)
    again = conf.pinned_to(report.device)  # Later jobs count on that device's output.
    return backend.stored(success.rows, lambda: run_row_job(inputs, job, again)[0]), report


def _run(
    backend: Backend,
    inputs: Mapping[str, Inputs | StoredRows],
    job: Job | RowJob,
    conf: Conf,
    origin: DataFrame | None = None,
) -> tuple[AttemptResult, FitReport]:
    spark, started, WatchedLock.patience = backend.spark, time.perf_counter(), conf.lock_timeout
    device = choose_device(spark, conf.device, job.gpu_library if isinstance(job, RowJob) else None)
    if conf.managed_memory and device.name == "cpu":
        warn(f"spark.flintml.managedMemory does nothing, as this fit is on CPUs. {device.reason}")
    store = CheckpointStore(spark, job, conf.checkpoint_dir if isinstance(job, Job) else None)
    with watching(spark, job, conf):
        order = JobRequest(inputs, job, conf, store, device.seating, origin)
        success, attempts, rank0_coordinates, device = _run_with_fallbacks(backend, order, device)
    store.discard(success.outcome.fingerprint)
    if success.outcome.fallback is not None:
        warn(f"The GPUs used sockets, which are slower than NCCL. {success.outcome.fallback}")
    report = build_report(
        success, job, device.name, device.reason, attempts, rank0_coordinates, started
    )
    return success, report


def _run_with_fallbacks(
    backend: Backend, order: JobRequest, device: DeviceChoice
) -> tuple[AttemptResult, int, bool, DeviceChoice]:
    """Run with retries, and return the device too. "auto" goes on without a GPU that fails."""
    nccl_problem, failures = None, 0
    earlier_problem, until = _nccl_failed.get(backend.application, ("", 0.0))
    if order.conf.nccl_optional and time.monotonic() < until:
        nccl_problem, order = f"In an earlier job: {earlier_problem}", replace(order, nccl=False)
    while True:
        try:
            success, attempts, rank0_coordinates = _run_with_retries(backend, order)
            break
        except (GpuError, NcclStartError, NoRoomError) as error:
            failures += 1
            if isinstance(error, NcclStartError) and order.nccl and order.conf.nccl_optional:
                nccl_problem, order = str(error), replace(order, nccl=False)
                until = time.monotonic() + _REMEMBERED_SECONDS
                _nccl_failed[backend.application] = nccl_problem, until
            elif order.conf.device != "auto" or order.seating is None:
                raise
            else:
                cause = _NO_ROOM if isinstance(error, NoRoomError) else "A GPU failed"
                warn(f"{cause}, so this job runs on CPUs. {error}")
                order = replace(order, seating=None)
                device = DeviceChoice("cpu", f"{cause}. {error}")
    if success.outcome.gpu_objection is not None:
        device = DeviceChoice("cpu", success.outcome.gpu_objection)
    needed_nccl = device.name == "cuda" and sum(rank.rows > 0 for rank in success.ranks) > 1
    if nccl_problem is not None and needed_nccl:
        success = replace(success, outcome=replace(success.outcome, fallback=nccl_problem))
    return success, failures + attempts, rank0_coordinates, device


def _run_with_retries(backend: Backend, order: JobRequest) -> tuple[AttemptResult, int, bool]:
    """The attempt that succeeded, its number, and whether its coordinator was on rank 0."""
    conf, application = order.conf, backend.application
    number, fruitless, mends = 1, 0, 0
    ports, until = _unreachable.get(application, (None, 0.0))
    cut_off = conf.rendezvous == "auto" and ports == conf.port_range and time.monotonic() < until
    rank0_coordinates, fell_back = cut_off or conf.rendezvous == "allGather", False
    starts = order.store.candidates()
    while True:
        try:
            success = backend.attempt(order, starts, rank0_coordinates)
            if fell_back:
                _unreachable[application] = conf.port_range, time.monotonic() + _REMEMBERED_SECONDS
            return success, number, rank0_coordinates
        except UnreachableError as error:
            if rank0_coordinates or conf.rendezvous != "auto":
                raise
            rank0_coordinates = fell_back = True
            warn(f"Taking the slower allGather route. {error}")
        except RankFailedError as error:
            stored = [rows for rows in order.inputs.values() if not isinstance(rows, Inputs)]
            if mends < _MAX_MENDS and any(rows.recompute_if_lost(error) for rows in stored):
                mends += 1
                continue
            fruitless += not order.store.gained_on(starts)
            if fruitless == conf.max_attempts:
                error.args = (_giving_up(str(error), fruitless),)
                raise
            warn(f"Attempt {number} failed, so trying again. {error}")
            number, starts = number + 1, order.store.candidates()


def _giving_up(cause: str, attempts: int) -> str:
    limit = "spark.flintml.maxAttempts"
    text = f"{cause}\nGave up after {attempts} attempt(s) without progress ({limit})."
    if "Checkpoint block" in cause:
        text += (
            " A stored copy of the rows went with all the executors that held it. If flintml made "
            "it, call again. With a checkpoint folder, copies are kept there."
        )
    elif cause.startswith(("Lost ", "Spark lost ")):
        text += (
            " If a worker was killed for its memory, raise spark.executor.memoryOverhead or add "
            "executors."
        )
    return text
