"""A rank's side of one attempt: its phases, its heartbeats, and how it joins the group."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType

from flintml.comm import auth, gil, liveness, nccl, wire
from flintml.comm.base import Communicator
from flintml.comm.control.client import CoordinatorClient
from flintml.comm.control.config import RendezvousInfo
from flintml.comm.control.watchdog import OTHER_RANKS
from flintml.comm.failure import Failure
from flintml.comm.locks import WatchedLock, stack_of
from flintml.comm.memory import DeviceMemory
from flintml.comm.sockets import SocketCommunicator, make_unique_id
from flintml.comm.stats import Curve, TimingRecorder
from flintml.errors import FlintError

# How long an aborted rank may take to leave by itself.
_LEAVE_SECONDS = 5.0
# For NCCL to connect ranks that are all present.
_NCCL_TRIAL_SECONDS = 120.0


@dataclass(frozen=True)
class RankInfo:
    """What a rank tells all others once it has loaded its rows."""

    rows: int
    num_features: int
    fingerprint: int
    address: wire.Address
    nccl: str | None = None  # its version, on a rank with a GPU
    nccl_problem: str | None = None  # or why that rank has none


class RankSession:
    """One rank's part in an attempt, as a context manager.

    On exit it reports success or failure to the coordinator, and frees all that it opened.

    Without ``host`` it listens on the address by which it reaches the coordinator. ``end_process``
    is called if the attempt is over, or the coordinator gone, and this rank does not leave.
    """

    def __init__(
        self,
        rendezvous: RendezvousInfo,
        task: int,
        host: str | None = None,
        end_process: Callable[[], None] = lambda: None,
    ) -> None:
        WatchedLock.timeout = rendezvous.config.lock_timeout
        self.liveness = liveness.Liveness()
        self.spilled = 0  # bytes, for the report
        self.back_end = "sockets"
        self.fallback: str | None = None  # why ranks that have GPUs cannot use NCCL
        self._rendezvous = rendezvous
        self._task = task
        self._thread = threading.current_thread()
        self._phase = "load"
        self._phase_start = time.perf_counter()
        self._seconds: dict[str, float] = {}
        self._recorder = TimingRecorder()
        self._curve = Curve()
        self._listener: auth.Listener | None = None
        self._gpu: DeviceMemory | None = None
        self._comm: Communicator | None = None
        self._end_process = end_process
        self._aborted_at = math.inf
        self._holds_gil = self._announced_gil = False
        self._announcing = WatchedLock("a rank's announcement of the GIL")
        self.client = CoordinatorClient(rendezvous, self._beat, self._abort)
        self._host = host or self.client.local_host
        self.client.open({"type": "hello", "task": task, "host": self._host})

    def vote(self, objection: str | None) -> str | None:
        """Agree on the device. The result is None for GPUs, and otherwise why not.

        ``objection`` is None if this rank wants its GPU, and empty if it has no rows.
        """
        self._send("vote", objection=objection)
        return objection and self._receive("decision")["objection"]

    def meet(
        self, rows: int, num_features: int, fingerprint: int = 0, gpu: DeviceMemory | None = None
    ) -> list[RankInfo]:
        """Tell the others what was loaded here, and learn the same of them."""
        self._enter("meet")
        self._listener = auth.Listener(self._host, self._rendezvous.config.ports)
        self._gpu = gpu
        facts = RankInfo(rows, num_features, fingerprint, self._listener.address)
        if gpu is not None and rows:
            try:
                facts = dataclasses.replace(facts, nccl=nccl.find_version())
            except FlintError as error:
                facts = dataclasses.replace(facts, nccl_problem=str(error))
        self._send("loaded", facts=vars(facts), vitals=self._vitals())
        roster = self._receive("roster")["ranks"]
        return [
            RankInfo(rows, num_features, fingerprint, tuple(address), *rest)
            for rows, num_features, fingerprint, address, *rest in roster
        ]

    def join(
        self, roster: list[RankInfo], try_nccl: bool = False, phase: str = "solve"
    ) -> Communicator:
        """Enter the group of non-empty ranks, whose first makes the unique id.

        With ``try_nccl``, NCCL is tried out here, and its failure is a ``NcclStartError``.
        """
        assert self._listener is not None, "meet comes first"
        self._enter("join")
        tasks = [task for task, facts in enumerate(roster) if facts.rows]
        self.back_end, self.fallback = _choose_back_end({task: roster[task] for task in tasks})
        make_id: Callable[[], bytes] = make_unique_id
        make_comm: Callable[..., Communicator] = SocketCommunicator
        if self.back_end == "nccl":
            assert self._gpu is not None
            nccl.use_interface_of(self._listener.address[0])
            make_id = nccl.make_unique_id
            limit = min(_NCCL_TRIAL_SECONDS, self._rendezvous.config.timeout / 2)
            make_comm = functools.partial(
                nccl.NcclCommunicator, gpu=self._gpu, trial_seconds=limit if try_nccl else None
            )
        if self._task == tasks[0]:
            self._send("unique_id", id=make_id().hex())
        self._comm = make_comm(
            tasks.index(self._task),
            [roster[task].address for task in tasks],
            self._listener,
            secret=self._rendezvous.secret,
            unique_id=bytes.fromhex(self._receive("unique_id")["id"]),
            timeout=math.inf,  # Only the coordinator can tell a slow peer from a stuck one.
            names=tasks,
            recorder=self._recorder,
            sync=self._rendezvous.config.sync_after_collective,
        )
        self.client.raise_if_aborted()
        self._comm.connect()  # Only now, when an abort from the coordinator can reach it.
        self._recorder.waited = 0.0
        self._enter(phase)
        return self._comm

    def load_again(self) -> None:
        """Return to phase load, after a first group has finished. All ranks then meet anew."""
        assert self._listener is not None, "meet comes first"
        self._listener.close()
        self._comm = None
        self._recorder.clear()  # The next group numbers its calls from the start.
        self._enter("load")

    def progress(self, iteration: int, objective: float) -> None:
        """Report an iteration, which also shows that this rank is not stuck."""
        self.client.raise_if_aborted()
        self.liveness.steps += 1
        if not (self._comm and self._comm.rank == 0):
            return
        self._curve.add(iteration, objective)  # The next heartbeat takes the latest along.
        if self._rendezvous.config.report_progress:
            report = self._message("progress", iteration=iteration, objective=float(objective))
            self.client.offer(report)

    def checkpoint(self, data: bytes) -> None:
        """Send a checkpoint to the coordinator."""
        started = time.perf_counter()
        with self.liveness.awaiting("the coordinator"):
            self.client.send_checkpoint(data)
        spent = time.perf_counter() - started
        self._seconds["checkpoints"] = self._seconds.get("checkpoints", 0) + spent

    def wait_for_all(self) -> None:
        """Stay until every rank has finished, and so keep watch on a coordinator on rank 0."""
        self._enter("leave")
        self._send("finished")
        self._receive("farewell")

    def __enter__(self) -> "RankSession":
        self._scope = contextlib.ExitStack()
        self._scope.callback(liveness.current.reset, liveness.current.set(self.liveness))
        self._scope.enter_context(gil.watched_by(self._announce_gil))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._scope.close()
        try:
            if error is None:
                self._enter("leave")
                seconds = {**self._seconds, "watchdog": self.client.cpu_seconds}
                last = self._message(
                    "done",
                    seconds=seconds,
                    vitals=self._vitals(),
                    steps=self.liveness.steps,
                    spilled=self.spilled,
                    waited=self._recorder.waited,
                    curve=self._curve.points(),
                )
            else:
                failure = dataclasses.asdict(Failure.of(error))
                last = self._message("failed", failure=failure, vitals=self._vitals())
            self.client.close(last)
        finally:
            if self._comm is not None:
                # If it is still open, closing could wait for peers with no coordinator to watch.
                self._comm.abort(f"rank {self._task} left")
            for resource in (self._comm, self._listener):
                if resource is not None:
                    resource.close()

    def _enter(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self._phase] = self._seconds.get(self._phase, 0) + now - self._phase_start
        self._phase = phase
        self._phase_start = now
        self.liveness.steps += 1
        self._send("beat")

    def _announce_gil(self, held: bool) -> None:
        self.liveness.steps += 1
        if self._rendezvous.config.rank0_coordinates and self._task != 0:
            # Rank 0's own call may have stopped the coordinator, which reads this when it wakes.
            self._holds_gil = held
            self._announce_change()
            if held:
                self.client.raise_if_aborted()
        else:
            self._send("gil", held=held, vitals=self._vitals())
            if held:
                self._receive("gil_granted")

    def _announce_change(self) -> None:
        """Tell the coordinator if this rank has taken or released the GIL.

        A release waits for room on the connection, or many short calls would fill and break it.
        """
        with self._announcing:
            held = self._holds_gil
            if held != self._announced_gil and (held or not self.client.backed_up):
                self._announced_gil = held
                self._send("gil", held=held, vitals=self._vitals())

    def _receive(self, kind: str) -> wire.Message:
        with self.liveness.awaiting(OTHER_RANKS):
            return self.client.receive(kind)

    def _message(self, kind: str, **fields: object) -> wire.Message:
        return {"type": kind, "phase": self._phase, **fields}

    def _send(self, kind: str, **fields: object) -> None:
        self.client.send(self._message(kind, **fields))

    def _vitals(self, stack: str = "") -> wire.Message:
        return {
            "still": 0.0,
            "awaited": self.liveness.awaited,
            "compiling": bool(self.liveness.compilations),
            "calls": list(map(vars, self._recorder.entries())),
            "stack": stack,
            "reached": self._curve.latest,
        }

    def _beat(self) -> None:
        self._announce_change()
        vitals = self._vitals()
        # Measured last, so that a wait that has just ended is not taken for standing still.
        vitals["still"] = self.liveness.measure_stillness(self._rendezvous.config.beat_interval)
        self.client.offer(self._message("beat", vitals=vitals))
        if time.monotonic() > self._aborted_at + _LEAVE_SECONDS:
            self._end_process()

    def _abort(self, reason: str) -> None:
        vitals = self._vitals(stack_of(self._thread))
        self._aborted_at = time.monotonic()
        if self._comm is not None:
            self._comm.abort(reason)
        self._send("beat", vitals=vitals)


def _choose_back_end(group: dict[int, RankInfo]) -> tuple[str, str | None]:
    """The back end's name, and why it is not NCCL if it should be. All ranks find the same."""
    if len(group) == 1 or not any(rank.nccl or rank.nccl_problem for rank in group.values()):
        return "sockets", None
    places: dict[str, str] = {}
    for task, rank in group.items():
        place = f"rank {task} on {rank.address[0]}"
        if rank.nccl is None:
            problem = rank.nccl_problem or "It has no GPU. Give every executor one."
            return "sockets", f"There is no usable NCCL for {place}. {problem}"
        places.setdefault(rank.nccl, place)
    if len(places) > 1:
        found = ", ".join(f"{place} has {version}" for version, place in places.items())
        return "sockets", f"NCCL's versions differ: {found}. Install the same on every executor."
    return "nccl", None
