"""Ways to spoil clean rows, as real tables are spoiled, that leave the best model known.

A spoiler takes rows whose columns are of about unit size, and a generator. It either maps all rows
by an invertible affine map, or overwrites a few values. ``spoil`` then shuffles the columns.
"""

from dataclasses import dataclass, field, replace

import numpy as np

EPOCH_MILLISECONDS, WEEK = 1.7e12, 6.048e8


@dataclass(frozen=True)
class Spoiled:
    x: np.ndarray
    # The rows and columns in which values were overwritten. All other rows are an affine image.
    rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    columns: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    order: np.ndarray | None = None  # Column j of ``x`` came from clean column ``order[j]``.

    @property
    def intact(self):
        """A mask of the rows that keep all their information."""
        return ~np.isin(np.arange(len(self.x)), self.rows)


def _some_columns(x, rng, most=2):
    return rng.choice(x.shape[1], rng.integers(1, most + 1), replace=False)


def huge_scale(x, rng):
    """All columns alike, so distances keep their order."""
    return Spoiled(x * 10 ** rng.uniform(20, 100))


def tiny_scale(x, rng):
    return Spoiled(x * 10 ** -rng.uniform(20, 100))


def mixed_scales(x, rng):
    return Spoiled(x * 10 ** rng.uniform(-15, 15, x.shape[1]))


def huge_means(x, rng, exponents=(5, 9)):
    """Distances stay as they were."""
    x, columns = x.copy(), _some_columns(x, rng)
    x[:, columns] += rng.choice([-1, 1], len(columns)) * 10 ** rng.uniform(*exponents, len(columns))
    return Spoiled(x)


def timestamps(x, rng):
    """Epoch milliseconds, over anything from minutes to months."""
    x, columns = x.copy(), _some_columns(x, rng)
    spreads = WEEK * 10 ** rng.uniform(-4, 1, len(columns))
    x[:, columns] = EPOCH_MILLISECONDS + x[:, columns] * spreads
    return Spoiled(x)


def near_collinear(x, rng, exponents=(2, 6)):
    """One column becomes another plus a trace of itself, so their difference still matters."""
    x, (first, second) = x.copy(), rng.choice(x.shape[1], 2, replace=False)
    x[:, second] = x[:, first] + 10 ** -rng.uniform(*exponents) * x[:, second]
    return Spoiled(x)


def _overwrite(x, rows, columns, value):
    x = x.copy()
    x[np.ix_(rows, columns)] = value
    return Spoiled(x, rows, columns)


def outlier(x, rng, exponents=(4, 13)):
    value = rng.choice([-1, 1]) * 10 ** rng.uniform(*exponents)
    return _overwrite(x, rng.choice(len(x), 1), _some_columns(x, rng, 1), value)


def sentinels(x, rng):
    """A stand-in for "missing", in up to a tenth of one column."""
    value = rng.choice([-999_999.0, 2.0**31 - 1, -(2.0**63), float(np.finfo(np.float32).max)])
    rows = rng.choice(len(x), rng.integers(2, max(3, len(x) // 10)), replace=False)
    return _overwrite(x, rows, _some_columns(x, rng, 1), value)


def sentinel_row(x, rng):
    """One row has the same huge value in every column."""
    value = rng.choice([-1, 1]) * 10 ** rng.uniform(4, 19)
    return _overwrite(x, rng.choice(len(x), 1), np.arange(x.shape[1]), value)


def _by_name(*spoilers):
    return {spoiler.__name__: spoiler for spoiler in spoilers}


KEEPING_DISTANCES = _by_name(huge_scale, tiny_scale, huge_means)  # up to one factor
KEEPING_ORDER = KEEPING_DISTANCES | _by_name(mixed_scales, timestamps)  # within each column
AFFINE = KEEPING_ORDER | _by_name(near_collinear)
OVERWRITING = _by_name(outlier, sentinels, sentinel_row)
SPOILERS = AFFINE | OVERWRITING


def spoil(x, spoiler, seed):
    """Spoil a copy of ``x``, and shuffle its columns."""
    rng = np.random.default_rng([seed, 1])
    spoiled, order = spoiler(x, rng), rng.permutation(x.shape[1])
    columns = np.flatnonzero(np.isin(order, spoiled.columns))
    return replace(
        spoiled, x=np.ascontiguousarray(spoiled.x[:, order]), columns=columns, order=order
    )
