"""The losses that judge each side's model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, SparkSession, functions

from benchmarks.data import Chunk, Dataset

Loss = Callable[[Any, Dataset], float]

_HELD_OUT_ROWS, _HELD_OUT_VALUES = 50_000, 30_000_000


def held_out(data: Dataset) -> Dataset:
    """New rows of the same distribution."""
    rows = min(_HELD_OUT_ROWS, _HELD_OUT_VALUES // data.num_features)
    return dataclasses.replace(data, rows=rows, partitions=2, seed=data.seed + 1)


def _on_training_rows(row_losses: Callable[[Any, Chunk], np.ndarray]) -> Loss:
    """For a model that minimizes this very loss. NumPy computes it from the model's numbers."""
    return lambda model, data: sum(row_losses(model, c).sum() for c in data.chunks()) / data.rows


def _on_new_rows(row_loss: Callable[[], Column]) -> Loss:
    """For trees, which could lower a training loss by overfitting."""

    def loss(model: Any, data: Dataset) -> float:
        new = held_out(data)
        scored = model.transform(new.for_mllib(new.frame(SparkSession.active())))
        return scored.agg(functions.mean(row_loss())).first()[0]

    return loss


@_on_training_rows
def squared_distance(model: Any, chunk: Chunk) -> np.ndarray:
    centers = np.array(model.clusterCenters())
    nearest = (np.square(centers).sum(axis=1) - 2 * chunk.x @ centers.T).min(axis=1)
    return nearest + np.square(chunk.x).sum(axis=1)


@_on_training_rows
def log_loss(model: Any, chunk: Chunk) -> np.ndarray:
    margins = chunk.x @ model.coefficients.toArray() + model.intercept
    return np.logaddexp(0, margins) - chunk.label * margins


@_on_training_rows
def softmax_loss(model: Any, chunk: Chunk) -> np.ndarray:
    margins = chunk.x @ model.coefficientMatrix.toArray().T + model.interceptVector.toArray()
    own = margins[np.arange(len(margins)), chunk.label.astype(int)]
    return np.logaddexp.reduce(margins, axis=1) - own


@_on_training_rows
def hinge_loss(model: Any, chunk: Chunk) -> np.ndarray:
    margins = chunk.x @ model.coefficients.toArray() + model.intercept
    return np.maximum(0, 1 - (2 * chunk.label - 1) * margins)


def penalized(loss: Loss) -> Loss:
    """What both sides minimize. The loss alone would reward ignoring the L2 penalty."""
    return lambda model, data: loss(model, data) + _penalty(model, data)


def _penalty(model: Any, data: Dataset) -> float:
    sums = np.zeros((2, data.num_features))
    for chunk in data.chunks():
        sums += chunk.x.sum(axis=0), (chunk.x * chunk.x).sum(axis=0)
    variances = (sums[1] - sums[0] ** 2 / data.rows) / (data.rows - 1)
    matrix = model.coefficientMatrix if model.numClasses > 2 else model.coefficients
    return model.getRegParam() * np.sum(matrix.toArray() ** 2 @ variances) / 2


@_on_training_rows
def squared_error(model: Any, chunk: Chunk) -> np.ndarray:
    return np.square(chunk.x @ model.coefficients.toArray() + model.intercept - chunk.target)


@_on_training_rows
def variance_left(model: Any, chunk: Chunk) -> np.ndarray:
    centered = chunk.x - chunk.x.mean(axis=0)
    return np.square(centered).sum(axis=1) - np.square(centered @ model.pc.toArray()).sum(axis=1)


@_on_new_rows
def held_out_brier_score() -> Column:
    return (vector_to_array(functions.col("probability"))[1] - functions.col("label")) ** 2


@_on_new_rows
def held_out_squared_error() -> Column:
    return (functions.col("prediction") - functions.col("target")) ** 2
