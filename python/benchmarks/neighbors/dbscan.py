"""DBSCAN from a cached frame into the noop sink, against scikit-learn's on an array."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.comparison import Comparison, Pair

# Imports are late, so that scikit-learn's process is not charged for Spark's and ours.
if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_ROWS = 200_000
_NOISE = 0.1
_PROBES = 300
_PATIENCE = 60  # seconds of scikit-learn's runs, after which it is not repeated


def places(rows: int) -> np.ndarray:
    """Positions in a city, in metres: 300 oblong spots, a few of them busy, and strays."""
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 4000, (300, 2))
    shapes = rng.normal(size=(300, 2, 2)) * rng.uniform(30, 150, (300, 1, 1))
    x = _clusters(rng, rows, centers, shapes, skew=0.8)
    strays = rng.random(rows) < _NOISE
    x[strays] = rng.normal(0, 5000, x[strays].shape)
    return x + np.array([583_000, 4_507_000])


def embeddings(rows: int) -> np.ndarray:
    """100 topics in 16 dimensions, each mostly in five of its own, and strays among them."""
    rng = np.random.default_rng(0)
    centers = rng.normal(0, 2, (100, 16))
    shapes = rng.normal(size=(100, 5, 16)) * rng.uniform(0.2, 0.4, (100, 1, 1))
    x = _clusters(rng, rows, centers, shapes, skew=0.5) + rng.normal(0, 0.1, (rows, 16))
    strays = rng.random(rows) < _NOISE
    x[strays] = rng.normal(0, 2.1, x[strays].shape)
    return x


def _clusters(
    rng: np.random.Generator, rows: int, centers: np.ndarray, shapes: np.ndarray, skew: float
) -> np.ndarray:
    sizes = np.arange(1, len(centers) + 1) ** -skew
    which = rng.choice(len(centers), rows, p=sizes / sizes.sum())
    x = centers[which]
    for axes in shapes.swapaxes(0, 1):
        x += rng.normal(size=(rows, 1)) * axes[which]
    return x


@dataclass(frozen=True)
class Case:
    make: Callable[[int], np.ndarray]
    eps: float
    min_samples: int = 20
    speedup: float | None = 2.0


CASES = (
    # With these two, about the strays come out as noise.
    Case(places, eps=80.0),
    Case(embeddings, eps=2.5),
    # scikit-learn's costs follow the neighbors, and ours are mostly Spark's own.
    Case(places, eps=15.0, min_samples=5, speedup=None),
)


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    labels: np.ndarray


def compare(spark: "SparkSession", scale: float, repeats: int) -> list[Comparison]:
    return [_compare(spark, case, int(_ROWS * scale), repeats) for case in CASES]


def _compare(spark: "SparkSession", case: Case, rows: int, repeats: int) -> Comparison:
    x = case.make(rows)
    ours = _run_ours(spark, case, x, repeats)
    algorithm, neighbors = _best_algorithm(case, x)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs, cores = pool.submit(_run_theirs, case, rows, algorithm, repeats).result()
    return Comparison(
        work=f"DBSCAN, {rows:,} × {x.shape[1]}, {neighbors:.0f} neighbors a row",
        peer=f"scikit-learn, {algorithm}",
        seconds=Pair(ours.seconds, theirs.seconds),
        speedup=case.speedup,
        measure="agreement",
        quality=Pair(_agreement(ours.labels, theirs.labels, cores), 1.0),
        peak_bytes=Pair(ours.peak_bytes, theirs.peak_bytes),
    )


def _run_ours(spark: "SparkSession", case: Case, x: np.ndarray, repeats: int) -> Run:
    from benchmarks.measure import reset_worker_peaks, take_turns, workers
    from flintml.clustering.dbscan import DBSCAN

    frame, peaks = _cached_frame(spark, x), []

    def run(estimator: DBSCAN) -> "DataFrame":
        labeled = estimator.fit(frame).transform(frame)
        labeled.write.format("noop").mode("overwrite").save()
        return labeled

    def note_peak(_: DBSCAN) -> None:
        # Both cores ran a rank. Any other worker is idle, and no larger.
        peaks.append(sum(sorted(map(_peak_of, workers()))[-2:]))

    reset_worker_peaks()
    estimator = DBSCAN(eps=case.eps, min_samples=case.min_samples)
    (labeled,), _, (seconds,) = take_turns(run, [estimator], repeats, note_peak)
    labels = labeled.select("row", "prediction").toPandas().sort_values("row")["prediction"]
    frame.unpersist(blocking=True)
    return Run(seconds, max(peaks), labels.to_numpy())


def _cached_frame(spark: "SparkSession", x: np.ndarray) -> "DataFrame":
    import pyarrow as pa
    from pyspark.ml.functions import array_to_vector

    starts = np.arange(len(x) + 1, dtype=np.int32) * x.shape[1]
    table = pa.table({"row": np.arange(len(x)), "x": pa.ListArray.from_arrays(starts, x.ravel())})
    arrays = spark.createDataFrame(table.to_pandas(), "row long, x array<double>").repartition(4)
    # Without the cut, the rows themselves would be part of every plan.
    arrays = arrays.localCheckpoint()
    frame = arrays.select("row", array_to_vector(arrays.x).alias("features")).cache()
    frame.count()
    return frame


def _best_algorithm(case: Case, x: np.ndarray) -> tuple[str, float]:
    """The one that finds some rows' neighbors soonest on one core, and their mean number."""
    from sklearn.neighbors import NearestNeighbors
    from threadpoolctl import threadpool_limits

    seconds = {}
    for algorithm in ("kd_tree", "ball_tree", "brute"):
        index = NearestNeighbors(radius=case.eps, algorithm=algorithm).fit(x)
        with threadpool_limits(1):
            start = time.process_time()
            found = index.radius_neighbors(x[:_PROBES], return_distance=False)
            seconds[algorithm] = time.process_time() - start
    return min(seconds, key=seconds.__getitem__), statistics.mean(map(len, found))


def _run_theirs(case: Case, rows: int, algorithm: str, repeats: int) -> tuple[Run, np.ndarray]:
    """Also its core rows. The peak is the first run's, before any memory is left scattered."""
    from sklearn.cluster import DBSCAN
    from threadpoolctl import threadpool_limits

    threadpool_limits(2, "openmp")  # Its brute force follows this, and not n_jobs.
    x, peaks = case.make(rows), []
    seconds: list[float] = []
    Path("/proc/self/clear_refs").write_text("5")
    while len(seconds) < repeats and sum(seconds) < _PATIENCE:
        start = time.perf_counter()
        model = DBSCAN(case.eps, min_samples=case.min_samples, algorithm=algorithm, n_jobs=2).fit(x)
        seconds.append(time.perf_counter() - start)
        peaks.append(_peak_of(Path("/proc/self")))
    return Run(statistics.median(seconds), peaks[0], model.labels_), model.core_sample_indices_


def _peak_of(process: Path) -> int:
    return 1024 * int((process / "status").read_text().partition("VmHWM:")[2].split()[0])


def _agreement(ours: np.ndarray, theirs: np.ndarray, cores: np.ndarray) -> float:
    """1 only if the noise is the same, and the core rows are in the same clusters."""
    from sklearn.metrics import rand_score

    return float(min(np.mean((ours < 0) == (theirs < 0)), rand_score(ours[cores], theirs[cores])))
