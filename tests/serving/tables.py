"""A table with a column of each common type, in pandas and in Spark."""

import numpy as np
import pandas as pd

SCHEMA = "city string, code long, x double, n int, flag boolean, level double, answer string"


def table(count=80):
    """``code`` has so many values that its one-hot vectors are sparse."""
    rng, row = np.random.default_rng(0), np.arange(count)
    rows = {
        "city": np.array(["Oslo", "Zürich", "a b", "東京"])[row % 7 % 4],
        "code": row % 70 + 2**60,
        "x": rng.normal(size=count),
        "n": rng.integers(-3, 9, count).astype("int32"),
        "flag": row % 3 == 0,
        "level": row % 4 * 2.0,
    }
    return pd.DataFrame(rows).assign(answer=np.where(rows["x"] + row % 7 > 3, "yes", "no"))


def in_spark(spark, rows, schema=SCHEMA):
    lists = [[None if v is pd.NA else v for v in row] for row in rows.astype(object).to_numpy()]
    return spark.createDataFrame(spark.sparkContext.parallelize(lists, 1), schema)
