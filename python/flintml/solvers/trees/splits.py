"""Each node's best split, from its histograms."""

from typing import NamedTuple

import numpy as np

from flintml.compute.array_types import F64_1D, I32_1D, I32_2D, I64_1D, I64_2D, Bool_1D, Out
from flintml.compute.binned_shard import CUT, FEATURE, MASK
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import inline, kernel

# Gains this near each other are a tie, which goes to the first. So rounding decides nothing.
TIE = 1 + 1e-11


class Criteria(NamedTuple):
    """What makes a split valid, and how its gain is measured.

    Weights and gains are in the histograms' units, unless those have several bands.
    """

    classes: int  # 0 for regression
    parts: int
    weighted: bool
    entropy: bool
    min_count: int
    min_weight: float
    min_gain: float
    max_unordered: int  # Up to this many categories, every subset is tried.


@kernel
def draw_features(nodes: I64_1D, salt: np.uint64, num_features: int, count: int) -> np.ndarray:
    """Choose ``count`` features for each node (nodes × count), by a partial shuffle.

    A node's features follow from its id, wherever and whenever it is grown.
    """
    drawn, pool = np.empty((len(nodes), count), np.int32), np.arange(num_features)
    swaps = np.empty(count, np.int64)
    for node in range(len(nodes)):
        key = mix(np.uint64(nodes[node]) ^ salt)
        for i in range(count):
            swaps[i] = j = i + np.int64(mix(key + np.uint64(i)) % np.uint64(num_features - i))
            pool[i], pool[j] = pool[j], pool[i]
            drawn[node, i] = pool[i]
        for i in range(count - 1, -1, -1):
            pool[i], pool[swaps[i]] = pool[swaps[i]], pool[i]
    return drawn


@kernel
def fill_zero_bins(
    sums: Out[I64_2D], features: I32_2D, slots: I64_1D, totals: I64_2D, zeros: I32_1D
) -> None:
    """Add what sparse rows left out, the rest of a node's totals, to each bin of zero."""
    count = features.shape[1]
    for i in range(features.size):
        for channel in range(sums.shape[1]):
            rest = totals[i // count, channel]
            for slot in range(slots[i], slots[i + 1]):
                rest -= sums[slot, channel]
            sums[slots[i] + zeros[features[i // count, i % count]], channel] += rest


@kernel
def smaller_siblings(wanted: Bool_1D, counts: I64_1D) -> np.ndarray:
    """The smaller node of each pair in which one is wanted."""
    smaller, found = np.empty(len(wanted) // 2, np.int64), 0
    for left in range(0, len(wanted), 2):
        if wanted[left] or wanted[left + 1]:
            smaller[found], found = left + (counts[left + 1] < counts[left]), found + 1
    return smaller[:found]


@kernel
def subtract_siblings(
    built: I64_2D,
    smaller: I64_1D,
    wanted: Bool_1D,
    parent_sums: I64_2D,
    parents: I64_1D,
    sums: Out[I64_2D],
) -> None:
    """Fill in the wanted nodes' histograms, from those ``built`` for the ``smaller`` siblings."""
    filled = 0
    for pair, small in enumerate(smaller):
        own, parent = built[pair], parent_sums[parents[small // 2]]
        for node in range(small // 2 * 2, small // 2 * 2 + 2):
            if wanted[node]:
                target, filled = sums[filled], filled + 1
                for cell in range(len(own)):
                    target[cell] = own[cell] if node == small else parent[cell] - own[cell]


@inline
def _x_log_x(x: float) -> float:
    return x * np.log2(x) if x > 0 else 0.0


@inline
def _divergence(mass: float, own: float, pooled: float, excess: float) -> float:
    """mass · log₂(own / pooled), also where ``own`` exceeds ``pooled`` by less than rounding."""
    if mass <= 0:
        return 0.0
    near = abs(excess) < pooled / 2
    return mass * (np.log1p(excess / pooled) if near else np.log(own / pooled)) / np.log(2)


@inline
def _add_up(array: np.ndarray, first: int, step: int) -> int:
    result = 0
    for channel in range(first, len(array), step):
        result += array[channel]
    return result


@inline
def _weigh(array: np.ndarray, units: np.ndarray, first: int, step: int) -> float:
    result = 0.0
    for channel in range(first, len(array), step):
        result += array[channel] * units[channel]
    return result


@inline
def _banded_gain(
    left: np.ndarray, right: np.ndarray, units: np.ndarray, criteria: Criteria
) -> float:
    """A split's gain where rows lie in several bands, or 0 if it may not be made.

    One side may outweigh the other by any factor, so the gain is taken from their means' distance.
    """
    parts, weight, size = criteria.parts, int(criteria.weighted), max(criteria.classes, 1)
    a, b = _weigh(left, units, weight, parts), _weigh(right, units, weight, parts)
    few = min(_add_up(left, 0, parts), _add_up(right, 0, parts)) < criteria.min_count
    if few or min(a, b) < criteria.min_weight or min(a, b) <= 0:
        return 0.0
    share, rest, gain, differ = a / (a + b), b / (a + b), 0.0, False
    for c in range(parts - 1, size * parts, parts):
        p, q = _weigh(left, units, c, size * parts) / a, _weigh(right, units, c, size * parts) / b
        error = 1e-15 * abs(p)
        for count in range(0, weight * len(left), parts):  # from cutting weights to whole units
            cut = units[count + parts - 1] + abs(p) * units[count + 1]
            error += cut * (left[count] / a + right[count] / b)
        differ |= abs(p - q) > error
        if criteria.entropy:
            pooled = share * p + rest * q
            gain += _divergence(share * p, p, pooled, rest * (p - q))
            gain += _divergence(rest * q, q, pooled, share * (q - p))
        else:
            gain += share * rest * (p - q) ** 2
    return gain if differ else 0.0


@inline
def _banded_key(sums: np.ndarray, units: np.ndarray, criteria: Criteria) -> float:
    """What a category is sorted by, where rows lie in several bands."""
    parts, step = criteria.parts, max(criteria.classes, 1) * criteria.parts
    whole, key = _weigh(sums, units, int(criteria.weighted), parts), 0.0
    if whole == 0:
        return np.inf
    if criteria.classes <= 2:
        return _weigh(sums, units, step - 1, step) / (1 if criteria.classes else whole)
    for c in range(parts - 1, step, parts):
        share = _weigh(sums, units, c, step) / whole
        key -= _x_log_x(share) if criteria.entropy else share**2
    return key


@kernel
def find_splits(
    sums: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    totals: I64_2D,
    arities: I32_1D,
    criteria: Criteria,
    units: F64_1D | None,
    rules: Out[I64_2D],
    gains: Out[F64_1D],
    lefts: Out[I64_2D],
) -> None:
    """Fill in each node's rule, its gain, and the totals of its left child.

    ``units`` are the channels', if there are several bands. Otherwise that code is not compiled.
    """
    classes, parts, weighted, entropy, min_count, min_weight, min_gain, max_unordered = criteria
    channels, count = sums.shape[1], features.shape[1]
    # Channels by steps of ``parts``: from 0 the counts, from ``weight`` the weights, and from
    # ``value`` what is averaged, which is a class's weight or the weighted target.
    weight, value = int(weighted), parts - 1
    left, right, total = np.empty((3, channels), np.int64)
    keys, order = np.empty(arities.max()), np.arange(arities.max())

    def add_up(array: np.ndarray, first: int) -> int:
        result = 0
        for channel in range(first, channels, parts):
            result += array[channel]
        return result

    def gain_of_left(rows: int, whole: int) -> float:
        left_rows, left_whole = add_up(left, 0), add_up(left, weight)
        a = float(left_whole)
        b = float(whole - left_whole)
        gain = 0.0
        if min(left_rows, rows - left_rows) < min_count or min(a, b) < max(min_weight, 1):
            return 0.0
        for c in range(value, channels, parts):
            p, q = float(left[c]), float(total[c] - left[c])
            if entropy:
                gain += (
                    a * _x_log_x(p / a)
                    + b * _x_log_x(q / b)
                    - (a + b) * _x_log_x((p + q) / (a + b))
                )
            else:  # Gini's gain is the variance's, summed over the classes.
                gain += (p * b - q * a) ** 2
        return gain / (a + b) if entropy else gain / (a * b * (a + b) ** 2)

    def sort_key(slot: int) -> float:
        whole = add_up(sums[slot], weight)
        key = 0.0
        if whole == 0:
            return np.inf
        if classes <= 2:
            return sums[slot, channels - 1] / (1 if classes else whole)
        for c in range(value, channels, parts):
            key -= _x_log_x(sums[slot, c] / whole) if entropy else (sums[slot, c] / whole) ** 2
        return key

    def means_differ(rows: int, whole: int) -> bool:
        """By more than rounding, and than cutting weights to whole units, can explain."""
        a = add_up(left, weight)
        differ = False
        cut = weighted * (add_up(left, 0) / a + (rows - add_up(left, 0)) / (whole - a))
        for c in range(value, channels, parts):
            p, q = left[c] / a, (total[c] - left[c]) / (whole - a)
            differ |= abs(p - q) > 1e-15 * abs(p) + cut * (1 + abs(p))
        return differ

    def may_beat(start: int, bins: int, whole: int, best: float) -> bool:
        """A quick look at a continuous feature, where one channel's mean settles the gain."""
        bar = best * (1 - 1e-6) * float(whole) ** 2 / (2 if classes else 1)
        other = np.uint64(weight + parts * (classes == 2))
        a = 0
        p = 0
        beats = False
        for slot in range(np.uint64(start), np.uint64(start + bins - 1)):
            a += sums[slot, np.uint64(weight)] + (sums[slot, other] if classes == 2 else 0)
            p += sums[slot, np.uint64(channels - 1)]
            b, q = float(whole - a), float(total[np.uint64(channels - 1)] - p)
            beats |= (float(p) * b - q * float(a)) ** 2 > bar * float(a) * b
        return beats

    for node in range(len(features)):
        total[:] = totals[node]
        rows, whole, best = add_up(total, 0), add_up(total, weight), 0.0
        for i in range(count):
            feature, start = features[node, i], slots[node * count + i]
            bins, arity = slots[node * count + i + 1] - start, arities[feature]
            plain = units is None and not (arity or entropy or classes > 2)
            if plain and not may_beat(start, bins, whole, best):
                continue
            unordered = 0 < arity <= max_unordered
            if arity and not unordered:
                for category in range(arity):
                    if units is None:
                        keys[category] = sort_key(start + category)
                    else:
                        keys[category] = _banded_key(sums[start + category], units, criteria)
                order[:arity] = np.argsort(keys[:arity], kind="mergesort")
            for channel in range(channels):
                left[channel] = 0
            for step in range((1 << (arity - 1)) - 1 if unordered else bins - 1):
                if unordered:
                    left[:] = 0
                    for category in range(arity):
                        for channel in range(channels * ((step + 1) >> category & 1)):
                            left[channel] += sums[start + category, channel]
                else:
                    slot, added = np.uint64(start + (order[step] if arity else step)), 0
                    for channel in range(channels):
                        left[channel] += sums[slot, channel]
                        added |= sums[slot, channel]
                    if not added:
                        continue
                if units is None:
                    gain = gain_of_left(rows, whole)
                    better = gain > best * TIE and means_differ(rows, whole)
                else:
                    for channel in range(channels):
                        right[channel] = total[channel] - left[channel]
                    gain = _banded_gain(left, right, units, criteria)
                    better = gain > best * TIE
                if better and gain * TIE >= min_gain:
                    best, rules[node, FEATURE], rules[node, CUT] = gain, feature, step
                    for channel in range(channels):
                        lefts[node, channel] = left[channel]
                    if arity:
                        rules[node, CUT], rules[node, MASK:] = -1, 0
                        rules[node, MASK] = unordered * (step + 1)
                        for category in order[: 0 if unordered else step + 1]:
                            rules[node, MASK + (category >> 6)] |= 1 << (category & 63)
        gains[node] = best
