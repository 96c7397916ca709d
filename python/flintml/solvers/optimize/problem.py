"""What the minimisers take, and the line search that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np


class Smooth(Protocol):
    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """A new matrix, which the caller may change."""


@dataclass(frozen=True)
class Point:
    x: np.ndarray
    objective: float
    gradient: np.ndarray  # of everything but the L1 term
    steepest: np.ndarray  # the smallest subgradient: zero exactly at the optimum


@dataclass(frozen=True)
class Problem:
    """Minimise loss(x) + Σ l1·|x| + Σ l2·x²/2."""

    loss: Smooth
    l1: np.ndarray
    l2: np.ndarray
    max_iter: int
    tol: float
    iterations_done: int = 0  # by an earlier attempt

    def at(self, x: np.ndarray) -> Point:
        loss, gradient = self.loss.evaluate(x)
        gradient = gradient + self.l2 * x
        objective = loss + self.l1 @ np.abs(x) + self.l2 @ x**2 / 2
        at_zero = np.sign(gradient) * np.maximum(np.abs(gradient) - self.l1, 0)
        steepest = np.where(x == 0, at_zero, gradient + self.l1 * np.sign(x))
        return Point(x, float(objective), gradient, steepest)

    def backtrack(self, start: Point, path: Callable[[float], np.ndarray]) -> Point | None:
        """Shorten a step until it descends enough. None if only rounding is left to gain."""
        noise = 4 * np.finfo(float).eps * abs(start.objective)
        length = 1.0
        for _ in range(40):
            x = path(length)
            promised = start.gradient @ (x - start.x) + self.l1 @ (np.abs(x) - np.abs(start.x))
            if abs(promised) <= noise:
                return None
            trial = self.at(x)
            if promised < 0 and trial.objective <= start.objective + 1e-4 * promised + noise:
                return trial
            length *= 0.5 if trial.objective < 2 * start.objective else 0.1
        return None
