"""What a rank counts for the fit's report, in a size that does not grow with the fit."""

import math
import time

from flintml.comm.recorder import Call, FlightRecorder

_MAX_POINTS = 128


class TimingRecorder(FlightRecorder):
    """A recorder that also sums the seconds in collectives, which are mostly spent waiting."""

    waited = 0.0

    def begin(self, call: Call, everyone: bool) -> None:
        super().begin(call, everyone)
        self._begun = time.perf_counter()

    def end(self, state: str) -> None:
        self.waited += time.perf_counter() - self._begun
        super().end(state)


class Curve:
    """The objective by iteration: the first point, the latest, and evenly spaced ones between."""

    def __init__(self) -> None:
        self.latest: tuple[int, float] | None = None
        self._kept: list[tuple[int, float]] = []
        self._seen = 0
        self._stride = 1

    def add(self, iteration: int, objective: float) -> None:
        if not math.isfinite(objective):
            return
        if self.latest is not None and iteration < self.latest[0]:  # A job may run many solves.
            self._kept = []
            self._seen = 0
            self._stride = 1
        self.latest = int(iteration), float(objective)
        if self._seen % self._stride == 0:
            self._kept.append(self.latest)
            if len(self._kept) == _MAX_POINTS:
                self._kept = self._kept[::2]
                self._stride = 2 * self._stride
        self._seen += 1

    def points(self) -> list[tuple[int, float]]:
        if self.latest is None or self._kept[-1] is self.latest:
            return self._kept
        return [*self._kept, self.latest]
