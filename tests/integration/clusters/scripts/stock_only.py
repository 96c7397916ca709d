"""Loads each saved model and pipeline where flintml is not installed, and scores the rows."""

import importlib
import importlib.util
import json
from pathlib import Path

import numpy as np
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession

assert importlib.util.find_spec("flintml") is None

df = SparkSession.builder.getOrCreate().read.parquet("rows")
result = {}
for name, (module, output) in json.loads(Path("models.json").read_text()).items():
    kind = getattr(importlib.import_module(module), name)
    models = kind.load(f"{name}/alone"), PipelineModel.load(f"{name}/pipeline")
    result[name] = np.array(
        [[r[output] for r in m.transform(df).collect()] for m in models]
    ).tolist()
Path("result.json").write_text(json.dumps(result))
