"""Fits on two executors that are processes of their own, and then loses them."""

import json
import warnings
from pathlib import Path
from unittest import mock

from pyspark.sql import SparkSession

from flintml.classification import RandomForestClassificationModel
from flintml.cli.doctor import diagnose
from flintml.clustering import DBSCAN
from flintml.knn import ApproximateNearestNeighbors
from flintml.spark.runtime import planning
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, planted
from tests.support.frames import SCHEMA, as_rows, sample

SAVED = Path(__file__).parents[3] / "saved"

spark = SparkSession.builder.getOrCreate()
rows = fits.rows(spark, partitions=6)
result = {}


def record(name, df=rows, **params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result[name] = fits.summary(fits.kmeans(**params).fit(df))
    result[name]["warnings"] = "".join(str(warning.message) for warning in caught)


forest = RandomForestClassificationModel.load(str(SAVED / "v1/RandomForestClassifier/model"))
vectors = spark.createDataFrame(as_rows(*sample()), SCHEMA)
result["forest"] = [
    [list(row.probability) for row in model.transform(vectors).collect()]
    for model in (forest, forest.cpu())
]
record("plain")
result["diagnosis"] = str(diagnose(spark))
record("union", rows.where("id < 100").union(rows.where("id >= 100")))
record("shuffled", rows.repartition(5), num_workers=2)
record("cached", rows.repartition(7).cache(), num_workers=2)
record("three workers", num_workers=3)
spark.conf.set("spark.flintml.rendezvous", "allGather")
spark.conf.set("spark.flintml.checkpointDir", str(Path("checkpoints").absolute()))
record("allGather")
spark.conf.unset("spark.flintml.rendezvous")

with planted("faults", Fault("kill executor", 1, "iteration 3")):
    record("executor killed")

fits.wait_for_slots(spark, 2)
indexed = ApproximateNearestNeighbors().fit(rows)  # One executor holds half of its ids and indexes.
queries = rows.where("id % 100 = 0")
early = indexed.kneighbors(queries)[2]
labelled = DBSCAN(eps=0.08).fit(rows).transform(rows)
with planted("more faults", Fault("kill executor", 1, "solve")) as faults:
    result["dbscan"] = fits.dbscan(num_workers=2).fit(rows).tolist()
result["dbscan victims"] = len(faults.victims())
found = [early.collect(), indexed.kneighbors(queries)[2].collect()]
result["labels read late"] = sorted(labelled.select("id", "prediction").collect())
result["nearest before and after"] = [[row.indices[0] for row in table] for table in found]

context = spark.sparkContext._jsc.sc()
choose_ranks, chosen = planning.choose_ranks, []


def choose_and_lose_an_executor(*arguments):
    chosen.append(choose_ranks(*arguments))
    if len(chosen) == 1:
        assert context.killExecutor(context.getExecutorIds().head())
        fits.wait_for_slots(spark, 1)
    return chosen[-1]


fits.wait_for_slots(spark, 2)
with mock.patch.object(planning, "choose_ranks", choose_and_lose_an_executor):
    record("executor left")
result["executor left"]["chosen"] = chosen
Path("result.json").write_text(json.dumps(result))
