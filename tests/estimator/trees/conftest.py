import functools

import pytest

from tests.estimator.trees.tables import KINDS, as_frame, small, table


@pytest.fixture(scope="package")
def df(spark):
    cached = as_frame(spark, *table()).cache()
    yield cached
    cached.unpersist()


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def model_pair(df, tmp_path_factory):
    """For an estimator of ours: MLlib's model of ``df`` as we load it, that model, and its path."""

    @functools.cache
    def fit(kind):
        stock = kind._stock_class(**small(kind), weightCol="w", leafCol="leaf").fit(df)
        if stock.hasParam("varianceCol"):
            stock.setVarianceCol("variance")
        path = tmp_path_factory.mktemp("stock") / "model"
        stock.save(str(path))
        return kind._model_class.load(str(path)), stock, path

    def copies(kind):
        ours, stock, path = fit(kind)
        return ours.copy(), stock.copy(), path

    return copies
