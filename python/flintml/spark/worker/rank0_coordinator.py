"""A rank's task when the coordinator is on rank 0, for a driver that executors cannot reach.

Ranks learn its address from Spark's ``allGather``, or at a ``MeetingPoint``. All that the driver
must know goes through Spark: the result as the task's output, and an error inside the task's own.
That output is stored, so that a large result can be fetched in pieces. Rank 0 also puts out its
checkpoints.
"""

import contextlib
import functools
import json
import secrets
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace

from pyspark import BarrierTaskContext

from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.deadline import Deadline
from flintml.comm.failure import Failure
from flintml.comm.wire import Address
from flintml.errors import CollectiveTimeoutError, RankFailedError
from flintml.spark.background import in_thread, within
from flintml.spark.conf import Conf
from flintml.spark.data.records import note
from flintml.spark.display import progress
from flintml.spark.encryption import CheckpointCipher
from flintml.spark.runtime import results
from flintml.spark.runtime.errors import wrap_for_spark
from flintml.spark.worker import checkpoints
from flintml.spark.worker.freeze_guard import guarded
from flintml.spark.worker.meeting_point import MeetingPoint
from flintml.spark.worker.task import RankResult, RankTask, TaskInfo

# Takes rank 0's address or None, waits for all ranks, and returns that address.
Exchange = Callable[[Address | None], Address]

_POLL_SECONDS = 0.02
_REPORT_SECONDS = 2.0  # for the ranks to say how things stood
_PEERS_FIRST_SECONDS = 10.0  # Peers that notice a frozen rank can tell more than its guard.
_FIRST_CHECKPOINT_SECONDS = 0.25
# A record that pushes the one before it out of the worker's buffer. CheckpointWriter drops it.
_PADDING = b"P" * (1 << 18)


@dataclass(frozen=True)
class Rank0CoordinatedTask:
    """The function of a task that runs a rank, and on rank 0 the coordinator too."""

    task: RankTask
    size: int
    config: GroupConfig
    piece_bytes: int
    # Whether an error that every rank has left for is a note. A server may cut an error's text.
    notes_errors: bool = False
    announces_start: bool = False  # to the jar's StartWatch
    meeting_point: MeetingPoint | None = None  # in an ordinary stage
    cipher: CheckpointCipher = field(default_factory=CheckpointCipher)
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def __call__(self, packed: Iterable[bytes]) -> Iterator[bytes]:
        info = self.task.task_info()
        delay = _PEERS_FIRST_SECONDS if self.size > 1 else 0
        # Nobody else watches a lone rank, or one whose peers left.
        guard = guarded(self.config.heartbeat + delay, self.config.gil_timeout + delay)
        try:
            with guard as finish_within:
                if self.announces_start:
                    yield from (b"S", _PADDING)
                with contextlib.ExitStack() as scope:
                    exchange: Exchange = self._all_gather
                    if self.meeting_point is not None:
                        visit = scope.enter_context(self.meeting_point.visit())
                        info = replace(info, host=visit.host)
                        exchange = functools.partial(visit.meet, info.task)
                    if info.task == 0:
                        output, notes = yield from self._coordinate(info, packed, exchange)
                    else:
                        rendezvous = RendezvousInfo(exchange(None), self.secret, self.config)
                        output, notes = self._take_part(rendezvous, info, packed), []
                finish_within(self.config.timeout)  # as a driver's coordinator would demand
                yield from results.records_of(output, self.piece_bytes)
                yield from notes
        except Exception as error:  # Raising is what makes Spark kill the other workers.
            raise wrap_for_spark(error) from None

    def _coordinate(
        self, info: TaskInfo, packed: Iterable[bytes], exchange: Exchange
    ) -> Generator[bytes, None, tuple[RankResult | None, list[bytes]]]:
        """Run the coordinator, and the rank on a thread, so that it can raise if that is stuck.

        It yields checkpoints, and returns the rank's output and the notes for the driver.
        """
        assert info.host is not None
        latest: deque[bytes] = deque(maxlen=1)
        news = threading.Event()
        first_is_out = threading.Event()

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
                name = checkpoints.file_name(*checkpoints.decode(data))
                yield b"C" + name.encode() + b"\n" + self.cipher.encrypt(data)
                yield _PADDING
                first_is_out.set()

        log = functools.partial(progress.log, Conf(verbose=self.config.report_progress))
        coordinator = Coordinator(info.host, self.size, self.config, log, keep, self.secret)
        with contextlib.closing(coordinator):
            if self.size > 1:
                exchange(coordinator.rendezvous.coordinator)
            rank = in_thread(lambda: self._take_part(coordinator.rendezvous, info, packed))
            while not (rank.done() or coordinator.stopping.is_set()):
                news.wait(_POLL_SECONDS)
                yield from put_out()
            if rank.done() and isinstance(error := rank.exception(), Exception):
                coordinator.fail(error)  # Left waiting, the others would blame a lost coordinator.
            coordinator.wait_until_all_left(_REPORT_SECONDS)
            if coordinator.stopping.is_set():
                yield from put_out()
                cause = coordinator.root_cause or RankFailedError(str(coordinator.secondary_error))
                if not (self.notes_errors and coordinator.all_left) or isinstance(
                    cause, RankFailedError
                ):
                    raise cause
                return None, [note("failure", Failure.of(cause))]
        states = [coordinator.ranks[task] for task in range(self.size)]
        return rank.result(), [note("ranks", states)]

    def _take_part(
        self, rendezvous: RendezvousInfo, info: TaskInfo, packed: Iterable[bytes]
    ) -> RankResult | None:
        session = self.task.register(rendezvous, info)
        try:
            with contextlib.ExitStack() as afterwards, session:
                output = self.task.take_part(session, info, packed, afterwards)
                session.wait_for_all()
        except Exception:
            if not session.client.lost:
                return None  # Rank 0 has the error, and raises the root cause.
            raise RankFailedError(
                f"Rank {info.task} lost rank 0 on {rendezvous.coordinator[0]}, the coordinator. "
                "That rank is dead, frozen or cut off."
            ) from None
        return output

    def _all_gather(self, address: Address | None) -> Address:
        """Rank 0's address. Spark's own limit on this wait is a year."""
        context = BarrierTaskContext.get()
        try:
            deadline = Deadline(self.config.timeout, "for the ranks")
            said = within(deadline, lambda: context.allGather(json.dumps(address)))
            return tuple(json.loads(said[0]))
        except CollectiveTimeoutError:
            raise RankFailedError(
                f"Some rank did not start within {self.config.timeout:g} s (spark.flintml.timeout)."
            ) from None
