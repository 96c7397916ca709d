"""The arithmetic on each row's label, weight and prediction.

``weights`` is empty if rows have none. A row's numbers have the same bits wherever it lies.
"""

import math

import numpy as np

from flintml.compute.cpu.jit import inline, strict_kernel
from flintml.compute.cpu.trees.entries import copies_of, draws_all
from flintml.compute.grove import LOSSES

_SQUARED, _ABSOLUTE = LOSSES.index("squared"), LOSSES.index("absolute")


@inline
def _weight(weights: np.ndarray, row: int) -> float:
    return weights[row] if len(weights) else 1.0


@strict_kernel
def in_units(
    targets: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    centre: float,
    unit: float,
    amounts: np.ndarray,
) -> None:
    scale = 1 / unit  # A unit is a power of two.
    for row in range(len(targets)):
        amount = _weight(weights, row) * (targets[row] - centre) * scale
        amounts[row] = np.rint(0.0 if held_out[row] else amount)


@strict_kernel
def add_to_leaves(
    leaves: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    ids: np.ndarray,
    salt: np.uint64,
    odds: np.ndarray,
    centre: float,
    sums: np.ndarray,
) -> None:
    everyone = draws_all(odds)
    for row in range(len(leaves)):
        copies = 1 if everyone else copies_of(ids[row], salt, odds)
        if not held_out[row]:
            weight, target = copies * _weight(weights, row), targets[row] - centre
            sums[leaves[row], 0] += weight
            sums[leaves[row], 1] += weight * target
            sums[leaves[row], 2] += weight * target * target


@strict_kernel
def boost(
    leaves: np.ndarray,
    steps: np.ndarray,
    kind: int,
    labels: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    predictions: np.ndarray,
    targets: np.ndarray,
) -> tuple[float, float, float]:
    """MLlib's losses, and as targets their negative gradients."""
    training = validating = size = 0.0
    for row in range(len(leaves)):
        predictions[row] = prediction = predictions[row] + steps[leaves[row]]
        error = labels[row] - prediction
        if kind == _SQUARED:
            loss, target = error * error, 2 * error
        elif kind == _ABSOLUTE:
            loss, target = abs(error), 1.0 - 2 * (error < 0)
        else:
            wrongness = -2 * labels[row] * prediction
            small = math.exp(-abs(wrongness))
            loss = 2 * (max(wrongness, 0.0) + math.log1p(small))
            target = 4 * labels[row] * (max(small, 1.0 * (wrongness >= 0)) / (1 + small))
        targets[row], weight = target, _weight(weights, row)
        if held_out[row]:
            validating += weight * loss
        else:
            training += weight * loss
            size += weight * abs(target)
    return training, validating, size
