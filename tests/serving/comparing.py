"""Compares what Spark's ``transform`` gives with what the saved model gives without Spark."""

import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from pyspark.ml.linalg import Vector
from scipy import sparse

import flintml
from tests.support.catalog import ENTRIES

V1 = Path(__file__).parents[1] / "saved/v1"
OUTPUTS = (
    "outputCol",
    "rawPredictionCol",
    "probabilityCol",
    "predictionCol",
    "varianceCol",
    "leafCol",
)


def saved_models():
    """Every MLlib-style model, with all the outputs that it has, each under a name of its own."""
    for entry in ENTRIES:
        path = V1 / str(entry) / "model"
        model = model_class(entry, path).load(str(path))
        yield model._set(**{p: f"{entry}_{p}" for p in OUTPUTS if model.hasParam(p)})


def model_class(entry, path):
    package = sys.modules[entry.kind.__module__.rpartition(".")[0]]
    return getattr(package, flintml.read_metadata(path)["class"].rpartition(".")[2])


def plain(column):
    if sparse.issparse(column):
        return column.toarray()
    cells = [cell.toarray()[0] if sparse.issparse(cell) else cell for cell in column]
    return np.array([cell.toArray() if isinstance(cell, Vector) else cell for cell in cells])


def assert_same_columns(found, in_spark, given):
    """``given`` names the columns that went in."""
    assert list(found) == in_spark.columns
    rows, added = in_spark.collect(), [name for name in in_spark.columns if name not in given]
    assert rows and added
    for name in added:
        ours, theirs = plain(found[name]), plain([row[name] for row in rows])
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), name
        if theirs.dtype.kind == "U":
            assert ours.tolist() == theirs.tolist(), name
        else:
            assert_allclose(ours, theirs, rtol=1e-13, atol=1e-13, err_msg=name)


def without(*packages):
    """The start of a program for which these are not installed."""
    return f"""
import sys
class Absent:
    def find_spec(self, name, *_):
        if name in {packages!r}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent())
"""
