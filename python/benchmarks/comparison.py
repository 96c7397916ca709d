"""One piece of work, timed beside a peer."""

from dataclasses import dataclass

MAX_LOSS_RATIO = 1.01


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
    quality: Pair  # higher is better, unless it is a loss
    allowance: float = 0.0  # how far our quality may be below theirs
    peak_bytes: Pair | None = None  # If given, ours must be the lower.
    is_loss: bool = False  # Then ours may be 1% above theirs.

    def missed_targets(self) -> list[str]:
        ours, theirs = self.quality.ours, self.quality.theirs
        good = ours <= MAX_LOSS_RATIO * theirs if self.is_loss else ours >= theirs - self.allowance
        met = {self.measure: good}
        if self.speedup is not None:
            met["time"] = self.seconds.theirs >= self.speedup * self.seconds.ours
            met["memory"] = self.peak_bytes is None or self.peak_bytes.ours < self.peak_bytes.theirs
        return [f"{self.work}: {target}" for target, holds in met.items() if not holds]
