"""Fits with the driver and the executors on ::1."""

import json
from pathlib import Path

from pyspark.sql import SparkSession

from tests.integration.faults import fits
from tests.support.jobs import run

spark = SparkSession.builder.getOrCreate()
rows = fits.rows(spark)
result = fits.summary(fits.kmeans().fit(rows))
result["hosts"], _ = run(rows, lambda shard, comm: [host for host, _ in comm._mesh._addresses])
Path("result.json").write_text(json.dumps(result))
