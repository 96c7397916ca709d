"""The values of ``eval_metric``, each from sums that ranks can add up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from flintml.errors import InvalidParamError
from flintml.predictors.boosted import LINKS
from flintml.solvers.boosted.settings import BoostedSettings

_TINY = 1e-16  # the least probability, as in XGBoost
_AREA_BINS = 1 << 15


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, _TINY))


def _log_loss(p: np.ndarray, y: np.ndarray, _: float) -> np.ndarray:
    return -(y * _log(p) + (1 - y) * _log(1 - p))


def _binary_log_loss(p: np.ndarray, y: np.ndarray, _: float) -> np.ndarray:
    """The same for labels that are 0 or 1, with half the logarithms."""
    return -_log(np.abs(1 - y - p))


def _tweedie(p: np.ndarray, y: np.ndarray, power: float) -> np.ndarray:
    return p ** (1 - power) * (p / (2 - power) - y / (1 - power))


# A row's loss, from its prediction, its label, and the metric's own number if it has one.
RowLoss = Callable[[np.ndarray, np.ndarray, float], np.ndarray]
_LOSSES: dict[str, RowLoss] = {
    "rmse": lambda p, y, _: np.square(p - y),
    "rmsle": lambda p, y, _: np.square(np.log1p(p) - np.log1p(y)),
    "mae": lambda p, y, _: np.abs(p - y),
    "mape": lambda p, y, _: np.abs((p - y) / y),
    "mphe": lambda p, y, slope: slope**2 * (np.sqrt(1 + np.square((p - y) / slope)) - 1),
    "quantile": lambda p, y, alpha: (p - y) * ((p >= y) - alpha),
    "poisson-nloglik": lambda p, y, _: scipy.special.gammaln(y + 1) + p - y * _log(p),
    "gamma-deviance": lambda p, y, _: 2 * (np.log(p / y) + y / p - 1),
    "gamma-nloglik": lambda p, y, _: y / p + np.log(p),
    "tweedie-nloglik": _tweedie,
    "logloss": _log_loss,
    "error": lambda p, y, cut: np.where(p > cut, 1 - y, y),
    "mlogloss": lambda p, y, _: -_log(p[y.astype(int), np.arange(len(y))]),
    "merror": lambda p, y, _: 1.0 * (p.argmax(axis=0) != y),
}
_AREAS = "auc", "aucpr"
_OF_CLASSES = "mlogloss", "merror"
_OF_PROBABILITIES = "logloss", "error", *_AREAS
METRICS = *_LOSSES, *_AREAS


@dataclass(frozen=True)
class Metric:
    """One metric, such as "rmse" or "error@0.7"."""

    name: str  # as the user gave it
    kind: str
    number: float
    loss: RowLoss | None  # None for an area

    @classmethod
    def parse(cls, name: str, settings: BoostedSettings) -> "Metric":
        """Read a name, and check it against the objective if that is known."""
        kind, at, text = name.partition("@")
        numbers = {"mphe": settings.huber_slope, "quantile": settings.quantile_alpha, "error": 0.5}
        number = numbers.get(kind, settings.tweedie_variance_power)
        low, high = {"error": (0, 1), "tweedie-nloglik": (1, 2)}.get(kind, (0, 0))
        if at:
            number = float(text) if text.replace(".", "", 1).isdecimal() else np.nan
        if kind not in METRICS or (at and not low < number < high):
            raise InvalidParamError(
                f"eval_metric must be among {', '.join(METRICS)}, or like error@0.7 or "
                f"tweedie-nloglik@1.3. Got {name!r}."
            )
        if settings.objective and kind not in (suited := _suited(settings.objective)):
            raise InvalidParamError(
                f"eval_metric {name!r} does not suit the objective {settings.objective}. "
                f"Use {', '.join(suited)}."
            )
        binary = kind == "logloss" and settings.objective == "binary:logistic"
        return cls(name, kind, number, _binary_log_loss if binary else _LOSSES.get(kind))

    @property
    def larger_is_better(self) -> bool:
        return self.kind in _AREAS

    @property
    def size(self) -> int:
        """How many sums it has."""
        return 2 * _AREA_BINS if self.kind in _AREAS else 1

    def sums(
        self,
        margins: np.ndarray,
        base: float,
        predicted: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None,
    ) -> np.ndarray:
        """Sum over some rows. ``margins`` are their first ones, which all started at ``base``."""
        if self.loss is None:
            moves = margins - base
            # The bins are finest at the base, from where a small learning rate moves rows little.
            bins = ((1 - moves / (1 + np.abs(moves))) * (0.5 * _AREA_BINS - 0.5)).astype(int)
            shares = (y, 1 - y) if weights is None else (weights * y, weights * (1 - y))
            return np.concatenate([np.bincount(bins, own, _AREA_BINS) for own in shares])
        of_classes = self.kind in _OF_CLASSES
        losses = self.loss(predicted if of_classes else predicted[0], y, self.number)
        return (losses if weights is None else losses * weights).sum(keepdims=True)

    def value(self, sums: np.ndarray, weight: float) -> float:
        """The metric, from all rows' sums and their total weight."""
        if self.kind not in _AREAS:
            return float((sums[0] / weight) ** (0.5 if self.kind in ("rmse", "rmsle") else 1))
        positive, negative = sums.reshape(2, -1)[:, sums.reshape(2, -1).any(axis=0)]
        hits, misses = positive.cumsum(), negative.cumsum()
        if self.kind == "auc":
            return float(negative @ (hits - positive / 2) / (hits[-1] * misses[-1]))
        # Within a bin, hits and misses grow in proportion. This integrates the precision there.
        mass = positive + negative
        share, before = positive / mass, hits + misses - mass
        lead = (hits - positive - share * before) * np.log1p(mass / np.where(before, before, 1))
        return float(share @ (positive + lead) / hits[-1])


def _suited(objective: str) -> tuple[str, ...]:
    if (link := LINKS[objective]) == "softmax":
        return _OF_CLASSES
    left_out = _OF_CLASSES + (() if link in ("binary", "sigmoid") else _OF_PROBABILITIES)
    return tuple(kind for kind in METRICS if kind not in left_out)
