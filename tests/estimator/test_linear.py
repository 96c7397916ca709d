"""What linear and logistic regression share: summaries, sparse coefficients and warnings."""

import numpy as np
import pytest
from pyspark.ml.functions import vector_to_array

from flintml.classification import LogisticRegression
from flintml.regression import LinearRegression
from tests.support.frames import frame, sample


@pytest.mark.parametrize(
    ("kind", "metric"), [(LinearRegression, "r2"), (LogisticRegression, "accuracy")]
)
def test_evaluate_on_vectors_and_on_arrays(spark, kind, metric):
    df = frame(spark, *sample()).cache()
    expected = getattr(kind._stock_class().fit(df).evaluate(df), metric)
    for data in (df, df.withColumn("features", vector_to_array("features"))):
        assert getattr(kind().fit(data).evaluate(data), metric) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (LogisticRegression, {}),
        pytest.param(LogisticRegression, {"family": "multinomial"}, marks=pytest.mark.slow),
        pytest.param(LinearRegression, {"solver": "l-bfgs"}, marks=pytest.mark.slow),
        (LinearRegression, {"solver": "normal"}),
    ],
)
def test_coefficients_are_sparse_where_mllibs_are(real_data, tmp_path, kind, params):
    df, params = real_data("breast_cancer"), {**params, "regParam": 0.1, "elasticNetParam": 1}
    model, stock = (
        kind(**params).fit(df),
        kind._stock_class(**params, maxIter=30).fit(df.coalesce(1)),
    )
    member = "coefficientMatrix" if "family" in params else "coefficients"
    model.write().overwrite().save(str(tmp_path))
    ours = getattr(model, member)
    assert type(ours) is type(getattr(stock, member))
    for copy in (model.cpu(), type(model).load(str(tmp_path)), type(stock).load(str(tmp_path))):
        np.testing.assert_array_equal(getattr(copy, member).toArray(), ours.toArray())


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LinearRegression(loss="huber")], ids=["logistic", "huber"]
)
def test_a_fit_that_stops_short_warns(spark, estimator, recwarn):
    df = frame(spark, *sample())
    assert estimator.fit(df).fit_report.converged
    assert not [seen for seen in recwarn if "converge" in str(seen.message)]
    with pytest.warns(UserWarning, match="did not converge.*Raise maxIter"):
        assert not estimator.fit(df, {estimator.maxIter: 1}).fit_report.converged
