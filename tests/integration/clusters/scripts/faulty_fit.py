"""Fits KMeans before and after one rank raises, then with empty partitions and a bad row."""

import dataclasses
import json
import os
import time
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

from flintml.clustering import KMeans

FOLDER = Path.cwd()


class FaultyKMeans(KMeans):
    def _job(self, spec):
        job = super()._job(spec)

        def solve(shard, comm, settings, progress, start):
            (FOLDER / f"{os.getpid()}.worker").touch()

            def fail_on_rank_two(iteration, cost, centers):
                if comm.rank == 2:
                    time.sleep(1)  # The others go on to the next collective, and wait there.
                    raise OverflowError("planted fault")

            return job.solve(shard, comm, settings, fail_on_rank_two)

        return dataclasses.replace(job, solve=solve)


def attempt(estimator, df):
    started = time.monotonic()
    try:
        model = estimator.fit(df)
    except Exception as error:
        return {"error": repr(error), "seconds": time.monotonic() - started}
    centers = [center.tolist() for center in model.clusterCenters()]
    return {"centers": centers, "empty": model.fit_report.empty_partitions}


spark = SparkSession.builder.getOrCreate()
rows = spark.range(0, 400, 1, 4).selectExpr("id", "array(sin(id), cos(3 * id)) as features")
some_empty = rows.where("id between 100 and 199 or id >= 300")
result = {
    "first": attempt(KMeans(k=8), rows),
    "fault": attempt(FaultyKMeans(k=8), rows),
    "next": attempt(KMeans(k=8), rows),
    "some empty": attempt(KMeans(k=8), some_empty),
    "one rank": attempt(KMeans(k=8, num_workers=1), some_empty),
    "all empty": attempt(KMeans(k=8), rows.where("id % 400 > 399")),
    "bad row": attempt(KMeans(k=8), rows.selectExpr("array(if(id = 399, null, id)) as features")),
}
jvm = psutil.Process().parent()
result["processes"] = [child.pid for child in jvm.children(recursive=True)]
(FOLDER / "result.json").write_text(json.dumps(result))
