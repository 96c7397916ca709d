"""Connections on which both ends have proved a shared key, before anything is parsed."""

import contextlib
import errno
import hmac
import secrets
import select
import socket
import threading
from collections.abc import Callable

from flintml.comm import wire
from flintml.comm.deadline import TICK_SECONDS, Deadline
from flintml.comm.locks import WatchedLock
from flintml.errors import CollectiveTimeoutError, FlintError

_TOKEN_BYTES = 32
_HANDSHAKE_SECONDS = 30.0
_MAX_UNAUTHENTICATED = 256


def dial(address: wire.Address, key: bytes, deadline: Deadline) -> socket.socket:
    """Connect to a ``Listener``, and return the socket once both ends have proved the key."""
    sock = wire.connect(address, deadline)
    with wire.probing(sock):  # A listener that closes just then can drop the call without a word.
        return prove(sock, key, deadline)


def prove(sock: socket.socket, key: bytes, deadline: Deadline) -> socket.socket:
    """Do the caller's half of the handshake, and close the socket if that fails."""
    try:
        theirs = wire.receive_bytes(sock, _TOKEN_BYTES, deadline)
        ours = secrets.token_bytes(_TOKEN_BYTES)
        wire.send_bytes(sock, ours + _proof(key, b"dialler", theirs + ours), deadline)
        _expect(sock, _proof(key, b"listener", theirs + ours), deadline)
    except BaseException:
        sock.close()
        raise
    return sock


def _challenge(sock: socket.socket, key: bytes, deadline: Deadline) -> None:
    ours = secrets.token_bytes(_TOKEN_BYTES)
    wire.send_bytes(sock, ours, deadline)
    theirs = wire.receive_bytes(sock, _TOKEN_BYTES, deadline)
    _expect(sock, _proof(key, b"dialler", ours + theirs), deadline)
    wire.send_bytes(sock, _proof(key, b"listener", ours + theirs), deadline)


def _proof(key: bytes, role: bytes, nonces: bytes) -> bytes:
    return hmac.digest(key, role + nonces, "sha256")


def _expect(sock: socket.socket, proof: bytes, deadline: Deadline) -> None:
    if not hmac.compare_digest(wire.receive_bytes(sock, _TOKEN_BYTES, deadline), proof):
        raise ConnectionRefusedError("the other end does not know this job's secret")


class Listener:
    """A listening port that admits only callers who know a key. It owns their connections."""

    def __init__(self, host: str, ports: range | None = None) -> None:
        self._server = _bind(host, ports or range(1))
        self._server.setblocking(False)
        self.address: wire.Address = self._server.getsockname()[:2]
        self._lock = WatchedLock("a listener's lock")
        self._closed = False
        self._acceptor: threading.Thread | None = None
        self._handlers: dict[socket.socket, threading.Thread] = {}
        self._unauthenticated: list[socket.socket] = []

    def serve(self, key: bytes, handle: Callable[[socket.socket], None]) -> None:
        """Run ``handle`` on its own thread for each caller that proves the key.

        The connection is closed when ``handle`` returns.
        """
        self._acceptor = _start_thread(self._accept, key, handle)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            threads = [self._acceptor, *self._handlers.values()]
            for sock in (self._server, *self._handlers):
                wire.hang_up(sock)
        for thread in filter(None, threads):
            thread.join(4 * TICK_SECONDS)
        self._server.close()

    def _accept(self, key: bytes, handle: Callable[[socket.socket], None]) -> None:
        poller = select.poll()
        poller.register(self._server, select.POLLIN)
        while not self._closed:
            poller.poll(1000 * TICK_SECONDS)
            try:
                sock, _ = self._server.accept()
            except OSError:
                continue
            with self._lock:
                if self._closed:
                    sock.close()
                    return
                # Silent callers must not keep real ones out, so the oldest makes room.
                if len(self._unauthenticated) >= _MAX_UNAUTHENTICATED:
                    wire.hang_up(self._unauthenticated.pop(0))
                self._unauthenticated.append(sock)
                self._handlers[sock] = _start_thread(self._admit, sock, key, handle)

    def _admit(
        self, sock: socket.socket, key: bytes, handle: Callable[[socket.socket], None]
    ) -> None:
        try:
            try:
                wire.configure(sock)
                _challenge(sock, key, Deadline(_HANDSHAKE_SECONDS, "for a caller's proof"))
            finally:
                with self._lock, contextlib.suppress(ValueError):
                    self._unauthenticated.remove(sock)
            handle(sock)
        except (OSError, CollectiveTimeoutError):
            pass  # A caller that fails or leaves is simply dropped.
        finally:
            with self._lock:
                del self._handlers[sock]
                sock.close()


def _bind(host: str, ports: range) -> socket.socket:
    """Take a free port, starting at random so that ranks on one host seldom meet. 0 is any."""
    family, _, _, _, (address, _, *scope) = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
    start = secrets.randbelow(len(ports))
    for port in (*ports[start:], *ports[:start]):
        try:
            target = (address, port, *scope)
            return socket.create_server(target, family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise FlintError(
        f"No port from {ports[0]} to {ports[-1]} is free on {host}. Widen spark.flintml.portRange: "
        "each rank takes one, and each fit one more."
    )


def _start_thread(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="flintml-listener", daemon=True)
    thread.start()
    return thread
