"""What a sample of the rows shows, and their moments do not: outliers and near collinearity.

The sample follows the layout. That changes only the way to the optimum.
"""

from typing import NamedTuple

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import stored_as
from flintml.compute.shard import Shard
from flintml.solvers.moments import Moments

MIN_RATIO = 100  # of the standard deviation to the usual values' spread
_SAMPLE_ROWS = 1024
_MIN_OWN_ROWS = 64  # on each rank, which compares its rows with each other
_MIN_SEEN = 8  # values other than 0, for a sample to speak for a column
_TWINS = 1e-11  # Columns that differ by less are duplicates, up to rounding.


class Outliers(NamedTuple):
    """The columns that have outliers, and the center and spread of their usual values."""

    columns: np.ndarray
    centers: np.ndarray
    spreads: np.ndarray


NO_OUTLIERS = Outliers(np.empty(0, int), np.empty(0), np.empty(0))


def find_outliers(shard: Shard, comm: Communicator, moments: Moments) -> Outliers:
    """The columns whose standard deviation comes from a few extreme values.

    Once a logistic model is sure of those rows, only the others shape it. In standardized units
    their gradient and curvature would pass for rounding.
    """
    mean, std = moments.mean[:-1], np.sqrt(moments.variance[:-1])
    parts, surplus = _draw(shard, comm)
    varying, votes, seen = np.flatnonzero(std > 0), np.zeros(len(std)), np.zeros(len(std))
    for x in parts:
        _add_votes(votes, x, std)
        np.add.at(seen, _entries(x, varying)[1], 1.0)
    votes, seen = comm.allreduce(np.stack([votes[varying], seen[varying]]))
    common = _in_common_columns(parts, surplus, varying[votes > 0], std, comm)
    rare = np.setdiff1d(varying[seen < _MIN_SEEN], common.columns, assume_unique=True)
    # Columns of 0 and 1 have no outliers, and they are the usual reason for rare ones.
    rare = rare[~np.isclose(std[rare] ** 2, mean[rare] * (1 - mean[rare]), 1e-9, 0)]
    if not len(rare):
        return common
    return Outliers(*map(np.append, common, _in_rare_columns(shard, rare, std, comm)))


def _in_common_columns(
    parts: list[Matrix], surplus: int, suspects: np.ndarray, std: np.ndarray, comm: Communicator
) -> Outliers:
    if not len(suspects):
        return NO_OUTLIERS
    sample = _gather(parts, surplus, suspects, comm)
    centers, spreads = np.transpose([_usual(values) for values in sample.T])
    found = MIN_RATIO * spreads < std[suspects]
    return Outliers(suspects[found], centers[found], spreads[found])


def _in_rare_columns(
    shard: Shard, columns: np.ndarray, std: np.ndarray, comm: Communicator
) -> Outliers:
    """From all rows. Such a column has outliers if over a tenth of its values are tiny."""
    limits, (counts, sums, totals) = std / MIN_RATIO, np.zeros((3, len(std)))
    highest = limits[columns].max()
    for x in shard.sample_rows(1):
        values, places = _entries(x, columns)
        low = np.flatnonzero((values < highest) & (values > -highest))  # usually none
        tiny = low[(np.abs(values[low]) < limits[places[low]]) & (values[low] != 0)]
        np.add.at(counts, places[tiny], 1.0)
        np.add.at(sums, places[tiny], np.abs(values[tiny], dtype=float))
    counts, sums = comm.allreduce(np.stack([counts[columns], sums[columns]]))
    if not (found := counts > 1).any():
        return NO_OUTLIERS
    for x in shard.sample_rows(1):
        np.add.at(totals, _entries(x, columns[found])[1], 1.0)
    found &= 10 * counts > comm.allreduce(totals[columns])
    return Outliers(columns[found], np.zeros(found.sum()), sums[found] / counts[found])


def _entries(x: Matrix, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The stored values and their columns. Dense rows give those of ``columns`` that are not 0."""
    if not is_dense(x):
        return x.data, x.indices
    x = x[:, columns]
    rows, places = np.nonzero(x)
    return x[rows, places], columns[places]


def least_variance(shard: Shard, comm: Communicator, columns: np.ndarray, std: np.ndarray) -> float:
    """The least variance of any mix of these standardized columns. 0 if they are too many.

    Mixes that are constant do not count.
    """
    if not 0 < len(columns) <= _SAMPLE_ROWS // 3:
        return 0.0
    sample = _gather(*_draw(shard, comm), columns, comm)
    if comm.rank != 0 or len(sample) < 2 * len(columns):
        return 0.0
    sample -= sample[0].copy()
    sample = (sample - sample.mean(axis=0)) / (std * np.sqrt(len(sample)))
    spreads = np.linalg.svd(sample, compute_uv=False)
    return float(spreads[spreads > _TWINS].min(initial=1.0) ** 2)


def _draw(shard: Shard, comm: Communicator) -> tuple[list[Matrix], int]:
    """This rank's rows, and how many times its share of the sample they are."""
    stride = int(comm.allreduce(np.array(shard.rows))) // _SAMPLE_ROWS or 1
    own_stride = min(stride, shard.rows // _MIN_OWN_ROWS or 1)
    return list(shard.sample_rows(own_stride)), stride // own_stride


def _gather(
    parts: list[Matrix], surplus: int, columns: np.ndarray, comm: Communicator
) -> np.ndarray:
    own = [stored_as(x[:, columns], dense=True) for x in parts]
    return np.vstack(
        comm.allgather(np.vstack([np.empty((0, len(columns))), *own])[::surplus].copy())
    )


def _add_votes(votes: np.ndarray, x: Matrix, std: np.ndarray) -> None:
    """A column's total is positive if a tenth of its changes are tiny, or a hundredth minute."""
    gaps = abs(x[1:] - x[:-1])
    values, places = (gaps, np.arange(len(std))) if is_dense(x) else (gaps.data, gaps.indices)
    tiny = std[places] * (2 / MIN_RATIO)
    cast = (10.0 * (values < tiny) + 90.0 * (values < tiny / 1000) - 1) * (values > 0)
    np.add.at(votes, places, cast.sum(axis=0) if is_dense(x) else cast)


def _usual(values: np.ndarray) -> tuple[float, float]:
    """The center and spread of the tightest group, which varied outliers can outnumber."""
    overall, mixed = _center_and_spread(values), np.random.default_rng(0).permutation(values)
    gaps, sizes = np.abs(np.diff(mixed)), np.maximum(np.abs(mixed[1:]), min(overall[1], 1.0))
    real = np.flatnonzero(gaps > 1e-12 * sizes)  # Others are rounding, as in 0.1 + 0.2 - 0.3.
    if not len(real):
        return overall
    pair = real[np.argsort(gaps[real])[len(real) // 100]]
    group = _center_and_spread(values[np.abs(values - mixed[pair]) <= 500 * gaps[pair]])
    return group if 1000 * group[1] < overall[1] else overall


def _center_and_spread(values: np.ndarray) -> tuple[float, float]:
    """Of the distinct values, so a sentinel counts once. A mostly empty column stays about zero."""
    distinct = np.unique(values)
    middle = distinct[len(distinct) // 2]
    spread = np.sort(np.abs(distinct - middle))[len(distinct) // 2]
    return middle if 2 * np.count_nonzero(values) > len(values) else 0.0, spread
