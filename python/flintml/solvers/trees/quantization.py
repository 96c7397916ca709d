"""Chooses the units of a fit's histograms, from a census of the rows' magnitudes.

A census counts values by their exponent. Unlike a sum of floats, it is the same in any layout.
"""

import dataclasses
import math

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.binned_shard import BIAS, EXPONENTS, SUM_BITS, Band, HistogramLayout
from flintml.errors import InvalidDataError
from flintml.solvers.trees.load import RawRows, Run
from flintml.solvers.trees.settings import TreeSettings

MAX_CLASSES = 100  # MLlib's limit
_MAX_GROUPS = 1 << 16  # A row's group is a uint16.
_MAX_SQUARES = 1e305  # of labels, which leaves room for copies of rows and for residuals
_LEAST_EXPONENT = -1000
# The bits that a row keeps in its band. Labels need more, since they may differ only in their last.
_LABEL_BITS, _RESIDUAL_BITS = 32, 16


def take_census(values: np.ndarray) -> np.ndarray:
    return np.bincount(values.view(np.int64) >> 52 & EXPONENTS - 1, minlength=EXPONENTS)


def unit_for(census: np.ndarray) -> float:
    """The finest power of two in which no sum of these values can overflow."""
    exponents = np.flatnonzero(census[1:]) + 1
    bound = math.fsum(np.ldexp(census[exponents], exponents - BIAS + 1))
    exponent = math.frexp(bound)[1] - SUM_BITS if bound else _LEAST_EXPONENT
    return math.ldexp(1, max(exponent, _LEAST_EXPONENT))


def first_tally(rows: RawRows, comm: Communicator, settings: TreeSettings) -> HistogramLayout:
    """The tally of the labels themselves."""
    ranges = [(r.labels.max(initial=-np.inf), -r.labels.min(initial=np.inf)) for r in rows.runs()]
    highest, lowest = comm.allreduce(np.max(ranges, axis=0), "max")
    weighted, levels = rows.weights is not None, [(0.0, 1.0)]
    if weighted:
        census = comm.allreduce(np.sum([take_census(r.training) for r in rows.runs()], axis=0))
        levels = _find_levels(census, _LABEL_BITS)
    tally = HistogramLayout(0, weighted, tuple(Band(least, unit) for least, unit in levels))
    if settings.classifies:
        classes = _count_classes(highest, len(levels), settings)
        return dataclasses.replace(tally, classes=classes)

    with np.errstate(over="ignore"):
        squares = sum((run.weights * run.labels) @ run.labels for run in rows.runs())
    if comm.allreduce(np.array(squares)) > _MAX_SQUARES:
        raise InvalidDataError(
            "The weights times the labels' squares overflow, so the trees' variances would be "
            "infinite. Scale down weightCol or labelCol, or filter out their largest values."
        )
    # The label nearest to zero is the same in any layout, and takes a large offset away.
    tally = dataclasses.replace(tally, center=float(np.clip(0, -lowest, highest)))
    census = comm.allreduce(np.sum([_census_by_weight(r, tally) for r in rows.runs()], axis=0))
    return dataclasses.replace(tally, bands=_find_bands(tally, census, _LABEL_BITS, False))


def residual_tally(first: HistogramLayout, census: np.ndarray) -> HistogramLayout:
    """The tally of boosting's later targets, from the census that ``Grove.boost`` took."""
    return HistogramLayout(0, first.weighted, _find_bands(first, census, _RESIDUAL_BITS, True))


def _count_classes(highest: float, bands: int, settings: TreeSettings) -> int:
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


def _census_by_weight(run: Run, tally: HistogramLayout) -> np.ndarray:
    amounts, floors = run.training * (run.labels - tally.center), tally.weight_floors
    if len(floors) == 1:
        return take_census(amounts)[None]
    levels = np.searchsorted(-floors, -run.weights)
    return np.array([take_census(amounts[levels == level]) for level in range(len(floors))])


def _find_bands(
    tally: HistogramLayout, census: np.ndarray, bits: int, residuals: bool
) -> tuple[Band, ...]:
    """Divide each of the tally's levels of weight by the size of the weighted target."""
    finest = {band.least_weight: band for band in tally.bands}.values()
    return tuple(
        Band(band.least_weight, band.weight_unit, least, unit)
        for band, own in zip(finest, census.reshape(-1, EXPONENTS), strict=True)
        # A residual that is far below the labels' own unit is an error of rounding.
        for least, unit in _find_levels(own, bits, band.target_unit if residuals else 0)
    )


def _find_levels(census: np.ndarray, bits: int, noise: float = 0) -> list[tuple[float, float]]:
    """Each band's least value and its unit, the largest first. Ordinary values need only one.

    Any spread of values has a few near zero, which are mixed among the others. Those that need a
    band of their own are the ones that a gap sets apart, or that thin out too slowly.
    """
    levels: list[tuple[float, float]] = []
    rest = census.copy()
    bits = min(bits, SUM_BITS - 10 - int(census.sum()).bit_length())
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
