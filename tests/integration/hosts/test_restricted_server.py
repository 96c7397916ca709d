"""A Connect server that refuses to cache or to tell its settings, as serverless ones may."""

import numpy as np
import pytest
from pyspark.errors import AnalysisException

from flintml.errors import FlintError
from flintml.spark.backend import is_connect
from flintml.spark.runtime import results
from tests.integration.faults import fits


def refuse(*_):
    raise AnalysisException("[NOT_SUPPORTED_WITH_SERVERLESS]")


def test_fits_and_transforms_go_on(spark, monkeypatch):
    if not is_connect(df := fits.rows(spark)):
        pytest.skip("not run: it needs --connect")
    expected = fits.kmeans().fit(df)
    clusters = expected.transform(df).select("prediction").collect()
    monkeypatch.setattr(type(spark.catalog), "cacheTable", refuse)
    get = type(spark.conf).get
    monkeypatch.setattr(
        type(spark.conf),
        "get",  # pyspark itself cannot do without its own.
        lambda conf, key, *default: get(conf, key, *default) if ".pyspark." in key else refuse(),
    )
    monkeypatch.setattr(type(spark.conf), "getAll", property(refuse))
    monkeypatch.setattr(results, "_PIECE_BYTES", 500)

    for ranks in (1, 3):
        model = fits.kmeans(num_workers=ranks).fit(df)
        assert model.fit_report.ranks == ranks
        fits.assert_same(model, expected)
    np.testing.assert_array_equal(model.transform(df).select("prediction").collect(), clusters)
    with pytest.raises(FlintError, match="refuses to cache"):
        fits.exact().fit(df)
