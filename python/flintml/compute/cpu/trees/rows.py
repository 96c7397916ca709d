"""The arithmetic on each row's label, weight and prediction.

``weights`` is empty if rows have none. A row's numbers have the same bits wherever it lies.
"""

import math
from typing import Any

import numpy as np

from flintml.compute.array_types import (
    F64_1D,
    F64_2D,
    I64_1D,
    I64_3D,
    U8_1D,
    U16_1D,
    U32_1D,
    U64_1D,
    Bool_1D,
    Out,
)
from flintml.compute.binned_shard import EXPONENTS, LOSSES
from flintml.compute.cpu.instructions import add_fixed_point, keep_largest
from flintml.compute.cpu.jit import inline, strict_kernel
from flintml.compute.cpu.trees.entries import copies_of, draws_all

_SQUARED, _ABSOLUTE = LOSSES.index("squared"), LOSSES.index("absolute")
_LANES, _CHUNK = 4, 1024


@inline
def _weight(weights: np.ndarray, row: Any) -> float:
    return weights[row] if len(weights) else 1.0


@inline
def _exponent(value: float) -> np.uint64:
    return np.float64(value).view(np.uint64) << np.uint64(1) >> np.uint64(53)


@inline
def _moments(weight: float, target: float) -> tuple[float, float, float, float]:
    """The fourth only fills a vector, so arrays of moments have four columns here."""
    return weight, weight * target, weight * target * target, 0.0


@strict_kernel
def find_bands(
    targets: F64_1D, weights: F64_1D, center: float, bands: F64_2D, found: Out[U16_1D]
) -> None:
    """Fill in each row's band. ``bands`` has a row for each ``Band``."""
    for row in range(len(targets)):
        weight, band = _weight(weights, row), 0
        while weight < bands[band, 0] or abs(weight * (targets[row] - center)) < bands[band, 2]:
            band += 1
        found[row] = band


@strict_kernel
def in_units(
    targets: F64_1D,
    weights: F64_1D,
    held_out: Bool_1D,
    center: float,
    bands: U16_1D,
    scales: F64_1D,
    amounts: Out[I64_1D],
) -> None:
    """Each row's weighted target times its band's scale. ``bands`` is empty if there is one."""
    first = scales[0]
    for row in range(len(targets)):
        scale = scales[bands[row]] if len(bands) else first
        amount = _weight(weights, row) * (targets[row] - center) * scale
        amounts[row] = np.rint(0.0 if held_out[row] else amount)


@strict_kernel
def find_peaks(
    leaves: U32_1D,
    targets: F64_1D,
    weights: F64_1D,
    center: float,
    held_out: Bool_1D,
    ids: U64_1D,
    salt: np.uint64,
    cdf: F64_1D,
    copies: Out[U8_1D],
    peaks: Out[F64_2D],
) -> None:
    """Fill in each row's ``copies``, and the largest size of each leaf's moments."""
    if draws_all(cdf):
        for row in range(len(leaves)):
            copies[row] = not held_out[row]
    else:
        for row in range(len(leaves)):
            copies[row] = copies_of(ids[row], salt, cdf) * (not held_out[row])
    for row in range(len(leaves)):
        moments = _moments(copies[row] * _weight(weights, row), targets[row] - center)
        keep_largest(peaks, np.uint64(4) * leaves[row], moments)


@strict_kernel
def add_to_leaves(
    leaves: U32_1D,
    targets: F64_1D,
    weights: F64_1D,
    center: float,
    copies: U8_1D,
    scales: F64_2D,
    fraction: float,
    sums: Out[I64_3D],
) -> None:
    for row in range(len(leaves)):
        moments = _moments(copies[row] * _weight(weights, row), targets[row] - center)
        add_fixed_point(sums, scales, np.uint64(4) * leaves[row], moments, fraction)


@strict_kernel
def boost(
    leaves: U32_1D,
    steps: F64_1D,
    kind: int,
    labels: F64_1D,
    weights: F64_1D,
    held_out: Bool_1D,
    predictions: Out[F64_1D],
    targets: Out[F64_1D],
) -> tuple[float, float]:
    """Update the predictions, set MLlib's negative gradients as targets, and sum the losses."""
    training = validating = 0.0
    for row in range(len(leaves)):
        predictions[row] = prediction = predictions[row] + steps[leaves[row]]
        error = labels[row] - prediction
        if kind == _SQUARED:
            loss, target = error * error, 2 * error
        elif kind == _ABSOLUTE:
            loss, target = abs(error), 1.0 - 2 * (error < 0)
        else:
            signed_margin = -2 * labels[row] * prediction
            small = math.exp(-abs(signed_margin))
            loss = 2 * (max(signed_margin, 0.0) + math.log1p(small))
            target = 4 * labels[row] * (max(small, 1.0 * (signed_margin >= 0)) / (1 + small))
        targets[row], weight = target, _weight(weights, row)
        validating += weight * loss if held_out[row] else 0.0
        training += 0.0 if held_out[row] else weight * loss
    return training, validating


@strict_kernel
def count_exponents(
    targets: F64_1D, weights: F64_1D, held_out: Bool_1D, floors: F64_1D
) -> np.ndarray:
    """Count the training rows by the exponent of w·target, for each floor of weight."""
    index, size = np.uint64, len(floors) * EXPONENTS
    # Neighbors often share an exponent, so they count in different lanes.
    counts, cells = np.zeros((size + 1, _LANES), np.uint32), np.empty(_CHUNK, np.uint32)
    for start in range(0, len(targets), _CHUNK):
        first, count = index(start), index(min(_CHUNK, len(targets) - start))
        for i in range(count):
            cell = _exponent(_weight(weights, first + i) * targets[first + i])
            cells[i] = index(size) if held_out[first + i] else cell
        for floor in floors[:-1]:
            for i in range(count):
                cells[i] += EXPONENTS * (weights[first + i] < floor and not held_out[first + i])
        for i in range(count):
            counts[cells[i], i % index(_LANES)] += 1
    totals = np.zeros(size)
    for own in range(size):
        for lane in range(_LANES):
            totals[own] += counts[own, lane]
    return totals
