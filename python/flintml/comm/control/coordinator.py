"""The coordinator of one attempt, and the messages between it and the ranks.

A rank sends ``hello``, ``loaded``, perhaps ``unique_id``, and last ``done`` or ``failed``, with
``beat`` and ``progress`` in between. The coordinator sends ``roster``, ``unique_id`` and ``abort``,
and answers each of a rank's messages but the last with ``ack``.
Before ``loaded``, ranks may each send a ``vote`` on the device, and get the ``decision``.
Ranks that first fit feature stages form a group for that, and then meet again.
A rank sends ``gil`` around a call that holds the GIL, and begins it once it has ``gil_granted``.
If the coordinator is on rank 0, the other ranks begin at once.
A checkpoint comes on a connection of its own, so that it never holds up a heartbeat.
"""

import contextlib
import logging
import math
import secrets
import socket
import threading
import time
from collections.abc import Callable

from flintml.comm import wire
from flintml.comm.auth import Listener
from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.watchdog import Fault, RankState, find_stall
from flintml.comm.deadline import Deadline
from flintml.comm.failure import Failure
from flintml.comm.locks import watched_condition
from flintml.comm.recorder import CallRecord
from flintml.errors import CollectiveTimeoutError, RankFailedError

_log = logging.getLogger("flintml")
_ACK = wire.encode({"type": "ack"})


class MissingRanksError(RankFailedError):
    """Some ranks never arrived."""


class Coordinator:
    """The server that introduces one attempt's ranks, watches them, and keeps the root cause.

    It serves ``size`` ranks until it is closed. ``host`` and ``behind`` are as for ``Listener``.
    """

    def __init__(
        self,
        host: str,
        size: int,
        config: GroupConfig,
        log: Callable[[str], None] = lambda line: None,
        keep_checkpoint: Callable[[bytes], None] = lambda data: None,
        secret: bytes | None = None,
        behind: str | None = None,
    ) -> None:
        self.size = size
        self.ranks: dict[int, RankState] = {}
        self.stopping = threading.Event()
        self.secondary_error: Exception | None = None  # what a rank raised after another failed
        self._cause: Exception | Fault | None = None
        self._config = config
        self._log = log
        self._keep_checkpoint = keep_checkpoint
        self._changed = watched_condition("the coordinator's lock")
        self._socks: dict[int, socket.socket] = {}
        self._too_late: set[int] = set()  # ranks that were told of the abort as they came
        self._roster: dict[int, wire.Message] = {}
        self._votes: dict[int, str | None] = {}
        self._finished: set[int] = set()
        self._arrivals: Deadline | None = None
        self._closed = threading.Event()
        self._listener = Listener(host, config.ports, behind)
        secret = secret or secrets.token_bytes(32)
        self.rendezvous = RendezvousInfo(self._listener.address, secret, config)
        self._listener.serve(secret, self._serve)

    @property
    def root_cause(self) -> Exception | None:
        """The first error that a rank raised or the watchdog found, if there is one."""
        with self._changed:
            cause = self._cause
            return cause.explain(self.ranks.values()) if isinstance(cause, Fault) else cause

    @property
    def all_left(self) -> bool:
        with self._changed:
            return len(self.ranks) + len(self._too_late) == self.size and not self._socks

    def check_arrivals(self) -> None:
        """Fail the attempt if some ranks are overdue. The first call starts their time."""
        with self._changed:
            if len(self.ranks) == self.size:
                return
            self._arrivals = self._arrivals or Deadline(self._config.arrival, "for ranks")
            try:
                self._arrivals.tick()
            except CollectiveTimeoutError:
                missing = sorted(set(range(self.size)) - self.ranks.keys())
                names = ", ".join(f"rank {task}" for task in missing[:8])
                cause = f"No word for {self._config.arrival:g} s from {names}, in phase start."
                self.fail(MissingRanksError(cause))

    def fail(self, error: Exception | Fault, secondary: bool = False) -> None:
        """End the attempt. The first error that is not ``secondary`` stays as the root cause."""
        with self._changed:
            if secondary and isinstance(error, Exception):
                self.secondary_error = self.secondary_error or error
            else:
                self._cause = self._cause or error
            self.abort()

    def abort(self) -> None:
        with self._changed:
            if not self.stopping.is_set():
                self.stopping.set()
                self._tell_all({"type": "abort"})

    def wait_until_empty(self, seconds: float) -> bool:
        """Wait for every rank that has arrived to leave."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._socks, seconds)

    def wait_until_all_left(self, seconds: float) -> bool:
        """Wait for every rank to leave, even those yet to arrive.

        A late rank would take a closed coordinator for a dead one.
        """
        with self._changed:
            return self._changed.wait_for(lambda: self.all_left, seconds)

    def close(self) -> None:
        self._closed.set()
        self._listener.close()

    def _serve(self, sock: socket.socket) -> None:
        hello = wire.receive_message(sock, self._deadline())
        if hello.get("type") == "checkpoint":
            data = wire.receive_bulk(sock, self._deadline())
            try:
                self._keep_checkpoint(data)
            except Exception as error:
                _log.warning("The fit goes on, but a checkpoint could not be kept: %r", error)
            return
        task = hello.get("task")
        host = hello.get("host")
        if not (isinstance(task, int) and 0 <= task < self.size and isinstance(host, str)):
            return
        with self._changed:
            duplicate = task in self.ranks
            first = not duplicate and not self.stopping.is_set()
            if first:
                self.ranks[task] = RankState(task, host, arrived=time.monotonic())
                self._socks[task] = sock
                self._tell(task, _ACK)
        if first:
            self._watch(self.ranks[task], sock)
        else:
            # Were a speculative copy to end first, Spark would take its result for the task's.
            wire.send_message(sock, {"type": "abort", "duplicate": duplicate}, self._deadline())
            with self._changed:
                self._too_late |= {task} - self.ranks.keys()
                self._changed.notify_all()
            while not (self.stopping.is_set() or self._closed.wait(0.1)):
                pass

    def _watch(self, rank: RankState, sock: socket.socket) -> None:
        try:
            while self._handle(rank, wire.receive_message(sock, self._deadline(rank.holds_gil))):
                pass
            rank.seconds["watchdog"] = rank.seconds.get("watchdog", 0) + time.thread_time()
        except CollectiveTimeoutError:
            limit = f"for {self._config.heartbeat:g} s (spark.flintml.heartbeatTimeout)"
            cause = f"No heartbeat {limit} from {rank}. It is frozen, or cut off."
            if rank.holds_gil:
                cause = (
                    f"No word for {self._config.gil_timeout:g} s from {rank}, inside one call of "
                    "cuVS or cuML. It is frozen, or the call needs a higher spark.flintml.timeout."
                )
            self.fail(Fault(RankFailedError, cause, rank))
            # It counts as present until Spark has killed it, or it wakes and reads the abort.
            with contextlib.suppress(OSError):
                while self._handle(rank, wire.receive_message(sock, Deadline(math.inf, "to end"))):
                    pass
        except OSError:
            cause = f"Lost {rank}: its process or its connection ended."
            self.fail(Fault(RankFailedError, cause, rank))
        except Exception as error:  # Ranks in meet wait without a limit, so they must be told.
            self.fail(error)
        finally:
            with self._changed:
                rank.present = False
                del self._socks[rank.task]
                self._changed.notify_all()

    def _handle(self, rank: RankState, message: wire.Message) -> bool:
        """Act on one message, and say whether more will follow."""
        rank.phase = message["phase"]
        if "vitals" in message:
            self._check_vitals(rank, message["vitals"])
        match message["type"]:
            case "vote":
                self._count_vote(rank, message["objection"])
            case "gil":
                rank.holds_gil = message["held"]
                if self._config.rank0_coordinates and rank.task == 0:
                    self._tell_all({"type": "host_gil", "held": rank.holds_gil})
                if rank.holds_gil:
                    self._tell(rank.task, wire.encode({"type": "gil_granted"}))
            case "loaded":
                self._meet(rank, message["facts"])
            case "unique_id":
                self._tell_all({"type": "unique_id", "id": message["id"]})
            case "progress":
                self._log(f"iteration {message['iteration']}, objective {message['objective']:.9g}")
            case "finished":
                with self._changed:
                    self._finished.add(rank.task)
                    if len(self._finished) == self.size:
                        self._tell_all({"type": "farewell"})
            case "done":
                rank.seconds = message["seconds"]
                rank.steps = message["steps"]
                rank.spilled = message.get("spilled", 0)
                rank.waited = message.get("waited", 0.0)
                rank.curve = message.get("curve", ())
                return False
            case "failed":
                failure = Failure(**message["failure"])
                self.fail(failure.rebuild(str(rank)), failure.secondary)
                return False
        self._tell(rank.task, _ACK)
        return True

    def _check_vitals(self, rank: RankState, vitals: wire.Message) -> None:
        with self._changed:
            if rank.stack:  # It has told how things stood when the attempt failed. Keep that.
                return
            rank.still = vitals["still"]
            rank.awaited = vitals["awaited"]
            rank.compiling = bool(vitals.get("compiling"))
            rank.calls = [CallRecord(**call) for call in vitals["calls"]]
            rank.stack = vitals["stack"]
            rank.reached = vitals.get("reached") or ()
            self.check_arrivals()
            fault = find_stall(rank, self.ranks, self._config.timeout)
            if fault is not None and not self.stopping.is_set():
                self.fail(fault)

    def _count_vote(self, rank: RankState, objection: str | None) -> None:
        """Count a rank's vote. One vote for GPUs decides for all, without waiting for the rest."""
        with self._changed:
            decided = None in self._votes.values()
            self._votes[rank.task] = objection
            if decided:
                self._tell(rank.task, wire.encode({"type": "decision", "objection": None}))
            elif objection is None:
                self._tell_all({"type": "decision", "objection": None})
            elif len(self._votes) == self.size:
                first = next(filter(None, map(self._votes.get, range(self.size))), "")
                self._tell_all({"type": "decision", "objection": first})

    def _meet(self, rank: RankState, facts: wire.Message) -> None:
        self._log(f"rank {rank.task} on {rank.host} loaded {facts['rows']:,} rows")
        with self._changed:
            rank.rows = facts["rows"]
            self._roster[rank.task] = facts
            if len(self._roster) == self.size:
                # Every rank gets every entry, so the keys are left out.
                roster = [list(self._roster[task].values()) for task in range(self.size)]
                self._roster.clear()
                self._tell_all({"type": "roster", "ranks": roster})

    def _tell_all(self, message: wire.Message) -> None:
        data = wire.encode(message)
        with self._changed:
            for task in self._socks:
                self._tell(task, data)

    def _tell(self, task: int, data: bytes) -> None:
        # A rank that cannot be told is found out by its own reader.
        with self._changed, contextlib.suppress(OSError, CollectiveTimeoutError):
            wire.send_bulk(self._socks[task], data, self._deadline())

    def _deadline(self, holds_gil: bool = False) -> Deadline:
        config = self._config
        return Deadline(config.gil_timeout if holds_gil else config.heartbeat, "for a rank")
