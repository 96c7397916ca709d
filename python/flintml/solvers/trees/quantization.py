"""Chooses the fixed-point units of a fit's histograms, from the rows' magnitudes.

Values are counted by their exponent. Unlike a sum of floats, that is the same in any order.
"""

import dataclasses
import math

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.binned_shard import BIAS, EXPONENTS, SUM_BITS, Band, HistogramLayout
from flintml.errors import InvalidDataError
from flintml.solvers.trees.load import RawRows, RowChunk
from flintml.solvers.trees.settings import TreeSettings

MAX_CLASSES = 100  # MLlib's limit
_MAX_GROUPS = 1 << 16  # A row's group is a uint16.
_MAX_SQUARES = 1e305  # of labels, which leaves room for copies of rows and for residuals
_LEAST_EXPONENT = -1000
# The bits that a row keeps in its band. Labels need more, since they may differ only in their last.
_LABEL_BITS, _RESIDUAL_BITS = 32, 16


def count_exponents(values: np.ndarray) -> np.ndarray:
    """Count float64 values by their exponent field."""
    return np.bincount(values.view(np.int64) >> 52 & EXPONENTS - 1, minlength=EXPONENTS)


def unit_for(exponent_counts: np.ndarray) -> float:
    """The finest power of two in which no sum of these values can overflow."""
    exponents = np.flatnonzero(exponent_counts[1:]) + 1
    bound = math.fsum(np.ldexp(exponent_counts[exponents], exponents - BIAS + 1))
    exponent = math.frexp(bound)[1] - SUM_BITS if bound else _LEAST_EXPONENT
    return math.ldexp(1, max(exponent, _LEAST_EXPONENT))


def label_layout(rows: RawRows, comm: Communicator, settings: TreeSettings) -> HistogramLayout:
    """Choose the histogram layout for the labels themselves."""
    ranges = [(r.labels.max(initial=-np.inf), -r.labels.min(initial=np.inf)) for r in rows.runs()]
    highest, lowest = comm.allreduce(np.max(ranges, axis=0), "max")
    weighted = rows.weights is not None
    levels = [(0.0, 1.0)]
    if weighted:
        exponent_counts = comm.allreduce(
            np.sum([count_exponents(r.training) for r in rows.runs()], axis=0)
        )
        levels = _find_levels(exponent_counts, _LABEL_BITS)
    layout = HistogramLayout(0, weighted, tuple(Band(least, unit) for least, unit in levels))
    if settings.classifies:
        classes = count_classes(highest, len(levels), settings)
        return dataclasses.replace(layout, classes=classes)

    with np.errstate(over="ignore"):
        squares = sum((run.weights * run.labels) @ run.labels for run in rows.runs())
    if comm.allreduce(np.array(squares)) > _MAX_SQUARES:
        raise InvalidDataError(
            "The weights times the labels' squares overflow, so the trees' variances would be "
            "infinite. Scale down weightCol or labelCol, or filter out their largest values."
        )
    # The label nearest to zero is the same in any layout, and takes a large offset away.
    layout = dataclasses.replace(layout, center=float(np.clip(0, -lowest, highest)))
    exponent_counts = comm.allreduce(
        np.sum([_exponents_by_weight(r, layout) for r in rows.runs()], axis=0)
    )
    return dataclasses.replace(
        layout, bands=_find_bands(layout, exponent_counts, _LABEL_BITS, False)
    )


def residual_layout(first: HistogramLayout, exponent_counts: np.ndarray) -> HistogramLayout:
    """Choose the layout for boosting's later targets, from ``BinnedShard.boost``'s counts."""
    return HistogramLayout(
        0, first.weighted, _find_bands(first, exponent_counts, _RESIDUAL_BITS, True)
    )


def count_classes(highest: float, bands: int, settings: TreeSettings) -> int:
    """Return the number of classes, from the label's metadata or else the highest label."""
    if not settings.num_classes and highest >= MAX_CLASSES:
        raise InvalidDataError(
            f"The largest label is {highest:g}, which makes more than {MAX_CLASSES} classes. "
            "Filter out stray labels. If there are so many classes, index them with StringIndexer."
        )
    classes = settings.num_classes or int(highest) + 1
    if classes * bands > _MAX_GROUPS:
        raise InvalidDataError(
            f"Trees take at most {_MAX_GROUPS // bands:,} classes with these weights, but labelCol "
            f"has {classes:,}. Merge the rare classes."
        )
    return classes


def _exponents_by_weight(run: RowChunk, layout: HistogramLayout) -> np.ndarray:
    amounts, floors = run.training * (run.labels - layout.center), layout.weight_floors
    if len(floors) == 1:
        return count_exponents(amounts)[None]
    levels = np.searchsorted(-floors, -run.weights)
    return np.array([count_exponents(amounts[levels == level]) for level in range(len(floors))])


def _find_bands(
    layout: HistogramLayout, exponent_counts: np.ndarray, bits: int, residuals: bool
) -> tuple[Band, ...]:
    """Divide each of the layout's levels of weight by the size of the weighted target."""
    finest = {band.least_weight: band for band in layout.bands}.values()
    return tuple(
        Band(band.least_weight, band.weight_unit, least, unit)
        for band, own in zip(finest, exponent_counts.reshape(-1, EXPONENTS), strict=True)
        # A residual that is far below the labels' own unit is an error of rounding.
        for least, unit in _find_levels(own, bits, band.target_unit if residuals else 0)
    )


def _find_levels(
    exponent_counts: np.ndarray, bits: int, noise: float = 0
) -> list[tuple[float, float]]:
    """Each band's least value and its unit, the largest first. Ordinary values need only one.

    Any spread of values has a few near zero, which are mixed among the others. Those that need a
    band of their own are the ones that a gap sets apart, or that thin out too slowly.
    """
    levels: list[tuple[float, float]] = []
    rest = exponent_counts.copy()
    bits = min(bits, SUM_BITS - 10 - int(exponent_counts.sum()).bit_length())
    first = _exponent(noise) + 4 if noise else 1
    while True:
        unit = unit_for(rest)
        cut = _exponent(unit) + bits
        coarse, lost, near = (
            rest[slice(*ends)].sum() for ends in ((first, cut), (first, cut - 12), (cut, cut + 8))
        )
        if not rest[cut:].any() or (coarse <= near and 1024 * lost <= near):
            return [*levels, (0.0, unit)]
        levels.append((math.ldexp(1, cut - BIAS), unit))
        rest[cut:] = 0


def _exponent(value: float) -> int:
    return math.frexp(value)[1] - 1 + BIAS
