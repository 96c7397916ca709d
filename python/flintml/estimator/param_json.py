"""Turns params' values to MLlib's JSON and back."""

from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, DenseVector, Matrix, SparseMatrix, SparseVector, Vectors

_FIELDS = {
    DenseVector: (1, ["values"]),
    SparseVector: (0, ["size", "indices", "values"]),
    DenseMatrix: (1, ["numRows", "numCols", "values", "isTransposed"]),
    SparseMatrix: (0, ["numRows", "numCols", "colPtrs", "rowIndices", "values", "isTransposed"]),
}


def finite(value: Any) -> Any:
    """A value with the largest double for each infinity, which MLlib cannot read from JSON."""
    if isinstance(value, float) and np.isinf(value):
        return float(np.nan_to_num(value))
    if type(value) not in _FIELDS or np.isfinite(value.values).all():
        return value
    fields = {name: getattr(value, name) for name in _FIELDS[type(value)][1]}
    return type(value)(*(fields | {"values": np.nan_to_num(value.values)}).values())


def param_to_json(value: Any) -> Any:
    if type(value) not in _FIELDS:
        return {"class": "dict", "entries": value} if isinstance(value, dict) else value
    kind, names = _FIELDS[type(value)]
    fields = {name: np.asarray(getattr(value, name)).tolist() for name in names}
    return {**({"class": "matrix"} if isinstance(value, Matrix) else {}), "type": kind, **fields}


def param_from_json(value: Any, is_float: bool = False) -> Any:
    if is_float and value in ("Inf", "-Inf", "NaN"):  # as Scala writes them
        return float(value)
    if not isinstance(value, dict):
        return value
    if value.get("class") == "dict":
        return value["entries"]
    dense = value["type"] == 1
    if "numRows" in value:
        structure = [] if dense else [value["colPtrs"], value["rowIndices"]]
        parts = [value["numRows"], value["numCols"], *structure, value["values"]]
        parts.append(value["isTransposed"])
        return (DenseMatrix if dense else SparseMatrix)(*parts)
    if dense:
        return Vectors.dense(value["values"])
    return Vectors.sparse(value["size"], value["indices"], value["values"])
