"""A rank's task when the coordinator is on rank 0, for a driver that executors cannot reach.

Ranks learn its address from Spark's ``allGather``. All that the driver must know goes through
Spark: the result as the task's output, and an error inside the task's own. That output is stored,
so that a large result can be fetched in pieces. Rank 0 also puts out its checkpoints.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
import json
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa
from pyspark import BarrierTaskContext

from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.failure import Failure
from flintml.errors import RankFailedError
from flintml.spark.conf import Conf
from flintml.spark.data.records import note, records_of
from flintml.spark.display import progress
from flintml.spark.runtime import results
from flintml.spark.runtime.errors import wrap_for_spark
from flintml.spark.worker import checkpoints
from flintml.spark.worker.freeze_guard import guarded
from flintml.spark.worker.task import RankResult, RankTask, TaskInfo

T = TypeVar("T")

_POLL_SECONDS = 0.02
_REPORT_SECONDS = 2.0  # for the ranks to say how things stood
_PEERS_FIRST_SECONDS = 10.0  # Peers that notice a frozen rank can tell more than its guard.
_FIRST_CHECKPOINT_SECONDS = 0.25
# A record that pushes the one before it out of the worker's buffer. CheckpointWriter drops it.
_PADDING = b"P" * (1 << 18)


def _store_result(outcome: RankResult, piece_bytes: int) -> RankResult:
    if not (parcel := results.ChunkedResult(outcome.result, piece_bytes)).is_large:
        return outcome
    batches = (pa.record_batch([pa.array([piece])], ["piece"]) for piece in parcel.pieces())
    return dataclasses.replace(outcome, result=parcel.receipt(), batches=batches)


def open_result(outcome: RankResult, batches: Iterable[pa.RecordBatch]) -> RankResult:
    """On the driver. ``batches`` are what the stage put out, and are read only if need be."""
    if not isinstance(outcome.result, results.ResultManifest):
        return outcome
    inbox = results.ResultAssembler()
    for batch in batches:
        inbox.add(memoryview(batch[0][0].as_buffer()))
    return dataclasses.replace(outcome, result=inbox.open(outcome.result))


@dataclass(frozen=True)
class Rank0CoordinatedTask:
    task: RankTask
    size: int
    terms: GroupConfig
    piece_bytes: int
    # Whether an error that every rank has left for is a note. A server may cut an error's text.
    notes_errors: bool = False
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def __call__(self, packed: Iterable[bytes]) -> Iterator[bytes]:
        place = self.task.find_place()
        delay = _PEERS_FIRST_SECONDS if self.size > 1 else 0
        try:
            # Nobody else watches a lone rank, or one whose peers left.
            with guarded(self.terms.heartbeat + delay, self.terms.gil_patience + delay):
                if place.task == 0:
                    yield from self._host(place, packed)
                else:
                    invitation = RendezvousInfo(self._exchange(None), self.secret, self.terms)
                    yield from self._records(self._take_part(invitation, place, packed))
        except Exception as error:  # Raising is what makes Spark kill the other workers.
            raise wrap_for_spark(error) from None

    def _host(self, place: TaskInfo, packed: Iterable[bytes]) -> Iterator[bytes]:
        """The rank runs on a thread, so that this one can raise even if the rank is stuck."""
        assert place.host is not None
        latest: deque[bytes] = deque(maxlen=1)
        news, first_is_out = threading.Event(), threading.Event()

        def keep(data: bytes) -> None:
            """The rank waits only for the first to reach the JVM, which is not yet writing."""
            latest.append(data)
            news.set()
            first_is_out.wait(_FIRST_CHECKPOINT_SECONDS)
            first_is_out.set()

        def put_out() -> Iterator[bytes]:
            news.clear()
            if latest:
                data = latest.pop()
                yield (
                    b"C" + checkpoints.file_name(*checkpoints.decode(data)).encode() + b"\n" + data
                )
                yield _PADDING
                first_is_out.set()

        log = functools.partial(progress.log, Conf(verbose=self.terms.report_progress))
        hub = Coordinator(place.host, self.size, self.terms, log, keep, self.secret)
        with contextlib.closing(hub):
            if self.size > 1:
                self._exchange(hub.invitation.coordinator)
            rank = _in_thread(lambda: self._take_part(hub.invitation, place, packed))
            while not (rank.done() or hub.stopping.is_set()):
                news.wait(_POLL_SECONDS)
                yield from put_out()
            if rank.done() and isinstance(error := rank.exception(), Exception):
                hub.fail(error)  # Left waiting, the others would blame a lost coordinator.
            hub.wait_until_all_left(_REPORT_SECONDS)
            if hub.stopping.is_set():
                yield from put_out()
                cause = hub.root_cause or RankFailedError(str(hub.echo))
                if not (self.notes_errors and hub.all_left) or isinstance(cause, RankFailedError):
                    raise cause
                yield note("failure", Failure.of(cause))
                return
        yield from self._records(rank.result())
        yield note("ranks", [hub.ranks[task] for task in range(self.size)])

    def _records(self, outcomes: list[RankResult]) -> Iterator[bytes]:
        return records_of([_store_result(outcome, self.piece_bytes) for outcome in outcomes])

    def _take_part(
        self, invitation: RendezvousInfo, place: TaskInfo, packed: Iterable[bytes]
    ) -> list[RankResult]:
        member = self.task.register(invitation, place)
        try:
            with contextlib.ExitStack() as afterwards, member:
                outcomes = self.task.take_part(member, place, packed, afterwards)
                member.wait_for_all()
        except Exception:
            if not member.line.lost:
                return []  # Rank 0 has the error, and raises the root cause.
            raise RankFailedError(
                f"Rank {place.task} lost rank 0 on {invitation.coordinator[0]}, the coordinator. "
                "That rank is dead, frozen or cut off."
            ) from None
        return outcomes

    def _exchange(self, address: tuple[str, int] | None) -> tuple[str, int]:
        """Rank 0's address. Spark's own limit on this wait is a year."""
        context = BarrierTaskContext.get()
        gathering = _in_thread(lambda: context.allGather(json.dumps(address)))
        try:
            return tuple(json.loads(gathering.result(self.terms.timeout)[0]))
        except concurrent.futures.TimeoutError:
            raise RankFailedError(
                f"Some rank did not start within {self.terms.timeout:g} s (spark.flintml.timeout)."
            ) from None


def _in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Unlike a pool's thread, this one does not keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="flintml-hosted", daemon=True).start()
    return future
