"""The Parquet writer's schemas are those that pyspark would make."""

import pyarrow as pa
from pyspark.ml.linalg import MatrixUDT, VectorUDT
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from flintml.formats.parquet_writer import SPARK_SCHEMA_KEY, arrow_schema

SCALARS = {
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
}


def test_every_kind_of_column_has_sparks_schema():
    expected = StructType().add("v", VectorUDT()).add("r", VectorUDT()).add("m", MatrixUDT())
    for name in SCALARS:
        expected.add(name, name)
    found = arrow_schema({"v": "vector", "r": "row", "m": "matrix", **SCALARS})
    assert found.metadata == {SPARK_SCHEMA_KEY.encode(): expected.json().encode()}
    assert found.remove_metadata() == to_arrow_schema(expected)
