"""The AUC of a logistic model's output, beside MLlib's evaluator."""

from pyspark.ml import evaluation as stock
from pyspark.sql import SparkSession

from benchmarks.comparison import Comparison, Pair
from benchmarks.data import Dataset
from benchmarks.measure import take_turns
from benchmarks.session import cached
from flintml import evaluation
from flintml.classification import LogisticRegression


def compare(spark: SparkSession, scale: float, repeats: int) -> list[Comparison]:
    """Both sides score the cached rows with the same model, as part of each evaluation."""
    data = Dataset(round(400_000 * scale), 64)
    with cached(data.frame(spark)) as frame:
        scored = LogisticRegression(regParam=1e-4).fit(frame).transform(frame)
        sides = [module.BinaryClassificationEvaluator() for module in (evaluation, stock)]
        areas, _, seconds = take_turns(lambda side: side.evaluate(scored), sides, repeats)
    comparison = Comparison(
        work=f"AUC of {data.rows:,} scored rows",
        peer="MLlib",
        seconds=Pair(*seconds),
        speedup=3,
        measure="AUC",
        quality=Pair(*areas),
        allowance=1e-5,  # MLlib's bins depend on how it samples its partitions' bounds.
    )
    return [comparison]
