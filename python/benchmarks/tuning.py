"""Cross-validation of a 12-point grid over 3 folds, beside pyspark's validator and MLlib."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.ml import Pipeline, evaluation, feature
from pyspark.ml import tuning as stock
from pyspark.sql import Column, DataFrame, SparkSession, functions

from benchmarks.comparison import Comparison, Pair
from benchmarks.data import Dataset
from benchmarks.session import cached
from flintml import tuning
from flintml.classification import LogisticRegression
from flintml.regression import LinearRegression

_ROWS, _WIDTH = 400_000, 256
_WARM_UP_ROWS = 10_000
_PENALTIES, _MIXES = [0.001, 0.01, 0.1, 1.0], [0.0, 0.5, 1.0]
_PARALLELISM = 2  # one fit for each core, so that a fit's work on the driver leaves none idle

_TABLE_ROWS = 200_000
_CATEGORIES = {"device": 5, "channel": 12, "region": 50, "product": 200}
_MEASURES = [f"measure{number}" for number in range(20)]


@dataclass(frozen=True)
class _Work:
    name: str
    speedup: float
    estimator: Any
    evaluator: Callable[[], Any]
    params: dict[str, Any]
    stages: Callable[[], list[Any]] = list

    def fit(self, frame: DataFrame, ours: bool, warm_up: bool = False) -> Any:
        last = (self.estimator if ours else self.estimator._stock_class)(**self.params)
        builder = stock.ParamGridBuilder().addGrid(last.regParam, _PENALTIES)
        grid = builder.addGrid(last.elasticNetParam, _MIXES).build()
        stages = self.stages()
        return (
            (tuning if ours else stock)
            .CrossValidator(
                estimator=Pipeline(stages=[*stages, last]) if stages else last,
                estimatorParamMaps=grid[3:5] if warm_up else grid,
                evaluator=self.evaluator(),
                numFolds=2 if warm_up else 3,
                parallelism=_PARALLELISM,
                seed=1,
            )
            .fit(frame)
        )


def _preparation() -> list[Any]:
    indices, ones = ([f"{name}_{kind}" for name in _CATEGORIES] for kind in ("index", "ones"))
    return [
        feature.StringIndexer(
            inputCols=list(_CATEGORIES), outputCols=indices, handleInvalid="keep"
        ),
        feature.OneHotEncoder(inputCols=indices, outputCols=ones),
        feature.VectorAssembler(inputCols=ones + _MEASURES, outputCol="assembled"),
        feature.StandardScaler(inputCol="assembled", outputCol="features"),
    ]


_AREA = evaluation.BinaryClassificationEvaluator
LINEAR = _Work(
    "Tuning LinearRegression",
    30,
    LinearRegression,
    lambda: evaluation.RegressionEvaluator(labelCol="target"),
    {"labelCol": "target"},
)
LOGISTIC = _Work("Tuning LogisticRegression", 12, LogisticRegression, _AREA, {})
WHOLE_JOB = _Work("Parquet to a tuned pipeline", 3, LogisticRegression, _AREA, {}, _preparation)


def compare(spark: SparkSession, scale: float, repeats: int) -> list[Comparison]:
    rows = max(round(_ROWS * scale), _WARM_UP_ROWS)
    with (
        cached(Dataset(_WARM_UP_ROWS, _WIDTH, seed=2).frame(spark)) as small,
        cached(Dataset(rows, _WIDTH).frame(spark)) as frame,
    ):
        found = [_compare(work, small, lambda: frame, repeats) for work in (LINEAR, LOGISTIC)]
    with tempfile.TemporaryDirectory(prefix="flintml-") as folder:
        rows = max(round(_TABLE_ROWS * scale), _WARM_UP_ROWS)
        table(spark, rows).write.mode("overwrite").parquet(folder)
        small = spark.read.parquet(folder).sample(fraction=_WARM_UP_ROWS / rows, seed=0)
        found.append(_compare(WHOLE_JOB, small, lambda: spark.read.parquet(folder), repeats))
    return found


def table(spark: SparkSession, rows: int) -> DataFrame:
    """Skewed categories and correlated numbers of unlike scales, with a noisy label."""
    rng, seeds = np.random.default_rng(0), iter(range(100))
    draws = [
        functions.floor(count * functions.rand(next(seeds)) ** 2).cast("int").alias(name)
        for name, count in _CATEGORIES.items()
    ]
    draws += [functions.randn(next(seeds)).alias(name) for name in [*_MEASURES, "common"]]
    frame = spark.range(0, rows, 1, 4).select(*draws, functions.rand(next(seeds)).alias("luck"))
    signal: Column = functions.log(frame["luck"] / (1 - frame["luck"]))
    columns = []
    for name, count in _CATEGORIES.items():
        effects = functions.array(*map(functions.lit, (0.5 * rng.normal(size=count)).tolist()))
        signal += effects[frame[name]]
        columns.append(
            functions.concat(functions.lit(name), frame[name].cast("string")).alias(name)
        )
    for name in _MEASURES:
        value = frame[name] + frame["common"]
        signal += 0.3 * float(rng.normal()) * value
        columns.append((float(10 ** rng.uniform(-1, 3)) * (value + 2)).alias(name))
    return frame.select(*columns, (signal > 0).cast("double").alias("label"))


def _compare(
    work: _Work, small: DataFrame, source: Callable[[], DataFrame], repeats: int
) -> Comparison:
    def timed(ours: bool) -> tuple[float, Any]:
        start = time.perf_counter()
        model = work.fit(source(), ours)
        return time.perf_counter() - start, model

    for ours in (True, False):
        work.fit(small, ours, warm_up=True)
    runs = [timed(ours=True) for _ in range(repeats)]
    their_seconds, theirs = timed(ours=False)  # Once, since it takes minutes.

    is_loss = not work.evaluator().isLargerBetter()
    metrics = runs[-1][1].avgMetrics, theirs.avgMetrics
    best = [int(np.argmin(own) if is_loss else np.argmax(own)) for own in metrics]
    points = ["{:g}, {:g}".format(*theirs.getEstimatorParamMaps()[n].values()) for n in best]
    return Comparison(
        work=work.name,
        peer="MLlib",
        seconds=Pair(statistics.median(seconds for seconds, _ in runs), their_seconds),
        speedup=work.speedup,
        measure=f"best params {points[0]} / {points[1]}; {'RMSE' if is_loss else 'AUC'}",
        # Other best params miss the target, however close their metric.
        quality=Pair(metrics[0][best[0]] if best[0] == best[1] else math.nan, metrics[1][best[1]]),
        allowance=1e-4,
        is_loss=is_loss,
    )
