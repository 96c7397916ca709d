"""Matrices as Arrow columns, in batches of a bounded size. Sparse ones stay sparse.

A batch is stored and sent as an Arrow stream of its own.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from scipy import sparse

from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import stack

STREAM = b"\xff"  # how every Arrow stream begins


def to_batches(x: Matrix, size: int, **others: np.ndarray) -> Iterator[pa.RecordBatch]:
    """Batches of about ``size`` bytes: the rows of ``x``, and of each named array or matrix."""
    count = x.shape[0]
    values = np.full(count, x.shape[1]) if is_dense(x) else 2 * np.diff(x.indptr).astype(np.int64)
    beside = sum(array[:1].nbytes for array in others.values()) + 8
    pieces = np.cumsum(values * x.dtype.itemsize + beside) // size
    for start, end in itertools.pairwise([*np.unique(pieces, return_index=True)[1], count]):
        columns = {name: _to_column(array[start:end]) for name, array in others.items()}
        yield pa.RecordBatch.from_pydict(columns | _to_columns(x[start:end]))


def read_rows(batches: list[pa.RecordBatch]) -> Matrix:
    """A copy of the ``x`` in some batches."""
    return stack([_to_rows(batch) for batch in batches])


def read_array(batches: list[pa.RecordBatch], name: str) -> np.ndarray:
    return np.concatenate([_to_array(batch, name) for batch in batches])


def with_type(x: Matrix, dtype: DTypeLike) -> Matrix:
    """Cast a matrix's values. Unlike SciPy's astype, this keeps even wrong indices as they are."""
    if is_dense(x):
        return x.astype(dtype, copy=False)
    return sparse.csr_array((x.data.astype(dtype), x.indices, x.indptr), shape=x.shape)


def write_stream(batch: pa.RecordBatch) -> bytes:
    """Encode one batch as an Arrow stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return sink.getvalue().to_pybytes()


def is_stream(record: bytes) -> bool:
    """Whether a record is an Arrow stream."""
    return record.startswith(STREAM)


def read_stream(record: bytes | pa.Buffer) -> pa.RecordBatch:
    """Decode the first batch of an Arrow stream."""
    return pa.ipc.open_stream(record).read_next_batch()


def _to_column(array: np.ndarray) -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    return pa.ListArray.from_arrays(np.arange(len(array) + 1) * array.shape[1], array.reshape(-1))


def _to_columns(x: Matrix) -> dict[str, pa.Array]:
    if is_dense(x):
        return {"values": _to_column(x)}
    return {
        "size": pa.array(np.full(x.shape[0], x.shape[1], np.int32)),
        "indices": pa.ListArray.from_arrays(x.indptr, x.indices.astype(np.int32)),
        "values": pa.ListArray.from_arrays(x.indptr, x.data),
    }


def _to_array(batch: pa.RecordBatch, name: str) -> np.ndarray:
    column = batch[name]
    if not pa.types.is_list(column.type):
        return column.to_numpy()
    return column.flatten().to_numpy().reshape(len(batch), -1)


def _to_rows(batch: pa.RecordBatch) -> Matrix:
    if "indices" not in batch.schema.names:
        return _to_array(batch, "values")
    values, indices = (batch[name].flatten().to_numpy() for name in ("values", "indices"))
    starts = batch["values"].offsets.to_numpy()
    shape = len(batch), batch["size"][0].as_py()
    return sparse.csr_array((values, indices, starts - starts[0]), shape=shape)
