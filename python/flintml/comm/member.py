"""A rank's side of one attempt: its line to the coordinator, and its way into the group."""

import contextlib
import dataclasses
import math
import socket
import threading
import time
from dataclasses import dataclass, field
from types import TracebackType

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError, Communicator
from flintml.comm.deadline import Deadline
from flintml.comm.failure import Failure
from flintml.comm.sockets import SocketCommunicator, make_unique_id
from flintml.errors import CollectiveTimeoutError, FlintError


@dataclass(frozen=True)
class Timeouts:
    heartbeat: float = 60.0
    collective: float = 600.0


@dataclass(frozen=True)
class Invitation:
    """All that a task needs to take part. The secret is new for each attempt."""

    coordinator: wire.Address
    secret: bytes = field(repr=False)
    timeouts: Timeouts


@dataclass(frozen=True)
class RankFacts:
    rows: int
    width: int
    address: wire.Address


class Member:
    """A context manager that reports its rank's end, good or bad, and then leaves nothing."""

    def __init__(self, invitation: Invitation, task: int, host: str) -> None:
        self._invitation = invitation
        self._task = task
        self._host = host
        self._phase, self._phase_start = "load", time.perf_counter()
        self._seconds: dict[str, float] = {}
        self._changed = threading.Condition()
        self._inbox: dict[str, wire.Message] = {}
        self._abort_reason: str | None = None
        self._sending = threading.Lock()
        self._left = threading.Event()
        self._listener: auth.Listener | None = None
        self._comm: Communicator | None = None

        self._sock = _call_coordinator(invitation)
        self._send("hello", task=task, host=host)
        self._threads = [
            threading.Thread(target=loop, name="flintml-member", daemon=True)
            for loop in (self._listen, self._beat)
        ]
        for thread in self._threads:
            thread.start()

    def meet(self, rows: int, width: int) -> list[RankFacts]:
        """Tell the others what was loaded here, and learn the same of them."""
        self._enter("meet")
        self._listener = auth.Listener(self._host)
        self._send("loaded", facts=vars(RankFacts(rows, width, self._listener.address)))
        # No limit: a slow load is no fault, and the coordinator aborts us if a loader is lost.
        roster = self._await("roster", math.inf)["ranks"]
        return [RankFacts(rank["rows"], rank["width"], tuple(rank["address"])) for rank in roster]

    def join(self, roster: list[RankFacts]) -> Communicator:
        """Enter the group of non-empty ranks, whose first makes the unique id."""
        assert self._listener is not None, "meet comes first"
        self._enter("join")
        timeout = self._invitation.timeouts.collective
        tasks = [task for task, facts in enumerate(roster) if facts.rows]
        if self._task == tasks[0]:
            self._send("unique_id", id=make_unique_id().hex())
        self._comm = SocketCommunicator(
            tasks.index(self._task),
            [roster[task].address for task in tasks],
            self._listener,
            secret=self._invitation.secret,
            unique_id=bytes.fromhex(self._await("unique_id", timeout)["id"]),
            timeout=timeout,
        )
        self.raise_if_aborted()
        self._enter("solve")
        return self._comm

    def progress(self, iteration: int, objective: float) -> None:
        self.raise_if_aborted()
        if self._comm is not None and self._comm.rank == 0:
            self._send("progress", iteration=iteration, objective=float(objective))

    def raise_if_aborted(self) -> None:
        if self._abort_reason is not None:
            raise AbortedError(self._abort_reason)

    def __enter__(self) -> "Member":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._left.set()
        try:
            if error is None:
                self._enter("leave")
                self._send("done", seconds=self._seconds)
            else:
                self._send("failed", failure=dataclasses.asdict(Failure.of(error)))
            # The coordinator hangs up once it has read that. Closing first could discard it.
            self._threads[0].join(2)
        finally:
            wire.hang_up(self._sock)
            for thread in self._threads:
                thread.join()
            self._sock.close()
            for resource in (self._comm, self._listener):
                if resource is not None:
                    resource.close()

    def _enter(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] = now - self._phase_start
        self._phase, self._phase_start = phase, now
        self._send("beat")

    def _await(self, kind: str, seconds: float) -> wire.Message:
        deadline = Deadline(seconds, f"for the {kind} message", self.raise_if_aborted)
        with self._changed:
            while kind not in self._inbox:
                self._changed.wait(deadline.tick())
            return self._inbox.pop(kind)

    def _send(self, kind: str, **fields: object) -> None:
        deadline = Deadline(self._invitation.timeouts.collective, "to send to the driver")
        message = {"type": kind, "phase": self._phase, **fields}
        try:
            with self._sending:
                wire.send_message(self._sock, message, deadline)
        except (OSError, CollectiveTimeoutError):
            self._abort("the connection to the driver was lost")

    def _listen(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                message = wire.receive_message(self._sock, Deadline(math.inf, "for the driver"))
                if message["type"] == "abort":
                    self._abort("the driver ended the job")
                with self._changed:
                    self._inbox[message["type"]] = message
                    self._changed.notify_all()
        self._abort("the connection to the driver was lost")

    def _beat(self) -> None:
        while not self._left.wait(min(2.0, self._invitation.timeouts.heartbeat / 5)):
            self._send("beat")

    def _abort(self, reason: str) -> None:
        with self._changed:
            self._abort_reason = self._abort_reason or reason
            self._changed.notify_all()
        if self._comm is not None:
            self._comm.abort(reason)


def _call_coordinator(invitation: Invitation) -> socket.socket:
    limit = invitation.timeouts.heartbeat
    try:
        sock = auth.dial(invitation.coordinator, invitation.secret, Deadline(limit, "to connect"))
    except (OSError, CollectiveTimeoutError) as error:
        host, port = invitation.coordinator
        raise FlintError(
            f"An executor cannot reach the driver at {host}, port {port}: {error} "
            "Allow TCP connections from the executors to the driver, and between executors."
        ) from error
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # A paused driver's kernel still acknowledges our beats. A lost driver's does not.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * limit))
    return sock
