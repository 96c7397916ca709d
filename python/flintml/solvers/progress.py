"""What a solver says about its work, during and after."""

from collections.abc import Callable
from dataclasses import dataclass

# Called with the iteration's number and its objective. It may raise to end the solve.
Progress = Callable[[int, float], None]


def no_progress(iteration: int, objective: float) -> None:
    pass


@dataclass(frozen=True)
class Convergence:
    iterations: int = 0
    converged: bool = True
    objective: float | None = None
