"""What is timed, the loss that judges each model, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark.ml import classification, clustering, feature, regression

from benchmarks.data import Chunk
from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.feature import PCA
from flintml.regression import LinearRegression

MAX_LOSS_RATIO = 1.01
MAX_TRANSFORM_RATIO = 1.2
MAX_WATCHDOG_SHARE = 0.01
MAX_CHECKPOINT_SHARE = 0.02


def memory_limit(data_bytes: float) -> float:
    return 1.25 * data_bytes + 300e6


@dataclass(frozen=True)
class Case:
    ours: type
    stock: type
    params: dict[str, Any]
    speedup: float
    measure: str
    row_losses: Callable[[Any, Chunk], np.ndarray]
    stock_tuning: dict[str, Any] = field(default_factory=dict)  # makes MLlib faster, nothing else

    @property
    def name(self) -> str:
        return self.ours.__name__


def _squared_distances(model: Any, chunk: Chunk) -> np.ndarray:
    centres = np.array(model.clusterCenters())
    nearest = (np.square(centres).sum(axis=1) - 2 * chunk.x @ centres.T).min(axis=1)
    return nearest + np.square(chunk.x).sum(axis=1)


def _log_losses(model: Any, chunk: Chunk) -> np.ndarray:
    margins = chunk.x @ model.coefficients.toArray() + model.intercept
    return np.logaddexp(0, margins) - chunk.label * margins


def _squared_errors(model: Any, chunk: Chunk) -> np.ndarray:
    return np.square(chunk.x @ model.coefficients.toArray() + model.intercept - chunk.target)


def _unexplained(model: Any, chunk: Chunk) -> np.ndarray:
    centred = chunk.x - chunk.x.mean(axis=0)
    return np.square(centred).sum(axis=1) - np.square(centred @ model.pc.toArray()).sum(axis=1)


CASES = [
    Case(
        KMeans,
        clustering.KMeans,
        {"k": 100, "initMode": "random", "maxIter": 20, "seed": 1},
        speedup=8,
        measure="cost per row",
        row_losses=_squared_distances,
        stock_tuning={"solver": "block"},
    ),
    Case(
        LogisticRegression,
        classification.LogisticRegression,
        {"regParam": 1e-4},
        speedup=6,
        measure="log loss",
        row_losses=_log_losses,
    ),
    Case(
        LinearRegression,
        regression.LinearRegression,
        {"labelCol": "target"},
        speedup=5,
        measure="squared error",
        row_losses=_squared_errors,
    ),
    Case(
        PCA,
        feature.PCA,
        {"k": 3, "inputCol": "features", "outputCol": "projected"},
        speedup=4,
        measure="variance left",
        row_losses=_unexplained,
    ),
]
