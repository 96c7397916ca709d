"""Each node's best split by second-order gain, from histograms of (hessian, gradient)."""

from typing import Any, NamedTuple

import numpy as np

from flintml.compute.array_types import (
    F64_1D,
    F64_2D,
    I32_1D,
    I32_2D,
    I64_1D,
    I64_2D,
    U8_2D,
    Out,
)
from flintml.compute.binned_shard import CUT, FEATURE, MASK
from flintml.compute.cpu.jit import inline, strict_kernel

_ROUNDING = 1e-12  # A gain below this share of its node's score may be none.


class Penalties(NamedTuple):
    """What holds back the leaves and the splits of one tree."""

    hessian_unit: float
    gradient_unit: float
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    max_step: float  # infinite for no limit
    max_cat_to_onehot: int
    max_cat_threshold: int
    category_prior: float  # the hessian of ``cat_smooth`` rows
    noise: float  # the gain that a random division of the rows has on average


@inline
def best_step(hessian: Any, gradient: Any, penalties: Penalties, low: Any, high: Any) -> Any:
    """The value of a leaf with these sums, within its bounds. It takes arrays too."""
    pull = np.maximum(np.abs(gradient) - penalties.reg_alpha, 0.0) * np.sign(-gradient)
    step = pull / np.maximum(hessian + penalties.reg_lambda, penalties.hessian_unit)
    step = np.minimum(np.maximum(step, -penalties.max_step), penalties.max_step)
    return np.minimum(np.maximum(step, low), high)


@inline
def _score(hessian: float, gradient: float, penalties: Penalties, step: float) -> float:
    """Twice what a leaf of this value takes off the penalized loss."""
    curvature = hessian + penalties.reg_lambda
    return -(2 * gradient * step + curvature * step * step + 2 * penalties.reg_alpha * abs(step))


@inline
def _score_of_split(
    left: tuple, total: tuple, penalties: Penalties, bounds: tuple, sign: int
) -> float:
    """Both children's scores, or 0 if the split may not be made."""
    h, g = left[0] * penalties.hessian_unit, left[1] * penalties.gradient_unit
    other_h = (total[0] - left[0]) * penalties.hessian_unit
    other_g = (total[1] - left[1]) * penalties.gradient_unit
    if min(h, other_h) < max(penalties.min_child_weight, penalties.hessian_unit):
        return 0.0
    step = best_step(h, g, penalties, bounds[0], bounds[1])
    other = best_step(other_h, other_g, penalties, bounds[0], bounds[1])
    if sign * (other - step) < 0:
        return 0.0
    return _score(h, g, penalties, step) + _score(other_h, other_g, penalties, other)


@inline
def _may_beat(left: tuple, total: tuple, penalties: Penalties, best: float) -> bool:
    """A test without a division, of the score before any penalty but lambda lowers it."""
    h_unit, g_unit = penalties.hessian_unit, penalties.gradient_unit
    a = left[0] * h_unit + penalties.reg_lambda
    b = (total[0] - left[0]) * h_unit + penalties.reg_lambda
    p, q = left[1] * g_unit, (total[1] - left[1]) * g_unit
    return p * p * b + q * q * a >= best * a * b


@inline
def _set_bit(rule: np.ndarray, number: int) -> None:
    rule[MASK + (number >> 6)] |= 1 << (number & 63)


@inline
def _is_empty(cells: np.ndarray, number: Any) -> bool:
    return cells[number, 0] == 0 and cells[number, 1] == 0


@inline
def _split_values(
    cells: np.ndarray,
    total: tuple,
    penalties: Penalties,
    bounds: tuple,
    sign: int,
    bar: float,
    rule: np.ndarray,
    left: np.ndarray,
) -> float:
    """Try a continuous feature. Return its score if that beats ``bar``, with its rule and left."""
    best, cut, missing_left = bar, np.int64(-1), True
    for side in range(1 if _is_empty(cells, 0) else 2):
        h = g = 0
        for number in range(np.uint64(side), np.uint64(len(cells) - 1)):
            h, g = h + cells[number, 0], g + cells[number, 1]
            if _may_beat((h, g), total, penalties, best):
                order = sign if number else 0  # Missing values alone have no place in it.
                score = _score_of_split((h, g), total, penalties, bounds, order)
                if score > best:
                    best, cut, missing_left = score, np.int64(number), side == 0
                    left[0], left[1] = h, g
    if cut >= 0:
        last = cut  # Other rows may lie in the gap, and the nearer side suits them best.
        while cut > 0 and last + 2 < len(cells) and _is_empty(cells, last + 1):
            last += 1
        cut = (cut + last + 1) // 2
        if _is_empty(cells, 0):
            missing_left = left[0] >= total[0] - left[0]
        rule[CUT], rule[MASK:] = cut if missing_left else -1, 0
        for number in range(1, 0 if missing_left else cut + 1):
            _set_bit(rule, number)
    return best


@inline
def _split_few_categories(
    cells: np.ndarray,
    total: tuple,
    penalties: Penalties,
    bounds: tuple,
    bar: float,
    rule: np.ndarray,
    left: np.ndarray,
) -> float:
    """Do as ``_split_values``, for each category against the rest."""
    best = bar
    for number in range(1, len(cells)):
        for missing in range(2):
            h = cells[number, 0] + missing * cells[0, 0]
            g = cells[number, 1] + missing * cells[0, 1]
            score = _score_of_split((h, g), total, penalties, bounds, 0)
            if score > best:
                best, left[0], left[1] = score, h, g
                rule[CUT], rule[MASK:] = -1, 0
                rule[MASK] = missing or (_is_empty(cells, 0) and h > total[0] - h)
                _set_bit(rule, number)
    return best


@inline
def _split_categories(
    cells: np.ndarray,
    total: tuple,
    penalties: Penalties,
    bounds: tuple,
    bar: float,
    rule: np.ndarray,
    left: np.ndarray,
) -> float:
    """Do as ``_split_values``, for the categories with the lowest or the highest steps.

    Their steps are shrunk towards the node's, and rare ones stay with the rest. Sorting finds some
    gain in pure noise too, so a split must beat the others by that much.
    """
    h_unit, g_unit, prior = (
        penalties.hessian_unit,
        penalties.gradient_unit,
        penalties.category_prior,
    )
    mean = total[1] * g_unit / (total[0] * h_unit)
    numbers, keys, count = np.empty(len(cells), np.int64), np.empty(len(cells)), 0
    ceiling = 0.0
    for number in range(len(cells)):
        mass = cells[number, 0] * h_unit
        ceiling += (cells[number, 1] * g_unit) ** 2 / max(mass, h_unit)
        if mass > 0 and mass >= prior:
            numbers[count], keys[count] = (
                number,
                (cells[number, 1] * g_unit - mean * mass) / (mass + prior),
            )
            count += 1
    luck = penalties.noise * max(count - 2, 0)
    if ceiling <= bar + luck:  # Not even a leaf for each bin would do, so spare the sorting.
        return bar
    order = numbers[np.argsort(keys[:count], kind="mergesort")]
    best, size, from_top = bar + luck, 0, 0
    for end in range(2):
        h = g = 0
        for taken in range(min(count, penalties.max_cat_threshold)):
            number = order[count - 1 - taken if end else taken]
            h, g = h + cells[number, 0], g + cells[number, 1]
            if _may_beat((h, g), total, penalties, best):
                score = _score_of_split((h, g), total, penalties, bounds, 0)
                if score > best:
                    best, size, from_top, left[0], left[1] = score, taken + 1, end, h, g
    if not size:
        return bar
    rule[CUT], rule[MASK:] = -1, 0
    for taken in range(size):
        _set_bit(rule, order[count - 1 - taken if from_top else taken])
    return max(best - luck, bar * (1 + 1e-15))


@strict_kernel
def find_splits(
    sums: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    allowed: U8_2D,
    totals: I64_2D,
    bounds: F64_2D,
    arities: I32_1D,
    signs: I32_1D,
    penalties: Penalties,
    rules: Out[I64_2D],
    gains: Out[F64_1D],
    lefts: Out[I64_2D],
) -> None:
    """Fill in each node's rule, its gain, and the totals of its left child.

    A node tries the ``features`` that are ``allowed``. Its children's values must lie within its
    ``bounds``, and rise or fall with a feature that has a sign. Bin 0 has the missing values.
    """
    count = features.shape[1]
    for node in range(len(features)):
        total, own_bounds = (totals[node, 0], totals[node, 1]), (bounds[node, 0], bounds[node, 1])
        h, g = total[0] * penalties.hessian_unit, total[1] * penalties.gradient_unit
        own = _score(h, g, penalties, best_step(h, g, penalties, own_bounds[0], own_bounds[1]))
        best = max(own + abs(own) * _ROUNDING + penalties.gamma, 0.0)
        rule, left = rules[node], lefts[node]
        for i in range(count):
            if not allowed[node, i]:
                continue
            feature, cells = (
                features[node, i],
                sums[slots[node * count + i] : slots[node * count + i + 1]],
            )
            if not arities[feature]:
                sign = signs[feature]
                score = _split_values(cells, total, penalties, own_bounds, sign, best, rule, left)
            elif arities[feature] < penalties.max_cat_to_onehot:
                score = _split_few_categories(cells, total, penalties, own_bounds, best, rule, left)
            else:
                score = _split_categories(cells, total, penalties, own_bounds, best, rule, left)
            if score > best:
                best, rule[FEATURE] = score, feature
        if rule[FEATURE] >= 0:
            gains[node] = _score_of_split((left[0], left[1]), total, penalties, own_bounds, 0) - own
