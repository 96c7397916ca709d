"""Fits and scores arrays, with nothing configured and no pandas."""

import sys

sys.modules["pandas"] = None

from pyspark.sql import SparkSession  # noqa: E402

from flintml.regression import LinearRegression  # noqa: E402

df = SparkSession.builder.getOrCreate().range(9).selectExpr("array(id) features", "2 * id label")
model = LinearRegression().fit(df)
assert model.fit_report.route == "jar"
assert round(model.transform(df).tail(1)[0].prediction) == 16
