"""Connections on which both ends have proved a shared key by TLS, before anything is parsed."""

import contextlib
import errno
import secrets
import select
import socket
import threading
from collections.abc import Callable

from flintml.comm import tls, wire
from flintml.comm.deadline import TICK_SECONDS, Deadline
from flintml.comm.locks import WatchedLock
from flintml.errors import CollectiveTimeoutError, FlintError

_SAME_HOST, _OTHER_HOST = b"=", b"!"
_HANDSHAKE_SECONDS = 30.0
_MAX_UNAUTHENTICATED = 256

Handler = Callable[[socket.socket], bool | None]


def dial(address: wire.Address, key: bytes, deadline: Deadline) -> socket.socket:
    """Connect to a ``Listener``, and return the socket once both ends have proved the key."""
    # A listener that closes just then can drop the call without a word.
    with wire.connect(address, deadline) as sock, wire.probing(sock):
        return prove(sock, key, deadline)


def prove(
    sock: socket.socket, key: bytes, deadline: Deadline, server: bool = False
) -> socket.socket:
    """Shake hands, and return a new socket for the connection. The caller closes both.

    It is encrypted unless both ends find that they are on one host.
    """
    with contextlib.ExitStack() as cleanup:
        secured = cleanup.enter_context(tls.secure(sock, key, deadline, server))
        ours = _SAME_HOST if _stays_on_host(sock) else _OTHER_HOST
        # The listener speaks last, so that no later byte can be taken for part of TLS.
        if not server:
            wire.send_bytes(secured, ours, deadline)
        theirs = wire.receive_bytes(secured, len(ours), deadline)
        if server:
            wire.send_bytes(secured, ours, deadline)
        if ours == theirs == _SAME_HOST:
            return sock.dup()
        cleanup.pop_all()
        return secured


def _stays_on_host(sock: socket.socket) -> bool:
    return sock.getsockname()[0] == sock.getpeername()[0]


class Listener:
    """A listening port that admits only callers who know a key. It owns their connections.

    Callers use ``host``. If that is not an address of this machine, as behind NAT or a service
    address, it listens on ``behind``, or else on all addresses.
    """

    def __init__(self, host: str, ports: range | None = None, behind: str | None = None) -> None:
        own = not behind and _is_own(host)
        self._server = _bind(host if own else behind or _any_address(host), ports or range(1))
        self._server.setblocking(False)
        bound, port = self._server.getsockname()[:2]
        self.address: wire.Address = bound if own else host, port
        self._lock = WatchedLock("a listener's lock")
        self._closed = False
        self._acceptor: threading.Thread | None = None
        self._handlers: dict[socket.socket, threading.Thread] = {}
        self._unauthenticated: list[socket.socket] = []

    def serve(self, key: bytes, handle: Handler) -> None:
        """Run ``handle`` on its own thread for each caller that proves the key.

        The connection is closed when ``handle`` returns, unless it returns True to keep it.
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

    def _accept(self, key: bytes, handle: Handler) -> None:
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

    def _admit(self, sock: socket.socket, key: bytes, handle: Handler) -> None:
        try:
            try:
                wire.configure(sock)
                deadline = Deadline(_HANDSHAKE_SECONDS, "for a caller's proof")
                proved = prove(sock, key, deadline, server=True)
            finally:
                with self._lock, contextlib.suppress(ValueError):
                    self._unauthenticated.remove(sock)
            with contextlib.ExitStack() as cleanup:
                if handle(cleanup.enter_context(proved)):
                    cleanup.pop_all()
        except (OSError, CollectiveTimeoutError):
            pass  # A caller that fails or leaves is simply dropped.
        finally:
            with self._lock:
                del self._handlers[sock]
                sock.close()


def _is_own(host: str) -> bool:
    try:
        _bind(host, range(1)).close()
    except OSError as error:
        return not (isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL)
    return True


def _any_address(host: str) -> str:
    return "::" if ":" in host else "0.0.0.0"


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
