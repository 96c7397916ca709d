"""The driver's side of one attempt: introduce the ranks, watch them, and keep the root cause.

A rank sends ``hello``, ``loaded``, perhaps ``unique_id``, and last ``done`` or ``failed``, with
``beat`` and ``progress`` in between. The coordinator sends ``roster``, ``unique_id`` and ``abort``.
No data passes through here.
"""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from flintml.comm import wire
from flintml.comm.auth import Listener
from flintml.comm.deadline import Deadline
from flintml.comm.failure import Failure
from flintml.comm.member import Invitation, Timeouts
from flintml.errors import CollectiveTimeoutError, RankFailedError


@dataclass
class RankState:
    task: int
    host: str
    sock: socket.socket
    phase: str = "load"
    loaded: wire.Message | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    present: bool = True

    @property
    def rows(self) -> int:
        return self.loaded["rows"] if self.loaded else 0

    def __str__(self) -> str:
        return f"rank {self.task} on {self.host}, in phase {self.phase}"


class Coordinator:
    """Serves ``size`` ranks on ``host`` until it is closed."""

    def __init__(
        self, host: str, size: int, timeouts: Timeouts, log: Callable[[str], None] = lambda _: None
    ) -> None:
        self.size = size
        self.ranks: dict[int, RankState] = {}
        self.stopping = threading.Event()
        # What a rank raised or the coordinator saw, and what survivors said in its wake.
        self.root_cause: Exception | None = None
        self.echo: Exception | None = None
        self._log = log
        self._changed = threading.Condition()
        self._listener = Listener(host)
        self.invitation = Invitation(self._listener.address, secrets.token_bytes(32), timeouts)
        self._listener.serve(self.invitation.secret, self._attend)

    def abort(self) -> None:
        with self._changed:
            if not self.stopping.is_set():
                self.stopping.set()
                self._tell_all({"type": "abort"})

    def wait_until_empty(self, seconds: float) -> bool:
        """Wait for every rank that has arrived to leave."""
        with self._changed:
            return self._changed.wait_for(
                lambda: not any(rank.present for rank in self.ranks.values()), seconds
            )

    def close(self) -> None:
        self._listener.close()

    def _attend(self, sock: socket.socket) -> None:
        hello = wire.receive_message(sock, self._deadline())
        rank = RankState(hello["task"], hello["host"], sock)
        with self._changed:
            if self.stopping.is_set() or rank.task in self.ranks:
                return
            self.ranks[rank.task] = rank
        try:
            while self._handle(rank, wire.receive_message(sock, self._deadline())):
                pass
        except CollectiveTimeoutError:
            limit = self.invitation.timeouts.heartbeat
            cause = f"No heartbeat for {limit:g} s (spark.flintml.heartbeatTimeout) from {rank}."
            self._fail(RankFailedError(cause))
        except OSError:
            self._fail(RankFailedError(f"Lost {rank}: its process or its connection ended."))
        except Exception as error:  # Ranks in meet wait without a limit, so they must be told.
            self._fail(error)
        finally:
            with self._changed:
                rank.present = False
                self._changed.notify_all()

    def _handle(self, rank: RankState, message: wire.Message) -> bool:
        """Act on one message, and say whether more will follow."""
        rank.phase = message["phase"]
        match message["type"]:
            case "loaded":
                self._meet(rank, message["facts"])
            case "unique_id":
                self._tell_all({"type": "unique_id", "id": message["id"]})
            case "progress":
                self._log(f"iteration {message['iteration']}, objective {message['objective']:.9g}")
            case "done":
                rank.seconds = message["seconds"]
                return False
            case "failed":
                failure = Failure(**message["failure"])
                self._fail(failure.rebuild(str(rank)), failure.echo)
                return False
        return True

    def _meet(self, rank: RankState, facts: wire.Message) -> None:
        self._log(f"rank {rank.task} on {rank.host} loaded {facts['rows']:,} rows")
        with self._changed:
            rank.loaded = facts
            if sum(other.loaded is not None for other in self.ranks.values()) == self.size:
                roster = [self.ranks[task].loaded for task in range(self.size)]
                self._tell_all({"type": "roster", "ranks": roster})

    def _fail(self, error: Exception, echo: bool = False) -> None:
        with self._changed:
            if echo:
                self.echo = self.echo or error
            else:
                self.root_cause = self.root_cause or error
            self.abort()

    def _tell_all(self, message: wire.Message) -> None:
        with self._changed:
            for rank in self.ranks.values():
                # A rank that cannot be told is found out by its own reader.
                with contextlib.suppress(OSError, CollectiveTimeoutError):
                    if rank.present:
                        wire.send_message(rank.sock, message, self._deadline())

    def _deadline(self) -> Deadline:
        return Deadline(self.invitation.timeouts.heartbeat, "for a rank")
