"""Seeded float32 rows like a model's embeddings: overlapping topics in fewer dimensions."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

WIDTH = 128
_FACTORS, _TOPICS, _CHUNK_ROWS = 24, 200, 500


def rows(count: int, seed: int) -> np.ndarray:
    """``count`` is rounded up to whole chunks."""
    return np.vstack([_chunk(seed, number) for number in range(-(-count // _CHUNK_ROWS))])


def frame(spark: SparkSession, count: int, seed: int) -> DataFrame:
    """The same rows, with their numbers as "id"."""
    numbers = spark.range(0, -(-count // _CHUNK_ROWS), 1, 4)
    return numbers.mapInArrow(functools.partial(_batches, seed), "id long, features array<float>")


def _chunk(seed: int, number: int) -> np.ndarray:
    shared, own = np.random.default_rng(0), np.random.default_rng([seed, number])
    topics = shared.normal(size=(_TOPICS, _FACTORS))
    loadings = shared.normal(size=(_FACTORS, WIDTH)) / np.sqrt(_FACTORS)
    factors = own.choice(topics, _CHUNK_ROWS) + 0.8 * own.normal(size=(_CHUNK_ROWS, _FACTORS))
    return (factors @ loadings + 0.2 * own.normal(size=(_CHUNK_ROWS, WIDTH))).astype(np.float32)


def _batches(seed: int, numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    starts = np.arange(_CHUNK_ROWS + 1, dtype=np.int32) * WIDTH
    for batch in numbers:
        for number in batch.column(0).to_pylist():
            features = pa.ListArray.from_arrays(starts, _chunk(seed, number).ravel())
            ids = number * _CHUNK_ROWS + np.arange(_CHUNK_ROWS)
            yield pa.record_batch([ids, features], ["id", "features"])
