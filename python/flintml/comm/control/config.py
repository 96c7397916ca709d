"""What a task must know to take part in an attempt."""

import math
from dataclasses import dataclass, field

from flintml.comm.wire import Address


@dataclass(frozen=True)
class GroupConfig:
    """The time limits, in seconds, and the switches that all ranks of an attempt share."""

    heartbeat: float = 60.0
    timeout: float = 600.0
    arrival: float = math.inf  # from the first rank's arrival to the last's
    lock_timeout: float = math.inf
    sync_after_collective: bool = False
    ports: range | None = None
    report_progress: bool = True
    # A coordinator on a rank can freeze like any rank, so there the others watch it in turn.
    rank0_coordinates: bool = False

    @property
    def beat_interval(self) -> float:
        return min(1.0, self.heartbeat / 5, self.timeout / 5)

    @property
    def gil_timeout(self) -> float:
        """How long a rank may be silent in a call that holds the GIL."""
        return self.heartbeat + self.timeout


@dataclass(frozen=True)
class RendezvousInfo:
    """How a rank reaches its coordinator. The secret is new for each attempt."""

    coordinator: Address
    secret: bytes = field(repr=False)
    config: GroupConfig
