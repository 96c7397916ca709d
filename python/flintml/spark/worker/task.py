"""What each task does: open its device, load, meet, join, solve, leave."""

import itertools
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import BarrierTaskContext, TaskContext

from flintml.comm.control.config import RendezvousInfo
from flintml.comm.control.rank import RankInfo, RankSession
from flintml.comm.failure import RankTraceback
from flintml.compute import gain
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.cpu.threads import blas_threads
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.compute.memory import Memory
from flintml.errors import RankFailedError
from flintml.solvers.base import Checkpoint
from flintml.spark.data.validation import no_rows, unequal_widths
from flintml.spark.resources.memory import RankMemory
from flintml.spark.runtime.errors import wrap_for_spark
from flintml.spark.runtime.job import Job, Resumable, RowJob
from flintml.spark.worker import checkpoints as resume
from flintml.spark.worker.gpu import GpuClaim
from flintml.spark.worker.process import freeze_imports, return_freed_memory
from flintml.spark.worker.reader import InputReader, Specs, from_spark, hold_all, require_room


@dataclass(frozen=True)
class RankResult:
    result: Any
    fingerprint: str
    resumed_from: int | None
    communicator: str
    fallback: str | None
    batches: Iterable[pa.RecordBatch] = ()
    gpu_objection: str | None = None  # why ranks that had GPUs left them alone


@dataclass(frozen=True)
class TaskInfo:
    """Where Spark put a task."""

    task: int
    host: str | None
    threads: int


@dataclass(frozen=True)
class RankTask:
    job: Job | RowJob
    specs: Specs
    sealed: bool  # whether whole input ends with the seal
    checkpoints: resume.Checkpoints | None  # None where there is nowhere to keep any
    local: bool
    barrier: bool
    gpu: GpuClaim | None  # None on the CPU
    memory: RankMemory

    def run(self, invitation: RendezvousInfo, packed: Iterable[bytes]) -> list[RankResult]:
        """Return an outcome if this rank has the result, or rows."""
        place = self.find_place()
        member = self.register(invitation, place)
        try:
            with ExitStack() as afterwards, member:
                return self.take_part(member, place, packed, afterwards)
        except Exception:
            if member.line.spare and isinstance(self.job, RowJob):
                # Spark would store its empty output as a replica of the real rank's.
                raise wrap_for_spark(RankFailedError("A late task was turned away.")) from None
            # The coordinator has the error, with its type. Spark would keep only its text.
            return []

    def find_place(self) -> TaskInfo:
        context = TaskContext.get()
        assert context is not None
        host = "127.0.0.1" if self.local else None
        if self.barrier and not self.local:
            host = host_of(BarrierTaskContext.get().getTaskInfos()[context.partitionId()].address)
        return TaskInfo(context.partitionId(), host, self.memory.threads or context.cpus())

    def register(self, invitation: RendezvousInfo, place: TaskInfo) -> RankSession:
        freeze_imports()  # before the task has made anything that could hold its rows
        # sys.exit would end only the heartbeat's thread.
        return RankSession(invitation, place.task, place.host, end_process=lambda: os._exit(1))

    def take_part(
        self, member: RankSession, place: TaskInfo, packed: Iterable[bytes], afterwards: ExitStack
    ) -> list[RankResult]:
        """``afterwards`` must outlast ``member``."""
        afterwards.callback(return_freed_memory)
        intake = InputReader(self.specs)
        pieces = intake.read(from_spark(packed, member, self.sealed))
        if (first := next(pieces, None)) is None:
            if self._gpu_is_optional:
                member.vote("")
            _check(member.meet(0, intake.num_features), intake)
            return []
        with ExitStack() as now:
            try:
                return self._load_and_solve(
                    member, place, intake, itertools.chain([first], pieces), now
                )
            except Exception as error:
                # The device could block until NCCL's abort ends, and that until peers hear why.
                afterwards.push(now.pop_all())
                # Keep only the traceback's text. Its frames hold the rows, even once cleared.
                text, error.__context__ = RankTraceback(traceback.format_exc()), None
                raise error.with_traceback(None) from text

    def _load_and_solve(
        self,
        member: RankSession,
        place: TaskInfo,
        intake: InputReader,
        pieces: Iterator[tuple[str, Any]],
        scope: ExitStack,
    ) -> list[RankResult]:
        """The rows end with this call, so the device, which joins ``scope``, can free all."""
        job = self.job
        memory = beside_cuda = scope.enter_context(closing(self.memory.open()))
        if self._gpu_is_optional:  # CUDA takes no host memory unless the vote picks GPUs.
            memory = scope.enter_context(closing(replace(self.memory, on_gpu=False).open()))
        rows: Any
        if isinstance(job, Job):
            _require_model(job, intake.num_features, memory)
            blocks = (block for _, block in pieces)
            rows = _preview(blocks) if self._gpu_is_optional else []
        else:
            rows = hold_all(self.specs, pieces, memory)
        objection = None
        if self._gpu_is_optional:
            objection = member.vote(job.prefers_cpu(rows, job.settings))
            if objection is None:
                memory = beside_cuda
                if isinstance(job, Job):
                    _require_model(job, intake.num_features, memory)
                else:
                    require_room(rows, memory)
        claim = self.gpu if objection is None else None
        device: Device = scope.enter_context(claim.open() if claim else Cpu())
        device.memory, device.threads = memory, place.threads
        if self.memory.threads:  # Spark sized BLAS's pool for one slot.
            scope.enter_context(blas_threads(place.threads))
        try:
            if isinstance(job, Job):
                rows = job.load(itertools.chain(_drained(rows), blocks), device, job.settings)
            outcomes = self._solve(member, device, intake, rows)
        except Exception as error:
            if isinstance(device, Cuda) and (explained := device.gpu.explain(error)):
                raise explained from error
            raise
        member.spilled = memory.spilled
        return [replace(outcome, gpu_objection=objection) for outcome in outcomes]

    @property
    def _gpu_is_optional(self) -> bool:
        return self.gpu is not None and self.gpu.optional

    def _solve(
        self, member: RankSession, device: Device, intake: InputReader, rows: Any
    ) -> list[RankResult]:
        job = self.job
        held = rows if isinstance(rows, Resumable) else None
        gpu = device.gpu if isinstance(device, Cuda) and self.gpu and self.gpu.nccl else None
        roster = member.meet(intake.rows, intake.num_features, held.fingerprint if held else 0, gpu)
        _check(roster, intake)

        fingerprint = resume.fingerprint_of(roster)
        start = (self.checkpoints or {}).get(fingerprint) if held else None
        pacer = resume.CheckpointThrottle(fingerprint, member.checkpoint)

        def progress(iteration: int, objective: float, state: np.ndarray | None) -> None:
            member.progress(iteration, objective)
            if held and state is not None and comm.rank == 0 and self.checkpoints is not None:
                pacer.offer(Checkpoint(iteration, objective, state))

        resumed_from = start.iteration if start else None
        with member.join(roster, try_nccl=True) as comm:
            facts = fingerprint, resumed_from, member.back_end, member.fallback
            if isinstance(job, Job):
                result = job.solve(rows, comm, job.settings, progress, start)
                return [RankResult(result, *facts)] if comm.rank == 0 else []
            if not comm.allreduce(np.array(len(next(iter(rows.values()))))):
                raise no_rows(intake.spec)
            return [RankResult(None, *facts, job.solve(rows, comm, device, job.settings, progress))]


def _require_model(job: Job, num_features: int, memory: Memory) -> None:
    if job.model_size is not None:
        memory.require_model(job.model_size(job.settings, num_features))


def _preview(blocks: Iterator[Block]) -> list[Block]:
    taken, values = [], 0
    while values < gain.PREVIEW_VALUES and (block := next(blocks, None)) is not None:
        taken.append(block)
        values += block.x.size
    return taken


def _drained(blocks: list[Block]) -> Iterator[Block]:
    """Lets go of each as it is read."""
    blocks.reverse()
    while blocks:
        yield blocks.pop()


def _check(roster: list[RankInfo], intake: InputReader) -> None:
    if not any(rank.rows for rank in roster):
        raise no_rows(intake.spec)
    widths = sorted({rank.num_features for rank in roster} - {0})
    if len(widths) > 1:
        raise unequal_widths(intake.spec, widths[0], widths[-1])


def host_of(address: str) -> str:
    """The host in Spark's "host:port" or "[v6 address]:port"."""
    return address.rpartition(":")[0].strip("[]")
