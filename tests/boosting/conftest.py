import numpy as np
import pandas as pd
import pytest

from flintml.boosting import BoostedTreesClassifier, BoostedTreesRegressor
from tests.boosting.tables import COLUMNS, SCHEMA
from tests.solvers.boosted.fitting import labels_for, table


@pytest.fixture(scope="package")
def rows():
    """A table with nulls, strings and booleans, and three kinds of label."""
    x, values = table(rows=1200)
    city = [None if np.isnan(code) else f"städt {code % 12:.0f}" for code in x[:, 4]]
    columns = {"a": x[:, 0], "kind": x[:, 1], "city": city, "big": x[:, 2] > 0, "d": x[:, 3]}
    labels = {"label": labels_for("binary:logistic", values), "value": values}
    labels["grade"] = labels_for("multi:softprob", values)
    return pd.DataFrame({"id": range(len(x)), **columns, **labels})


@pytest.fixture(scope="package")
def df(spark, rows):
    cells = rows.astype(object).where(rows.notna(), None)
    cached = spark.createDataFrame(list(cells.itertuples(index=False, name=None)), SCHEMA).cache()
    yield cached
    cached.unpersist()


@pytest.fixture(scope="package")
def models(df):
    shared = {"features_col": COLUMNS, "n_estimators": 8, "max_depth": 4, "num_workers": 2}
    return {
        "binary": BoostedTreesClassifier(**shared).fit(df),
        "multiclass": BoostedTreesClassifier(**shared, label_col="grade").fit(df),
        "regression": BoostedTreesRegressor(**shared, label_col="value").fit(df),
    }


@pytest.fixture(params=["binary", "multiclass", "regression"])
def model(request, models):
    return models[request.param].copy()
