"""The memory that the linear, PCA and KMeans solvers take beside their rows.

A job states what follows from the number of features, and its solver the rest, once the rows have
shown how many classes and used columns there are. The factors count float64 arrays at the peak.
"""

from typing import Any

from flintml.compute.memory import FEWER_FEATURES, ModelSize

_MOMENTS = 14  # for each feature: its sums, origin, mean and variance, and their copies in transit
_COVARIANCE, _FACTORING = 3, 3  # for each pair of features, on every rank and on rank 0
_GRADIENT, _OPTIMISER, _BOUNDS = 6, 34, 24  # for each unknown
_PRODUCTS, _BASIS, _MIN_BASIS = 4, 10, 48  # for each feature and component
_DENSE_CENTRES, _SPARSE_CENTRES = 6, 24  # for each value of a centre


def for_moments(settings: Any, width: int) -> ModelSize:
    """What any solver that passes over rows of this width takes at least."""
    return ModelSize(8 * _MOMENTS * width, f"A model of {width:,} features", FEWER_FEATURES)


def for_covariance(width: int, remedy: str = FEWER_FEATURES) -> ModelSize:
    what = f"The covariance matrix of {width:,} features"
    return ModelSize(8 * _COVARIANCE * width**2, what, remedy, 8 * _FACTORING * width**2)


def for_coefficients(outputs: int, used: int, width: int, bounded: bool) -> ModelSize:
    """A linear model with a row for each output, over the ``used`` columns that are not all 0."""
    what, remedy = f"A model of {used:,} features in use", FEWER_FEATURES
    if outputs > 1:
        what = f"A model of {outputs:,} classes and {used:,} features in use"
        remedy = (
            "Every number up to the largest label is a class, so filter out stray labels or index "
            "them with StringIndexer, or use fewer features"
        )
    unknowns = outputs * (used + 1)
    size = 8 * (_MOMENTS * width + _GRADIENT * unknowns)
    return ModelSize(size, what, remedy, 8 * (_OPTIMISER + _BOUNDS * bounded) * unknowns)


def for_components(k: int, used: int, width: int) -> ModelSize:
    """PCA by passes, which keeps a basis over the ``used`` columns that vary."""
    return ModelSize(
        8 * (_MOMENTS + _PRODUCTS * (k + 1)) * width,
        f"PCA with k={k:,} on {width:,} features",
        "Lower k, or use fewer features",
        8 * (_MIN_BASIS + _BASIS * (k + 1)) * used,
    )


def for_centres(k: int, values: int, width: int, dense: bool) -> ModelSize:
    """KMeans, whose centres or candidates for them store at most this many ``values``."""
    what = f"KMeans with k={k:,} on {width:,} features"
    size = 8 * (_MOMENTS * width + (_DENSE_CENTRES if dense else _SPARSE_CENTRES) * values)
    return ModelSize(size, what, "Lower k, or use fewer features")
