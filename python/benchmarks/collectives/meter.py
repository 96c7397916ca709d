"""Counts what this process's sockets carry, by what the system calls return."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flintml.comm import wire


@dataclass
class Tally:
    thread: int | None  # the only one that counts, or None for all
    # Lists of sizes, because threads append atomically.
    sent: list[int] = field(default_factory=list)
    received: list[int] = field(default_factory=list)
    messages_out: list[None] = field(default_factory=list)
    messages_in: list[None] = field(default_factory=list)  # only those with a length before them
    sockets: set[socket.socket] = field(default_factory=set)
    cpu_seconds: float = 0.0


_tally: Tally | None = None


@contextlib.contextmanager
def counting(all_threads: bool = False) -> Iterator[Tally]:
    global _tally
    tally = _tally = Tally(None if all_threads else threading.get_ident())
    started = time.process_time()
    try:
        yield tally
    finally:
        _tally, tally.cpu_seconds = None, time.process_time() - started


def install() -> None:
    """For good, so only in a process that exists to be counted."""
    transfer, receive_bulk = wire.transfer, wire.receive_bulk

    def counted_transfer(deadline: Any, send: Any = None, receive: Any = None) -> None:
        if send is not None and (tally := _current()):
            tally.messages_out.append(None)
        transfer(deadline, send, receive)

    def counted_receive_bulk(*arguments: Any) -> bytes:
        data = receive_bulk(*arguments)
        if tally := _current():
            tally.messages_in.append(None)
        return data

    vars(wire).update(transfer=counted_transfer, receive_bulk=counted_receive_bulk)
    vars(socket).update(socket=_CountedSocket)


class _CountedSocket(socket.socket):
    def send(self, *arguments: Any) -> int:
        moved = super().send(*arguments)
        if tally := _current():
            tally.sent.append(moved)
            tally.sockets.add(self)
        return moved

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        moved = super().recv_into(*arguments, **options)
        if tally := _current():
            tally.received.append(moved)
            tally.sockets.add(self)
        return moved


def _current() -> Tally | None:
    tally = _tally
    return tally if tally and tally.thread in (None, threading.get_ident()) else None
