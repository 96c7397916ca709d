"""A script: UMAP on two GPUs, with a driver that cannot import umap-learn."""

import json
import sys
from pathlib import Path

from pyspark.sql import SparkSession

from flintml.umap import UMAP
from tests.support.frames import frame
from tests.umap.fitting import blobs

sys.modules["umap"] = None
x = blobs(3, 40)[0]
spark = SparkSession.builder.getOrCreate()
model = UMAP(labelCol="", num_workers=2).fit(frame(spark, x, sizes=[50, 70]))
result = {"device": model.fit_report.device, "ranks": model.fit_report.ranks}
result |= {"rows": model.rawData.tolist(), "embedding": model.embedding.tolist()}
for device in ("auto", "cpu"):
    places = model.setDevice(device).transform(frame(spark, x + 0.1)).collect()
    result[device] = [row.embedding for row in places]
result["driver has cuml"] = "cuml" in sys.modules
Path("result.json").write_text(json.dumps(result))
