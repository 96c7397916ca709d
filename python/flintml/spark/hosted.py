"""One attempt with the coordinator on rank 0, for a driver that executors cannot reach.

Ranks learn its address from Spark's ``allGather``. All that the driver must know goes through
Spark: the result as the task's output, and an error inside the task's own. Rank 0 also puts out
its checkpoints, which the jar takes from the stream and writes to ``checkpointDir``.
"""

import concurrent.futures
import contextlib
import json
import queue
import secrets
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from pyspark import RDD, BarrierTaskContext

from flintml.comm.coordinator import Coordinator
from flintml.comm.invitation import Invitation, Terms
from flintml.comm.watchdog import RankState
from flintml.errors import RankFailedError
from flintml.spark import jar, resume
from flintml.spark.causes import wrap_for_spark
from flintml.spark.cluster import Cluster
from flintml.spark.filesystem import RemoteFolder
from flintml.spark.guard import guarded
from flintml.spark.output import Output, note, records_of
from flintml.spark.supervise import Supervisor
from flintml.spark.task import Outcome, Place, RankTask

T = TypeVar("T")

_POLL_SECONDS = 0.02
_REPORT_SECONDS = 2.0  # for the ranks to say how things stood
# A record that pushes the one before it out of the worker's buffer. CheckpointWriter drops it.
_PADDING = b"P" * (1 << 18)


def launch_hosted(
    output: Output,
    blocks: RDD,
    task: RankTask,
    cluster: Cluster,
    terms: Terms,
    checkpoint_folder: RemoteFolder | None,
) -> tuple[Outcome, list[RankState]]:
    size = blocks.getNumPartitions()
    records = output.stage(blocks, _HostedTask(task, size, terms), barrier=True)
    if checkpoint_folder is not None:
        records = jar.write_checkpoints(output.spark, records, str(checkpoint_folder))
    supervisor = Supervisor(blocks.context, lambda: cluster.require_slots(size))
    try:
        with supervisor:
            notes = output.collect(records)
    except BaseException:
        supervisor.wait_for_tasks_to_end()
        raise
    return notes["outcome"], notes["ranks"]


@dataclass(frozen=True)
class _HostedTask:
    task: RankTask
    size: int
    terms: Terms
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    def __call__(self, packed: Iterable[bytes]) -> Iterator[bytes]:
        place = self.task.find_place()
        try:
            if place.task == 0:
                yield from self._host(place, packed)
            else:
                invitation = Invitation(self._exchange(None), self.secret, self.terms)
                yield from records_of(self._take_part(invitation, place, packed))
        except Exception as error:  # Raising is what makes Spark kill the other workers.
            raise wrap_for_spark(error) from None

    def _host(self, place: Place, packed: Iterable[bytes]) -> Iterator[bytes]:
        """The rank runs on a thread, so that this one can raise even if the rank is stuck."""
        assert place.host is not None
        checkpoints: queue.Queue[bytes] = queue.Queue()

        def keep(data: bytes) -> None:
            checkpoints.put(data)
            with checkpoints.all_tasks_done:
                checkpoints.all_tasks_done.wait(_REPORT_SECONDS)

        def log(line: str) -> None:
            if self.terms.report_progress:
                print(f"flintml: {line}", file=sys.stderr)

        hub = Coordinator(place.host, self.size, self.terms, log, keep, self.secret)
        # Other ranks watch this one. Alone, it needs a guard.
        guard = guarded(self.terms.heartbeat) if self.size == 1 else contextlib.nullcontext(None)
        with contextlib.closing(hub):
            self._exchange(hub.invitation.coordinator)
            rank = _in_thread(lambda: self._take_part(hub.invitation, place, packed))
            with guard as reassure:
                while not (rank.done() or hub.stopping.is_set()):
                    if reassure is not None:
                        reassure()
                    with contextlib.suppress(queue.Empty):
                        data = checkpoints.get(timeout=_POLL_SECONDS)
                        yield b"C" + resume.file_name(*resume.decode(data)).encode() + b"\n" + data
                        yield _PADDING
                        checkpoints.task_done()
            hub.wait_until_empty(_REPORT_SECONDS)
            if hub.stopping.is_set():
                raise hub.root_cause or RankFailedError(str(hub.echo))
        yield from records_of(rank.result())
        yield note("ranks", [hub.ranks[task] for task in range(self.size)])

    def _take_part(
        self, invitation: Invitation, place: Place, packed: Iterable[bytes]
    ) -> list[Outcome]:
        member = self.task.enrol(invitation, place)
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
