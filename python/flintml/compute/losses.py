"""Losses as functions of a row's margins, which come as rows × outputs."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Huber's loss is straight at an outlier. This share of the curvature of the parabola that touches
# it there keeps a Hessian of few inliers solvable. losses.cuh has it too.
_OUTLIER_CURVATURE = 0.01


class Loss(Protocol):
    @property
    def outputs(self) -> int: ...

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's loss, and its derivative by each margin."""

    def curvature(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's second derivative. With several outputs, the p of diag(p) - p·pᵀ."""


@dataclass(frozen=True)
class SquaredLoss:
    """Half the squared error, against the label as (label - center) / scale."""

    center: float
    scale: float
    outputs: int = 1

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = margins - ((labels - self.center) / self.scale)[:, None]
        return errors[:, 0] ** 2 / 2, errors

    def curvature(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.ones_like(margins)


@dataclass(frozen=True)
class HuberLoss:
    """MLlib's, against the label as (label - center) / unit. It is convex in ``scale`` too.

    A row's derivative by the scale is (1 - slope²) / 2.
    """

    center: float
    unit: float
    epsilon: float
    scale: float = 1.0
    outputs: int = 1

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors, slopes = self._errors_and_slopes(margins, labels)
        return (slopes * errors + self.scale * (1 - slopes**2) / 2)[:, 0], slopes

    def curvature(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        sizes = np.abs(self._errors_and_slopes(margins, labels)[0]) / self.epsilon
        shares = np.where(sizes <= self.scale, 1.0, _OUTLIER_CURVATURE)
        return shares / np.maximum(sizes, self.scale)

    def _errors_and_slopes(
        self, margins: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        errors = margins - ((labels - self.center) / self.unit)[:, None]
        return errors, np.clip(errors / self.scale, -self.epsilon, self.epsilon)


class HuberCoupling(HuberLoss):
    """Makes a gradient pass add up the scale's row of the Hessian.

    In place of the loss is its second derivative by the scale, and in place of the slope that by
    both the scale and the margin.
    """

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes = self._errors_and_slopes(margins, labels)[1]
        mixed = -slopes * self.curvature(margins, labels)
        return -(slopes * mixed)[:, 0], mixed


@dataclass(frozen=True)
class BinomialLoss:
    outputs: int = 1

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = 1 - 2 * labels
        wrongness = sign * margins[:, 0]
        small = np.exp(-np.abs(wrongness))
        slopes = sign * np.where(wrongness < 0, small, 1.0) / (1 + small)
        return np.maximum(wrongness, 0) + np.log1p(small), slopes[:, None]

    def curvature(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        small = np.exp(-np.abs(margins))
        return small / np.square(1 + small)


@dataclass(frozen=True)
class MultinomialLoss:
    outputs: int

    def evaluate(self, margins: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        true_class = np.arange(len(labels)), labels.astype(np.intp)
        margins = margins - margins.max(axis=1, keepdims=True)
        slopes = np.exp(margins)
        # The true class's is p - 1, which would round to nothing where p is almost 1.
        own, slopes[true_class] = slopes[true_class], 0.0
        others = slopes.sum(axis=1)
        slopes[true_class], totals = -others, own + others
        slopes /= totals[:, None]
        return np.log(totals) - margins[true_class], slopes

    def curvature(self, margins: np.ndarray, labels: np.ndarray) -> np.ndarray:
        probabilities = np.exp(margins - margins.max(axis=1, keepdims=True))
        return probabilities / probabilities.sum(axis=1, keepdims=True)


def has_scale(loss: Loss) -> bool:
    """Whether a gradient pass ends with the derivative by the scale."""
    return type(loss) is HuberLoss
