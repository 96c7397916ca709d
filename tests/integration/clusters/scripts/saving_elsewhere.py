"""Saves from a cluster whose executors work in other folders, or loads in a new application."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession

from flintml.clustering import KMeans, KMeansModel
from flintml.knn import NearestNeighbors, NearestNeighborsModel

saving = sys.argv[1] == "save"
Path("bucket").mkdir(exist_ok=True)
settings = {
    "spark.ui.enabled": "false",
    "spark.hadoop.fs.viewfs.mounttable.store.link./bucket": Path("bucket").absolute().as_uri(),
}
master = "local-cluster[1,1,1024]" if saving else "local[1]"
spark = SparkSession.builder.master(master).config(map=settings).getOrCreate()
df = spark.range(0, 20, 1, 2).selectExpr("id", "array(double(id % 2), 1d) AS features")

for root in ("relative", "viewfs://store/bucket"):
    if saving:
        KMeans(k=2).fit(df).save(f"{root}/kmeans")
        NearestNeighbors(k=1, inputCol="features", idCol="id").fit(df).save(f"{root}/neighbors")
    else:
        centers = KMeansModel.load(f"{root}/kmeans").clusterCenters()
        assert sorted(map(list, centers)) == [[0, 1], [1, 1]]
        assert NearestNeighborsModel.load(f"{root}/neighbors").kneighbors(df)[0].count() == 20
