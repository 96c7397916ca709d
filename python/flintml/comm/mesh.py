"""One rank's connections to its peers, each opened when it is first needed."""

import contextlib
import select
import socket
from collections.abc import Sequence

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError
from flintml.comm.deadline import Deadline
from flintml.comm.locks import watched_condition

_WELCOME = b"+"


class Mesh:
    """One rank's connections to its peers.

    The higher rank of a pair dials the lower, so each pair has one connection.

    A lower rank that is kept waiting watches the higher on a connection that carries nothing.
    Otherwise it could not notice a peer that fails before it has dialled.
    """

    def __init__(
        self, rank: int, addresses: Sequence[wire.Address], key: bytes, listener: auth.Listener
    ) -> None:
        self._rank = rank
        self._addresses = addresses
        self._key = key
        self._listener = listener
        self._changed = watched_condition("the communicator's lock")
        self._links: dict[int, socket.socket] = {}
        self._abort_reason: str | None = None
        listener.serve(key, self._adopt)

    def links(self, peers: Sequence[int], deadline: Deadline) -> list[socket.socket]:
        # Dialling never waits for the peer's own turn, so dial first and wait afterwards.
        for peer in sorted({peer for peer in peers if peer not in self._links}):
            if peer < self._rank:
                self._dial(peer, deadline)
            else:
                self._await(peer, deadline)
        self.raise_if_aborted()
        return [self._links[peer] for peer in peers]

    def raise_if_aborted(self) -> None:
        if self._abort_reason is not None:
            raise AbortedError(self._abort_reason)

    def disconnected_peers(self) -> list[int]:
        """The linked peers that have hung up, whether or not all that they sent has been read."""
        with self._changed:
            peers = {sock.fileno(): peer for peer, sock in self._links.items()}
        poller = select.poll()
        for descriptor in peers:
            poller.register(descriptor, select.POLLRDHUP)
        return [peers[descriptor] for descriptor, _ in poller.poll(0)]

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
            self._changed.notify_all()
        self._listener.close()

    def _dial(self, peer: int, deadline: Deadline) -> None:
        with contextlib.ExitStack() as cleanup:
            sock = cleanup.enter_context(auth.dial(self._addresses[peer], self._key, deadline))
            wire.send_message(sock, {"rank": self._rank}, deadline)
            wire.receive_bytes(sock, len(_WELCOME), deadline)
            with self._changed:
                self.raise_if_aborted()
                self._add(peer, sock)
            cleanup.pop_all()

    def _await(self, peer: int, deadline: Deadline) -> None:
        with self._changed:
            if self._changed.wait_for(lambda: self._settled(peer), deadline.tick()):
                return
        with (
            contextlib.suppress(OSError),
            auth.dial(self._addresses[peer], self._key, deadline) as watch,
        ):
            wire.send_message(watch, {"rank": self._rank}, deadline)
            wire.receive_bytes(watch, 1, deadline)  # The peer hangs up once it is settled.
        with self._changed:
            if peer not in self._links:
                raise ConnectionResetError("it left, or cannot be reached")

    def _adopt(self, sock: socket.socket) -> bool:
        """Serve a peer's call, and say whether its connection is now a link."""
        deadline = Deadline(30, "for a peer to name itself")
        peer = wire.receive_message(sock, deadline).get("rank")
        if not isinstance(peer, int):
            return False
        with self._changed:
            if 0 <= peer < self._rank:
                self._changed.wait_for(lambda: self._settled(peer))
            elif self._rank < peer < len(self._addresses) and not self._settled(peer):
                # Both under the lock, so that a peer that was welcomed is never taken for lost.
                wire.send_bytes(sock, _WELCOME, deadline)
                self._add(peer, sock)
                return True
        return False

    def _settled(self, peer: int) -> bool:
        """Whether the link exists, or never will."""
        return peer in self._links or self._abort_reason is not None

    def _add(self, peer: int, sock: socket.socket) -> None:
        self._links[peer] = sock
        self._changed.notify_all()
