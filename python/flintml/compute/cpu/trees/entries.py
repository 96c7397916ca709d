"""Kernels that sample each tree's rows, partition them by splits, and find their leaves."""

from typing import Any

import numpy as np

from flintml.compute.array_types import (
    F64_1D,
    I32_1D,
    I64_1D,
    I64_2D,
    U8_1D,
    U16_1D,
    U32_1D,
    U64_1D,
    Bool_1D,
    Out,
)
from flintml.compute.binned_shard import COPY_BITS, CUT, FEATURE, MASK
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import inline, kernel

Bin_1D = U8_1D | U16_1D | U32_1D
BinArrays = tuple[Bin_1D, I32_1D, I64_1D, I32_1D]  # the fields of ``Bins``
Parts = tuple[I64_1D] | tuple[I64_1D, I64_1D] | tuple[I64_1D, I64_1D, I64_1D]

COPIES = (1 << COPY_BITS) - 1
AHEAD = 16  # A node's rows lie far apart, so each is asked for this many before its turn.
_LANES = 256  # rows that go their way side by side, so that their reads overlap
_CLOSE_ROWS = 64  # A node with one row in so many reads most cache lines of a column.


@inline
def group_of(groups: np.ndarray, row: Any) -> int:
    """Return a row's group of channels. ``groups`` is empty if there is only one."""
    return np.int64(groups[row]) if len(groups) else 0  # type: ignore[return-value]


@inline
def draws_all(cdf: np.ndarray) -> bool:
    return len(cdf) == 1 and cdf[0] <= 0


@inline
def copies_of(row_id: np.uint64, salt: np.uint64, cdf: np.ndarray) -> int:
    """Return how often the tree with this ``salt`` draws a row."""
    number, copies = np.int64(mix(row_id ^ salt) >> np.uint64(11)) * 2.0**-53, 0
    for i in range(len(cdf)):
        copies += number >= cdf[i]
    return copies


@kernel
def bag_rows(
    ids: U64_1D,
    held_out: Bool_1D,
    salts: U64_1D,
    cdf: F64_1D,
    groups: U16_1D,
    parts: Parts,
    entries: Out[I64_1D],
    spans: Out[I64_2D],
    totals: Out[I64_2D],
) -> None:
    """Fill in all trees' entries, and each tree's span and totals."""
    count, everyone = 0, draws_all(cdf)
    for tree, salt in enumerate(salts):
        first, rest = count, len(ids)
        if everyone and not np.count_nonzero(held_out):  # This loop has SIMD lanes.
            own_entries, rest = entries[first:], 0
            for row in range(len(ids)):
                own_entries[row] = row << COPY_BITS | 1
            count += len(ids)
        for row in range(rest):
            copies = 1 if everyone else copies_of(ids[row], salt, cdf)
            entries[np.uint64(count)] = row << COPY_BITS | copies
            count += (copies > 0) & ~held_out[row]
        spans[tree, 0], spans[tree, 1] = first, count
        if len(parts) == 2 and len(parts[0]):  # PAIRS
            one = other = 0
            for at in range(np.uint64(first), np.uint64(count)):
                own, copies = np.uint64(entries[at] >> COPY_BITS), entries[at] & COPIES
                one, other = one + copies * parts[0][own], other + copies * parts[-1][own]
            totals[tree, 0], totals[tree, 1] = one, other
            continue
        for at in range(np.uint64(first), np.uint64(count)):
            own, copies = np.uint64(entries[at] >> COPY_BITS), entries[at] & COPIES
            for part in range(len(parts)):
                channel = np.uint64(group_of(groups, own) * len(parts) + part)
                totals[tree, channel] += copies * parts[part][own] if part else copies


@inline
def _sparse_bin(bins: BinArrays, row: int, feature: int) -> int:
    low, high = bins[2][row], bins[2][row + 1]
    while low < high:
        middle = (low + high) // 2
        if bins[1][middle] == feature:
            return bins[0][middle]
        low, high = (middle + 1, high) if bins[1][middle] < feature else (low, middle)
    return bins[3][feature]


@inline
def _goes_left(rules: np.ndarray, node: Any, value: Any) -> bool:
    if rules[node, CUT] >= 0:
        return value <= rules[node, CUT]
    return rules[node, MASK + (value >> 6)] >> (value & 63) & 1 == 1


@inline
def _tabulate(rule: np.ndarray, sides: np.ndarray) -> None:
    """Fill in 1 for each one-byte bin that goes left, and 0 for the others."""
    sides[:] = 0
    sides[: rule[CUT] + 1] = 1
    for value in range(min(64 * (len(rule) - MASK), 256) if rule[CUT] < 0 else 0):
        sides[value] = rule[MASK + (value >> 6)] >> (value & 63) & 1


@kernel
def partition(
    nodes: I64_1D,
    bins: BinArrays,
    strides: tuple[int, int],
    entries: Out[I64_1D],
    spans: I64_2D,
    rules: I64_2D,
    middles: Out[I64_1D],
    others: Out[I64_1D],
) -> None:
    """Split each node's entries by its rule, stably, so that the next pass reads forwards."""
    index, values, sparse = np.uint64, bins[0], len(bins[2]) > 0
    found, sides = np.empty(_LANES, np.int64), np.empty(256, np.uint8)
    for node in nodes:
        feature, cut, end = rules[node, FEATURE], rules[node, CUT], spans[node, 1]
        lefts, rights, begin = index(spans[node, 0]), index(0), spans[node, 0]
        # Rows that lie close together in a column are in the cache, so one loop can do it all.
        close = _LANES < end - begin > strides[1] // _CLOSE_ROWS
        if close and strides[0] == 1 and values.itemsize == 1 and not sparse:
            _tabulate(rules[node], sides)
            column = values[feature * strides[1] :]
            for at in range(index(begin), index(end)):
                entries[lefts] = others[rights] = entry = entries[at]
                left = index(sides[column[index(entry >> COPY_BITS)]])
                lefts, rights = lefts + left, rights + index(1) - left
            begin = end
        for start in range(begin, end, _LANES):
            top, size = index(start), index(min(_LANES, end - start))
            # The reads come first and alone, where many can be in flight.
            for i in range(size if sparse else index(0)):
                found[i] = _sparse_bin(bins, entries[top + i] >> COPY_BITS, feature)
            for i in range(index(0) if sparse else size):
                row = entries[top + i] >> COPY_BITS
                found[i] = values[index(row * strides[0] + feature * strides[1])]
            for i in range(size if cut < 0 else index(0)):
                found[i] = -1 if _goes_left(rules, node, found[i]) else 0
            for i in range(size):
                entries[lefts] = others[rights] = entries[top + i]
                lefts, rights = lefts + index(found[i] <= cut), rights + index(found[i] > cut)
        for i in range(rights):
            entries[lefts + i] = others[i]
        middles[node] = lefts


@kernel
def find_leaves(
    bins: BinArrays, strides: tuple[int, int], rules: I64_2D, right: I64_1D, leaves: Out[U32_1D]
) -> None:
    """Send every row down one tree, and fill in its leaf."""
    index, values, sparse = np.uint64, bins[0], len(bins[2]) > 0
    # A step is a look-up and no branch, and a leaf leads to itself.
    steps, depths = np.empty((len(right), 4), np.int64), np.zeros(len(right), np.int64)
    deepest, plain = 0, not sparse
    for node in range(len(right)):
        inner = right[node] > 0
        steps[node, 0], steps[node, 1] = (right[node], node + 1) if inner else (node, node)
        steps[node, 2], steps[node, 3] = max(rules[node, FEATURE], 0) * strides[1], rules[node, CUT]
        if inner:
            depths[node + 1] = depths[right[node]] = depths[node] + 1
            deepest, plain = max(deepest, depths[node] + 1), plain and rules[node, CUT] >= 0
    flat, own = steps.reshape(-1), np.empty(_LANES, np.uint64)
    for start in range(0, len(leaves), _LANES):
        size = min(_LANES, len(leaves) - start)
        own[:] = 0
        for _ in range(deepest):
            for i in range(size if plain else 0):
                at = own[i] * index(4)
                value = values[index((start + i) * strides[0] + flat[at + index(2)])]
                own[i] = flat[at + index(value <= flat[at + index(3)])]
            for i in range(0 if plain else size):
                if right[own[i]] > 0:
                    at, place = own[i], (start + i) * strides[0] + steps[own[i], 2]
                    value = (
                        _sparse_bin(bins, start + i, rules[at, FEATURE])
                        if sparse
                        else values[place]
                    )
                    own[i] = steps[at, index(_goes_left(rules, at, np.int64(value)))]
        for i in range(size):
            leaves[index(start + i)] = own[i]


@kernel
def look_up_leaves(
    values: U8_1D, strides: tuple[int, int], rules: I64_2D, right: I64_1D, leaves: Out[U32_1D]
) -> None:
    """Do what ``find_leaves`` does, by a table of where each node sends each one-byte bin."""
    index, sides = np.uint64, np.empty(256, np.uint8)
    table, depths = np.empty((len(right), 256), np.uint16), np.zeros(len(right), np.int64)
    columns = np.empty(len(right), np.uint64)
    for node in range(len(right)):
        columns[node], table[node] = max(rules[node, FEATURE], 0) * strides[1], node
        if right[node] > 0:
            depths[node + 1] = depths[right[node]] = depths[node] + 1
            _tabulate(rules[node], sides)
            for value in range(256):
                table[node, value] = node + 1 if sides[value] else right[node]
    flat, deepest, step = table.reshape(-1), depths.max(), index(strides[0])
    for start in range(0, len(leaves), 8 * _LANES):
        own, rows = leaves[start : start + 8 * _LANES], values[start * strides[0] :]
        own[:] = 0
        for _ in range(deepest):
            for i in range(index(len(own))):
                at = index(own[i])
                own[i] = flat[at * index(256) + rows[i * step + columns[at]]]
