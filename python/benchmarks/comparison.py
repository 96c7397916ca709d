"""One row of the neighbours' table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pair:
    ours: float
    theirs: float


@dataclass(frozen=True)
class Comparison:
    work: str
    peer: str
    seconds: Pair
    speedup: float | None  # the least that their time over ours may be. None shows a limit.
    measure: str
    quality: Pair  # higher is better
    allowance: float = 0.0  # how far our quality may be below theirs
    peak_bytes: Pair | None = None  # If given, ours must be the lower.

    def missed_targets(self) -> list[str]:
        met = {self.measure: self.quality.ours >= self.quality.theirs - self.allowance}
        if self.speedup is not None:
            met["time"] = self.seconds.theirs >= self.speedup * self.seconds.ours
            met["memory"] = self.peak_bytes is None or self.peak_bytes.ours < self.peak_bytes.theirs
        return [f"{self.work}: {target}" for target, holds in met.items() if not holds]
