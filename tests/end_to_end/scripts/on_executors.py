"""Fits on executors that are processes of their own, and so must be sent the jar."""

import json
from pathlib import Path

from pyspark.sql import SparkSession

from flintml.regression import LinearRegression

spark = SparkSession.builder.getOrCreate()
rows = spark.range(0, 900, 1, 6).selectExpr("id", "sin(id) as a", "3 * sin(id) + 1 as label")
frames = {
    "plain": rows,
    "union": rows.where("id < 100").union(rows.where("id >= 100")),
    "shuffled": rows.repartition(5),
    "cached": rows.repartition(7).cache(),
}
result = {}
for name, df in frames.items():
    model = LinearRegression(featuresCols=["a"], num_workers=2).fit(df)
    report = model.fit_report
    numbers = [model.coefficients[0], model.intercept, sum(report.rows_per_rank), report.ranks]
    result[name] = {"route": report.route, "numbers": numbers}
Path("result.json").write_text(json.dumps(result))
