import functools

import pytest
from sklearn import datasets

from tests.support.frames import frame


@pytest.fixture(scope="package")
def real_data(spark):
    """A public data set that scikit-learn ships, by name, in 4 partitions and with weights."""

    @functools.cache
    def load(name):
        options = {"scaled": False} if name == "diabetes" else {}
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True, **options)
        weights = [0.5 + row % 4 for row in range(len(x))]
        sizes = [len(x) // 4] * 3 + [len(x)]
        return frame(spark, x, y, weights, sizes).cache()

    yield load
    spark.catalog.clearCache()
