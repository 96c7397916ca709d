"""The Hessian that Newton's steps use: when it is formed, from how many rows, and kept how long."""

from collections.abc import Callable

import numpy as np

# A step that is over this share of the last, by the Hessian's measure, shows that it is poor.
_SLOW = 0.2

# Takes a point and a stride. Estimates from one row in that many, or gives None if they mislead.
Sampler = Callable[[np.ndarray, int], np.ndarray | None]


class HessianCache:
    """Gives Newton's method its Hessians, and forms a new one only when that pays.

    An exact Hessian serves ``lifetime`` steps, corrected by BFGS in between. Before that, one from
    a sample serves for as long as steps shrink quickly, and each sample is twice the last. So all
    together cost less than one exact Hessian. The gradient is always exact, so a sample changes
    only the way to the optimum.

    Where an exact Hessian costs far more than any sample, the largest, of half the rows, is drawn
    anew up to ``repeats`` times.
    """

    def __init__(
        self,
        exact: Callable[[np.ndarray], np.ndarray],
        lifetime: int = 1,
        sampler: Sampler | None = None,
        stride: int = 1,
        repeats: int = 0,
    ) -> None:
        self.matrix: np.ndarray | None = None
        self.is_exact = False  # whether it is from all rows, at the current point
        self._exact, self._lifetime, self._sampler = exact, lifetime, sampler
        self._stride = stride  # of the next sample
        self._repeats = repeats
        self._is_new_repeat = False  # whether it is such a sample, at the current point
        self._steps_left = 0.0
        self._last_size = np.inf

    @property
    def is_rough(self) -> bool:
        return self._steps_left == np.inf

    @property
    def tries(self) -> int | None:
        """How many lengths a step may try. A new Hessian can cost less than a long search."""
        return (5 if self._is_new_repeat else 2) if self.is_rough else None

    def inherit(self, matrix: np.ndarray) -> None:
        """Start with the Hessian of a like problem, and treat it as a sample's."""
        if self._lifetime > 1 or self._stride > 1:
            self.matrix, self._steps_left = matrix, np.inf
            self._stride //= 4  # Nothing coarser would be better.

    def at(self, x: np.ndarray) -> np.ndarray:
        if self.matrix is None or self._steps_left <= 0:
            self.matrix = self._form(x)
        return self.matrix

    def gives_up_on(self, step: np.ndarray) -> bool:
        """Whether a planned step shows a sampled Hessian to be poor. If so, plan it again."""
        assert self.matrix is not None
        size, last = float(step @ self.matrix @ step), self._last_size
        slow = self.is_rough and size > _SLOW**2 * last
        self._last_size = np.inf if slow else size
        if slow:
            self._steps_left = 0
        return slow

    def distrust(self) -> None:
        """Make the next Hessian better, after a step that failed: a repeat, or else exact."""
        if self._is_new_repeat:
            self._repeats = 0
        self._steps_left, self._stride = 0, 1

    def learn(self, step: np.ndarray, gradient_change: np.ndarray) -> None:
        """A self-scaling BFGS update."""
        self._steps_left -= 1
        self.is_exact = self._is_new_repeat = False
        if (matrix := self.matrix) is None or self._steps_left <= 0:
            return
        predicted = matrix @ step
        expected, seen = step @ predicted, step @ gradient_change
        if expected > 0 and seen > 1e-6 * expected:
            matrix -= np.outer(predicted, predicted / expected)
            # Curvature falls in all directions as the fit grows sure. BFGS is slow to learn that.
            matrix *= min(1.0, seen / expected) ** 0.5
            matrix += np.outer(gradient_change, gradient_change / seen)

    def _form(self, x: np.ndarray) -> np.ndarray:
        while self._sampler and (self._stride > 1 or self._repeats):
            self._is_new_repeat = self._stride <= 2 and self._repeats > 0
            self._repeats -= self._is_new_repeat
            matrix = self._sampler(x, max(self._stride, 2))
            self._stride //= 4 if matrix is None else 2
            if matrix is not None:
                self._steps_left = np.inf
                return matrix
        self._steps_left, self.is_exact = self._lifetime, True
        return self._exact(x)
