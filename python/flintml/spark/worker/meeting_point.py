"""Where ranks find rank 0 if they have neither a barrier stage nor a driver that they can reach.

That is under Spark Connect with dynamic allocation. An earlier task leaves this small server on
its executor, and the client gives its address to the ranks. It ends with the attempt.

Spark reruns a failed task of an ordinary stage. Such a task only asks here why the attempt failed,
and raises that. So the stage fails with the root cause, as a barrier stage would.
"""

import contextlib
import dataclasses
import json
import math
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from flintml.comm import auth, wire
from flintml.comm.deadline import Deadline
from flintml.comm.failure import Failure
from flintml.errors import CollectiveTimeoutError, RankFailedError

TOO_FEW = "ranks could start in time"  # follows their number, in an error's text

_ON_THE_DEFAULT_ROUTE = "203.0.113.1"  # reserved for examples, so no host has it
_RERUN_SECONDS = 10.0  # after a failure, for Spark to use up a task's attempts


@dataclass(frozen=True)
class MeetingPoint:
    """An attempt's server, and how to call it."""

    size: int
    arrival: float  # seconds from the first rank to the last
    timeout: float  # for the first rank, and for any call
    heartbeat: float
    ports: tuple[int, int] | None
    secret: str = field(repr=False)
    address: wire.Address = ("", 0)

    def start(self, driver_host: str | None) -> "MeetingPoint":
        """Start the server on this machine, on the address that leads to Spark's driver."""
        settings = dataclasses.replace(self, address=(_own_host(driver_host), 0))
        server = subprocess.Popen(
            [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        said, _ = server.communicate(json.dumps(dataclasses.asdict(settings)).encode())
        if server.returncode:
            raise RankFailedError("The ranks' meeting point did not start. See the executor's log.")
        return dataclasses.replace(self, address=tuple(json.loads(said)))

    @contextlib.contextmanager
    def visit(self) -> Iterator["Visit"]:
        """Call the server. If rank 0 leaves with an error, later callers get that."""
        with _losing_it():
            deadline = Deadline(self.heartbeat, "for the meeting point")
            sock = auth.dial(self.address, bytes.fromhex(self.secret), deadline)
        with sock:
            wire.give_up_after(sock, self.heartbeat)
            visit = Visit(sock, self)
            try:
                yield visit
            except Exception as error:
                visit.tell(failure=dataclasses.asdict(Failure.of(error)))
                raise
            visit.tell(failure=None)


class Visit:
    """A task's connection to the meeting point."""

    def __init__(self, sock: socket.socket, point: MeetingPoint) -> None:
        self.host: str = sock.getsockname()[0]
        self._sock = sock
        self._point = point

    def meet(self, task: int, address: wire.Address | None) -> wire.Address:
        """Wait for all ranks, and return rank 0's address. A rerun task raises instead."""
        self.tell(task=task, address=address)
        with _losing_it():
            limit = self._point.arrival + self._point.heartbeat
            while not (answer := wire.receive_message(self._sock, Deadline(limit, "for ranks"))):
                pass
        if "failure" in answer:
            raise Failure(**answer["failure"]).rebuild()
        return tuple(answer["address"])

    def tell(self, **message: object) -> None:
        with contextlib.suppress(OSError, CollectiveTimeoutError):
            wire.send_message(self._sock, message, Deadline(self._point.heartbeat, "to send"))


@contextlib.contextmanager
def _losing_it() -> Iterator[None]:
    try:
        yield
    except (OSError, CollectiveTimeoutError) as error:
        raise RankFailedError(f"A rank lost the ranks' meeting point: {error}") from None


class _Server:
    def __init__(self, point: MeetingPoint) -> None:
        self._point = point
        self._changed = threading.Condition()
        self._addresses: dict[int, wire.Address | None] = {}
        self._verdict: wire.Message | None = None

    def run(self) -> None:
        """Return once no task can need this server any more."""
        point = self._point
        with self._changed:
            if not self._changed.wait_for(lambda: self._addresses or self._verdict, point.timeout):
                return
            if not self._changed.wait_for(lambda: self._all_here or self._verdict, point.arrival):
                self._fail(f"Only {len(self._addresses)} {TOO_FEW}.")
            if self._changed.wait_for(lambda: self._verdict)["failure"]:  # type: ignore[index]
                self._changed.wait_for(lambda: False, _RERUN_SECONDS)

    def serve(self, sock: socket.socket) -> None:
        wire.give_up_after(sock, self._point.heartbeat)
        deadline = Deadline(math.inf, "for a rank")
        hello = wire.receive_message(sock, deadline)
        if "task" not in hello:  # It has failed before it could meet.
            self._decide(hello)
            return
        task = hello["task"]
        with self._changed:
            first = task not in self._addresses
            self._addresses.setdefault(task, hello["address"])
            if not (first or self._all_here):
                self._fail(f"Lost rank {task}, in phase start.")
            self._changed.notify_all()
        try:
            while not (answer := self._answer(first)):
                wire.send_message(sock, {}, deadline)
            wire.send_message(sock, answer, deadline)
            if first and task == 0:
                self._decide(wire.receive_message(sock, deadline))
        finally:
            if first and task == 0:
                self._fail("Lost rank 0, the coordinator. That rank is dead, frozen or cut off.")

    @property
    def _all_here(self) -> bool:
        return len(self._addresses) == self._point.size

    def _answer(self, first: bool) -> wire.Message | None:
        """What to tell a task, if that is known within a second."""

        def known() -> wire.Message | None:
            if self._verdict and self._verdict["failure"]:
                return self._verdict
            return {"address": self._addresses[0]} if first and self._all_here else None

        with self._changed:
            return self._changed.wait_for(known, 1)

    def _fail(self, cause: str) -> None:
        self._decide({"failure": dataclasses.asdict(Failure.of(RankFailedError(cause)))})

    def _decide(self, verdict: wire.Message) -> None:
        with self._changed:
            self._verdict = self._verdict or verdict
            self._changed.notify_all()


def _host_towards(host: str) -> str:
    """This machine's address on the route to ``host``. Connecting by UDP sends nothing."""
    family, kind, _, _, target = socket.getaddrinfo(host.strip("[]"), 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as sock:
        sock.connect(target)
        return sock.getsockname()[0]


def _own_host(driver_host: str | None) -> str:
    if driver_host:
        return _host_towards(driver_host)
    if configured := os.environ.get("SPARK_LOCAL_IP"):
        return configured
    try:  # The host's name is the last resort, since it often stands for loopback.
        return _host_towards(_ON_THE_DEFAULT_ROUTE)
    except OSError:
        return socket.gethostname()


def _main() -> None:
    point = MeetingPoint(**json.load(sys.stdin))
    listener = auth.Listener(point.address[0], point.ports and range(*point.ports))
    print(json.dumps(listener.address), flush=True)
    if os.fork():  # The task that waits for this process can now end.
        os._exit(0)
    os.close(sys.stdout.fileno())
    server = _Server(point)
    listener.serve(bytes.fromhex(point.secret), server.serve)
    server.run()
    os._exit(0)


if __name__ == "__main__":
    _main()
