"""Adds entries to the histograms of some ``nodes``, for any bins, features and channels."""

import numpy as np

from flintml.compute.array_types import I32_2D, I64_1D, I64_2D, U8_2D, U16_1D, U16_2D, U32_2D, Out
from flintml.compute.binned_shard import COPY_BITS
from flintml.compute.cpu.instructions import add_pair, prefetch
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.trees.entries import AHEAD, COPIES, BinArrays, Parts, group_of

Bin_2D = U8_2D | U16_2D | U32_2D

# The histograms that are filled in one sweep over a node's rows should fit the fastest cache.
_SWEEP_FEATURES = 64


@kernel
def add_dense(
    nodes: I64_1D,
    bins: BinArrays,
    entries: I64_1D,
    spans: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    groups: U16_1D,
    parts: Parts,
    sums: Out[I64_2D],
) -> None:
    """Add dense bins to the nodes' histograms, row by row."""
    # Indices are unsigned, which spares a test for a negative one at every access.
    index, values, flat = np.uint64, bins[0], sums.reshape(-1)
    num_features, count, channels = len(bins[3]), features.shape[1], index(sums.shape[1])
    sweeps = -(-count // _SWEEP_FEATURES)
    sweep = -(-count // sweeps)
    columns, places, wanted = np.empty((3, sweep), np.uint64)
    line, seen = index(64 // values.itemsize), np.full(num_features, -1)
    for piece in range(len(nodes) * sweeps):
        node, start = nodes[piece // sweeps], piece % sweeps * sweep
        size = min(sweep, count - start)
        for i in range(size):
            columns[i] = features[node, start + i]
            places[i] = slots[node * count + start + i] * sums.shape[1]
        lines = 0  # The columns at which a row's cache lines start, as far as they are wanted.
        for column in columns[:size]:
            if seen[column // line] != piece:
                seen[column // line] = piece
                wanted[lines], lines = column - column % line, lines + 1
        last = spans[node, 1] - 1
        for position in range(spans[node, 0], spans[node, 1]):
            later = index(entries[index(min(position + AHEAD, last))] >> COPY_BITS)
            for j in range(index(lines)):
                prefetch(values, later * index(num_features) + wanted[j])
            prefetch(groups, later)
            if len(parts) > 1:
                prefetch(parts[-1], later)

            entry = entries[index(position)]
            row, copies = index(entry >> COPY_BITS), entry & COPIES
            first = copies * parts[0][row] if len(parts) == 2 and len(parts[0]) else copies
            second = copies * parts[1 % len(parts)][row] if len(parts) > 1 else 0
            third = copies * parts[2 % len(parts)][row] if len(parts) > 2 else 0
            begin, channel = row * index(num_features), index(group_of(groups, row) * len(parts))
            for j in range(index(size)):
                at = places[j] + channel + values[begin + columns[j]] * channels
                if len(parts) == 1:
                    flat[at] += copies
                else:
                    add_pair(flat, at, first, second)
                if len(parts) > 2:
                    flat[at + index(2)] += third


@kernel
def add_sparse(
    nodes: I64_1D,
    bins: BinArrays,
    entries: I64_1D,
    spans: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    groups: U16_1D,
    parts: Parts,
    sums: Out[I64_2D],
) -> None:
    """Add the stored bins of CSR rows to the nodes' histograms."""
    values, columns, starts, zeros = bins
    count, slot_of = features.shape[1], np.full(len(zeros), -1)
    amounts = np.empty(len(parts), np.int64)
    for node in nodes:
        for i in range(count):
            slot_of[features[node, i]] = slots[node * count + i]
        for entry in entries[spans[node, 0] : spans[node, 1]]:
            row, copies = entry >> COPY_BITS, entry & COPIES
            for part in range(len(parts)):
                amounts[part] = copies * parts[part][row] if len(parts[part]) else copies
            channel = group_of(groups, row) * len(parts)
            for stored in range(starts[row], starts[row + 1]):
                slot = slot_of[columns[stored]]
                if slot >= 0:
                    for part in range(len(parts)):
                        sums[slot + values[stored], channel + part] += amounts[part]
        for i in range(count):
            slot_of[features[node, i]] = -1


@kernel
def transpose(values: Bin_2D, columns: Out[Bin_2D]) -> None:
    """Transpose ``values`` into ``columns`` in tiles, several times as fast as NumPy does."""
    for top in range(0, len(values), 64):
        for column in range(len(columns)):
            for row in range(np.uint64(top), np.uint64(min(top + 64, len(values)))):
                columns[column, row] = values[row, column]


@kernel
def add_by_column(
    nodes: I64_1D,
    source: tuple[Bin_2D, Out[I64_1D]],
    entries: I64_1D,
    spans: I64_2D,
    features: I32_2D,
    slots: I64_1D,
    groups: U16_1D,
    parts: Parts,
    sums: Out[I64_2D],
) -> None:
    """Add dense bins to the nodes' histograms, column by column.

    Each column serves all the nodes that want it while it is in the cache. ``source`` is the
    columns, and room for each entry: its row, channel and copies in one word, and then its other
    parts.
    """
    index, flat, count, (columns, words) = np.uint64, sums.reshape(-1), features.shape[1], source
    channels, size = index(sums.shape[1]), index(len(parts))
    for node in nodes:
        for at in range(index(spans[node, 0]), index(spans[node, 1])):
            row, copies = entries[at] >> COPY_BITS, entries[at] & COPIES
            words[at * size] = row << 24 | group_of(groups, row) * len(parts) << COPY_BITS | copies
            for part in range(1, len(parts)):
                words[at * size + index(part)] = copies * parts[part][row]

    for pair in np.argsort(features[nodes].ravel(), kind="mergesort"):
        node = nodes[pair // count]
        column = columns[features[node, pair % count]]
        place = index(slots[node * count + pair % count]) * channels
        for at in range(index(spans[node, 0]), index(spans[node, 1])):
            word = words[at * size]
            target = (
                place + column[index(word >> 24)] * channels + index(word >> COPY_BITS & 0xFFFFF)
            )
            if len(parts) == 1:
                flat[target] += word & COPIES
            else:
                add_pair(flat, target, word & COPIES, words[at * size + index(1)])
            if len(parts) > 2:
                flat[target + index(2)] += words[at * size + index(2)]
