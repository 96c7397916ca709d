"""The losses that boosting minimizes, by XGBoost's names and with its derivatives."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flintml.solvers.boosted.settings import BoostedSettings

# From predictions (margins × rows), labels and settings to the second and the first derivative.
Derivatives = Callable[[np.ndarray, np.ndarray, BoostedSettings], tuple]


class Objective(NamedTuple):
    """A loss: its derivatives, its metric, and the labels that it takes."""

    derivatives: Derivatives
    metric: str
    least_label: float = -math.inf
    greatest_label: float = math.inf
    demand: str = ""  # those bounds in words
    starts_at_quantile: bool = False  # Otherwise the mean label is the best constant.
    flat: bool = False  # whether it has no curvature, so that a leaf takes its residuals' quantile


def _squared(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    return np.ones_like(predicted), predicted - y


def _absolute(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    return np.ones_like(predicted), np.sign(predicted - y)


def _quantile(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    return np.ones_like(predicted), (predicted >= y) - settings.quantile_alpha


def _pseudo_huber(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    error = predicted - y
    damping = 1 / np.sqrt(1 + np.square(error / settings.huber_slope))
    return damping * damping * damping, error * damping


def _logistic(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    return predicted * (1 - predicted), predicted - y


def _softmax(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    """Twice the Hessian's diagonal bounds all of it, so all classes can step at once."""
    return 2 * predicted * (1 - predicted), predicted - (y == np.arange(len(predicted))[:, None])


def _poisson(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    """The curvature is that at the end of the longest step."""
    return predicted * np.exp(settings.max_delta_step), predicted - y


def _gamma(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    ratio = y / predicted
    return ratio, 1 - ratio


def _tweedie(predicted: np.ndarray, y: np.ndarray, settings: BoostedSettings) -> tuple:
    power = settings.tweedie_variance_power
    factor = predicted ** (1 - power)
    return factor * ((power - 1) * y + (2 - power) * predicted), factor * (predicted - y)


OBJECTIVES = {
    "binary:logistic": Objective(_logistic, "logloss", 0, 1, "of 0 or 1"),
    "multi:softprob": Objective(_softmax, "mlogloss"),
    "reg:squarederror": Objective(_squared, "rmse"),
    "reg:absoluteerror": Objective(_absolute, "mae", starts_at_quantile=True, flat=True),
    "reg:pseudohubererror": Objective(_pseudo_huber, "mphe", starts_at_quantile=True),
    "reg:quantileerror": Objective(_quantile, "quantile", starts_at_quantile=True, flat=True),
    "reg:logistic": Objective(_logistic, "rmse", 0, 1, "from 0 to 1"),
    "count:poisson": Objective(_poisson, "poisson-nloglik", 0, demand="of at least 0"),
    "reg:gamma": Objective(_gamma, "gamma-deviance", math.ulp(0), demand="above 0"),
    "reg:tweedie": Objective(_tweedie, "tweedie-nloglik", 0, demand="of at least 0"),
}
