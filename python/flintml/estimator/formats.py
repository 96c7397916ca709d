"""MLlib's JSON and Parquet files, on the local disk."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import DenseMatrix, Matrix, SparseMatrix, Vector, Vectors
from pyspark.sql import Row
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

# Without this footer key, Spark reads vectors and matrices as plain structs.
_SPARK_SCHEMA_KEY = "org.apache.spark.sql.parquet.row.metadata"


def write_metadata(folder: Path, metadata: dict[str, Any]) -> None:
    folder.mkdir()
    (folder / "part-00000").write_text(json.dumps(metadata) + "\n")  # Spark reads one line.


def read_metadata(folder: Path) -> dict[str, Any]:
    return read_json(max(_parts(folder), key=lambda part: part.stat().st_size))


def read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{file} is damaged ({error}).") from error


def write_table(folder: Path, schema: StructType, rows: list[tuple]) -> None:
    folder.mkdir()
    layout = to_arrow_schema(schema).with_metadata({_SPARK_SCHEMA_KEY: schema.json()})
    columns = zip(*map(schema.toInternal, rows), strict=True)
    arrays = [pa.array(values, field.type) for values, field in zip(columns, layout, strict=True)]
    pq.write_table(pa.table(arrays, schema=layout), folder / "part-00000.parquet")


def read_parts(folder: Path) -> list[pa.Table]:
    """The tables in a folder's files, without the empty ones."""
    tables = []
    for part in _parts(folder):
        try:
            with pq.ParquetFile(part) as file:
                tables.append(file.read())
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{part} is damaged ({error}).") from error
    if not any(map(len, tables)):
        raise ValueError(f"{folder} holds no rows.")
    return [table for table in tables if len(table)]


def read_table(folder: Path, schema: StructType) -> list[Row]:
    records = [record for table in read_parts(folder) for record in table.to_pylist()]

    def internal(value: Any) -> Any:
        return tuple(value.values()) if isinstance(value, dict) else value

    rows = (tuple(internal(record[name]) for name in schema.names) for record in records)
    return [schema.fromInternal(row) for row in rows]


def _parts(folder: Path) -> list[Path]:
    parts = sorted(file for file in folder.glob("*") if not file.name.startswith((".", "_")))
    if not parts:
        raise ValueError(f"{folder} is missing or empty.")
    return parts


def param_to_json(value: Any) -> Any:
    if isinstance(value, Vector):
        return {"type": 1, "values": value.toArray().tolist()}
    if isinstance(value, Matrix):
        shape = {"numRows": value.numRows, "numCols": value.numCols}
        values = value.toArray().ravel(order="F").tolist()
        return {"class": "matrix", "type": 1, **shape, "values": values, "isTransposed": False}
    return {"class": "dict", "entries": value} if isinstance(value, dict) else value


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
