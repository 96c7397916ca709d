"""What the predictors of classifiers share: their outputs, and MLlib's thresholds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flintml.errors import InvalidParamError
from flintml.predictors.base import OutputSpec

THRESHOLDS_DEMAND = "must all be positive, except for at most one 0"


def class_outputs(classes: int, probabilities: bool = True) -> dict[str, OutputSpec]:
    """The ``outputs`` of a classifier."""
    vectors = ["rawPredictionCol", "probabilityCol"] if probabilities else ["rawPredictionCol"]
    outputs = dict.fromkeys(vectors, OutputSpec(size=classes))
    return outputs | {"predictionCol": OutputSpec(categories=classes)}


def are_thresholds(values: list[float]) -> bool:
    return len(values) > 0 and all(value >= 0 for value in values) and values.count(0) <= 1


def read_thresholds(params: Mapping[str, Any], classes: int) -> list[float] | None:
    """The checked value of the param ``thresholds``, or None if it is unset."""
    if "thresholds" not in params:
        return None
    given = params["thresholds"]
    if not (isinstance(given, list) and are_thresholds(values := list(map(float, given)))):
        raise InvalidParamError(f"thresholds {THRESHOLDS_DEMAND}. Got {given!r}.")
    if len(values) != classes:
        raise InvalidParamError(
            f"thresholds has {len(values)} value(s), but there are {classes} classes. "
            "Give one per class."
        )
    return values


def best_class(
    raw: np.ndarray, probabilities: np.ndarray, thresholds: list[float] | None
) -> np.ndarray:
    """Each row's class: the first of the best, where no NaN is better than anything."""
    with np.errstate(all="ignore"):
        merits = probabilities / thresholds if thresholds else raw
    best = np.where(np.isnan(merits), -np.inf, merits).argmax(axis=1)
    return np.where(np.isnan(raw[:, 0]), 0.0, best)
