"""One fit on two ranks under dynamic allocation, in an application that starts with no executor."""

import json
from pathlib import Path

from pyspark.sql import SparkSession

from flintml.spark.classic.cluster import Cluster
from tests.integration.faults import fits

spark = SparkSession.builder.getOrCreate()
result = fits.summary(fits.kmeans(num_workers=2).fit(fits.rows(spark, partitions=2)))
result["dynamic"] = Cluster(spark.sparkContext, 60).dynamic
Path("result.json").write_text(json.dumps(result))
