"""``BoostedTreesClassifier`` beside ``xgboost.spark``, and beside itself on ten times the rows."""

import functools
from collections.abc import Iterator
from typing import Any

from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.ml.functions import vector_to_array
from pyspark.sql import DataFrame, SparkSession, functions

from benchmarks.boosting.solver import FLIGHT_ROUNDS
from benchmarks.boosting.tables import flights
from benchmarks.cases import memory_limit
from benchmarks.comparison import Comparison, Pair
from benchmarks.limits.trial import Trial
from benchmarks.losses import held_out
from benchmarks.measure import largest_worker_peak, reset_worker_peaks, take_turns
from benchmarks.session import cached
from benchmarks.whole_job.data import FLIGHT_NUMBERS, FLIGHT_STRINGS, WEATHER
from flintml.boosting import BoostedTreesClassifier

_PATIENCE = 20  # seconds


def compare_on_flights(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    return _compare("flights", *_flight_vectors(spark), FLIGHT_ROUNDS, trial.repeats)


def compare_on_standard(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    data = trial.standard
    return _compare(str(data), data.frame(spark), held_out(data).frame(spark), 100, trial.repeats)


def compare_more_rows(spark: SparkSession, trial: Trial) -> Iterator[Comparison]:
    train, test = _flight_vectors(spark)
    estimator = BoostedTreesClassifier(n_estimators=FLIGHT_ROUNDS)
    with cached(train), cached(functools.reduce(lambda a, b: a.union(b), [train] * 10)) as tall:
        reset_worker_peaks()
        models, _, seconds = take_turns(
            estimator.fit, [tall, train], trial.repeats, patience=_PATIENCE
        )
        peak = largest_worker_peak()
    rank_bytes = 8 * models[0].numFeatures * max(models[0].fit_report.rows_per_rank)
    yield Comparison(
        work="Boosting, ten times the flights",
        peer="flintml, a tenth of the rows",
        seconds=Pair(*seconds),
        speedup=1 / 11,
        measure="log loss",
        quality=Pair(*(_log_loss(model, test) for model in models)),
        peak_bytes=Pair(peak, memory_limit(rank_bytes)),
        is_loss=True,
    )


def _compare(
    name: str, train: DataFrame, test: DataFrame, rounds: int, repeats: int
) -> Iterator[Comparison]:
    from xgboost.spark import SparkXGBClassifier

    def score(model: Any) -> None:
        model.transform(train).write.format("noop").mode("overwrite").save()

    sides = BoostedTreesClassifier(), SparkXGBClassifier(num_workers=2)
    with cached(train):
        for side in sides:  # A long fit is timed only once.
            side.setParams(n_estimators=2)
            side.fit(train.sample(fraction=0.02, seed=0))
            side.setParams(n_estimators=rounds)
        models, _, fits = take_turns(
            lambda side: side.fit(train), sides, repeats, patience=_PATIENCE
        )
        _, _, transforms = take_turns(score, models, repeats, patience=_PATIENCE / 4)
    losses = Pair(*(_log_loss(model, test) for model in models))
    for step, seconds, target in (("fit", fits, 3), ("transform", transforms, 1)):
        work = f"Boosting, {name}, {step}"
        yield Comparison(
            work, "xgboost.spark", Pair(*seconds), target, "log loss", losses, is_loss=True
        )


def _flight_vectors(spark: SparkSession) -> tuple[DataFrame, DataFrame]:
    """The training and the test rows, with indexed strings, since ``xgboost.spark`` needs that."""
    train, test = (spark.createDataFrame(part).repartition(2) for part in flights())
    indexed = [f"{name}_index" for name in FLIGHT_STRINGS]
    stages: list[Any] = [
        StringIndexer(inputCols=FLIGHT_STRINGS, outputCols=indexed, handleInvalid="keep"),
        VectorAssembler(
            inputCols=FLIGHT_NUMBERS + WEATHER + indexed, outputCol="features", handleInvalid="keep"
        ),
    ]
    prepare = Pipeline(stages=stages).fit(train).transform
    return prepare(train).select("features", "label"), prepare(test).select("features", "label")


def _log_loss(model: Any, test: DataFrame) -> float:
    chance = functions.get(vector_to_array(functions.col("probability")), test.label.cast("int"))
    return model.transform(test).agg(-functions.avg(functions.log(chance))).first()[0]
