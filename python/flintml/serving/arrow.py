"""Converts between Arrow batches and the rows that stages transform, with nothing lost."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from flintml.compute.block import is_dense
from flintml.serving import cells
from flintml.serving.column_types import key_of, vector_size
from flintml.serving.strings import (
    StringColumn,
    as_text,
    flattened,
    from_numpy,
    lists_of,
    nulls_of,
    to_numpy,
    well_formed,
)
from flintml.serving.table import AddedColumn, Rows

__all__ = ["as_text", "batch_of", "rows_of"]


def rows_of(batch: pa.RecordBatch, types: Mapping[str, str]) -> Rows:
    """The rows of a batch from Spark or from ``batch_of``. ``types`` is by ``key_of`` each name."""
    ragged: dict[str, np.ndarray] = {}
    rows = Rows(ragged, batch.num_rows, types, prefers_sparse=True, numbered=False)
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_struct(array.type):
            column = _read_vectors(name, array, vector_size(rows.type_of(name)) or 0)
        elif pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
            column = AddedColumn(
                name,
                to_numpy(array.cast(pa.float64(), safe=False), fill=np.nan),
                nulls=nulls_of(array),
            )
        else:
            column = AddedColumn(name, StringColumn(well_formed(_with_small_offsets(array))))
        if column is None:
            ragged[name] = cells.objects(array.to_pylist())
        else:
            rows.added[key_of(name)] = column
    return rows


def batch_of(rows: Rows, names: list[str]) -> pa.RecordBatch:
    """Some columns of the rows that no stage has skipped."""
    return pa.RecordBatch.from_arrays([_array_of(rows, name) for name in names], names=names)


def _with_small_offsets(strings: pa.Array) -> pa.Array:
    """Spark sends large strings under ``spark.sql.execution.arrow.useLargeVarTypes``."""
    if pa.types.is_list(strings.type) and pa.types.is_large_string(strings.type.value_type):
        return strings.cast(pa.list_(pa.string()))
    return strings.cast(pa.string()) if pa.types.is_large_string(strings.type) else strings


def _array_of(rows: Rows, name: str) -> pa.Array:
    column, made = rows.column(name), rows.added.get(key_of(name))
    if isinstance(column, StringColumn):
        return column.array
    if column.ndim == 2:
        return _write_vectors(rows, name)
    if made is None:  # vectors of several sizes
        return pa.array(column, _write_vectors(Rows({name: np.empty((0, 0))}, 0), name).type)
    if column.dtype == object:
        return rows.texts(name)
    return from_numpy(column.astype(float, copy=False), made.nulls)


def _write_vectors(rows: Rows, name: str) -> pa.StructArray:
    """Spark's struct, where ``type`` is how Spark holds a row, whether or not it has indices."""
    x, nulls = rows.vectors_or_nan(name)
    count, width = x.shape
    if is_dense(x):
        values = lists_of(from_numpy(x.ravel()), np.arange(count + 1) * width)
        indices = lists_of(from_numpy(np.empty(0, np.int32)), np.zeros(count + 1, np.int32))
    else:
        values = lists_of(from_numpy(x.data), x.indptr)
        indices = lists_of(from_numpy(x.indices.astype(np.int32, copy=False)), x.indptr)
    kinds = from_numpy((~rows.sparse_in_spark(name)).astype(np.int8))
    return pa.StructArray.from_arrays(
        [kinds, from_numpy(np.full(count, width, np.int32)), indices, values],
        names=["type", "size", "indices", "values"],
        mask=from_numpy(nulls) if nulls.any() else None,
    )


def _read_vectors(name: str, vectors: pa.StructArray, width: int) -> AddedColumn | None:
    """None if the sizes differ. ``width`` is for a batch that has no vector."""
    fields = dict(zip((field.name for field in vectors.type), vectors.flatten(), strict=True))
    nulls, sparse = nulls_of(vectors), to_numpy(fields["type"], fill=1) == 0
    values, starts = flattened(fields["values"])
    indices, index_starts = flattened(fields["indices"])
    values, indices, counts = to_numpy(values), to_numpy(indices), np.diff(starts)
    sizes = np.maximum(to_numpy(fields["size"]), counts)[~nulls]  # Spark gives no dense one's.
    if len(sizes) and (sizes != (width := int(sizes[0]))).any():
        return None

    if len(values) == len(sizes) * width and not len(indices) and len(sizes):
        x = values.reshape(len(sizes), width)
        if nulls.any():
            x = np.full((len(nulls), width), np.nan)
            x[~nulls] = values.reshape(len(sizes), width)
    else:
        if len(indices) < len(values):  # The dense rows store every feature.
            listed = np.diff(index_starts) > 0
            every = (np.arange(len(values)) - starts[:-1].repeat(counts)).astype(np.int32)
            every[listed.repeat(counts)] = indices
            indices = every
        x = csr_array((values, indices, starts.astype(np.int32)), (len(nulls), width))
    return AddedColumn(name, x, nulls=nulls, storage=lambda rows: sparse[rows.kept])
