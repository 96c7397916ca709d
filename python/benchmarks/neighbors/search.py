"""Exact search against FAISS in memory, and approximate search against MLlib's LSH join."""

import contextlib
from collections.abc import Iterator

import numpy as np
from pyspark.ml.feature import BucketedRandomProjectionLSH
from pyspark.ml.functions import array_to_vector
from pyspark.sql import DataFrame, SparkSession, Window, functions
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.comparison import Comparison, Pair
from benchmarks.measure import take_turns
from benchmarks.neighbors import embeddings
from flintml.compute.extras import import_extra
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors

K = 10
_JUDGED_QUERIES = 500
# Of 1 to 40 tables and lengths of 0.05 to 4, this compares the fewest pairs for a recall of 0.9.
_LSH = {"bucketLength": 2.0, "numHashTables": 2, "seed": 1}


def compare_exact(spark: SparkSession, scale: float, repeats: int) -> list[Comparison]:
    """From cached frames to the sorted neighbors in the noop sink, with ids that we make."""
    faiss, sizes = import_extra("faiss"), (round(200_000 * scale), round(20_000 * scale))
    items, queries = map(embeddings.rows, sizes, (1, 2))
    with _cached(spark, sizes, vectors=False) as (item_frame, query_frame):

        def ours() -> tuple[DataFrame, ...]:
            frames = NearestNeighbors(k=K).fit(item_frame).kneighbors(query_frame)
            frames[2].write.format("noop").mode("overwrite").save()
            return frames

        def theirs() -> np.ndarray:
            with threadpool_limits(2):
                index = faiss.IndexFlatL2(embeddings.WIDTH)
                index.add(items)
                return index.search(queries, K)[1]

        (frames, rows), _, seconds = take_turns(lambda side: side(), [ours, theirs], repeats)
        item_ids, query_ids = (dict(f.select("unique_id", "id").collect()) for f in frames[:2])
        found = [(query_ids[q], item_ids[i]) for q, ids, _ in frames[2].collect() for i in ids]
    truth = _true_pairs(items, queries)[0]
    pairs = found, [(query, item) for query, ids in enumerate(rows) for item in ids]
    recalls = Pair(*(_recall(side, truth) for side in pairs))
    work = f"Exact search, {_shape(items, queries)}"
    return [Comparison(work, "FAISS", Pair(*seconds), 1 / 1.3, "recall@10", recalls)]


def compare_approximate(spark: SparkSession, scale: float, repeats: int) -> list[Comparison]:
    """Each side fits, joins, and returns each query's k nearest as pairs of ids."""
    sizes = round(100_000 * scale), round(3000 * scale)
    items, queries = map(embeddings.rows, sizes, (1, 2))
    truth, reach = _true_pairs(items, queries)
    with _cached(spark, sizes, vectors=True) as (item_frame, query_frame):

        def ours() -> list:
            estimator = ApproximateNearestNeighbors(k=K, idCol="id")
            joined = estimator.fit(item_frame).approxSimilarityJoin(query_frame)
            return joined.select("query_df.id", "item_df.id").collect()

        def theirs() -> list:
            """It is given the least threshold that holds all the judged queries' neighbors."""
            lsh = BucketedRandomProjectionLSH(inputCol="features", outputCol="hashes")
            model = lsh._set(**_LSH).fit(item_frame)
            joined = model.approxSimilarityJoin(query_frame, item_frame, reach * (1 + 1e-6))
            pairs = joined.select("datasetA.id", "datasetB.id", "distCol").toDF("q", "i", "d")
            place = functions.row_number().over(Window.partitionBy("q").orderBy("d"))
            return pairs.withColumn("n", place).where(f"n <= {K}").select("q", "i").collect()

        # Not by turns: one of theirs outlasts Spark's idle workers, so ours would never be warm.
        runs = [take_turns(lambda side: side(), [side], repeats) for side in (ours, theirs)]
    pairs, firsts, seconds = (mine + other for mine, other in zip(*runs, strict=True))
    recalls = Pair(*(_recall(side, truth) for side in pairs))
    work, peer = f"Approximate join, {_shape(items, queries)}", "MLlib's LSH"
    return [
        Comparison(work, peer, Pair(*seconds), 20, "recall@10", recalls),
        Comparison("The same, the first time", peer, Pair(*firsts), None, "recall@10", recalls),
    ]


@contextlib.contextmanager
def _cached(
    spark: SparkSession, sizes: tuple[int, int], vectors: bool
) -> Iterator[list[DataFrame]]:
    frames = [embeddings.frame(spark, size, seed) for seed, size in enumerate(sizes, start=1)]
    if vectors:
        frames = [f.withColumn("features", array_to_vector(f["features"])) for f in frames]
    for frame in frames:
        frame.cache().count()
    yield frames
    for frame in frames:
        frame.unpersist(blocking=True)


def _true_pairs(items: np.ndarray, queries: np.ndarray) -> tuple[set[tuple[int, int]], float]:
    """For the first queries, by brute force in float64, and the longest distance among them."""
    pairs, reach = set(), 0.0
    items = items.astype(float)
    for number, query in enumerate(queries[:_JUDGED_QUERIES]):
        distances = cdist(query[None], items)[0]
        nearest = distances.argpartition(K)[:K]
        pairs |= {(number, item) for item in nearest}
        reach = max(reach, distances[nearest].max())
    return pairs, reach


def _recall(found: list, truth: set[tuple[int, int]]) -> float:
    return len(truth.intersection(map(tuple, found))) / len(truth)


def _shape(items: np.ndarray, queries: np.ndarray) -> str:
    return f"{len(queries):,} queries of {len(items):,} × {items.shape[1]}"
