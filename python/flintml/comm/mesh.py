"""One rank's connections to its peers, each opened when it is first needed."""

import socket
import threading
from collections.abc import Sequence

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError
from flintml.comm.deadline import Deadline


class Mesh:
    """The higher rank of a pair dials the lower, so each pair has one connection."""

    def __init__(
        self, rank: int, addresses: Sequence[wire.Address], key: bytes, listener: auth.Listener
    ) -> None:
        self._rank = rank
        self._addresses = addresses
        self._key = key
        self._listener = listener
        self._changed = threading.Condition()
        self._links: dict[int, socket.socket] = {}
        self._abort_reason: str | None = None
        listener.serve(key, self._adopt)

    def links(self, peers: Sequence[int], deadline: Deadline) -> list[socket.socket]:
        # Dialling never waits for the peer's own turn, so dial first and wait afterwards.
        for peer in sorted(set(peers) - self._links.keys()):
            if peer < self._rank:
                sock = auth.dial(self._addresses[peer], self._key, deadline)
                self._add(peer, sock)
                wire.send_message(sock, {"rank": self._rank}, deadline)  # fails if we have aborted
            with self._changed:
                while peer not in self._links:
                    self._changed.wait(deadline.tick())
        return [self._links[peer] for peer in peers]

    def raise_if_aborted(self) -> None:
        if self._abort_reason is not None:
            raise AbortedError(self._abort_reason)

    def abort(self, reason: str) -> None:
        with self._changed:
            self._abort_reason = self._abort_reason or reason
            for sock in self._links.values():
                wire.hang_up(sock)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._abort_reason = self._abort_reason or "the communicator is closed"
            while self._links:
                self._links.popitem()[1].close()
        self._listener.close()

    def _adopt(self, sock: socket.socket) -> None:
        hello = wire.receive_message(sock, Deadline(30, "for a peer to name itself"))
        peer = hello.get("rank")
        if isinstance(peer, int) and self._rank < peer < len(self._addresses):
            self._add(peer, sock.dup())

    def _add(self, peer: int, sock: socket.socket) -> None:
        with self._changed:
            if self._abort_reason is not None or peer in self._links:
                sock.close()
            else:
                self._links[peer] = sock
                self._changed.notify_all()
