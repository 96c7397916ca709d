"""One attempt at a job: pack and store the rows, plan, deal them to ranks, and run those.

The rows are always shuffled. Connect cannot tell how many partitions a frame has, or whether a
barrier stage would accept its lineage.
"""

import contextlib
import functools
import math
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions

from flintml.errors import FlintError, RankFailedError
from flintml.spark.conf import Conf
from flintml.spark.connect import stored, tables
from flintml.spark.connect.server import Server, SlotCount
from flintml.spark.data import arrow
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import Inputs
from flintml.spark.data.records import BATCH, NOTE, PIECE, is_kind, read_notes
from flintml.spark.data.table_format import TableSpec
from flintml.spark.data.validation import no_rows
from flintml.spark.display import progress
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.resources.memory import Executor
from flintml.spark.runtime import growth, planning, results
from flintml.spark.runtime.request import AttemptResult, JobRequest
from flintml.spark.worker.freeze_guard import guarded
from flintml.spark.worker.meeting_point import TOO_FEW
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankTask

_RUN = 8  # blocks of a partition that go to one rank, before the next rank's turn
_SHUFFLE_PER_PACK = 20  # The shuffle to the ranks takes at most this many times as long as packing.


@dataclass(frozen=True)
class _Packed:
    """One input as a stored table of records."""

    table: DataFrame
    turn: Column  # a record goes to this rank, modulo their number
    partitions: int
    runs: int = 0
    size: int | None = None


def attempt(spark: SparkSession, request: JobRequest) -> AttemptResult:
    """Run the ranks once, with their coordinator on rank 0."""
    progress.planning()
    begun = time.perf_counter()
    server = Server(spark)
    conf = request.conf
    if not server.dynamic:  # Only this job has a time limit on Spark 3.5, so it comes first.
        _count_slots(server, conf)
    try:
        with contextlib.ExitStack() as copies:
            started = time.perf_counter()
            with server.running(conf.timeout):
                packed = [
                    _pack(one, conf, copies) if isinstance(one, Inputs) else _as_is(one)
                    for one in request.inputs.values()
                ]
            seconds = {"plan": started - begun, "reshape": time.perf_counter() - started}
            run = functools.partial(_run, server, request, packed, copies, seconds)
            return growth.replanning(spark, conf, run)
    except FlintError as error:
        if type(error) in (FlintError, RankFailedError):  # The cluster may have shrunk.
            server.forget_slot_count()
        raise


def _count_slots(server: Server, conf: Conf) -> SlotCount:
    asked = conf.num_workers
    return SlotCount(1, 1) if asked == 1 else server.count_slots(asked, conf.timeout)


def _run(
    server: Server,
    request: JobRequest,
    packed: list[_Packed],
    copies: contextlib.ExitStack,
    seconds: dict[str, float],
    max_ranks: int | None,
) -> AttemptResult:
    conf = request.conf
    first: Any = next(iter(request.inputs.values()))
    partitions = packed[0].partitions
    size = packed[0].size
    if size == 0:
        raise no_rows(first.spec)
    if size is None:
        max_ranks = min(partitions, max_ranks or partitions)
    count = _count_slots(server, conf)
    capacity = _capacity(server, count, request.placement)
    patience = None
    if server.dynamic:
        potential = _potential_slots(server, capacity)
        slots, patience = growth.plan_growth(
            server.spark, conf, size or 0, capacity.rank_slots, potential
        )
        capacity = replace(capacity, rank_slots=slots)
    ranks, memory = planning.plan_ranks(request, capacity, partitions, size, max_ranks)

    alone = ranks == 1  # It needs no barrier, and nobody calls it.
    barrier = not (alone or server.dynamic)
    config = request.group_config(rank0_coordinates=True, patience=patience)
    task = RankTask(
        job=request.job,
        specs=request.specs,
        sealed=False,
        checkpoints=None,
        local=server.local or alone,
        barrier=barrier,
        gpu=request.new_gpu_claim(),
        memory=memory,
    )
    try:
        with server.running(conf.timeout):
            if ranks > max(partitions, packed[0].runs):  # So few rows that blocks must be cut.
                spread = Inputs(first.frame.repartition(ranks), first.spec)
                packed = [_pack(spread, conf, copies), *packed[1:]]
            point = None
            if not (alone or barrier):
                shuffle = _SHUFFLE_PER_PACK * seconds["reshape"]
                point = server.start_meeting_point(config, ranks, delay=shuffle)
            coordinated = Rank0CoordinatedTask(
                task=task,
                size=ranks,
                config=config,
                piece_bytes=results.piece_bytes(server.settings.get),
                notes_errors=True,
                meeting_point=point,
            )
            stage = tables.map_to_records(
                _dealt(packed, ranks), lambda batches: coordinated(_chained(batches)), barrier
            )
            progress.out_of_sight(ranks)
            return _collect(server, stage, request.job.stores_rows, copies, seconds)
    except RankFailedError as error:
        if started := re.match(rf"Only (\d+) {TOO_FEW}", str(error)):
            server.forget_slot_count()
            raise growth.TooFewSlotsError(int(started[1]), ranks) from None
        raise


def _collect(
    server: Server,
    stage: DataFrame,
    stores_rows: bool,
    copies: contextlib.ExitStack,
    seconds: dict[str, float],
) -> AttemptResult:
    """Run the stage of ranks, and fetch its result."""
    output, release = tables.cache(stage)
    copies.callback(release)
    pieces: Iterable[bytes]
    if output is not stage:
        notes = read_notes(row.value for row in output.where(is_kind(NOTE)).collect())
        pieces = results.fetch(output.where(is_kind(PIECE)), tables.position(), server.settings.get)
    elif stores_rows:
        raise stored.no_storage()
    else:  # A second query would run the ranks again.
        records = [row.value for row in stage.collect()]
        notes = read_notes(record for record in records if record.startswith(NOTE))
        pieces = (record for record in records if record.startswith(PIECE))
    if "failure" in notes:
        raise notes["failure"].rebuild()
    ranks = notes["ranks"]
    return AttemptResult(
        root=results.with_whole_result(notes["root"], pieces),
        ranks=ranks,
        route="connect",
        seconds=seconds,
        rows=stored.keep(output.where(is_kind(BATCH)), len(ranks)) if stores_rows else None,
    )


def _potential_slots(server: Server, capacity: planning.Capacity) -> int:
    executors = int(server.settings.get("spark.dynamicAllocation.maxExecutors", 2**31))
    return max(capacity.rank_slots, executors * (capacity.rank_slots_each or 1))


def _pack(inputs: Inputs, conf: Conf, copies: contextlib.ExitStack) -> _Packed:
    """Pack and store an input. This runs all the work upstream, whose errors are no rank's."""
    frame = arrow.for_packing(inputs.frame.toDF(*inputs.spec.fields), inputs.spec)
    pack = functools.partial(_blocks, inputs.spec, conf.heartbeat_timeout + conf.timeout)
    table, release = tables.cache(tables.map_to_records(frame, pack))
    copies.callback(release)
    parts = table.groupBy("part").agg(functions.max("place"), functions.expr("sum(length(value))"))
    counts = parts.collect()
    return _Packed(
        table.where("place > 0"),
        functions.expr(f"part + (place - 1) div {_RUN}"),
        partitions=len(counts),
        runs=sum(math.ceil(row[1] / _RUN) for row in counts),
        size=sum(row[2] for row in counts),
    )


def _blocks(
    spec: RowSpec | TableSpec, frozen_seconds: float, batches: Iterable[pa.RecordBatch]
) -> Iterator[bytes]:
    with guarded(frozen_seconds, frozen_seconds):
        yield b""  # So that an empty partition is counted too.
        for batch in batches:
            yield from arrow.pack_batch(batch, spec)


def _as_is(earlier: Any) -> _Packed:
    """An earlier job's rows as an input. A rank's share of them cannot be split."""
    rows: stored.RecordTable = earlier.rows
    return _Packed(rows.table, functions.col("part"), rows.ranks)


def _capacity(
    server: Server, count: SlotCount, placement: GpuPlacement | None
) -> planning.Capacity:
    executor = Executor.of(server.settings)
    slots = count.slots
    each = math.ceil(slots / count.executors)
    if placement:
        slots = min(slots, count.executors * placement.per_executor)
        each = min(each, placement.per_executor)
    return planning.Capacity(
        executor=executor,
        executors=count.executors,
        rank_slots=slots,
        rank_slots_each=each,
        cores_each=int(count.slots * executor.task_cpus) // count.executors,
        can_spread=False,  # Spark puts the ranks where it likes, so any executor may be full.
    )


def _dealt(inputs: list[_Packed], ranks: int) -> DataFrame:
    """A partition for each rank, in an order that keeps the sums' bits the same."""
    numbered = [
        one.table.select("*", functions.lit(number).alias("input"), one.turn.alias("turn"))
        for number, one in enumerate(inputs)
    ]
    together = functools.reduce(lambda some, more: some.union(more), numbered)
    dealt = tables.deal(together, functions.col("turn"), ranks)
    return tables.spaced(dealt.sortWithinPartitions("input", "part", "place"), "input")


def _chained(batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    """The records as ``InputReader`` reads them: an empty one ends each input."""
    current = 0
    for batch in batches:
        values, numbers = batch.columns
        for row in values.is_valid().to_numpy(zero_copy_only=False).nonzero()[0].tolist():
            number = numbers[row].as_py()
            yield from [b""] * (number - current)
            current = number
            yield values[row].as_py()
