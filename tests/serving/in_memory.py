"""Stages built without files, and Spark's vectors as Arrow holds them."""

import pickle

import pyarrow as pa

from flintml.serving.stages.base import FittedStage
from flintml.serving.stages.catalog import stage_of

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def dense(*values):
    return {"type": 1, "values": list(values)}


def sparse(size, indices=(), values=()):
    return {"type": 0, "size": size, "indices": list(indices), "values": list(values)}


def apply(rows, name, data=None, **params):
    stage_of(pickle.loads(pickle.dumps(FittedStage(name, params, data or {})))).apply(rows)
