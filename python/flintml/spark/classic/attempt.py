"""One attempt at a job, planned anew from the user's DataFrame."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession

from flintml.comm.locks import WatchedLock
from flintml.errors import FlintError, warn
from flintml.spark.backend import AttemptResult, group_config_of
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.inputs import Sources
from flintml.spark.classic.launch import launch
from flintml.spark.classic.launch_rank0 import launch_with_rank0_coordinator
from flintml.spark.classic.outputs import Output, RowOutput, StoredRdd
from flintml.spark.conf import Conf
from flintml.spark.data.columns import Inputs
from flintml.spark.data.validation import no_rows
from flintml.spark.display import progress
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.resources.memory import RankMemory
from flintml.spark.runtime import planning
from flintml.spark.runtime.checkpoints import CheckpointStore
from flintml.spark.runtime.job import Job, RowJob
from flintml.spark.worker import checkpoints
from flintml.spark.worker.gpu import GpuClaim
from flintml.spark.worker.task import RankTask

# Without a barrier, two fits could each take half the slots and wait for the rest.
_turn = WatchedLock("its turn to fit under dynamic allocation")


@dataclass(frozen=True)
class Attempt:
    spark: SparkSession
    inputs: Mapping[str, Inputs | StoredRdd]
    job: Job | RowJob
    conf: Conf
    store: CheckpointStore
    seating: GpuPlacement | None  # None on the CPU
    origin: DataFrame | None = None  # the user's frame, whose cache can tell the rows' size
    nccl: bool = True

    def run(
        self, starts: checkpoints.Checkpoints, rank0_coordinates: bool, max_ranks: int | None
    ) -> AttemptResult:
        progress.planning()
        cluster = Cluster(self.spark.sparkContext, self.conf.timeout, self.seating)
        output = (RowOutput if isinstance(self.job, RowJob) else Output)(self.spark)
        try:
            with _turn if cluster.dynamic else contextlib.nullcontext(), cluster.running():
                return self._run(cluster, output, starts, rank0_coordinates, max_ranks)
        except BaseException:
            output.discard()
            raise

    def log(self, line: str) -> None:
        progress.log(self.conf, line)

    def _run(
        self,
        cluster: Cluster,
        output: Output,
        starts: checkpoints.Checkpoints,
        rank0_coordinates: bool,
        max_ranks: int | None,
    ) -> AttemptResult:
        begun, folder, seating = time.perf_counter(), self.store.folder, self.seating
        slots = cluster.potential_slots()
        specs = {name: getattr(rows, "spec", None) for name, rows in self.inputs.items()}
        first = next(iter(self.inputs.values()))
        with contextlib.closing(Sources(self.spark, self.inputs)) as sources:
            source = sources.first
            if isinstance(first, StoredRdd):  # A rank's share of those cannot be parted.
                max_ranks = min(source.partitions, max_ranks or source.partitions)
            elif source.partitions == 0:
                raise no_rows(first.spec)
            if rank0_coordinates:
                _require_hosting(cluster, needs_jar=folder is not None and source.route != "jar")
            size = None if self.origin is None else planning.known_size(self.origin)
            if cluster.dynamic:
                # Besides the size, this brings out any error upstream. Among the ranks it would
                # look like a lost worker, since outside a barrier stage Spark retries tasks.
                size = sources.store() if size is None else size
                if self.conf.num_workers is None:
                    slots = planning.slots_to_ask_for(size, cluster.slots(), slots)
            ranks, memory = self._plan(cluster, slots, source.partitions, size, max_ranks)

            planned = time.perf_counter()
            # Cached rows have no work upstream that needs the other slots.
            blocks = sources.blocks(ranks, slots if size is None else ranks)
            if seating:
                spread = seating.enforced
            else:
                spread = memory.threads is None or cluster.widen_tasks(memory.threads)
            blocks = blocks if spread else source.scatter(blocks)
            # A hosting rank would raise its own error before Spark could tell the cause.
            sealed = source.route == "jar" and not rank0_coordinates
            blocks = sources.seal(blocks) if sealed else blocks
            cluster.reserve(blocks)
            seconds = {"plan": planned - begun, "reshape": time.perf_counter() - planned}
            kept = None if rank0_coordinates and folder is None else starts
            terms = group_config_of(self.conf, rank0_coordinates, cluster.dynamic)
            managed, optional = self.conf.managed_memory, self.conf.device == "auto"
            gpu = GpuClaim(managed, seating.owns_visible, optional, self.nccl) if seating else None
            task = RankTask(
                self.job, specs, sealed, kept, cluster.local, not cluster.dynamic, gpu, memory
            )
            if rank0_coordinates:
                progress.out_of_sight(ranks)
                ended = launch_with_rank0_coordinator(output, blocks, task, cluster, terms, folder)
            else:
                ended = launch(output, blocks, task, cluster, terms, self.log, self.store.keep)
        return AttemptResult(*ended, source.route, seconds, output.rows)

    def _plan(
        self, cluster: Cluster, slots: int, partitions: int, size: int | None, max_ranks: int | None
    ) -> tuple[int, RankMemory]:
        asked, per_rank = self.conf.num_workers, self.conf.memory_per_rank
        executor, executors = cluster.describe_executor(), cluster.executors()
        seats, seat = cluster.seats_among(slots), "GPU" if self.seating else "slot"
        if shortfall := executor.shortfall(on_gpu=self.seating is not None):
            warn(
                "An executor has no room for a Python worker beside a full heap, so it may be "
                f"killed. Raise spark.executor.memoryOverhead by {shortfall >> 20} MiB."
            )
        if asked is None and not self.seating:
            roomy = planning.seats_with_room(seats, executor, executors, per_rank)
            if roomy < seats:
                self.log(f"spark.executor.memoryOverhead has room for {roomy} of {seats} ranks")
            seats = roomy
        # A search costs far more than its rows' bytes suggest, so it is worth every seat.
        asked = asked or (seats if isinstance(self.job, RowJob) else None)
        ranks = planning.choose_ranks(asked, seats, partitions, size, seat)
        ranks = min(ranks, max_ranks or ranks)
        self.log(f"{partitions} partition(s) go to {ranks} rank(s), on {seats} {seat}(s)")
        each = cluster.seats_on_each() or executor.slots or ranks
        if self.seating:
            cores = executor.cores or cluster.cores_on_each()
            return ranks, planning.share_gpu_executor(executor, min(each, ranks), cores, per_rank)
        return ranks, planning.share_executor(ranks, executor, executors, each, per_rank)


def _require_hosting(cluster: Cluster, needs_jar: bool) -> None:
    remedy = "Let executors reach the driver, on the ports in spark.flintml.portRange"
    if cluster.dynamic:
        raise FlintError(
            "The allGather route needs a barrier stage, which Spark refuses under dynamic "
            f"allocation. {remedy}, or set spark.dynamicAllocation.enabled=false."
        )
    if needs_jar:
        raise FlintError(
            f"On the allGather route, checkpoints are written by flintml's jar. {remedy}, or "
            "reinstall flintml with a JDK, or unset spark.flintml.checkpointDir."
        )
