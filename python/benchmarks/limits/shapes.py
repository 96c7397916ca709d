"""Against MLlib, on tables of other shapes and from other sources."""

import dataclasses
import tempfile
from collections.abc import Iterator

from pyspark.sql import DataFrame, SparkSession

from benchmarks.cases import Case
from benchmarks.comparison import Comparison
from benchmarks.data import Dataset, Float32Dataset
from benchmarks.limits.trial import Trial, row
from benchmarks.measure import take_turns
from benchmarks.session import cached

Frames = tuple[DataFrame, DataFrame]  # ours, and MLlib's

_SPEEDUP = 3
_PATIENCE_SECONDS = 15
_WARM_UP = Dataset(20_000, 32)
# Fewer steps keep MLlib's time within reason. They leave flintml less to set against its load.
_SHORTER = {
    "KMeans": {"maxIter": 10},
    "RandomForestClassifier": {"numTrees": 10},
    "GBTRegressor": {"maxIter": 10},
}


def small(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Compare fits of 1,000 rows in one partition."""
    data = Dataset(1000, trial.standard.num_features, partitions=1)
    with cached(data.frame(spark)) as frame:
        for case in trial.cases:
            yield _compare(
                case, f"{data.rows:,} rows", data, (frame, frame), 3 * trial.repeats, speedup=1
            )


def tall(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Compare fits of many rows with 16 features."""
    return _from_cache(spark, trial, Dataset(25 * trial.standard.rows // 2, 16))


def wide(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Compare fits of float32 rows with 3,000 features."""
    data = Float32Dataset(trial.standard.rows // 8, 3000, chunk_rows=1250)
    return _from_cache(spark, trial, data)


def partitions(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Compare fits of the standard rows in 200 partitions."""
    chunk_rows = trial.standard.rows // 200
    data = dataclasses.replace(trial.standard, partitions=200, chunk_rows=chunk_rows)
    return _from_cache(spark, trial, data, "200 partitions")


def parquet(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    """Compare fits that read uncached Parquet files."""
    with tempfile.TemporaryDirectory() as folder:
        trial.standard.frame(spark).write.parquet(folder, mode="overwrite")
        frame = spark.read.parquet(folder)
        yield from _each(trial, "uncached Parquet", trial.standard, (frame, frame))


def _from_cache(
    spark: SparkSession, trial: Trial, data: Dataset, work: str = ""
) -> Iterator[Comparison]:
    with cached(data.frame(spark)) as frame, cached(data.for_mllib(frame)) as vectors:
        yield from _each(trial, work or str(data), data, (frame, vectors))


def _each(trial: Trial, work: str, data: Dataset, frames: Frames) -> Iterator[Comparison]:
    with cached(_WARM_UP.frame(SparkSession.active())) as little:
        for case in trial.cases:
            case = dataclasses.replace(case, params=case.params | _SHORTER.get(case.name, {}))
            case.stock_estimator().fit(little)  # since a long fit is timed only once
            yield _compare(case, work, data, frames, trial.repeats, _SPEEDUP)


def _compare(
    case: Case, work: str, data: Dataset, frames: Frames, repeats: int, speedup: float
) -> Comparison:
    sides = list(zip((case.estimator(), case.stock_estimator()), frames, strict=True))
    models, _, seconds = take_turns(
        lambda side: side[0].fit(side[1]), sides, repeats, patience=_PATIENCE_SECONDS
    )
    losses = [case.loss(model, data) for model in models]
    return row(case, work, "MLlib", seconds, speedup, losses)
