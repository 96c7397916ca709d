"""Fits under dynamic allocation and eager speculation, from no executor to the three there are."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyspark.sql import SparkSession

from flintml.regression import LinearRegression
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, planted

spark = SparkSession.builder.getOrCreate()
rows = fits.rows(spark, partitions=1)
result = {"from zero": fits.summary(fits.kmeans().fit(rows))}

wide = spark.range(0, 60_000, 1, 6).selectExpr(
    "array_repeat(sin(id), 200) as features", "3 * sin(id) + 1 as label"
)
spark.conf.set("spark.flintml.arrivalTimeout", "120s")
model = LinearRegression().fit(wide)
result["large"] = {**fits.summary(model), "numbers": [sum(model.coefficients), model.intercept]}

with ThreadPoolExecutor(2) as pool:
    models = pool.map(lambda _: fits.kmeans(num_workers=2).fit(rows), range(2))
    result["thread 1"], result["thread 2"] = map(fits.summary, models)

# Rank 0 is empty and ends at once, so Spark starts a second copy of the straggler.
second_half = fits.rows(spark, partitions=2, first=-3000).where("sign(id) >= 0")
with planted(
    "slow", Fault("dawdle", 1, "iteration 2"), Fault("delay", 1, "start", times=9)
) as plan:
    result["speculation"] = fits.summary(fits.kmeans(num_workers=2).fit(second_half))
result["speculation"]["copies"] = len(plan.victims()) - 1

with planted("late", Fault("dawdle", 1, "leave"), Fault("delay", 1, "start", times=9)) as plan:
    result["search"] = fits.exact(num_workers=2).fit(rows).tolist()
result["search copies"] = len(plan.victims()) - 1

with planted("faults", Fault("kill", 1, "iteration 3")):
    result["worker killed"] = fits.summary(fits.kmeans(num_workers=2).fit(rows))

spark.conf.set("spark.flintml.arrivalTimeout", "10s")
result["too many"] = fits.summary(fits.kmeans(num_workers=5).fit(rows))

try:
    fits.kmeans().fit(rows.where("assert_true(id < 2999, 'bad row') is null"))
except Exception as error:
    result["upstream error"] = str(error)
Path("result.json").write_text(json.dumps(result))
