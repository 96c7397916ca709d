"""MLlib's JSON and Parquet files, on the local disk."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import (
    DenseMatrix,
    DenseVector,
    Matrix,
    MatrixUDT,
    SparseMatrix,
    SparseVector,
    Vector,
    Vectors,
    VectorUDT,
)
from pyspark.sql import Row
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructField, StructType

from flintml.estimator.metadata import BadFileError, blaming, parts

# An array that is too large for a value of Parquet's or Spark's is a file of its own in here.
LARGE_ARRAYS = "arrays"
_MAX_VALUE_BYTES = 1 << 30
_GROUP_BYTES = 32 << 20

# Without this footer key, Spark reads vectors and matrices as plain structs.
_SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"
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
    layout = to_arrow_schema(schema).with_metadata({_SPARK_SCHEMA_KEY: schema.json()})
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
                    _write_array(folder.with_name(LARGE_ARRAYS) / _file(field, name, number), array)
                    struct[name] = None
                size += nbytes
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _file(field: StructField, name: str, row: int) -> str:
    return f"{field.name}-{name}-{row}.parquet"


def _write_array(file: Path, array: np.ndarray) -> None:
    table = pa.table({"value": array})
    with open_writer(file, table.schema, use_dictionary=False) as writer:
        writer.write_table(table, max(1, _GROUP_BYTES // array.itemsize))


def _read_array(file: Path) -> np.ndarray:
    if not file.exists():
        raise BadFileError(f"{file} is missing.")
    with blaming(file, pa.ArrowException):
        footer = pq.read_metadata(file)
        kind = footer.schema.to_arrow_schema().field("value").type
        array, filled = np.empty(footer.num_rows, pa.array([], kind).to_numpy().dtype), 0
        for table in _row_groups(file):
            array[filled : filled + len(table)] = table["value"].to_numpy()
            filled += len(table)
        return array


def _row_groups(part: Path, wanted: Callable[[str], bool] = bool) -> Iterator[pa.Table]:
    with (
        blaming(part, pa.ArrowException),
        pq.ParquetFile(part, page_checksum_verification=True) as file,
    ):
        columns = list(filter(wanted, file.schema_arrow.names))
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns, use_threads=False)


def read_parts(folder: Path, wanted: Callable[[str], bool] = bool) -> list[pa.Table]:
    """The ``wanted`` columns of a folder's files, in tables that are not empty."""
    tables = [table for part in parts(folder) for table in _row_groups(part, wanted) if len(table)]
    if not tables:
        raise BadFileError(f"{folder} holds no rows.")
    return tables


def read_table(
    folder: Path, schema: StructType, fetch: Callable[[str], Path] | None = None
) -> list[Row]:
    """``fetch`` is for a model that has large arrays."""
    rows: list[Row] = []
    make, layout = Row(*schema.names), to_arrow_schema(schema)

    def value_of(field: StructField, cell: pa.Scalar) -> Any:
        if not cell.is_valid:
            raise ValueError(f"{field.name} is null")
        if not isinstance(field.dataType, VectorUDT | MatrixUDT):
            return field.fromInternal(cell.cast(layout.field(field.name).type).as_py())
        base = Vector if isinstance(field.dataType, VectorUDT) else Matrix
        kinds = {kind: cls for cls, (kind, _) in _FIELDS.items() if issubclass(cls, base)}
        cls = kinds[cell["type"].as_py()]
        return cls(*(member_of(field, name, cell[name]) for name in _FIELDS[cls][1]))

    def member_of(field: StructField, name: str, member: pa.Scalar) -> Any:
        if member.is_valid:
            listed = pa.types.is_list(member.type)
            return member.values.to_numpy().copy() if listed else member.as_py()
        if fetch is None:
            raise ValueError(f"{field.name} has no {name}")
        return _read_array(fetch(LARGE_ARRAYS) / _file(field, name, len(rows)))

    for part in parts(folder):
        with blaming(part, pa.ArrowException):
            if lacking := set(schema.names) - set(pq.read_schema(part).names):
                raise ValueError(f"it has no column {min(lacking)}")
            for table in _row_groups(part, schema.names.__contains__):
                for cells in zip(*(table[name] for name in schema.names), strict=True):
                    rows.append(make(*map(value_of, schema, cells)))
    if not rows:
        raise BadFileError(f"{folder} holds no rows.")
    return rows


def only_row(rows: list[Row]) -> Row:
    if len(rows) != 1:
        raise ValueError(f"it holds {len(rows)} models. Remove the files that are not this one's")
    return rows[0]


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
