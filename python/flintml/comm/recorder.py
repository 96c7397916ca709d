"""The flight recorder: a ring buffer of a rank's latest collectives."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from flintml.comm import liveness

_LENGTH = 8


class Call(NamedTuple):
    """The identity of a collective call, on which both ends of a message must agree."""

    sequence: int
    operation: str
    dtype: str
    elements: int

    def __str__(self) -> str:
        name = f"{self.operation} #{self.sequence}"
        return f"{name} of {self.elements:,} {self.dtype}" if self.dtype else name


@dataclass
class CallRecord:
    """What the recorder knows of one call, as plain data."""

    call: str
    sequence: int | None  # None unless every rank must make this call
    state: str = "waiting"  # then "finished" or "failed"
    peers: list[int] = field(default_factory=list)  # of its latest exchange
    seconds: float = 0.0
    in_nccl: bool = False  # whether its latest exchange is NCCL's, which names no peer


class FlightRecorder:
    """A rank's latest collective calls. One thread writes, and any may read."""

    def __init__(self) -> None:
        self._ring: deque[tuple[CallRecord, float]] = deque(maxlen=_LENGTH)

    def begin(self, call: Call, everyone: bool) -> None:
        liveness.current.get().steps += 1
        self._ring.append(
            (CallRecord(str(call), call.sequence if everyone else None), time.monotonic())
        )

    def exchange(self, peers: list[int], in_nccl: bool = False) -> None:
        entry = self._ring[-1][0]
        entry.peers = peers
        entry.in_nccl = in_nccl

    def end(self, state: str) -> None:
        liveness.current.get().steps += 1
        entry, started = self._ring[-1]
        entry.seconds = time.monotonic() - started
        entry.state = state

    def clear(self) -> None:
        self._ring.clear()

    def entries(self) -> list[CallRecord]:
        """Copies of the records, oldest first."""
        now = time.monotonic()
        copies = []
        for entry, started in self._ring.copy():
            copies.append(CallRecord(**vars(entry)))
            if copies[-1].state == "waiting":
                copies[-1].seconds = now - started
        return copies
