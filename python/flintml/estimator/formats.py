"""Writes MLlib's JSON and Parquet files to the local disk, and turns params to JSON and back."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import (
    DenseMatrix,
    DenseVector,
    Matrix,
    SparseMatrix,
    SparseVector,
    Vectors,
)
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from flintml.formats.parquet import LARGE_ARRAYS, large_array_file
from flintml.spark.storage.folder import SPARK_SCHEMA_KEY

_MAX_VALUE_BYTES = 1 << 30
_GROUP_BYTES = 32 << 20

_FIELDS = {
    DenseVector: (1, ["values"]),
    SparseVector: (0, ["size", "indices", "values"]),
    DenseMatrix: (1, ["numRows", "numCols", "values", "isTransposed"]),
    SparseMatrix: (0, ["numRows", "numCols", "colPtrs", "rowIndices", "values", "isTransposed"]),
}


def write_metadata(folder: Path, metadata: dict[str, Any]) -> None:
    folder.mkdir()
    (folder / "part-00000").write_text(json.dumps(metadata) + "\n")  # Spark reads one line.


def open_writer(file: Path, layout: pa.Schema, **options: Any) -> pq.ParquetWriter:
    file.parent.mkdir(exist_ok=True)
    return pq.ParquetWriter(file, layout, write_page_checksum=True, **options)


def write_table(folder: Path, schema: StructType, rows: Iterable[tuple]) -> None:
    layout = to_arrow_schema(schema).with_metadata({SPARK_SCHEMA_KEY: schema.json()})
    with open_writer(folder / "part-00000.parquet", layout, use_dictionary=False) as writer:
        for group in _groups(folder, schema, rows):
            columns = zip(zip(*group, strict=True), layout, strict=True)
            arrays = [pa.array(values, field.type) for values, field in columns]
            writer.write_table(pa.table(arrays, schema=layout))


def _groups(folder: Path, schema: StructType, rows: Iterable[tuple]) -> Iterator[list[list]]:
    """Vectors and matrices become structs of their own arrays, which Arrow copies whole."""
    group: list[list] = []
    size = 0
    for number, row in enumerate(rows):
        group.append(record := [])
        for value, field in zip(row, schema, strict=True):
            if type(value) not in _FIELDS:
                record.append(field.toInternal(value))
                continue
            kind, names = _FIELDS[type(value)]
            struct: dict[str, Any] = {"type": kind} | {name: getattr(value, name) for name in names}
            record.append(struct)
            for name, array in struct.items():
                if (nbytes := getattr(array, "nbytes", 0)) > _MAX_VALUE_BYTES:
                    _write_array(
                        folder.with_name(LARGE_ARRAYS) / large_array_file(field.name, name, number),
                        array,
                    )
                    struct[name] = None
                size += nbytes
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _write_array(file: Path, array: np.ndarray) -> None:
    table = pa.table({"value": array})
    with open_writer(file, table.schema, use_dictionary=False) as writer:
        writer.write_table(table, max(1, _GROUP_BYTES // array.itemsize))


def finite(value: Any) -> Any:
    """MLlib cannot read an infinite bound from JSON, so it gets the largest double."""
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


def param_from_json(value: Any) -> Any:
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
