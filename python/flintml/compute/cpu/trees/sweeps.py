"""Histograms of nearly all features with few channels, which is most of boosting's work.

A sweep over a node's rows reads one cache line of each, and fills histograms that fit the fastest
cache. Those lie at even distances, so an addition takes four instructions and no look-up.
"""

from typing import Any

import numpy as np

from flintml.compute.array_types import I32_2D, I64_1D, I64_2D, U8_1D, U16_1D, Out
from flintml.compute.binned_shard import COPY_BITS
from flintml.compute.cpu.instructions import add_to_eight, copy_eight, prefetch
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.cpu.trees.entries import AHEAD, COPIES, Parts, group_of

_FEATURES = 64
_USUAL_BINS = 32  # With this distance known to the compiler, a sweep takes a fifth less time.
_TILE_ROWS = 4096  # Their bins and pairs stay in the second cache.
_PAIR_STRIDE = 2 * 256 + 8  # With a line to spare, or all first bins would share a cache set.


def suits(dtype: np.dtype, num_features: int, features: int, channels: int) -> bool:
    """Whether a sweep can build these histograms, and is the fastest way to."""
    return (
        dtype == np.uint8 and num_features >= 8 and 2 * features >= num_features and channels <= 4
    )


@inline
def _amounts(entry: int, groups: np.ndarray, parts: Parts) -> tuple[int, int, int, int]:
    """What an entry adds to each channel."""
    row, copies = np.uint64(entry >> COPY_BITS), entry & COPIES
    own = group_of(groups, row)
    if len(parts) == 1:
        return copies * (own == 0), copies * (own == 1), copies * (own == 2), copies * (own == 3)
    second = copies * parts[1 % len(parts)][row]
    if len(parts) == 2:
        return copies * (own == 0), second * (own == 0), copies * (own == 1), second * (own == 1)
    return copies, second, copies * parts[-1][row], 0


@inline
def _add_row(
    cells: np.ndarray, stride: Any, values: np.ndarray, at: Any, size: Any, last: Any, amounts: Any
) -> None:
    eight = np.uint64(8)
    for word in range(size // eight):
        add_to_eight(cells, word * eight * stride, stride, values, at + word * eight, amounts)
    if size % eight:  # It overlaps the one before, so as to end with the row.
        add_to_eight(cells, size // eight * eight * stride, stride, values, last, amounts)


@kernel
def add_rows(
    nodes: I64_1D,
    source: tuple[U8_1D, int, int],
    entries: I64_1D,
    spans: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    groups: U16_1D,
    parts: Parts,
    sums: Out[I64_2D],
) -> None:
    """Add dense one-byte bins to the nodes' histograms.

    ``source`` is the bins, the width, and a number above every bin.
    """
    index, (values, num_features, most) = np.uint64, source
    count, channels = features.shape[1], sums.shape[1]
    lanes, most = 2 if channels <= 2 else 4, max(most, _USUAL_BINS)
    places = np.empty(num_features, np.int64)
    stride = index(most * lanes)
    spare = np.zeros(_FEATURES * most * lanes + 8, np.int64)
    cells = spare[-np.int64(spare.ctypes.data) % 64 // 8 :]
    for node in nodes:
        places[:] = -1
        for i in range(count):
            places[features[node, i]] = node * count + i
        final = spans[node, 1] - 1
        for start in range(0, num_features, _FEATURES):
            size = index(min(_FEATURES, num_features - start))
            for position in range(spans[node, 0], spans[node, 1]):
                later = index(entries[index(min(position + AHEAD, final))] >> COPY_BITS)
                prefetch(values, later * index(num_features) + index(start))
                prefetch(values, later * index(num_features) + index(start) + size - index(1))
                prefetch(parts[-1], later)
                prefetch(groups, later)

                entry = entries[index(position)]
                begin = index(entry >> COPY_BITS) * index(num_features)
                amounts = _amounts(entry, groups, parts)
                at, last, pair = begin + index(start), begin + index(num_features - 8), amounts[:2]
                if lanes == 4:
                    _add_row(cells, stride, values, at, size, last, amounts)
                elif most == _USUAL_BINS:
                    _add_row(cells, index(2 * _USUAL_BINS), values, at, size, last, pair)
                else:
                    _add_row(cells, stride, values, at, size, last, pair)

            whole = np.int64(size) // 8 * 8
            for i in range(np.int64(size)):
                place, own = places[start + i], (i if i < whole else i + whole + 8 - np.int64(size))
                for step in range(min(slots[place + 1] - slots[place], most) if place >= 0 else 0):
                    for channel in range(index(channels)):
                        cell = index(own) * stride + index(step * lanes) + channel
                        sums[index(slots[place] + step), channel] += cells[cell]
            cells[: (whole + 8) * np.int64(stride)] = 0


@kernel
def add_pairs(
    nodes: I64_1D,
    source: tuple[U8_1D, int, int],
    entries: I64_1D,
    spans: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    groups: U16_1D,
    parts: tuple[I64_1D, I64_1D],
    sums: Out[I64_2D],
) -> None:
    """Do what ``add_rows`` does, for the layout ``PAIRS``.

    With 256 bins, only eight histograms fit the fastest cache. So a tile of rows is copied in
    bands of eight features, and each band is swept by itself.
    """
    index, (values, num_features, _) = np.uint64, source
    count, stride, flat = features.shape[1], index(_PAIR_STRIDE), sums.reshape(-1)
    places = np.empty(num_features, np.int64)
    spare = np.zeros(min(_FEATURES, num_features + 7) * _PAIR_STRIDE + 8, np.int64)
    cells = spare[-np.int64(spare.ctypes.data) % 64 // 8 :]
    eight, band = index(8), index(8 * _TILE_ROWS + 64)
    tile, pairs = (
        np.empty(_FEATURES // 8 * np.int64(band), np.uint8),
        np.empty((_TILE_ROWS, 2), np.int64),
    )
    last = index(num_features - 8)  # The last band overlaps another, so as to end with the row.
    for node in nodes:
        places[:] = -1
        for j in range(count):
            places[features[node, j]] = node * count + j
        end = spans[node, 1]
        for start in range(0, num_features, _FEATURES):
            stop = min(start + _FEATURES, num_features)
            column, words = min(index(start), last), index((stop - start + 7) // 8)
            for top in range(spans[node, 0], end, _TILE_ROWS):
                size = index(min(_TILE_ROWS, end - top))
                for i in range(size):
                    ahead = min(index(top + 2 * AHEAD) + i, index(end - 1))
                    later = index(entries[ahead] >> COPY_BITS)
                    prefetch(values, later * index(num_features) + column)
                    prefetch(values, later * index(num_features) + index(stop - 1))
                    prefetch(parts[0], later)
                    prefetch(parts[1], later)
                    entry = entries[index(top) + i]
                    row, copies = index(entry >> COPY_BITS), entry & COPIES
                    begin = row * index(num_features)
                    pair = copies * parts[0][row], copies * parts[1][row]
                    pairs[i, 0], pairs[i, 1] = pair
                    add_to_eight(cells, index(0), stride, values, begin + column, pair)
                    for word in range(index(1), words):
                        at = begin + min(column + eight * word, last)
                        copy_eight(tile, word * band + eight * i, values, at)
                for word in range(index(1), words):
                    own_cells, own_bins = cells[word * eight * stride :], tile[word * band :]
                    for i in range(size):
                        pair = pairs[i, 0], pairs[i, 1]
                        add_to_eight(own_cells, index(0), stride, own_bins, eight * i, pair)

            for feature in range(start, stop):
                own = feature - start + max(feature // 8 * 8 + 8 - num_features, 0)
                place = places[feature]
                if place >= 0:
                    target = flat[2 * slots[place] : 2 * slots[place + 1]]
                    found = cells[own * _PAIR_STRIDE :]
                    for cell in range(len(target)):
                        target[cell] += found[cell]
            cells[: (stop - start + 7) // 8 * 8 * _PAIR_STRIDE] = 0
