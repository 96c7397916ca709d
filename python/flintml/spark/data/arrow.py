"""The input path through Arrow: slower than the jar's, and needing nothing in the JVM."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, functions
from pyspark.sql.pandas.utils import require_minimum_pandas_version
from pyspark.sql.types import UserDefinedType
from scipy.sparse import csr_array

from flintml.compute.block import Matrix
from flintml.errors import FlintError
from flintml.formats.batches import write_stream
from flintml.spark.data.block_format import (
    BLOCK_VALUES,
    Null,
    RowSpec,
    pack,
    pack_null,
    rows_per_block,
)

if TYPE_CHECKING:  # It brings in modules that only the ranks of a pipeline need.
    from flintml.spark.data.table_format import TableSpec


def as_struct(vectors: Column) -> Column:
    """Vectors in a form for Arrow. vector_to_array would make the sparse ones dense."""
    struct = functions.unwrap_udt(vectors)
    # A run of null lists takes Arrow's Java writer quadratic time.
    indices = functions.coalesce(struct["indices"], functions.array().cast("array<int>"))
    return struct.withField("indices", indices)


def require_pandas(purpose: str) -> None:
    """Raise if the driver lacks pandas, which Spark's mapInArrow asks for and never uses."""
    try:
        require_minimum_pandas_version()
    except ImportError as error:
        raise FlintError(
            f"Spark needs pandas {purpose}. On the driver, run: pip install pandas"
        ) from error


def for_packing(frame: DataFrame, spec: "RowSpec | TableSpec") -> DataFrame:
    """A frame of ``spec.fields``, as ``pack_batch`` reads it."""
    require_pandas("to send rows to Python without flintml's jar")
    vectors = [field.name for field in frame.schema if isinstance(field.dataType, UserDefinedType)]
    return frame.withColumns({n: as_struct(frame[n]) for n in vectors}) if vectors else frame


def pack_batches(
    batches: Iterable[pa.RecordBatch], spec: "RowSpec | TableSpec"
) -> Iterator[pa.RecordBatch]:
    """Pack a partition's batches, for ``mapInArrow``: each row that it puts out is a block."""
    for batch in batches:
        for block in pack_batch(batch, spec):
            yield pa.record_batch([pa.array([block], pa.binary())], names=["block"])


def pack_batch(batch: pa.RecordBatch, spec: "RowSpec | TableSpec") -> Iterator[bytes]:
    """A batch's rows as packed blocks, or the record that stands for its first null."""
    if not isinstance(spec, RowSpec):
        yield write_stream(batch)
        return
    if (null := _find_null(batch, spec)) is not None:
        yield pack_null(null)
        return
    features, *rest = batch.columns
    ids = rest.pop() if spec.id else None
    scalars = [column.to_numpy() for column in rest]
    dtype = np.float32 if spec.single_precision else np.float64
    for rows, x in read_matrices(features, dtype, BLOCK_VALUES):
        yield pack(x, [column[rows] for column in scalars], None if ids is None else ids.take(rows))


def read_matrices(
    features: pa.Array, dtype: type, block_values: int
) -> Iterator[tuple[np.ndarray, Matrix]]:
    """Rows of one width and form at a time, with their positions. None may be null."""
    vectors = pa.types.is_struct(features.type)
    lists = features.field("values") if vectors else features
    counts = lists.value_lengths().to_numpy()
    sparse = np.zeros(len(features), bool)
    widths = counts
    if vectors:
        sparse = features.field("type").to_numpy() == 0
        widths = np.where(sparse, features.field("size").fill_null(0).to_numpy(), counts)

    for is_sparse, num_features in dict.fromkeys(
        zip(sparse.tolist(), widths.tolist(), strict=True)
    ):
        alike = np.flatnonzero((sparse == is_sparse) & (widths == num_features))
        step = rows_per_block(counts[alike].mean(), block_values)
        for rows in np.split(alike, range(step, len(alike), step)):
            with np.errstate(over="ignore"):  # BlockValidator refuses what became infinite.
                values = lists.take(rows).flatten().to_numpy().astype(dtype)
            if is_sparse:
                indices = features.field("indices").take(rows).flatten().to_numpy()
                starts = np.append(0, counts[rows].cumsum())
                yield rows, csr_array((values, indices, starts), shape=(len(rows), num_features))
            else:
                yield rows, values.reshape(len(rows), num_features)


def _find_null(batch: pa.RecordBatch, spec: RowSpec) -> Null | None:
    for field, column in enumerate(batch.columns):
        if column.null_count:
            return Null(field)
    if spec.kind != "vector" and batch.column(0).flatten().null_count:
        row = next(row for row in batch.column(0) if row.values.null_count)
        return Null(0, row.as_py().index(None))
    return None
