"""A rank's connection to the coordinator: heartbeats go out, and messages come in."""

import contextlib
import math
import socket
import threading
import time
from collections import deque
from collections.abc import Callable

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError
from flintml.comm.control.config import RendezvousInfo
from flintml.comm.deadline import Deadline
from flintml.comm.locks import WatchedLock, watched_condition
from flintml.errors import CollectiveTimeoutError, FlintError, RankFailedError

UNREACHABLE = "An executor cannot reach the coordinator"

_CONNECT_SECONDS = 10.0
_CHECKPOINT_SECONDS = 30.0
_MAX_UNREAD_BYTES = 16 << 10  # well within any TCP receive window


class CoordinatorClient:
    """A rank's connection to the coordinator, with a thread to listen and one for heartbeats.

    On those threads, ``beat`` runs at every interval, and ``on_abort`` once.
    """

    def __init__(
        self, rendezvous: RendezvousInfo, beat: Callable[[], None], on_abort: Callable[[str], None]
    ) -> None:
        self.abort_reason: str | None = None
        self.lost = False  # whether the coordinator went without a word
        self.cpu_seconds = 0.0
        self._rendezvous = rendezvous
        self._on_abort = on_abort
        self._changed = watched_condition("a rank's received messages")
        self._received: dict[str, wire.Message] = {}
        self._sending = WatchedLock("a rank's connection to the coordinator")
        self._unread: deque[int] = deque()  # the sizes of the messages that have no ack yet
        self._leaving = threading.Event()
        self._sock = _connect(rendezvous)
        self._listener = threading.Thread(target=self._listen, name="flintml-client", daemon=True)
        self._heartbeats = threading.Thread(
            target=self._beat, args=(beat,), name="flintml-heartbeat", daemon=True
        )

    @property
    def local_host(self) -> str:
        """This machine's address on the way to the coordinator."""
        return self._sock.getsockname()[0]

    def open(self, hello: wire.Message) -> None:
        self.send(hello)
        self._listener.start()
        self._heartbeats.start()

    def send(self, message: wire.Message) -> None:
        deadline = Deadline(self._rendezvous.config.timeout, "to send to the coordinator")
        data = wire.encode(message)
        try:
            with self._sending:
                self._unread.append(len(data))
                wire.send_bulk(self._sock, data, deadline)
        except (OSError, CollectiveTimeoutError):
            wire.hang_up(self._sock)  # The listener then finds the connection lost.

    @property
    def backed_up(self) -> bool:
        """Whether the coordinator has stopped reading."""
        return sum(self._unread.copy()) >= _MAX_UNREAD_BYTES

    def offer(self, message: wire.Message) -> None:
        """Send a message that can be done without, unless the coordinator has stopped reading.

        Were a paused coordinator's buffer to fill, TCP would give the connection up for lost.
        """
        if not self.backed_up:
            self.send(message)

    def send_checkpoint(self, data: bytes) -> None:
        """Send a checkpoint, and wait until it is kept. A failure costs only the checkpoint."""
        deadline = Deadline(_CHECKPOINT_SECONDS, "to send a checkpoint", self.raise_if_aborted)
        with (
            contextlib.suppress(OSError, CollectiveTimeoutError),
            auth.dial(self._rendezvous.coordinator, self._rendezvous.secret, deadline) as sock,
        ):
            wire.send_message(sock, {"type": "checkpoint"}, deadline)
            wire.send_bulk(sock, data, deadline)
            wire.receive_bytes(sock, 1, deadline)  # ends when the coordinator hangs up

    def receive(self, kind: str) -> wire.Message:
        """Wait for a message of this type.

        There is no time limit: the coordinator ends the attempt if whoever we wait for is at fault.
        """
        with self._changed:
            self._changed.wait_for(lambda: kind in self._received or self.abort_reason)
            if kind not in self._received:
                self.raise_if_aborted()
            return self._received.pop(kind)

    def raise_if_aborted(self) -> None:
        if self.abort_reason is not None:
            raise AbortedError(self.abort_reason)

    @property
    def is_duplicate(self) -> bool:
        """Whether the coordinator turned this rank away, as a second copy of one that it had."""
        return bool(self._received.get("abort", {}).get("duplicate"))

    def close(self, last: wire.Message) -> None:
        self._leaving.set()
        try:
            self.send(last)
            # The coordinator hangs up once it has read that. Closing first could discard it.
            turned_away = "duplicate" in self._received.get("abort", {})
            self._listener.join(None if turned_away else 2)
        finally:
            wire.hang_up(self._sock)
            self._listener.join()
            self._heartbeats.join()
            self._sock.close()

    def _listen(self) -> None:
        config = self._rendezvous.config
        timeout = config.heartbeat if config.rank0_coordinates else math.inf
        with contextlib.suppress(OSError, CollectiveTimeoutError):
            while True:
                message = wire.receive_message(self._sock, Deadline(timeout, "for a heartbeat"))
                if message["type"] == "ack":
                    self._unread.popleft()
                    continue
                if message["type"] == "host_gil":  # The coordinator is in that rank's process.
                    timeout = config.gil_timeout if message["held"] else config.heartbeat
                    continue
                with self._changed:
                    self._received[message["type"]] = message
                    self._changed.notify_all()
                if message["type"] == "abort":
                    self._abort("the coordinator ended the job")
        if not self._leaving.is_set():
            self.lost = self.abort_reason is None
            self._abort("the connection to the coordinator was lost")

    def _beat(self, beat: Callable[[], None]) -> None:
        while not self._leaving.wait(self._rendezvous.config.beat_interval):
            beat()
            self.cpu_seconds = time.thread_time()

    def _abort(self, reason: str) -> None:
        if self.abort_reason is None:
            with self._changed:
                self.abort_reason = reason
                self._changed.notify_all()
            self._on_abort(reason)


def _connect(rendezvous: RendezvousInfo) -> socket.socket:
    config = rendezvous.config
    host, port = rendezvous.coordinator
    try:
        with wire.connect((host, port), Deadline(_CONNECT_SECONDS, "to connect")) as sock:
            # A paused driver's kernel still acknowledges our beats, and the probes that take their
            # place once we hold them back. A lost driver's does not.
            wire.give_up_after(sock, config.heartbeat)
            # Likewise it takes our call, and its proof comes when the pause is over.
            timeout = config.heartbeat if config.rank0_coordinates else math.inf
            return auth.prove(sock, rendezvous.secret, Deadline(timeout, "for its proof"))
    except (OSError, CollectiveTimeoutError) as error:
        # A coordinator on a rank may simply have died or frozen, which is worth another attempt.
        raise (RankFailedError if config.rank0_coordinates else FlintError)(
            f"{UNREACHABLE} at {host}, port {port}: {error} Allow TCP connections to it from the "
            "executors, and choose their ports with spark.flintml.portRange."
        ) from error
