"""Bytes and JSON messages on non-blocking sockets, always under a deadline."""

import contextlib
import errno
import json
import os
import select
import socket
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from flintml.comm import liveness
from flintml.comm.deadline import Deadline

Address = tuple[str, int]
Message = dict[str, Any]
# A socket, and the buffers to send from it or to fill from it, in order.
Flow = tuple[socket.socket, Iterable[memoryview]]

MAX_MESSAGE_BYTES = 4 << 20
MAX_BULK_BYTES = 1 << 30
PROBE_SECONDS = 1
_CHUNK_BYTES = 1 << 20
_LENGTH = struct.Struct("<I")


def transfer(deadline: Deadline, send: Flow | None = None, receive: Flow | None = None) -> None:
    """Move both flows at once, so that two ranks sending to each other cannot deadlock.

    A flow's next buffer is asked for only when the one before it is done.
    """
    pumps = [
        (flow[0], event, _pump(*flow, sending=event == select.POLLOUT))
        for flow, event in ((send, select.POLLOUT), (receive, select.POLLIN))
        if flow is not None
    ]
    while pumps := [pump for pump in pumps if next(pump[2], False)]:
        wait([(sock, event) for sock, event, _ in pumps], deadline)
        liveness.current.get().steps += 1


def _pump(sock: socket.socket, buffers: Iterable[memoryview], sending: bool) -> Iterator[bool]:
    """Move the buffers, and yield whenever the socket is not ready."""
    move = sock.send if sending else sock.recv_into
    for rest in buffers:
        while rest:
            try:
                moved = move(rest)
            except BlockingIOError:
                yield True
                continue
            if moved == 0:
                raise ConnectionResetError("the other end closed the connection")
            rest = rest[moved:]


def wait(wanted: list[tuple[socket.socket, int]], deadline: Deadline) -> None:
    """Wait until one of the sockets is ready for its event."""
    poller = select.poll()
    for sock, _ in wanted:
        poller.register(sock, sum(event for other, event in wanted if other is sock))
    while not poller.poll(1000 * deadline.tick()):
        pass


def send_bytes(sock: socket.socket, data: bytes, deadline: Deadline) -> None:
    """Send all of ``data`` before the deadline."""
    transfer(deadline, send=(sock, [memoryview(data)]))


def receive_bytes(sock: socket.socket, count: int, deadline: Deadline) -> bytes:
    """Receive exactly ``count`` bytes before the deadline."""
    data = bytearray(count)
    transfer(deadline, receive=(sock, [memoryview(data)]))
    return bytes(data)


def send_bulk(sock: socket.socket, data: bytes, deadline: Deadline) -> None:
    """Send the length of ``data``, and then its bytes."""
    send_bytes(sock, _LENGTH.pack(len(data)) + data, deadline)


def receive_bulk(sock: socket.socket, deadline: Deadline, limit: int = MAX_BULK_BYTES) -> bytes:
    """Receive bytes that follow their length.

    Memory grows with the bytes that arrive, and not with the length that is announced.
    """
    (length,) = _LENGTH.unpack(receive_bytes(sock, _LENGTH.size, deadline))
    if length > limit:
        raise ConnectionError(f"refused a message of {length:,} bytes")
    return b"".join(receive_bytes(sock, size, deadline) for size in chunk_sizes(length))


def chunk_sizes(length: int) -> Iterator[int]:
    """Split a length into the sizes of its chunks."""
    return (min(_CHUNK_BYTES, rest) for rest in range(length, 0, -_CHUNK_BYTES))


def encode(message: Message) -> bytes:
    """Encode a message as JSON."""
    return json.dumps(message).encode()


def send_message(sock: socket.socket, message: Message, deadline: Deadline) -> None:
    """Send a message as JSON, after its length."""
    send_bulk(sock, encode(message), deadline)


def receive_message(sock: socket.socket, deadline: Deadline) -> Message:
    """Receive a message, and refuse any that is not a JSON object."""
    try:
        message = json.loads(receive_bulk(sock, deadline, MAX_MESSAGE_BYTES))
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict):
        raise ConnectionError("refused a message that is not a JSON object")
    return message


def connect(address: Address, deadline: Deadline) -> socket.socket:
    """Connect to the first of the host's addresses that accepts."""
    status = errno.EHOSTUNREACH
    for family, kind, protocol, _, target in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
        with contextlib.ExitStack() as cleanup:
            sock = cleanup.enter_context(socket.socket(family, kind, protocol))
            configure(sock)
            status = sock.connect_ex(target)
            if status == errno.EINPROGRESS:
                wait([(sock, select.POLLOUT)], deadline)
                status = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            # A call to a free port on this host can be given that very port, and answer itself.
            if status == 0 and sock.getsockname()[:2] == target[:2]:
                status = errno.ECONNREFUSED
            if status == 0:
                cleanup.pop_all()
                return sock
    raise OSError(status, os.strerror(status))


def configure(sock: socket.socket) -> None:
    """Make a socket non-blocking, and have it send without delay."""
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@contextlib.contextmanager
def probing(sock: socket.socket) -> Iterator[None]:
    """Inside, a silent connection is probed, which ends it if the other end has forgotten it."""
    if hasattr(socket, "TCP_KEEPIDLE"):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    yield
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 0)


def give_up_after(sock: socket.socket, seconds: float) -> None:
    """Have a connection fail once the other host has not answered for that long."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        milliseconds = int(min(1000 * seconds, 2**31 - 1))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, PROBE_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, PROBE_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)


def hang_up(sock: socket.socket) -> None:
    """Wake whoever waits on either end. Unlike ``close``, this is safe from another thread."""
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
