"""What the minimisers take, and the line search that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

_NOISE = 4 * float(np.finfo(float).eps)


class Smooth(Protocol):
    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss and its gradient."""

    def hessian(self, x: np.ndarray) -> np.ndarray:
        """A new matrix, which the caller may change."""


class Box(NamedTuple):
    """Bounds on each unknown, which may be infinite."""

    lower: np.ndarray
    upper: np.ndarray

    def clip(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def blocks(self, x: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Which entries cannot move that way at all."""
        return ((x <= self.lower) & (direction < 0)) | ((x >= self.upper) & (direction > 0))


def largest(vector: np.ndarray) -> float:
    return float(max(vector.max(initial=0), -vector.min(initial=0)))


def orthant(signs: np.ndarray, l1: np.ndarray) -> Box:
    """Where the L1 term is linear: an entry under it keeps its sign, or is zero."""
    lower = np.where((l1 > 0) & (signs >= 0), 0.0, -np.inf)
    return Box(lower, np.where((l1 > 0) & (signs <= 0), 0.0, np.inf))


@dataclass(frozen=True)
class Point:
    x: np.ndarray
    objective: float
    gradient: np.ndarray  # of everything but the L1 term
    steepest: np.ndarray  # the smallest subgradient: zero exactly at the optimum


@dataclass(frozen=True)
class Problem:
    """Minimise loss(x) + Σ l1·|x| + Σ l2·x²/2. Only one with no L1 term may have a box."""

    loss: Smooth
    l1: np.ndarray
    l2: np.ndarray
    max_iter: int
    tol: float
    iterations_done: int = 0  # by an earlier attempt
    box: Box | None = None

    @cached_property
    def has_l1(self) -> bool:
        return bool(self.l1.any())

    def at(self, x: np.ndarray) -> Point:
        loss, gradient = self.loss.evaluate(x)
        pull = self.l2 * x
        objective = loss + pull @ x / 2
        steepest = gradient = np.add(gradient, pull, out=pull)
        if self.has_l1:
            objective += self.l1 @ np.abs(x)
            steepest = gradient + np.where(
                x == 0, -np.clip(gradient, -self.l1, self.l1), np.copysign(self.l1, x)
            )
        elif self.box:
            steepest = np.where(self.box.blocks(x, -gradient), 0.0, gradient)
        return Point(x, float(objective), gradient, steepest)

    def negligible(self, move: float, x: np.ndarray) -> bool:
        """Whether it is no more than ``tol`` times the largest entry."""
        return move <= self.tol * largest(x)

    def smooth_around(self, point: Point) -> Box | None:
        """How far a step from here may go with no kink or bound in its way. None is everywhere."""
        if self.has_l1:
            return orthant(np.where(point.x == 0, -point.steepest, point.x), self.l1)
        return self.box

    def is_noise(self, start: Point, x: np.ndarray) -> bool:
        """Whether a step to ``x`` could gain no more than rounding."""
        return abs(self._promise(start, x)) <= _NOISE * abs(start.objective)

    def backtrack(
        self, start: Point, path: Callable[[float], np.ndarray], tries: int | None = None
    ) -> Point | None:
        """Shorten a step until it descends enough. None if only rounding is left to gain."""
        noise, length = _NOISE * abs(start.objective), 1.0
        for _ in range(tries or 40):
            x = path(length)
            if abs(promised := self._promise(start, x)) <= noise:
                return None
            trial = self.at(x)
            if promised < 0 and trial.objective <= start.objective + 1e-4 * promised + noise:
                return trial
            length *= 0.5 if trial.objective < 2 * start.objective else 0.1
        return None

    def _promise(self, start: Point, x: np.ndarray) -> float:
        promised = start.gradient @ (x - start.x)
        return promised + self.l1 @ (np.abs(x) - np.abs(start.x)) if self.has_l1 else promised
