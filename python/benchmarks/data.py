"""Seeded rows with correlated columns, overlapping clusters and noisy labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

if TYPE_CHECKING:  # The GPU benchmark runs without pyspark.
    from pyspark.sql import DataFrame, SparkSession

_FACTORS = 32
_TOPICS = 200
_FLAT_RANKS = 10  # The commonest columns are about equally common.


@dataclass(frozen=True)
class Chunk:
    x: Any  # an ndarray or a csr_array
    target: np.ndarray
    label: np.ndarray


@dataclass(frozen=True)
class Dataset:
    rows: int
    num_features: int
    partitions: int = 4
    seed: int = 1  # Another gives other rows of the same distribution.
    chunk_rows: int = 10_000  # A partition holds whole chunks.
    clusters: int = 150
    classes: int = 2  # With more, the label is the cluster modulo this.

    def __str__(self) -> str:
        return f"{self.rows:,} × {self.num_features:,}"

    @property
    def row_bytes(self) -> int:
        return 8 * self.num_features

    def for_mllib(self, frame: "DataFrame") -> "DataFrame":
        return frame

    def chunks(self, mapper: Callable[..., Iterator[Chunk]] = map) -> Iterator[Chunk]:
        """The frame's rows, made again without Spark, to score both sides' models alike."""
        return mapper(self._chunk, range(self._chunk_count()))

    def frame(self, spark: "SparkSession") -> "DataFrame":
        from pyspark.ml.functions import array_to_vector

        numbers = spark.range(0, self._chunk_count(), 1, self.partitions)
        frame = numbers.mapInArrow(self._batches, "x array<double>, target double, label double")
        return frame.select(array_to_vector(frame.x).alias("features"), "target", "label")

    def _chunk_count(self) -> int:
        return -(-self.rows // self.chunk_rows)

    def _chunk(self, number: int) -> Chunk:
        shared, own = np.random.default_rng(0), np.random.default_rng([self.seed, number])
        centers = 0.5 * shared.normal(size=(self.clusters, self.num_features))
        loadings = shared.normal(size=(_FACTORS, self.num_features)) / np.sqrt(1 + np.c_[:_FACTORS])
        scales, means = (
            shared.uniform(0.5, 2, self.num_features),
            shared.normal(size=self.num_features),
        )
        direction = shared.normal(size=self.num_features) / np.sqrt(self.num_features)

        rows = min(self.chunk_rows, self.rows - number * self.chunk_rows)
        clusters = own.integers(self.clusters, size=rows)
        x = centers[clusters] + 0.5 * own.normal(size=(rows, self.num_features))
        x += own.normal(size=(rows, _FACTORS)) @ loadings
        signal = x @ direction
        label = (signal + own.logistic(size=rows) > 0).astype(float)
        if self.classes > 2:
            label = (clusters % self.classes).astype(float)
        return Chunk(x * scales + means, signal + own.normal(size=rows), label)

    def _batches(self, numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in numbers:
            for chunk in map(self._chunk, batch.column(0).to_pylist()):
                starts = np.arange(len(chunk.x) + 1, dtype=np.int32) * self.num_features
                x = pa.ListArray.from_arrays(starts, chunk.x.ravel())
                yield pa.record_batch([x, chunk.target, chunk.label], ["x", "target", "label"])


@dataclass(frozen=True)
class Float32Dataset(Dataset):
    """An ``array<float>`` column, as embeddings come. MLlib must be given it as Vectors."""

    def __str__(self) -> str:
        return f"{super().__str__()} float32"

    @property
    def row_bytes(self) -> int:
        return 4 * self.num_features

    def frame(self, spark: "SparkSession") -> "DataFrame":
        numbers = spark.range(0, self._chunk_count(), 1, self.partitions)
        frame = numbers.mapInArrow(self._batches, "x array<float>, target double, label double")
        return frame.withColumnRenamed("x", "features")

    def for_mllib(self, frame: "DataFrame") -> "DataFrame":
        from pyspark.ml.functions import array_to_vector

        return frame.withColumn("features", array_to_vector(frame.features))

    def _chunk(self, number: int) -> Chunk:
        chunk = super()._chunk(number)
        return Chunk(chunk.x.astype(np.float32), chunk.target, chunk.label)


@dataclass(frozen=True)
class SparseDataset(Dataset):
    """Like hashed text. Columns occur by Zipf's law, and half of a row's come from its topic."""

    per_row: int = 50

    @property
    def row_bytes(self) -> int:
        return 12 * self.per_row

    def frame(self, spark: "SparkSession") -> "DataFrame":
        from pyspark.ml.linalg import VectorUDT
        from pyspark.sql.types import StructType

        schema = StructType().add("features", VectorUDT()).add("target", "double")
        numbers = spark.range(0, self._chunk_count(), 1, self.partitions)
        return numbers.mapInArrow(self._batches, schema.add("label", "double"))

    def _chunk(self, number: int) -> Chunk:
        shared, own = np.random.default_rng(0), np.random.default_rng([self.seed, number])
        hashed = shared.permutation(self.num_features).astype(np.int32)
        topics = shared.integers(self.num_features, size=_TOPICS)
        effects = shared.normal(size=self.num_features) * 1.5 / np.sqrt(self.per_row)

        rows, places = (
            min(self.chunk_rows, self.rows - number * self.chunk_rows),
            np.arange(self.per_row),
        )
        span = 1 + self.num_features / _FLAT_RANKS
        ranks = (_FLAT_RANKS * (span ** own.random((rows, self.per_row)) - 1)).astype(int)
        ranks[:, ::2] += own.choice(topics, (rows, 1))
        ranks = np.sort(ranks % (self.num_features - self.per_row))
        ranks = np.maximum.accumulate(ranks - places, axis=1) + places  # A repeat takes the next.
        values = 1 + np.log(own.geometric(0.7, ranks.size))
        starts = np.arange(rows + 1, dtype=np.int32) * self.per_row
        x = csr_array(
            (values, np.sort(hashed[ranks]).ravel(), starts), shape=(rows, self.num_features)
        )
        signal = x @ effects
        label = (signal + own.logistic(size=rows) > 0).astype(float)
        return Chunk(x, signal + own.normal(size=rows), label)

    def _batches(self, numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark.ml.linalg import VectorUDT
        from pyspark.sql.pandas.types import to_arrow_type

        fields = list(to_arrow_type(VectorUDT.sqlType()))
        for batch in numbers:
            for chunk in map(self._chunk, batch.column(0).to_pylist()):
                x, rows = chunk.x, len(chunk.label)
                parts = [np.zeros(rows, np.int8), np.full(rows, self.num_features, np.int32)]
                for field, values in zip(fields[2:], (x.indices, x.data), strict=True):
                    parts.append(pa.ListArray.from_arrays(x.indptr, values, field.type))
                vectors = pa.StructArray.from_arrays(parts, fields=fields)
                columns = [vectors, chunk.target, chunk.label]
                yield pa.record_batch(columns, ["features", "target", "label"])
