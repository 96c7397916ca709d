"""With default tol and maxIter, our model is the one that MLlib reaches when pushed to the end."""

from importlib.resources import files

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.feature import PCA
from flintml.regression import LinearRegression
from tests.support.frames import frame, sample

TIGHT = {"tol": 1e-12, "maxIter": 5000}
CLOSED_FORM, ITERATIVE = 1e-6, 1e-4


def describe(value):
    return ",".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None


def slow(*values):
    """Each of MLlib's iterations is a Spark job, so CI has time for few such cases."""
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def on_each_layout(request):
    def fits(estimator, df):
        for ranks in (1, 2, 4) if request.config.getoption("--slow") else (2,):
            model = estimator.setParams(num_workers=ranks).fit(df)
            assert model.fit_report.ranks == ranks
            yield model

    return fits


def mllib(kind, df, **params):
    # One partition in the JVM's memory keeps its thousands of iterations quick.
    return kind._stock_class(**params).fit(df.coalesce(1))


def assert_close(ours, theirs, tolerance):
    assert np.linalg.norm(np.subtract(ours, theirs)) <= tolerance * np.linalg.norm(theirs)


@pytest.mark.parametrize(
    ("params", "tolerance"),
    [
        ({}, CLOSED_FORM),
        ({"fitIntercept": False, "weightCol": "w"}, CLOSED_FORM),
        ({"regParam": 5.0, "weightCol": "w"}, CLOSED_FORM),
        ({"regParam": 5.0, "standardization": False}, CLOSED_FORM),
        ({"regParam": 5.0, "fitIntercept": False}, CLOSED_FORM),
        ({"regParam": 2.0, "elasticNetParam": 1.0}, ITERATIVE),
        ({"regParam": 2.0, "elasticNetParam": 0.5, "standardization": False}, ITERATIVE),
        ({"regParam": 2.0, "elasticNetParam": 0.5, "fitIntercept": False}, ITERATIVE),
        slow(
            {"regParam": 2.0, "elasticNetParam": 0.3, "solver": "l-bfgs", "weightCol": "w"},
            ITERATIVE,
        ),
    ],
    ids=describe,
)
def test_linear_regression(real_data, on_each_layout, params, tolerance):
    df = real_data("diabetes")
    expected = mllib(LinearRegression, df, **params, **TIGHT)
    for model in on_each_layout(LinearRegression(**params), df):
        assert_close(model.coefficients, expected.coefficients, tolerance)
        assert_close(model.intercept, expected.intercept, tolerance)


@pytest.mark.parametrize(
    ("data", "params"),
    [
        ("breast_cancer", {"regParam": 0.01}),
        slow("breast_cancer", {"regParam": 0.02, "elasticNetParam": 0.5, "weightCol": "w"}),
        slow("breast_cancer", {"regParam": 0.1, "fitIntercept": False}),
        slow("breast_cancer", {"regParam": 0.05, "family": "multinomial"}),
        ("iris", {"regParam": 0.05, "standardization": False}),
        slow("iris", {"regParam": 0.3, "elasticNetParam": 0.1, "fitIntercept": False}),
        slow("wine", {"regParam": 0.05, "elasticNetParam": 0.7, "weightCol": "w"}),
        slow("digits", {"regParam": 0.05}),
    ],
    ids=describe,
)
def test_logistic_regression(real_data, on_each_layout, data, params):
    df = real_data(data)
    expected = mllib(LogisticRegression, df, **params, **TIGHT)
    for model in on_each_layout(LogisticRegression(**params), df):
        assert_close(
            model.coefficientMatrix.toArray(), expected.coefficientMatrix.toArray(), ITERATIVE
        )
        assert_close(model.interceptVector.toArray(), expected.interceptVector.toArray(), ITERATIVE)


def test_huber_on_a_few_rows(spark):
    x, noise = np.split(np.random.default_rng(0).normal(size=(80, 3)), [2], axis=1)
    y = x @ [1, -2] + 3 + noise[:, 0] + 20 * (np.arange(80) % 10 == 0)
    df = frame(spark, x, y, sizes=[30, 50])
    expected = mllib(LinearRegression, df, loss="huber", tol=1e-10)
    model = LinearRegression(loss="huber", num_workers=2).fit(df)
    assert model.fit_report.objective == pytest.approx(expected.summary.objectiveHistory[-1])
    assert_close(*([*m.coefficients, m.intercept, m.scale] for m in (model, expected)), ITERATIVE)


@pytest.mark.slow
@pytest.mark.parametrize("params", [{}, {"regParam": 0.001, "epsilon": 2.0, "weightCol": "w"}])
def test_huber(real_data, on_each_layout, params):
    df = real_data("diabetes")
    expected = mllib(LinearRegression, df, loss="huber", **params, **TIGHT)
    for model in on_each_layout(LinearRegression(loss="huber", **params), df):
        assert model.fit_report.objective == pytest.approx(expected.summary.objectiveHistory[-1])
        # MLlib stops short of this optimum, whatever its tol.
        assert_close(*([*m.coefficients, m.intercept, m.scale] for m in (model, expected)), 1e-2)


@pytest.mark.parametrize("data", ["digits", "breast_cancer"])
def test_pca(real_data, on_each_layout, data):
    df, params = real_data(data), {"k": 5, "inputCol": "features"}
    expected = mllib(PCA, df, **params)
    for model in on_each_layout(PCA(**params), df):
        for ours, theirs in zip(model.pc.toArray().T, expected.pc.toArray().T, strict=True):
            assert_close(ours * np.sign(ours @ theirs), theirs, CLOSED_FORM)
        assert_close(model.explainedVariance, expected.explainedVariance, CLOSED_FORM)


def test_pca_where_mllibs_own_svd_can_be_wrong(spark):
    path = files("pyspark") / "data/mllib/sample_libsvm_data.txt"
    x = load_svmlight_file(str(path))[0].toarray()
    model = PCA(k=5, inputCol="features").fit(frame(spark, x, np.zeros(len(x))))
    _, singular, rows = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    assert_close(np.abs(rows[:5] @ model.pc.toArray()), np.eye(5), CLOSED_FORM)
    assert_close(model.explainedVariance, singular[:5] ** 2 / np.sum(singular**2), CLOSED_FORM)


def test_kmeans_cost_on_separate_clusters(spark):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 3)) + 20 * np.eye(4, 3)[np.arange(120) % 4]
    df = frame(spark, x, sizes=[50, 70])
    expected = mllib(KMeans, df, k=4, seed=1).summary.trainingCost
    assert KMeans(k=4, seed=1).fit(df).summary.trainingCost == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["k-means||", "random"])
def test_kmeans_cost_over_seeds(real_data, mode):
    df = real_data("digits")
    x = np.array([row.features for row in df.collect()])

    def mean_cost(kind):
        models = (kind(k=10, initMode=mode, seed=seed).fit(df) for seed in range(8))
        centers = np.array([model.clusterCenters() for model in models])
        return np.mean(
            [np.square(x[:, None] - own).sum(axis=2).min(axis=1).sum() for own in centers]
        )

    # Random starts are the same method on both sides, so only luck separates them.
    allowance = 1.01 if mode == "random" else 1.0
    assert mean_cost(KMeans) <= allowance * mean_cost(KMeans._stock_class)


def awkward(shape):
    x, y = sample(rows=30, num_features=3)
    if shape == "one feature":
        return x[:, :1], y
    if shape == "duplicate columns":
        return np.c_[x, x[:, 0]], y
    return sample(rows=6, num_features=15)


@pytest.mark.parametrize(
    "shape", [slow("one feature"), "duplicate columns", slow("more features than rows")]
)
def test_awkward_shapes(spark, shape):
    x, y = awkward(shape)
    df = frame(spark, x, y, sizes=[4, 26]).cache()
    for kind in (LinearRegression, LogisticRegression):
        expected = mllib(kind, df, regParam=0.1, **TIGHT)
        assert_close(kind(regParam=0.1).fit(df).coefficients, expected.coefficients, ITERATIVE)

    # Without a penalty the optimum need not be unique, but its predictions are.
    plain = LinearRegression().fit(df), mllib(LinearRegression, df, **TIGHT)
    assert_close(
        *(x @ model.coefficients.toArray() + model.intercept for model in plain), ITERATIVE
    )

    ours, theirs = (kind(k=1, inputCol="features").fit(df) for kind in (PCA, PCA._stock_class))
    assert_close(np.abs(ours.pc.toArray()), np.abs(theirs.pc.toArray()), CLOSED_FORM)

    centers = np.array(KMeans(k=2).fit(df).clusterCenters())
    nearest = np.square(x[:, None] - centers).sum(axis=2).argmin(axis=1)
    assert_close(centers, [x[nearest == c].mean(axis=0) for c in range(2)], CLOSED_FORM)


def test_one_row(spark):
    df = frame(spark, np.array([[1.0, 2.0]]), [1.0])
    for kind in (LinearRegression, LogisticRegression):
        ours, theirs = kind().fit(df), mllib(kind, df)
        assert (ours.coefficients, ours.intercept) == (theirs.coefficients, theirs.intercept)
    np.testing.assert_array_equal(KMeans().fit(df).clusterCenters(), [[1, 2]])
    with pytest.raises(ValueError, match="at least 2 rows"):
        PCA(k=1, inputCol="features").fit(df)
