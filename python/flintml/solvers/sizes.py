"""The memory that the linear, PCA and KMeans solvers take beside their rows.

A job states what follows from the number of features, and its solver the rest, once the rows have
shown how many classes and used columns there are. The factors count float64 arrays at the peak.
"""

from typing import Any

from flintml.compute.memory import FEWER_FEATURES, ModelSize

_MOMENTS = 14  # for each feature: its sums, origin, mean and variance, and their copies in transit
_COVARIANCE, _FACTORING = 3, 3  # for each pair of features, on every rank and on rank 0
_GRADIENT, _OPTIMIZER, _BOUNDS = 6, 34, 24  # for each unknown
_PRODUCTS, _BASIS, _MIN_BASIS = 4, 10, 48  # for each feature and component
_DENSE_CENTERS, _SPARSE_CENTERS = 6, 24  # for each value of a center


def for_moments(settings: Any, num_features: int) -> ModelSize:
    """Estimate the least that any solver takes which passes over rows of this width."""
    return ModelSize(
        8 * _MOMENTS * num_features, f"A model of {num_features:,} features", FEWER_FEATURES
    )


def for_covariance(num_features: int, remedy: str = FEWER_FEATURES) -> ModelSize:
    """Estimate what forming and factoring a covariance matrix takes."""
    what = f"The covariance matrix of {num_features:,} features"
    return ModelSize(
        8 * _COVARIANCE * num_features**2, what, remedy, 8 * _FACTORING * num_features**2
    )


def for_coefficients(outputs: int, used: int, num_features: int, bounded: bool) -> ModelSize:
    """Estimate what a linear model takes, over the ``used`` columns that are not all 0."""
    what, remedy = f"A model of {used:,} features in use", FEWER_FEATURES
    if outputs > 1:
        what = f"A model of {outputs:,} classes and {used:,} features in use"
        remedy = (
            "Every number up to the largest label is a class, so filter out stray labels or index "
            "them with StringIndexer, or use fewer features"
        )
    unknowns = outputs * (used + 1)
    size = 8 * (_MOMENTS * num_features + _GRADIENT * unknowns)
    return ModelSize(size, what, remedy, 8 * (_OPTIMIZER + _BOUNDS * bounded) * unknowns)


def for_components(k: int, used: int, num_features: int) -> ModelSize:
    """Estimate what PCA by passes takes, with a basis over the ``used`` columns that vary."""
    return ModelSize(
        8 * (_MOMENTS + _PRODUCTS * (k + 1)) * num_features,
        f"PCA with k={k:,} on {num_features:,} features",
        "Lower k, or use fewer features",
        8 * (_MIN_BASIS + _BASIS * (k + 1)) * used,
    )


def for_centers(k: int, values: int, num_features: int, dense: bool) -> ModelSize:
    """Estimate what KMeans takes, if its centers or candidates store this many ``values``."""
    what = f"KMeans with k={k:,} on {num_features:,} features"
    size = 8 * (_MOMENTS * num_features + (_DENSE_CENTERS if dense else _SPARSE_CENTERS) * values)
    return ModelSize(size, what, "Lower k, or use fewer features")
