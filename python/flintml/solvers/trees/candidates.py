"""The thresholds at which a feature may split: MLlib's quantiles, of a sample of all rows."""

import numpy as np
from scipy import sparse

from flintml.comm.base import Communicator
from flintml.comm.pulse import long_running
from flintml.compute.cpu.hashing import mix
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.trees.binning import Edges
from flintml.solvers.exchange import exchange
from flintml.solvers.trees.load import RawRows

_MIN_SAMPLE = 10_000


def choose_sample(ids: np.ndarray, count: int, bins: int, salt: np.uint64) -> np.ndarray:
    """Whether each row is in the sample, which is drawn from ``count`` rows in all."""
    return (mix(ids ^ salt) >> np.uint64(11)) * 2.0**-53 < max(bins**2, _MIN_SAMPLE) / count


def find_edges(
    rows: RawRows, chosen: np.ndarray, comm: Communicator, bins: int, weight_unit: float | None
) -> Edges:
    """From the ``chosen`` rows of all ranks. Each rank sorts its own share of the features."""
    sample, weights = _take(rows, chosen), np.ones(chosen.sum(), np.int64)
    if rows.weights is not None:  # In whole units, so that no order of adding decides a tie.
        weights = np.rint(rows.weights[chosen] / weight_unit).astype(np.int64)
    bounds = np.linspace(0, rows.width, comm.size + 1).astype(int)

    def part_for(rank: int) -> list[np.ndarray]:
        x = sample[:, bounds[rank] : bounds[rank + 1]]
        return [
            x.data.astype(float),
            x.indices.astype(np.int32),
            np.diff(x.indptr).astype(np.int64),
            weights,
        ]

    values, columns, lengths, weights = exchange(comm, part_for)
    arities = rows.arities[bounds[comm.rank] : bounds[comm.rank + 1]]
    own = _by_column(values, columns, lengths, len(arities))
    counts, thresholds = _thresholds(*own, weights, arities, bins)
    counts, thresholds = (np.concatenate(comm.allgather(array)) for array in (counts, thresholds))
    return Edges(thresholds, np.append(0, np.cumsum(counts)))


@long_running
def _take(rows: RawRows, chosen: np.ndarray) -> sparse.csr_array:
    masks = np.split(chosen, np.cumsum([x.shape[0] for x in rows.matrices])[:-1])
    parts = [x[np.flatnonzero(mask)] for x, mask in zip(rows.matrices, masks, strict=True)]
    if all(isinstance(part, np.ndarray) for part in parts):
        x = np.concatenate(parts)  # SciPy would take far longer to look for the zeros.
        columns = np.tile(np.arange(rows.width, dtype=np.int32), len(x))
        return sparse.csr_array((x.ravel(), columns, np.arange(len(x) + 1) * rows.width), x.shape)
    return sparse.csr_array(sparse.vstack(list(map(sparse.csr_array, parts)), format="csr"))


@long_running
def _by_column(
    values: np.ndarray, columns: np.ndarray, lengths: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's start, and its values in order with their rows."""
    shape = len(lengths), width
    x = sparse.csr_array((values, columns, np.append(0, np.cumsum(lengths))), shape).tocsc()
    for column in np.flatnonzero(np.diff(x.indptr) > 1):
        run = slice(x.indptr[column], x.indptr[column + 1])
        order = x.data[run].argsort()
        x.data[run], x.indices[run] = x.data[run][order], x.indices[run][order]
    return x.indptr.astype(np.int64), x.data, x.indices.astype(np.int64)


@kernel
def _thresholds(
    starts: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    arities: np.ndarray,
    bins: int,
) -> tuple[np.ndarray, np.ndarray]:
    """How many each column has, and all of them. A category is a bin of its own."""
    counts, found = np.zeros(len(arities), np.int64), np.empty(len(values) + arities.sum())
    distinct, masses = np.empty(len(weights) + 1), np.empty(len(weights) + 1, np.int64)
    total, size = weights.sum(), 0
    for column, arity in enumerate(arities):
        begin, end, before = starts[column], starts[column + 1], size
        for category in range(arity - 1):
            found[size], size = category + 0.5, size + 1

        # The rows that leave the column out are one more zero, in its place.
        left_out, kinds, i = end - begin < len(weights), 0, begin
        while not arity and (i < end or left_out):
            if left_out and (i == end or values[i] >= 0):
                value, mass, left_out = 0.0, total - weights[rows[begin:end]].sum(), False
            else:
                value, mass, i = values[i], weights[rows[i]], i + 1
            if kinds and distinct[kinds - 1] == value:
                masses[kinds - 1] += mass
            else:
                distinct[kinds], masses[kinds], kinds = value, mass, kinds + 1

        target, reached = total / bins, 0
        for i in range(kinds - 1):
            reached += masses[i]
            if kinds <= bins or abs(reached - target) < abs(reached + masses[i + 1] - target):
                found[size], size = (distinct[i] + distinct[i + 1]) / 2, size + 1
                target += total / bins
        counts[column] = size - before
    return counts, found[:size]
