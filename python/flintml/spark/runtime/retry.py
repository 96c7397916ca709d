"""Runs a job on a DataFrame, and tries again for as long as that can help."""

import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import DataFrame

from flintml.comm.locks import WatchedLock
from flintml.comm.nccl import NcclStartError
from flintml.compute.cuda import GpuError
from flintml.compute.memory import NoRoomError
from flintml.errors import InvalidDataError, RankFailedError, warn
from flintml.spark.backend import backend_for, backend_of
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.display.labels import ProgressLabel
from flintml.spark.display.progress import watching
from flintml.spark.encryption import encrypts_traffic
from flintml.spark.interface import Backend
from flintml.spark.report import FitReport
from flintml.spark.resources.devices import DeviceChoice, choose_device
from flintml.spark.runtime.checkpoints import CheckpointStore
from flintml.spark.runtime.errors import UnreachableError
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.request import AttemptResult, JobRequest, StoredRows

_MAX_RECOMPUTES = 20  # A cluster that keeps losing executors must not keep a job for ever.
_REMEMBERED_SECONDS = 600  # for which later jobs avoid a route that failed
_NO_ROOM = "With one rank for each GPU, the host has too little room"
_NCCL_IS_UNENCRYPTED = (
    "Spark encrypts this cluster's traffic, and NCCL cannot. To use it anyway, set "
    "spark.flintml.unencryptedNccl=true."
)

# Per application: the ports on which its driver could not be reached, and when to try them again.
_unreachable: weakref.WeakKeyDictionary[Any, tuple[range | None, float]] = (
    weakref.WeakKeyDictionary()
)
# Per application: why NCCL did not start, and when to try it again.
_nccl_failed: weakref.WeakKeyDictionary[Any, tuple[str, float]] = weakref.WeakKeyDictionary()


class JobResult(NamedTuple):
    """All that a job produced."""

    result: Any  # rank 0's
    rows: StoredRows | None  # all ranks' batches, if the job stores rows
    report: FitReport


class _Attempts(NamedTuple):
    last: AttemptResult  # which succeeded
    number: int
    rank0_coordinates: bool


def require_batch(df: DataFrame) -> None:
    """Raise unless ``df`` is a batch DataFrame of a running session."""
    backend_for(df)
    if df.isStreaming:
        raise InvalidDataError(
            "A streaming DataFrame cannot be fitted, evaluated, searched or clustered, since that "
            "needs all its rows. Give a batch, for example inside writeStream.foreachBatch."
        )


def run_job(df: DataFrame, inputs: Inputs, job: Job, conf: Conf) -> tuple[Any, FitReport]:
    """Run a job on ``inputs``, which are selected from ``df``, and return its result."""
    result, _, report = run_on_inputs({"rows": inputs}, job, conf, origin=df)
    return result, report


def run_row_job(
    inputs: Mapping[str, Inputs | StoredRows], job: Job, conf: Conf
) -> tuple[StoredRows, FitReport]:
    """Run a job that stores rows, and return those."""
    _, rows, report = run_on_inputs(inputs, job, conf)
    assert rows is not None, "the job stores no rows"
    return rows, report


def run_on_inputs(
    inputs: Mapping[str, Inputs | StoredRows], job: Job, conf: Conf, origin: DataFrame | None = None
) -> JobResult:
    """Run any job, on named inputs. The first input decides how many ranks there are.

    ``origin`` is the user's frame that the only input was selected from.
    """
    started = time.perf_counter()
    frames = [rows.frame for rows in inputs.values() if isinstance(rows, Inputs)]
    for frame in frames if origin is None else [origin]:
        require_batch(frame)
    first = next(iter(inputs.values()))
    spark = first.frame.sparkSession if isinstance(first, Inputs) else first.spark
    backend = backend_of(spark)
    WatchedLock.timeout = conf.lock_timeout
    device = choose_device(spark, conf.device, job.gpu_library)
    if conf.managed_memory and device.name == "cpu":
        warn(f"spark.flintml.managedMemory does nothing, as this fit is on CPUs. {device.reason}")
    store = CheckpointStore(spark, backend.setting, job, conf)
    request = JobRequest(
        inputs=inputs, job=job, conf=conf, store=store, placement=device.placement, origin=origin
    )
    with watching(spark, job, conf):
        attempts, device = _run_with_fallbacks(backend, request, device)
    last = attempts.last
    store.discard(last.root.fingerprint)
    if last.root.fallback is not None:
        warn(f"The GPUs used sockets, which are slower than NCCL. {last.root.fallback}")
    report = FitReport.of_ranks(
        last.ranks,
        driver_seconds=last.seconds,
        total_seconds=time.perf_counter() - started,
        has_loss=ProgressLabel.of(job).measure == "loss",
        device=device.name,
        device_reason=device.reason,
        route=last.route,
        attempts=attempts.number,
        rendezvous="allGather" if attempts.rank0_coordinates else "driver",
        resumed_from=last.root.resumed_from,
        communicator=last.root.communicator,
        fallback=last.root.fallback,
    )
    rows = None
    if job.stores_rows:
        again = conf.pinned_to(device.name)  # Later jobs count on that device's output.
        rows = backend.stored(last.rows, lambda: run_on_inputs(inputs, job, again).rows)
    return JobResult(last.root.result, rows, report)


def _run_with_fallbacks(
    backend: Backend, request: JobRequest, device: DeviceChoice
) -> tuple[_Attempts, DeviceChoice]:
    """Run with retries, and return the device too. "auto" goes on without a GPU that fails."""
    nccl_problem = None
    failures = 0
    earlier_problem, until = _nccl_failed.get(backend.application, ("", 0.0))
    if request.placement and not _allows_nccl(backend, request.conf):
        nccl_problem = _NCCL_IS_UNENCRYPTED
        request = replace(request, nccl=False)
    elif request.conf.nccl_optional and time.monotonic() < until:
        nccl_problem = f"In an earlier job: {earlier_problem}"
        request = replace(request, nccl=False)
    while True:
        try:
            last, number, rank0_coordinates = _run_with_retries(backend, request)
            break
        except (GpuError, NcclStartError, NoRoomError) as error:
            failures += 1
            if isinstance(error, NcclStartError) and request.nccl and request.conf.nccl_optional:
                nccl_problem = str(error)
                request = replace(request, nccl=False)
                until = time.monotonic() + _REMEMBERED_SECONDS
                _nccl_failed[backend.application] = nccl_problem, until
            elif request.conf.device != "auto" or request.placement is None:
                raise
            else:
                cause = _NO_ROOM if isinstance(error, NoRoomError) else "A GPU failed"
                warn(f"{cause}, so this job runs on CPUs. {error}")
                request = replace(request, placement=None)
                device = DeviceChoice("cpu", f"{cause}. {error}")
    if last.root.gpu_objection is not None:
        device = DeviceChoice("cpu", last.root.gpu_objection)
    needed_nccl = device.name == "cuda" and sum(rank.rows > 0 for rank in last.ranks) > 1
    if nccl_problem is not None and needed_nccl:
        last = replace(last, root=replace(last.root, fallback=nccl_problem))
    return _Attempts(last, failures + number, rank0_coordinates), device


def _allows_nccl(backend: Backend, conf: Conf) -> bool:
    return conf.unencrypted_nccl or not encrypts_traffic(backend.setting)


def _run_with_retries(backend: Backend, request: JobRequest) -> _Attempts:
    """Run attempts until one succeeds, or too many have made no progress."""
    conf = request.conf
    application = backend.application
    number = 1
    without_progress = 0
    recomputes = 0
    ports, until = _unreachable.get(application, (None, 0.0))
    cut_off = conf.rendezvous == "auto" and ports == conf.port_range and time.monotonic() < until
    rank0_coordinates = cut_off or conf.rendezvous == "allGather"
    fell_back = False
    starts = request.store.candidates()
    while True:
        try:
            result = backend.attempt(request, starts, rank0_coordinates)
            if fell_back:
                _unreachable[application] = conf.port_range, time.monotonic() + _REMEMBERED_SECONDS
            return _Attempts(result, number, rank0_coordinates)
        except UnreachableError as error:
            if rank0_coordinates or conf.rendezvous != "auto":
                raise
            rank0_coordinates = fell_back = True
            warn(f"Taking the slower allGather route. {error}")
        except RankFailedError as error:
            stored = [rows for rows in request.inputs.values() if not isinstance(rows, Inputs)]
            if recomputes < _MAX_RECOMPUTES and any(
                rows.recompute_if_lost(error) for rows in stored
            ):
                recomputes += 1
                continue
            without_progress += not request.store.gained_on(starts)
            if without_progress == conf.max_attempts:
                error.args = (_giving_up(str(error), without_progress),)
                raise
            warn(f"Attempt {number} failed, so trying again. {error}")
            number += 1
            starts = request.store.candidates()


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
