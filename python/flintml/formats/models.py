"""The arrays of each model that is not made of trees, as its constructor takes them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.block import Matrix
from flintml.compute.matrices import stack, stored_as
from flintml.formats.metadata import file_errors, saved_before
from flintml.formats.parquet import Fetch, Kind, only_row, read_rows


@contextlib.contextmanager
def data_rows(fetch: Fetch, metadata: dict[str, Any], **kinds: Kind) -> Iterator[list[tuple]]:
    """The rows of a model's data folder, which is blamed for what goes wrong inside."""
    with file_errors(folder := fetch("data")):
        yield read_rows(folder, kinds, fetch if metadata.get("largeArrays") else None)


def read_linear(fetch: Fetch, metadata: dict[str, Any]) -> tuple[np.ndarray, float, float]:
    double = pa.float64()
    if saved_before(metadata, 2, 3):
        with data_rows(fetch, metadata, coefficients="vector", intercept=double) as rows:
            coefficients, intercept = only_row(rows)
            return coefficients, intercept, 1.0
    with data_rows(fetch, metadata, coefficients="vector", intercept=double, scale=double) as rows:
        return only_row(rows)


def read_logistic(fetch: Fetch, metadata: dict[str, Any]) -> tuple[Matrix, np.ndarray, int, bool]:
    if saved_before(metadata, 2, 1):  # It was always binomial.
        with data_rows(fetch, metadata, coefficients="vector", intercept=pa.float64()) as rows:
            coefficients, intercept = only_row(rows)
            return coefficients[None], np.array([intercept]), 2, False
    with data_rows(
        fetch,
        metadata,
        coefficientMatrix="matrix",
        interceptVector="vector",
        numClasses=pa.int32(),
        isMultinomial=pa.bool_(),
    ) as rows:
        coefficients, intercepts, classes, multinomial = only_row(rows)
        if not coefficients.shape[0] == len(intercepts) == (classes if multinomial else 1):
            raise ValueError("its coefficients or intercepts do not match its classes")
        coefficients = coefficients if multinomial else stored_as(coefficients, dense=True)
        return coefficients, intercepts, classes, multinomial


def read_pca(fetch: Fetch, metadata: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    if saved_before(metadata, 2, 0):
        with data_rows(fetch, metadata, pc="matrix") as rows:
            return stored_as(only_row(rows)[0], dense=True), np.empty(0)
    with data_rows(fetch, metadata, pc="matrix", explainedVariance="vector") as rows:
        components, explained = only_row(rows)
        return stored_as(components, dense=True), explained


def read_kmeans(fetch: Fetch, metadata: dict[str, Any]) -> Matrix:
    if saved_before(metadata, 2, 0):
        with data_rows(fetch, metadata, clusterCenters="rows") as rows:
            return only_row(rows)[0]
    with data_rows(fetch, metadata, clusterIdx=pa.int32(), clusterCenter="row") as rows:
        numbers, centers = zip(*sorted(rows, key=lambda row: row[0]), strict=True)
        if numbers != tuple(range(len(rows))):
            raise ValueError("it lacks a center, or has one twice")
        return stack(centers)
