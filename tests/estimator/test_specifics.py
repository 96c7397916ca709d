"""What holds for one estimator only."""

import functools

import numpy as np
import pytest
from pyspark.errors import IllegalArgumentException
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import DenseMatrix, DenseVector, SparseMatrix, SparseVector, Vectors
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from flintml.classification import LogisticRegression, LogisticRegressionModel
from flintml.clustering import KMeans
from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.feature import PCA, StandardScaler
from flintml.predictors.linear import LogisticPredictor
from flintml.regression import LinearRegression, LinearRegressionModel
from tests.support.frames import frame, sample


@pytest.fixture(scope="module")
def stock_logistic(real_data):
    estimator = LogisticRegression._stock_class(regParam=0.1, tol=1e-10)
    return functools.cache(lambda data: estimator.fit(real_data(data).coalesce(1)))


@pytest.mark.parametrize("mode", ["k-means||", "random"])
def test_kmeans_with_fewer_rows_on_a_rank_than_centers(spark, mode):
    df = frame(spark, np.random.default_rng(0).normal(size=(22, 2)), sizes=[20, 2])
    centers = KMeans(k=5, initMode=mode, num_workers=2).fit(df).clusterCenters()
    assert len(np.unique(centers, axis=0)) == 5


@pytest.mark.slow
def test_classes_count_from_zero_as_in_mllib(spark):
    x, y = sample(classes=3)
    df = frame(spark, x, np.choose(y.astype(int), [0, 2, 5]))
    kinds = LogisticRegression, LogisticRegression._stock_class
    models = [kind(regParam=0.1, tol=1e-9).fit(df) for kind in kinds]
    assert [model.numClasses for model in models] == [6, 6]
    ours, theirs = ([row.probability for row in m.transform(df).collect()] for m in models)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("label", [-1, 0.5])
def test_a_label_that_is_no_class(spark, label):
    with pytest.raises(InvalidDataError, match=f"'label' holds {label}.*StringIndexer"):
        LogisticRegression().fit(frame(spark, np.eye(3), [label, 0, 2]))


def test_label_metadata_gives_the_class_count(spark):
    metadata = {"ml_attr": {"type": "nominal", "vals": ["a", "b", "c", "d"]}}
    df = frame(spark, *sample()).withMetadata("label", metadata)
    assert LogisticRegression().fit(df).numClasses == 4


@pytest.mark.parametrize(
    ("data", "params"),
    [
        ("breast_cancer", {"threshold": 0.9}),
        ("breast_cancer", {"thresholds": [0.8, 0.1]}),
        ("iris", {"thresholds": [0.1, 0.8, 0.1]}),
    ],
)
def test_thresholds_move_predictions_as_in_mllib(real_data, stock_logistic, data, params):
    df = real_data(data)
    model = LogisticRegression(regParam=0.1, **params).fit(df)
    stock = stock_logistic(data).copy()._set(**params)
    rows = model.transform(df).collect()
    predictions = [row.prediction for row in rows]
    assert predictions == [row.prediction for row in stock.transform(df).collect()]
    assert predictions == [model.predict(row.features) for row in rows]
    assert predictions != [row.probability.argmax() for row in rows]
    np.testing.assert_allclose(model.predictRaw(rows[0].features), rows[0].rawPrediction)
    np.testing.assert_allclose(model.predictProbability(rows[0].features), rows[0].probability)


def test_a_multinomial_model_has_no_single_intercept(real_data):
    with pytest.raises(FlintError, match="interceptVector"):
        _ = LogisticRegression(maxIter=2).fit(real_data("iris")).intercept


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (KMeans, "k", 1),
        (KMeans, "initMode", "best"),
        (KMeans, "distanceMeasure", "manhattan"),
        (KMeans, "tol", -1.0),
        (LinearRegression, "loss", "hinge"),
        (LinearRegression, "epsilon", 1.0),
        (LinearRegression, "regParam", float("nan")),
        (LinearRegression, "elasticNetParam", 1.5),
        (LogisticRegression, "lowerBoundsOnCoefficients", DenseMatrix(1, 4, [0, 0, 0, 0])),
        (LogisticRegression, "family", "poisson"),
        (LogisticRegression, "thresholds", [0.5, 0.5]),
    ],
)
def test_a_param_that_cannot_be_honoured_is_refused(real_data, kind, name, value):
    with pytest.raises(InvalidParamError, match=name):
        kind(**{name: value}).fit(real_data("iris"))


@pytest.mark.parametrize(
    ("kind", "params", "message"),
    [
        (LinearRegression, {"loss": "huber", "solver": "normal"}, "solver cannot"),
        (LinearRegression, {"loss": "huber", "elasticNetParam": 0.1}, "elasticNetParam must be 0"),
        (
            LogisticRegression,
            {"upperBoundsOnIntercepts": DenseVector([1, 1, 1]), "elasticNetParam": 0.1},
            "elasticNetParam must be 0",
        ),
        (
            LogisticRegression,
            {"upperBoundsOnIntercepts": DenseVector([1, 1, 1]), "fitIntercept": False},
            "upperBoundsOnIntercepts must be unset",
        ),
    ],
)
def test_params_that_exclude_each_other_are_refused_as_in_mllib(real_data, kind, params, message):
    with pytest.raises(InvalidParamError, match=message):
        kind(**params).fit(real_data("iris"))
    with pytest.raises(IllegalArgumentException):
        kind._stock_class(**params).fit(real_data("iris"))


def test_epsilon_without_huber_warns(real_data):
    with pytest.warns(UserWarning, match="epsilon has no effect"):
        LinearRegression(epsilon=2).fit(real_data("iris"))


def test_hubers_scale_survives_copies_and_files(real_data, tmp_path):
    model = LinearRegression(loss="huber", epsilon=2).fit(real_data("diabetes"))
    assert 30 < model.scale < 60
    model.write().overwrite().save(str(tmp_path))
    readers = LinearRegressionModel, LinearRegressionModel._stock_class
    for copy in (model.copy(), model.cpu(), *(kind.load(str(tmp_path)) for kind in readers)):
        assert (copy.scale, copy.getLoss(), copy.getEpsilon()) == (model.scale, "huber", 2)


def test_bounds_hold_and_survive_files(real_data, tmp_path):
    bounds = {
        "lowerBoundsOnCoefficients": SparseMatrix(3, 4, [0, 0, 0, 1, 1], [0], [-np.inf]),
        "upperBoundsOnIntercepts": DenseVector([np.inf, -50, 3]),
        "lowerBoundsOnIntercepts": DenseVector([1, -np.inf, 2]),
    }
    df = real_data("iris")
    model = LogisticRegression(regParam=0.1, **bounds).fit(df)
    assert np.argwhere(model.coefficientMatrix.toArray() < 0).tolist() == [[0, 2]]
    assert model.interceptVector[1] == -50
    model.write().overwrite().save(str(tmp_path))
    loaded = type(model).load(str(tmp_path))
    for name, given in bounds.items():
        np.testing.assert_array_equal(loaded.getOrDefault(name).toArray(), given.toArray())
    assert loaded.transform(df).first() == model.transform(df).first()


def test_a_million_hashed_features(spark):
    x, y = sample()
    num_features, columns = 1 << 20, np.array([3, 70_000, 500_000, (1 << 20) - 1])
    wide = frame(spark, x, y, vectors=[lambda row: SparseVector(num_features, columns, row)])
    model, expected = (
        LogisticRegression(regParam=0.1).fit(df) for df in (wide, frame(spark, x, y))
    )
    assert model.coefficients.indices.tolist() == columns.tolist()
    np.testing.assert_allclose(model.coefficients.values, expected.coefficients, rtol=1e-4)


def test_a_param_that_only_tunes_mllib_warns(real_data):
    with pytest.warns(UserWarning, match="aggregationDepth has no effect") as caught:
        LinearRegression(aggregationDepth=4).fit(real_data("iris"))
    assert __file__ in [warning.filename for warning in caught]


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


def test_pca_needs_a_k_that_fits(real_data):
    with pytest.raises(InvalidParamError, match="set k"):
        PCA(inputCol="features").fit(real_data("iris"))
    with pytest.raises(InvalidDataError, match="k=5 is more than the 4 feature"):
        PCA(k=5, inputCol="features").fit(real_data("iris"))


@pytest.mark.slow
@pytest.mark.parametrize("compared", [False, True])
def test_the_stock_cross_validator_scores_us_as_it_does_mllib(real_data, tmp_path, compared):
    def validate(pca, logistic):
        last = logistic(featuresCol="projected", tol=1e-9)
        stages = [
            StandardScaler(inputCol="features", outputCol="scaled"),
            pca(k=3, inputCol="scaled", outputCol="projected"),
            last,
        ]
        return CrossValidator(
            estimator=Pipeline(stages=stages),
            estimatorParamMaps=ParamGridBuilder().addGrid(last.regParam, [3.0, 0.03]).build(),
            evaluator=MulticlassClassificationEvaluator(metricName="logLoss"),
            numFolds=2,
            parallelism=2,
            seed=1,
        ).fit(real_data("wine"))

    ours = validate(PCA, LogisticRegression)
    if compared:
        stock = validate(PCA._stock_class, LogisticRegression._stock_class)
        np.testing.assert_allclose(ours.avgMetrics, stock.avgMetrics, rtol=1e-4)
    assert ours.bestModel.stages[-1].getRegParam() == 0.03

    ours.write().overwrite().save(str(tmp_path))
    loaded = CrossValidatorModel.load(str(tmp_path))
    assert type(loaded.getEstimator().getStages()[-1]) is LogisticRegression
    assert loaded.transform(real_data("wine")).first() == ours.transform(real_data("wine")).first()


def test_two_infinite_margins_give_one_certain_class():
    model = LogisticRegressionModel(
        LogisticPredictor(np.zeros((3, 1)), np.array([0, np.inf, np.inf]), 3, True)
    )
    assert model.predictProbability(Vectors.dense(1)).tolist() == [0, 1, 0]
    assert model.predict(Vectors.dense(1)) == 1


def test_thresholds_that_disagree_are_refused_where_they_are_set():
    with pytest.raises(ValueError, match="inconsistent values"):
        LogisticRegression(threshold=0.42, thresholds=[0.5, 0.5])
    with pytest.raises(ValueError, match="inconsistent values"):
        LogisticRegression(threshold=0.42).setParams(thresholds=[0.5, 0.5])


@pytest.mark.parametrize(
    "estimator", [LogisticRegression(), LinearRegression(loss="huber")], ids=["logistic", "huber"]
)
def test_a_fit_that_stops_short_warns(spark, estimator, recwarn):
    df = frame(spark, *sample())
    assert estimator.fit(df).fit_report.converged
    assert not [seen for seen in recwarn if "converge" in str(seen.message)]
    with pytest.warns(UserWarning, match="did not converge.*Raise maxIter"):
        assert not estimator.fit(df, {estimator.maxIter: 1}).fit_report.converged
