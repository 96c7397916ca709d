"""What every part here is given, and what it gives back."""

from dataclasses import dataclass
from typing import Any

from benchmarks.cases import Case
from benchmarks.comparison import Comparison, Pair
from benchmarks.data import Dataset


@dataclass(frozen=True)
class Trial:
    """What each benchmark of limits is given: the standard rows, the cases and the repeats."""

    standard: Dataset
    cases: list[Case]
    repeats: int


def row(
    case: Case, work: str, peer: str, seconds: Any, speedup: float | None, losses: Any, **more: Any
) -> Comparison:
    """Make the comparison of one case.

    ``seconds`` and ``losses`` are ours, then the peer's.
    """
    work, quality = f"{case.name}, {work}", Pair(*losses)
    return Comparison(
        work, peer, Pair(*seconds), speedup, case.measure, quality, is_loss=True, **more
    )
