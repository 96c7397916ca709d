"""Huge labels and weights cost the ordinary rows no more than they do in MLlib."""

import numpy as np
import pytest

from flintml.regression import DecisionTreeRegressor
from tests.support.frames import frame


@pytest.mark.in_ci("region-labels")
@pytest.mark.parametrize("column", ["labels", "weights"])
@pytest.mark.parametrize("where", ["row", "region"])
def test_ordinary_rows_get_mllibs_error(spark, where, column):
    x = np.random.default_rng(0).normal(size=(3000, 4))
    y, w = (x[:, 0] > 0) + 2.0 * (x[:, 1] > 0), np.ones(3000)
    huge = np.arange(3000) == 0 if where == "row" else x[:, 2] > -0.2
    (y if column == "labels" else w)[huge] = 9.2e18
    df, errors = frame(spark, x, y, w), []
    for kind in (DecisionTreeRegressor, DecisionTreeRegressor._stock_class):
        scored = kind(weightCol="w", maxDepth=8).fit(df).transform(df)
        found = np.array(scored.select("prediction").collect())[:, 0]
        errors.append(np.quantile(np.abs(found - y)[~huge], [0.5, 0.75]))
    assert (errors[0] <= errors[1] + 1e-9).all(), errors
