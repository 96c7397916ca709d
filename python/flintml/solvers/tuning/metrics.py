"""The stock evaluators' metrics that come from a few sums. Each follows MLlib's formula."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.memory import Memory
from flintml.errors import InvalidDataError, InvalidParamError


class MetricAccumulator(Protocol):
    """What one rank has seen of one model's outputs."""

    def add(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None: ...

    def result(self, comm: Communicator) -> float:
        """The metric over all ranks' rows. It is a collective."""


class ErrorSums(NamedTuple):
    """Σw, Σw², and the weighted sums of the absolute and the squared errors."""

    weight: float
    weight_squares: float
    absolute: float
    squared: float


class ClassWeights(NamedTuple):
    """For each class: its rows, their weight, and the weight rightly and wrongly put in it."""

    classes: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    right: np.ndarray
    wrong: np.ndarray


@dataclass(frozen=True)
class Regression:
    """A metric of ``RegressionEvaluator``."""

    name: str = "rmse"
    through_origin: bool = False

    NAMES = "rmse", "mse", "r2", "mae", "var"

    def accumulator(self, memory: Memory) -> MetricAccumulator:
        return _Errors(self)

    def of_errors(self, sums: ErrorSums) -> float:
        """Compute "rmse", "mse" or "mae"."""
        mean = (sums.absolute if self.name == "mae" else sums.squared) / sums.weight
        return float(np.sqrt(mean) if self.name == "rmse" else mean)

    def r2(
        self, error: float, mean: float, variance: float, weight: float, squares: float
    ) -> float:
        """Compute R² from the mean squared error, the label's moments, and Σw and Σw²."""
        if self.through_origin:
            spread = variance + mean**2
        else:  # MLlib multiplies an unbiased variance back up as if weights were counts.
            freedom = weight - squares / weight
            spread = variance * (weight - 1) / freedom if freedom > 0 else 0
        with np.errstate(all="ignore"):
            return float(1 - error / np.float64(spread))


@dataclass(frozen=True)
class Multiclass:
    """A metric of ``MulticlassClassificationEvaluator``."""

    name: str = "f1"
    label: float = 0.0
    beta: float = 1.0
    eps: float = 1e-15

    NAMES = (
        "f1",
        "accuracy",
        "hammingLoss",
        "logLoss",
        "weightedPrecision",
        "weightedRecall",
        "weightedFMeasure",
        "weightedTruePositiveRate",
        "weightedFalsePositiveRate",
        "precisionByLabel",
        "recallByLabel",
        "fMeasureByLabel",
        "truePositiveRateByLabel",
        "falsePositiveRateByLabel",
    )

    def accumulator(self, memory: Memory) -> MetricAccumulator:
        return _LogLoss(self.eps) if self.name == "logLoss" else _Confusion(self)

    def of_classes(self, counts: ClassWeights) -> float:
        """Compute any metric but "logLoss". One that is by label needs rows of that label."""
        with np.errstate(all="ignore"):
            classes, _, weights, right, wrong = (column[counts.rows > 0] for column in counts)
            total = weights.sum()
            if self.name in ("accuracy", "hammingLoss"):
                return float((right if self.name == "accuracy" else counts.wrong).sum() / total)
            name = "weightedFMeasure" if self.name == "f1" else self.name
            square = 1.0 if self.name == "f1" else self.beta**2
            precision = np.where(right + wrong == 0, 0, right / (right + wrong))
            recall = right / weights
            harmonic = (1 + square) * precision * recall / (square * precision + recall)
            values = {
                "precision": precision,
                "recall": recall,
                "truepositiverate": recall,
                "falsepositiverate": wrong / (total - weights),
                "fmeasure": np.where(precision + recall == 0, 0, harmonic),
            }[name.removeprefix("weighted").removesuffix("ByLabel").lower()]
            if name.startswith("weighted"):
                return float((values * weights / total).sum())
            return float(values[classes == self.label][0])


class _Errors:
    def __init__(self, metric: Regression) -> None:
        self._metric = metric
        self._sums = np.zeros(4)
        # Each run's weight, and the mean and scatter of its labels and of its predictions.
        self._runs: list[list[float]] = []

    def add(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if not (weight := weights.sum()):
            return
        errors = np.abs(labels - outputs)
        self._sums += weight, weights @ weights, weights @ errors, (weights * errors) @ errors
        if self._metric.name in ("r2", "var"):
            run = [weight]
            for values in (labels, outputs):
                mean = values[0] + weights @ (values - values[0]) / weight
                run += [mean, weights @ (values - mean) ** 2]
            self._runs.append(run)

    def result(self, comm: Communicator) -> float:
        sums, name = ErrorSums(*comm.allreduce(self._sums)), self._metric.name
        if name not in ("r2", "var"):
            return self._metric.of_errors(sums)
        weight, weight_squares, _, squared = sums
        runs = np.concatenate(comm.allgather(np.reshape(self._runs, (-1, 5))))
        weights = runs[:, 0]
        means = runs[:, 1::2]
        scatters = runs[:, 2::2]
        center = means[0, 0] + weights @ (means[:, 0] - means[0, 0]) / weight
        labels, predictions = scatters.sum(axis=0) + weights @ (means - center) ** 2
        if name == "var":
            return float(predictions / weight)
        return self._metric.r2(squared / weight, center, labels / weight, weight, weight_squares)


class _LogLoss:
    def __init__(self, eps: float) -> None:
        self._eps = eps
        self._sums = np.zeros(2)

    def add(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        if labels.max() >= outputs.shape[1]:
            raise InvalidDataError(
                f"A fold's validation rows have the class {labels.max():g}, which its training "
                "rows lack, so logLoss is undefined. Use foldCol to spread rare classes."
            )
        chances, eps = outputs[np.arange(len(labels)), labels.astype(np.intp)], self._eps
        logs = np.where(chances > 1 - eps, np.log1p(-eps), np.log(np.maximum(chances, eps)))
        self._sums += -(weights @ logs), weights.sum()

    def result(self, comm: Communicator) -> float:
        loss, weight = comm.allreduce(self._sums)
        return float(loss / weight)


class _Confusion:
    """Sums the ``ClassWeights`` of classes that count from 0."""

    def __init__(self, metric: Multiclass) -> None:
        self._metric = metric
        self._sums = np.zeros((4, 0))

    def add(self, outputs: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        guesses, truths = outputs.astype(np.intp), labels.astype(np.intp)
        self._widen(int(max(guesses.max(), truths.max())) + 1)
        right = weights * (guesses == truths)
        parts = (truths, None), (truths, weights), (truths, right), (guesses, weights - right)
        for sums, (classes, amounts) in zip(self._sums, parts, strict=True):
            sums += np.bincount(classes, amounts, len(sums))

    def result(self, comm: Communicator) -> float:
        self._widen(int(comm.allreduce(np.array(self._sums.shape[1]), "max")))
        sums, metric = comm.allreduce(self._sums), self._metric
        if metric.name.endswith("ByLabel") and metric.label not in np.flatnonzero(sums[0]):
            raise InvalidParamError(
                f"metricLabel is {metric.label:g}, but a fold has no validation row of that class. "
                "Name another, or use foldCol to spread rare classes."
            )
        return metric.of_classes(ClassWeights(np.arange(sums.shape[1]), *sums))

    def _widen(self, classes: int) -> None:
        if (more := classes - self._sums.shape[1]) > 0:
            self._sums = np.pad(self._sums, ((0, 0), (0, more)))
