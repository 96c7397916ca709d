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
from flintml.spark.backend import AttemptResult, JobRequest, group_config_of
from flintml.spark.connect import stored, tables
from flintml.spark.connect.server import Server, SlotCount
from flintml.spark.data import arrow, records
from flintml.spark.data.block_format import RowSpec, read_stream
from flintml.spark.data.columns import Inputs
from flintml.spark.data.validation import no_rows
from flintml.spark.display import progress
from flintml.spark.resources.memory import Executor, RankMemory
from flintml.spark.runtime import planning
from flintml.spark.runtime.job import RowJob
from flintml.spark.worker.gpu import GpuClaim
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask, open_result
from flintml.spark.worker.task import RankTask

_RUN = 8  # blocks of a partition that go to one rank, before the next rank's turn
_PIECE_BYTES = 16 << 20


@dataclass(frozen=True)
class _Packed:
    table: DataFrame
    turn: Column  # a record goes to this rank, modulo their number
    partitions: int
    runs: int = 0
    size: int | None = None


def attempt(spark: SparkSession, order: JobRequest) -> AttemptResult:
    progress.planning()
    server, begun = Server(spark), time.perf_counter()
    census = _census(server, order)
    try:
        with contextlib.ExitStack() as copies, server.running(order.conf.timeout):
            return _run(server, order, census, copies, begun)
    except FlintError as error:
        if type(error) in (FlintError, RankFailedError):  # The cluster may have shrunk.
            server.forget_census()
        raise


def _census(server: Server, order: JobRequest) -> SlotCount:
    asked = order.conf.num_workers
    if asked == 1:
        return SlotCount(1, 1)
    if server.dynamic:
        raise InvalidParamError(
            "Under Spark Connect, ranks meet in a barrier stage, which Spark refuses under dynamic "
            "allocation. Start the server with spark.dynamicAllocation.enabled=false, or set "
            "num_workers=1, or use a classic session."
        )
    return server.census(asked, order.conf.timeout)


def _run(
    server: Server, order: JobRequest, census: SlotCount, copies: contextlib.ExitStack, begun: float
) -> AttemptResult:
    inputs: list[Any] = list(order.inputs.values())
    started = time.perf_counter()
    packed = [_pack(one, copies) if isinstance(one, Inputs) else _as_is(one.rows) for one in inputs]
    first = inputs[0]
    if packed[0].size == 0:
        raise no_rows(first.spec)
    ranks, memory = _plan(server, order, census, packed[0])
    if ranks > max(packed[0].partitions, packed[0].runs):  # So few rows that blocks must be cut.
        packed[0] = _pack(Inputs(first.frame.repartition(ranks), first.spec), copies)
    seconds = {"plan": started - begun, "reshape": time.perf_counter() - started}

    conf, seating = order.conf, order.seating
    specs = {name: getattr(rows, "spec", None) for name, rows in order.inputs.items()}
    managed, optional = conf.managed_memory, conf.device == "auto"
    gpu = GpuClaim(managed, seating.owns_visible, optional, order.nccl) if seating else None
    alone = ranks == 1  # It needs no barrier, and nobody calls it.
    task = RankTask(order.job, specs, False, None, server.local or alone, not alone, gpu, memory)
    terms = group_config_of(conf, rank0_coordinates=True)
    coordinated = Rank0CoordinatedTask(
        task, ranks, terms, server.result_limit(_PIECE_BYTES), notes_errors=True
    )
    stage = tables.map_to_records(
        _dealt(packed, ranks),
        lambda batches: coordinated(_chained(batches)),
        barrier=not alone,
    )
    output, release = tables.cache(stage)
    copies.callback(release)

    progress.out_of_sight(ranks)
    notes = records.read_notes(row.value for row in output.where(records.is_note()).collect())
    if "failure" in notes:
        raise notes["failure"].rebuild()
    rest = output.where(~records.is_note())
    pieces = tables.fetch(rest, server.result_limit(stored.FETCH_BYTES))
    outcome = open_result(notes["outcome"], map(read_stream, pieces))
    rows = stored.keep(rest, ranks) if isinstance(order.job, RowJob) else None
    return AttemptResult(outcome, notes["ranks"], "connect", seconds, rows)


def _pack(inputs: Inputs, copies: contextlib.ExitStack) -> _Packed:
    """This runs all the work upstream, so its errors are not taken for a rank's."""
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


def _blocks(spec: RowSpec, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    yield b""  # So that an empty partition is counted too.
    for batch in batches:
        yield from arrow.pack_batch(batch, spec)


def _as_is(rows: stored.Rows) -> _Packed:
    """A rank's share of an earlier job's rows cannot be parted."""
    return _Packed(rows.table, functions.col("part"), rows.ranks)


def _plan(
    server: Server, order: JobRequest, census: SlotCount, first: _Packed
) -> tuple[int, RankMemory]:
    conf, seating, executors = order.conf, order.seating, census.executors
    executor, asked = Executor.of(server.settings), conf.num_workers
    seats, seat = census.slots, "GPU" if seating else "slot"
    if seating:
        seats = min(seats, executors * seating.per_executor)
    elif asked is None:
        seats = planning.seats_with_room(seats, executor, executors, conf.memory_per_rank)
    # A search costs far more than its rows' bytes suggest, so it is worth every seat.
    asked = asked or (seats if isinstance(order.job, RowJob) else None)
    ranks = planning.choose_ranks(asked, seats, first.partitions, first.size, seat)
    if first.size is None:
        ranks = min(ranks, first.partitions)
    progress.log(
        conf, f"{first.partitions} partition(s) go to {ranks} rank(s), on {seats} {seat}(s)"
    )
    # Spark puts the ranks where it likes, so any executor may be full of them.
    sharers = min(math.ceil(census.slots / executors), ranks)
    if seating:
        cores = executor.cores or int(census.slots * executor.task_cpus) // executors
        sharers = min(sharers, seating.per_executor)
        return ranks, planning.share_gpu_executor(executor, sharers, cores, conf.memory_per_rank)
    return ranks, RankMemory(executor, sharers, conf.memory_per_rank)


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
    """As ``Intake`` reads them: an empty record ends each input."""
    current = 0
    for batch in batches:
        values, numbers = batch.columns
        for row in values.is_valid().to_numpy(zero_copy_only=False).nonzero()[0].tolist():
            number = numbers[row].as_py()
            yield from [b""] * (number - current)
            current = number
            yield values[row].as_py()
