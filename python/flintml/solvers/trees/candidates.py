"""The thresholds at which a feature may split: MLlib's quantiles, of a sample of all rows."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from flintml.comm import liveness
from flintml.comm.alltoall import alltoall
from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.array_types import F64_1D, I32_1D, I64_1D
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import inline, kernel
from flintml.compute.cpu.threads import on_threads
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.compute.memory.blocks import BlockStore
from flintml.solvers.trees.load import RawRows
from flintml.solvers.trees.quantization import count_exponents, unit_for

_MIN_SAMPLE = 10_000
_SORTED_AT_ONCE = 16  # columns
_VALUE_BYTES = 64  # of temporaries, for each value of the sample
# Where memory allows, there are no more rounds than this, and none is smaller than that.
_FEW_ROUNDS, _SMALL_ROUND_BYTES = 8, 128 << 20


class BinRules(NamedTuple):
    """How a feature's values are divided."""

    bins: int  # at most, for the values of a continuous feature
    # Whether bin 0 is for NaN alone, and thresholds suit XGBoost's float32 where they can.
    as_xgboost: bool


def find_edges(
    rows: RawRows,
    count: int,
    salt: np.uint64,
    comm: Communicator,
    rules: BinRules,
) -> BinEdges:
    """Choose each feature's thresholds, as weighted quantiles.

    From a sample of the ``count`` rows that train, in rounds of features that fit in memory. Each
    rank sorts a share of a round's features.
    """
    chosen, weights = _choose(rows, max(rules.bins**2, _MIN_SAMPLE) / count, salt)
    # In whole units, so that no order of adding decides a tie.
    unit = 1 if rows.weights is None else unit_for(comm.allreduce(count_exponents(weights)))
    weights = np.rint(weights / unit).astype(np.int64)
    sample, values = _take(rows, chosen)
    size = values * _VALUE_BYTES
    step = min(max(size // _FEW_ROUNDS + 1, _SMALL_ROUND_BYTES), rows.device.memory.work)
    own_rounds = min(size // step + 1, rows.num_features)
    rounds = int(comm.allreduce(np.array(own_rounds), "max"))
    dense = comm.allreduce(np.array(int(values == len(chosen) * rows.num_features)), "min")
    found = []
    for first, end in itertools.pairwise(np.linspace(0, rows.num_features, rounds + 1).astype(int)):
        # Copies, since a view would keep all the columns of a block that was read from disk.
        parts = [b.x if rounds == 1 else b.x[:, first:end].copy() for b in sample]
        bounds = np.linspace(0, end - first, comm.size + 1).astype(int)
        arities = rows.arities[first:end][bounds[comm.rank] : bounds[comm.rank + 1]]
        if dense:
            own = _of_dense(parts, weights, bounds, comm, arities, rules, rows.device.threads)
        else:
            own = _of_sparse(parts, weights, bounds, comm, arities, rules)
        found.append([np.concatenate(comm.allgather(array)) for array in own])
        del parts
    counts, thresholds = map(np.concatenate, zip(*found, strict=True))
    return BinEdges(thresholds, np.append(0, np.cumsum(counts)))


def _choose(rows: RawRows, share: float, salt: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the sample's rows, and their weights."""
    chosen, weights = [], []
    for run in rows.runs():
        numbers = (mix(rows.ids.view(run.rows) ^ salt) >> np.uint64(11)) * 2.0**-53
        own = np.flatnonzero((numbers < share) & ~run.held_out)
        chosen.append(run.rows.start + own)
        weights.append(run.weights[own])
    return np.concatenate(chosen), np.concatenate(weights)


def _take(rows: RawRows, chosen: np.ndarray) -> tuple[BlockStore, int]:
    """Return the chosen rows, in at least one block, and how many values they store."""
    memory, starts = rows.device.memory, np.cumsum([0, *rows.matrices.lengths])
    sample = BlockStore(memory, memory.work)
    values = 0
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    for number, own in liveness.current.get().stepping(enumerate(shares)):
        if len(own) or not number:
            x = rows.matrices[number].x[own - starts[number]]
            sample.append(Block(x))
            values += x.size
    return sample, values


def _of_dense(
    parts: list[Matrix],
    weights: np.ndarray,
    bounds: np.ndarray,
    comm: Communicator,
    arities: np.ndarray,
    rules: BinRules,
    threads: int,
) -> tuple[np.ndarray, ...]:
    """How many thresholds each of this rank's features has, and all of them."""
    parts = [x if is_dense(x) else x.toarray() for x in parts]
    kind = f"f{comm.allreduce(np.array(max(x.itemsize for x in parts)), 'max')}"

    def part_for(rank: int) -> list[np.ndarray]:
        own = [x[:, bounds[rank] : bounds[rank + 1]] for x in parts]
        return [np.concatenate(own, dtype=kind).ravel(), weights]

    values, masses = alltoall(comm, part_for)
    values, even = values.reshape(len(masses), len(arities)), (masses == masses[:1]).all()

    @long_running
    def sort(columns: slice) -> tuple[np.ndarray, np.ndarray]:
        x = values[:, columns].T.copy()
        if even:  # Any row may stand for another, and sorting alone is several times as fast.
            x.sort()
            order = np.empty(0, np.int64)
        else:
            x = np.take_along_axis(x, order := x.argsort(), axis=1)
        starts, flat = np.arange(len(x) + 1) * len(masses), x.astype(float, copy=False).ravel()
        return _thresholds(starts, flat, order.ravel(), masses, arities[columns], rules)

    def work(thread: int) -> list[tuple[np.ndarray, np.ndarray]]:
        first, end = (len(arities) * n // threads for n in (thread, thread + 1))
        tops = range(first, max(end, first + 1), _SORTED_AT_ONCE)
        return [sort(slice(top, min(top + _SORTED_AT_ONCE, end))) for top in tops]

    pieces = itertools.chain.from_iterable(on_threads(work, threads))
    return tuple(map(np.concatenate, zip(*pieces, strict=True)))


def _of_sparse(
    parts: list[Matrix],
    weights: np.ndarray,
    bounds: np.ndarray,
    comm: Communicator,
    arities: np.ndarray,
    rules: BinRules,
) -> tuple[np.ndarray, ...]:
    sample = _join(parts)

    def part_for(rank: int) -> list[np.ndarray]:
        x = sample[:, bounds[rank] : bounds[rank + 1]]
        return [
            x.data.astype(float, copy=False),
            x.indices.astype(np.int32, copy=False),
            np.diff(x.indptr).astype(np.int64),
            weights,
        ]

    values, columns, lengths, masses = alltoall(comm, part_for)
    return _thresholds(*_by_column(values, columns, lengths, len(arities)), masses, arities, rules)


@long_running
def _join(parts: list[Matrix]) -> sparse.csr_array:
    return sparse.csr_array(sparse.vstack(list(map(sparse.csr_array, parts)), format="csr"))


@long_running
def _by_column(
    values: np.ndarray, columns: np.ndarray, lengths: np.ndarray, num_features: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's start, and its values in order with their rows."""
    shape = len(lengths), num_features
    x = sparse.csr_array((values, columns, np.append(0, np.cumsum(lengths))), shape).tocsc()
    for column in np.flatnonzero(np.diff(x.indptr) > 1):
        run = slice(x.indptr[column], x.indptr[column + 1])
        order = x.data[run].argsort()
        x.data[run], x.indices[run] = x.data[run][order], x.indices[run][order]
    return x.indptr.astype(np.int64), x.data, x.indices.astype(np.int64)


@inline
def _float32_border(low: float, high: float) -> float:
    """A threshold between two values, which no rounding to float32 crosses if there is one."""
    middle = (low + high) / 2
    bits = np.float64(middle).view(np.int64) >> 29 << 29 | 1 << 28  # halfway between two float32
    border = np.int64(bits).view(np.float64)
    if np.float32(border) > border:  # It would itself round to the upper side.
        border = np.int64(bits - 1 if border > 0 else bits + 1).view(np.float64)
    return float(border) if low <= border < high else middle


@kernel
def _thresholds(
    starts: I64_1D,
    values: F64_1D,
    rows: I64_1D,
    weights: I64_1D,
    arities: I32_1D,
    rules: BinRules,
) -> tuple[np.ndarray, np.ndarray]:
    """How many each column has, and all of them. A category is a bin of its own.

    ``rows`` may be empty if all weigh the same, and none leaves a value out.
    """
    bins, as_xgboost = rules
    counts = np.zeros(len(arities), np.int64)
    found = np.empty(len(values) + arities.sum() + len(arities))
    distinct, masses = np.empty(len(weights) + 1), np.empty(len(weights) + 1, np.int64)
    total, size = weights.sum(), 0
    for column, arity in enumerate(arities):
        begin, end, before = starts[column], starts[column + 1], size
        if as_xgboost:  # Every value but NaN lies above it.
            found[size], size = -np.inf, size + 1
        for category in range(arity - 1):
            found[size], size = category + 0.5, size + 1

        # The rows that leave the column out are one more zero, in its place.
        left_out, kinds, i = end - begin < len(weights), 0, begin
        absent = 0
        while not arity and (i < end or left_out):
            if left_out and (i == end or not values[i] < 0):
                value, mass, left_out = 0.0, total, False
                for row in rows[begin:end]:
                    mass -= weights[row]
            else:
                value, mass, i = values[i], weights[rows[i] if len(rows) else 0], i + 1
            if np.isnan(value):
                absent += mass
            elif kinds and distinct[kinds - 1] == value:
                masses[kinds - 1] += mass
            else:
                distinct[kinds], masses[kinds], kinds = value, mass, kinds + 1

        share = (total - absent) / bins
        target, reached = share, 0
        for i in range(kinds - 1):
            reached += masses[i]
            if kinds <= bins or abs(reached - target) < abs(reached + masses[i + 1] - target):
                low, high = distinct[i], distinct[i + 1]
                found[size] = _float32_border(low, high) if as_xgboost else (low + high) / 2
                size += 1
                target += share
        if not arity and kinds + (absent > 0) <= 1:  # It cannot split, so it needs no histogram.
            size = before
        counts[column] = size - before
    return counts, found[:size]
