import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from tests.support.frames import sample, sparse


@pytest.fixture(scope="session")
def table(spark):
    """Cached rows in five partitions, with copies, and weights of which some are 0."""
    rng = np.random.default_rng(3)
    x, kind = sample(rows=400, num_features=4, classes=3)
    x[300:] = x[:100]
    x[:, 0] += 0.5  # No row is all zeros.
    columns = {
        "label": (kind + rng.normal(size=400) > 1).astype(float),
        "kind": kind,
        "target": 100 + x @ [1, -2, 0, 0.5] + 3 * rng.normal(size=400),
        "w": rng.uniform(0.5, 2, 400) * (rng.random(400) < 0.9),
        "v": rng.uniform(0, 3, 400),
        "colour": rng.choice(["red", "green", "blue"], 400, p=[0.6, 0.3, 0.1]),
        "row": np.arange(400),
        "part": np.arange(400) * 2 // 400,
    }
    vectors = [sparse(row) if n % 100 < 20 else Vectors.dense(row) for n, row in enumerate(x)]
    rows = list(zip(vectors, *(column.tolist() for column in columns.values()), strict=True))
    frame = spark.createDataFrame(rows, ["features", *columns]).repartitionByRange(5, "row")
    frame.cache().count()
    yield frame
    frame.unpersist()
