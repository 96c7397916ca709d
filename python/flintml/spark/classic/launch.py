"""Launches a classic session's ranks with their coordinator on the driver."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark import RDD, SparkContext

from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.coordinator import Coordinator, MissingRanksError
from flintml.comm.control.watchdog import RankState
from flintml.comm.deadline import Deadline
from flintml.errors import CollectiveTimeoutError, InvalidDataError, RankFailedError
from flintml.spark.classic.cluster import Cluster
from flintml.spark.classic.job_monitor import KILL_SECONDS, JobMonitor
from flintml.spark.classic.outputs import Output
from flintml.spark.data.records import PIECE
from flintml.spark.display import progress
from flintml.spark.runtime import results
from flintml.spark.runtime.checkpoint_writer import AsyncCheckpointWriter
from flintml.spark.runtime.errors import explain_spark_error
from flintml.spark.runtime.growth import TooFewSlotsError
from flintml.spark.worker.task import RankResult, RankTask

# Time for ranks to leave by themselves, which keeps their workers warm for the next job.
_GRACE_SECONDS = 1.0
_SPARK_ERROR_SECONDS = 10.0  # for Spark to give its own error, when no rank knows the cause


def launch(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    config: GroupConfig,
    log: Callable[[str], None],
    keep_checkpoint: Callable[[bytes], None],
) -> tuple[RankResult, list[RankState]]:
    """Run one rank on each partition of packed blocks. Return rank 0's output, and all states."""
    size = blocks.getNumPartitions()
    sc = blocks.context
    host, behind = _driver_hosts(sc)
    assembler = results.ResultAssembler()

    def receive(data: bytes) -> None:
        (assembler.add if data.startswith(PIECE) else writer.offer)(data)

    with (
        contextlib.closing(AsyncCheckpointWriter(keep_checkpoint)) as writer,
        contextlib.closing(
            Coordinator(host, size, config, log, receive, behind=behind)
        ) as coordinator,
    ):
        progress.follow(coordinator)
        run = functools.partial(
            _run, task, coordinator.rendezvous, results.piece_bytes(sc._conf.get)
        )
        records = output.stage(blocks, run, not cluster.dynamic)
        notes, spark_error = _collect(output, records, coordinator, cluster, assembler)
        if "root" in notes and not assembler.pieces:
            writer.drop()
    cause = _root_cause(coordinator, spark_error)
    if isinstance(cause, MissingRanksError) and cluster.dynamic:
        raise TooFewSlotsError(len(coordinator.ranks), size)
    if cause is not None:
        raise cause
    root: RankResult = notes["root"]
    if isinstance(root.result, results.ResultManifest):
        root = dataclasses.replace(root, result=assembler.open(root.result))
    return root, [coordinator.ranks[rank] for rank in range(size)]


def _run(
    task: RankTask, rendezvous: RendezvousInfo, piece_bytes: int, packed: Iterable[bytes]
) -> Iterator[bytes]:
    yield from results.records_of(task.run(rendezvous, packed), piece_bytes, send_to=rendezvous)


def _driver_hosts(sc: SparkContext) -> tuple[str, str]:
    """The address that executors call, and the one that the driver listens on if that is set."""
    if sc._jsc.isLocal():
        return "127.0.0.1", ""
    host, behind = (sc._conf.get(f"spark.driver.{key}") or "" for key in ("host", "bindAddress"))
    return host.strip("[]"), behind.strip("[]")


class _Overdue(Exception):
    """The ranks were told to stop, and some have not."""


def _collect(
    output: Output,
    records: JavaObject,
    coordinator: Coordinator,
    cluster: Cluster,
    assembler: results.ResultAssembler,
) -> tuple[dict[str, Any], Exception | None]:
    """The stage's notes, or Spark's error unless that only says that we cancelled."""
    limit = coordinator.rendezvous.config.timeout
    grace = functools.cache(lambda seconds: Deadline(seconds, "to leave"))  # from its first use
    start = Deadline(limit, "for a rank")
    # Each piece of a large result starts the time anew.
    delivery = functools.cache(lambda pieces: Deadline(limit, "for the result"))
    waited = f"{limit:g} s (spark.flintml.timeout)"

    def check() -> None:
        if coordinator.stopping.is_set():
            _tick(
                grace(_GRACE_SECONDS if coordinator.root_cause else _SPARK_ERROR_SECONDS),
                _Overdue(),
            )
        elif coordinator.all_left:
            late = f"Every rank finished, but Spark had no result after {waited}."
            late += " A worker or executor froze, in phase leave."
            _tick(delivery(assembler.pieces), RankFailedError(late))
        elif not coordinator.ranks:
            cluster.require_slots(coordinator.size)
            if monitor.last_stage_is_running():
                _tick(
                    start, RankFailedError(f"No word for {waited} from any rank, in phase start.")
                )

    monitor = JobMonitor(output.spark.sparkContext, check)
    try:
        with monitor:
            return output.collect(records), None
    except _Overdue:
        return {}, None
    except TooFewSlotsError:
        raise
    except Exception as error:
        _raise_any_interrupt(error)
        return {}, error
    finally:
        coordinator.abort()
        coordinator.wait_until_empty(KILL_SECONDS)


def _raise_any_interrupt(error: BaseException | None) -> None:
    """Ctrl-C breaks Py4J's connection, so pyspark's clean-up can fail and hide the interrupt."""
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            raise error from None
        error = error.__context__


def _tick(deadline: Deadline, error: Exception) -> None:
    try:
        deadline.tick()
    except CollectiveTimeoutError:
        raise error from None


def _root_cause(coordinator: Coordinator, spark_error: Exception | None) -> Exception | None:
    seen = coordinator.root_cause
    if spark_error is not None and isinstance(seen, InvalidDataError):
        seen = None  # Without a seal, input that Spark failed to make looks whole to a rank.
    if seen is not None and not isinstance(seen, RankFailedError):
        return seen
    if spark_error is None:
        secondary = coordinator.secondary_error
        return seen or (secondary and RankFailedError(str(secondary)))
    # Spark ends every rank when one task fails, so only it can say why they went.
    explained = explain_spark_error(spark_error)
    if seen is not None and isinstance(explained, RankFailedError):
        seen.__cause__ = spark_error
        return seen
    return explained
