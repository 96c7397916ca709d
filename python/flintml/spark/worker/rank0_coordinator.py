"""A rank's task when the coordinator is on rank 0, for a driver that executors cannot reach.

Ranks learn its address from Spark's ``allGather``. All that the driver must know goes through
Spark: the result as the task's output, and an error inside the task's own. That output is stored,
so that a large result can be fetched in pieces. Rank 0 also puts out its checkpoints.
"""

import concurrent.futures
import contextlib
import functools
import json
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from pyspark import BarrierTaskContext

from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.failure import Failure
from flintml.errors import RankFailedError
from flintml.spark.conf import Conf
from flintml.spark.data.records import note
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


@dataclass(frozen=True)
class Rank0CoordinatedTask:
    """The function of a task that runs a rank, and on rank 0 the coordinator too."""

    task: RankTask
    size: int
    config: GroupConfig
    piece_bytes: int
    # Whether an error that every rank has left for is a note. A server may cut an error's text.
    notes_errors: bool = False
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def __call__(self, packed: Iterable[bytes]) -> Iterator[bytes]:
        info = self.task.task_info()
        delay = _PEERS_FIRST_SECONDS if self.size > 1 else 0
        try:
            # Nobody else watches a lone rank, or one whose peers left.
            with guarded(self.config.heartbeat + delay, self.config.gil_timeout + delay):
                if info.task == 0:
                    yield from self._coordinate(info, packed)
                else:
                    rendezvous = RendezvousInfo(self._exchange(None), self.secret, self.config)
                    output = self._take_part(rendezvous, info, packed)
                    yield from results.records_of(output, self.piece_bytes)
        except Exception as error:  # Raising is what makes Spark kill the other workers.
            raise wrap_for_spark(error) from None

    def _coordinate(self, info: TaskInfo, packed: Iterable[bytes]) -> Iterator[bytes]:
        """Run the coordinator, and the rank on a thread, so that it can raise if that is stuck."""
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
                yield b"C" + name.encode() + b"\n" + data
                yield _PADDING
                first_is_out.set()

        log = functools.partial(progress.log, Conf(verbose=self.config.report_progress))
        coordinator = Coordinator(info.host, self.size, self.config, log, keep, self.secret)
        with contextlib.closing(coordinator):
            if self.size > 1:
                self._exchange(coordinator.rendezvous.coordinator)
            rank = _in_thread(lambda: self._take_part(coordinator.rendezvous, info, packed))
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
                yield note("failure", Failure.of(cause))
                return
        yield from results.records_of(rank.result(), self.piece_bytes)
        yield note("ranks", [coordinator.ranks[task] for task in range(self.size)])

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

    def _exchange(self, address: tuple[str, int] | None) -> tuple[str, int]:
        """Rank 0's address. Spark's own limit on this wait is a year."""
        context = BarrierTaskContext.get()
        gathering = _in_thread(lambda: context.allGather(json.dumps(address)))
        try:
            return tuple(json.loads(gathering.result(self.config.timeout)[0]))
        except concurrent.futures.TimeoutError:
            raise RankFailedError(
                f"Some rank did not start within {self.config.timeout:g} s (spark.flintml.timeout)."
            ) from None


def _in_thread(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Run work on a daemon thread. A pool's thread would keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="flintml-rank", daemon=True).start()
    return future
