"""Areas under the ROC and precision-recall curves, by a sort in ordinary Spark stages.

The scores are cut into ranges. Each range's sizes give the next one its start, and then each adds
up its own stretch of the curve.
"""

import numpy as np
from pyspark.sql import functions

from flintml.errors import InvalidDataError
from flintml.evaluation.rows import ScoredRows, cached
from flintml.solvers.tuning.curves import Binary
from flintml.spark.backend import backend_of

# It never falls as the score rises, and a range spans under 1% of its scores' magnitude.
_RANGE = "rint(signum(output) * log1p(abs(output) * 1e9) * 128)"
_IS_POSITIVE = "label > 0.5 AND NOT isnan(label)"


def area_under_curve(rows: ScoredRows, metric: Binary) -> float:
    spark = rows.frame.sparkSession
    find_stretches = _stretches_in_sql
    if backend_of(spark).has_jvm:
        from flintml.spark.classic import jar  # It needs py4j.

        if jar.why_unavailable(spark) is None:
            find_stretches = _stretches_in_jar
    if len(stretches := find_stretches(rows, metric)):
        return metric.join(stretches)
    if metric.name == "areaUnderPR":
        raise InvalidDataError("The DataFrame has no rows, so it has no precision.")
    return 0.5  # As in MLlib, the curve is then the diagonal.


def _stretches_in_jar(rows: ScoredRows, metric: Binary) -> np.ndarray:
    from flintml.spark.classic.score_curve import curve_stretches

    return curve_stretches(rows.frame, metric, rows.check)


def _stretches_in_sql(rows: ScoredRows, metric: Binary) -> np.ndarray:
    narrow = rows.frame.selectExpr(
        "output",
        f"{_RANGE} AS range",
        f"if({_IS_POSITIVE}, weight, 0d) AS positive",
        f"if({_IS_POSITIVE}, 0d, weight) AS negative",
        "fault",
    )
    with cached(narrow) as frame:
        sums = "sum(positive) AS positive", "sum(negative) AS negative", "min(fault) AS fault"
        points = frame.groupBy("range", "output").agg(*map(functions.expr, sums))
        ranges = points.groupBy("range").agg(*map(functions.expr, ("count(*)", *sums))).collect()
        for each in ranges:
            rows.check(each.fault)
        if not ranges:
            return np.empty((0, 5))
        table = np.array([each[:4] for each in ranges])
        table = table[table[:, 0].argsort()[::-1]]
        ends = table[:, 1:].cumsum(axis=0)
        starts = np.column_stack([table[:, 0], np.vstack([np.zeros(3), ends[:-1]])])
        schema = "range double, place0 double, true0 double, false0 double"
        before = functions.broadcast(frame.sparkSession.createDataFrame(starts.tolist(), schema))

        order = "OVER (PARTITION BY range ORDER BY output DESC)"
        count, positives, negatives = ends[-1].tolist()
        totals = points.join(before, "range").selectExpr(
            "range",
            "output",
            f"place0 + count(*) {order} AS place",
            f"true0 + sum(positive) {order} AS tp",
            f"false0 + sum(negative) {order} AS fp",
        )
        kept = totals.where(f"place % {metric.step(int(count))} = 0 OR place = {count}d")
        recall = f"tp / {positives or 1}d"
        x, y = f"fp / {negatives or 1}d", recall
        if metric.name == "areaUnderPR":
            x, y = recall, "if(tp + fp > 0, tp / (tp + fp), 1d)"
        curve = kept.selectExpr("range", "output", "place", f"{x} AS x", f"{y} AS y")
        strips = curve.selectExpr("*", f"(x - lag(x) {order}) * (y + lag(y) {order}) / 2 AS area")
        edges = [f"{end}_by({axis}, place)" for end in ("min", "max") for axis in "xy"]
        wanted = ["min(place)", "coalesce(sum(area), 0d)", *edges]
        stretches = strips.groupBy("range").agg(*map(functions.expr, wanted)).drop("range")
        return np.array(sorted(stretches.collect()))[:, 1:]
