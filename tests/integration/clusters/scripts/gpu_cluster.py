"""Fits on executors that have GPUs, of which tasks ask for a fraction."""

import json
from pathlib import Path
from unittest import mock

from pyspark.sql import SparkSession

from flintml.spark.classic.cluster import Cluster
from flintml.spark.resources import devices
from flintml.spark.resources.gpu_placement import GpuPlacement
from tests.integration.clusters.watching import crowded, watch
from tests.integration.faults import fits

spark = SparkSession.builder.getOrCreate()
sc = spark.sparkContext
rows = fits.rows(spark, partitions=4)


def fit(df=rows, **params):
    return watch(lambda: fits.kmeans(**params).setMaxIter(2).fit(df))


def last_stages_share_of_a_gpu():
    context = sc._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    job = sc.statusTracker().getJobInfo(max(sc.statusTracker().getJobIdsForGroup()))
    number = context.statusStore().lastStageAttempt(max(job.stageIds)).resourceProfileId()
    profile = context.resourceProfileManager().resourceProfileFromId(number)
    return profile.taskResourcesJMap()["gpu"].amount()


slow, crowd = crowded(rows, 4)
result = {"slow upstream": fit(slow, num_workers=2), "crowd": crowd()}
result["three workers"] = fit(num_workers=3)
result["stage asks for"] = {"cuda": last_stages_share_of_a_gpu()}
result["cpu"] = fit(device="cpu")
result["stage asks for"]["cpu"] = last_stages_share_of_a_gpu()
result["profiles"] = sc._jsc.sc().statusStore().resourceProfileInfo().size()

if Cluster(sc, 60).dynamic:
    sc.environment["STANDIN_GPUS"] = "0"
    result["remembered"] = devices.choose_device(spark, "auto").name
    devices._found.clear()
    result["unusable"] = vars(devices.choose_device(spark, "auto"))
    del sc.environment["STANDIN_GPUS"]
    result["repaired"] = devices.choose_device(spark, "cuda").name
else:
    spark.conf.set("spark.flintml.rendezvous", "allGather")
    result["allGather"] = fit()
    spark.conf.unset("spark.flintml.rendezvous")

    devices._found.clear()
    with mock.patch.object(Cluster, "allows_profiles", return_value=False):
        result["no profiles"] = fit(rows.repartition(2), num_workers=2)

    devices._found[sc] = devices.DeviceChoice(
        "cuda", "", GpuPlacement(2, enforced=False, owns_visible=False)
    )
    spark.conf.set("spark.flintml.maxAttempts", "1")
    result["crammed"] = fit(num_workers=3)
Path("result.json").write_text(json.dumps(result))
