"""One attempt at a job: pack and store the rows, plan, deal them to ranks, and run those.

The rows are always shuffled. Connect cannot tell how many partitions a frame has, or whether a
barrier stage would accept its lineage.
"""

import contextlib
import functools
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, functions

from flintml.errors import FlintError, InvalidParamError, RankFailedError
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
from flintml.spark.runtime import planning, results
from flintml.spark.runtime.request import AttemptResult, JobRequest
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankTask

_RUN = 8  # blocks of a partition that go to one rank, before the next rank's turn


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
    count = _count_slots(server, request)
    try:
        with contextlib.ExitStack() as copies, server.running(request.conf.timeout):
            return _run(server, request, count, copies, begun)
    except FlintError as error:
        if type(error) in (FlintError, RankFailedError):  # The cluster may have shrunk.
            server.forget_slot_count()
        raise


def _count_slots(server: Server, request: JobRequest) -> SlotCount:
    asked = request.conf.num_workers
    if asked == 1:
        return SlotCount(1, 1)
    if server.dynamic:
        raise InvalidParamError(
            "Under Spark Connect, ranks meet in a barrier stage, which Spark refuses under dynamic "
            "allocation. Start the server with spark.dynamicAllocation.enabled=false, or set "
            "num_workers=1, or use a classic session."
        )
    return server.count_slots(asked, request.conf.timeout)


def _run(
    server: Server,
    request: JobRequest,
    count: SlotCount,
    copies: contextlib.ExitStack,
    begun: float,
) -> AttemptResult:
    inputs: list[Any] = list(request.inputs.values())
    started = time.perf_counter()
    packed = [_pack(one, copies) if isinstance(one, Inputs) else _as_is(one.rows) for one in inputs]
    first = inputs[0]
    partitions = packed[0].partitions
    size = packed[0].size
    if size == 0:
        raise no_rows(first.spec)
    capacity = _capacity(server, count, request.placement)
    max_ranks = partitions if size is None else None
    ranks, memory = planning.plan_ranks(request, capacity, partitions, size, max_ranks)
    if ranks > max(partitions, packed[0].runs):  # So few rows that blocks must be cut.
        packed[0] = _pack(Inputs(first.frame.repartition(ranks), first.spec), copies)
    seconds = {"plan": started - begun, "reshape": time.perf_counter() - started}

    alone = ranks == 1  # It needs no barrier, and nobody calls it.
    task = RankTask(
        job=request.job,
        specs=request.specs,
        sealed=False,
        checkpoints=None,
        local=server.local or alone,
        barrier=not alone,
        gpu=request.new_gpu_claim(),
        memory=memory,
    )
    coordinated = Rank0CoordinatedTask(
        task=task,
        size=ranks,
        config=request.group_config(rank0_coordinates=True),
        piece_bytes=results.piece_bytes(server.settings.get),
        notes_errors=True,
    )
    stage = tables.map_to_records(
        _dealt(packed, ranks),
        lambda batches: coordinated(_chained(batches)),
        barrier=not alone,
    )
    output, release = tables.cache(stage)
    copies.callback(release)

    progress.out_of_sight(ranks)
    notes = read_notes(row.value for row in output.where(is_kind(NOTE)).collect())
    if "failure" in notes:
        raise notes["failure"].rebuild()
    pieces = results.fetch(output.where(is_kind(PIECE)), tables.position(), server.settings.get)
    return AttemptResult(
        root=results.with_whole_result(notes["root"], pieces),
        ranks=notes["ranks"],
        route="connect",
        seconds=seconds,
        rows=stored.keep(output.where(is_kind(BATCH)), ranks) if request.job.stores_rows else None,
    )


def _pack(inputs: Inputs, copies: contextlib.ExitStack) -> _Packed:
    """Pack and store an input. This runs all the work upstream, whose errors are no rank's."""
    frame = arrow.for_packing(inputs.frame.toDF(*inputs.spec.fields), inputs.spec)
    table, release = tables.cache(
        tables.map_to_records(frame, functools.partial(_blocks, inputs.spec))
    )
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


def _blocks(spec: RowSpec | TableSpec, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    yield b""  # So that an empty partition is counted too.
    for batch in batches:
        yield from arrow.pack_batch(batch, spec)


def _as_is(rows: stored.RecordTable) -> _Packed:
    """An earlier job's rows as an input. A rank's share of them cannot be split."""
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
