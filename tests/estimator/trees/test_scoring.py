"""A model that MLlib fitted answers through our classes as it does through its own."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from flintml.classification import GBTClassifier, RandomForestClassifier
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.regression import DecisionTreeRegressor, GBTRegressor, RandomForestRegressor
from flintml.spark.classic import jar, tree_scorer
from tests.estimator.trees.tables import CLASSIFIERS, as_frame, table
from tests.support.gpus import count, give_gpus

gpu_log = pytest.fixture(give_gpus, name="gpu_log")


@pytest.fixture(scope="module")
def awkward(spark):
    """Rows with NaN, infinities, values that are no category, and values on a threshold."""
    x, columns = table(rows=300, seed=1)
    rng = np.random.default_rng(2)
    odd = rng.random(x.shape) < 0.25
    x[odd] = rng.choice([np.nan, np.inf, -np.inf, -1, -0.0, 0.5, 1.5, -2.5, 4, 9, 1e30], odd.sum())
    cached = as_frame(spark, x, columns, parts=2).cache()
    yield cached
    cached.unpersist()


def numbers(scored, df):
    added = scored.select(scored.columns[len(df.columns) :])
    return np.array([np.hstack(row) for row in added.collect()])


def assert_same_scores(ours, stock, df):
    found, wanted = ours.transform(df), stock.transform(df)
    if df.sparkSession.version < "4" and isinstance(ours, GBTRegressor._model_class):
        wanted = wanted.withMetadata("prediction", {"ml_attr": {}})  # 3.5 gives it the features'.
    assert found.schema == wanted.schema
    np.testing.assert_allclose(numbers(found, df), numbers(wanted, df), 1e-13, 1e-14)


def plan(df):
    return df._jdf.queryExecution().executedPlan().toString()


def test_transform(model_pair, kind, awkward, route):
    ours, stock, _ = model_pair(kind)
    assert_same_scores(ours, stock, awkward)
    scorings = plan(ours.setLeafCol("").transform(awkward)).count("score_trees(")
    assert scorings == (route == "jar")  # once, for all columns


def test_transform_on_gpus(model_pair, kind, awkward, gpu_log):
    ours, stock, _ = model_pair(kind)
    assert "flintml_score" not in plan(ours.transform(awkward))  # It is too small to pay.
    assert_same_scores(ours.setDevice("cuda"), stock, awkward)
    assert count(gpu_log, "launch") > 0


def test_leaves_beside_gpu_scores_without_the_jar(model_pair, awkward, gpu_log, without_jar):
    ours, stock, _ = model_pair(RandomForestClassifier)
    assert_same_scores(ours.setDevice("cuda"), stock, awkward)
    assert count(gpu_log, "launch") > 0


def test_one_row_at_a_time(model_pair, kind, awkward):
    ours, stock, _ = model_pair(kind)
    methods = {"prediction": "predict", "leaf": "predictLeaf"}
    if kind in CLASSIFIERS:
        methods |= {"rawPrediction": "predictRaw", "probability": "predictProbability"}
    rows = stock.transform(awkward).collect()
    for column, method in methods.items():
        found = [getattr(ours, method)(row.features) for row in rows]
        assert type(found[0]) is type(getattr(stock, method)(rows[0].features))
        np.testing.assert_allclose(found, [row[column] for row in rows], 1e-13, 1e-14)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_thresholds(model_pair, kind, awkward):
    ours, stock, _ = model_pair(kind)
    rows = [row.features for row in awkward.collect()]
    before = list(map(ours.predict, rows))
    for thresholds in ([0.1, 0.7, 0.2], [0.5, 0.0, 0.5]):
        for model in (ours, stock):
            model.setThresholds(thresholds[: ours.numClasses])
        assert_same_scores(ours, stock, awkward)
        after = [row.prediction for row in stock.transform(awkward).collect()]
        assert list(map(ours.predict, rows)) == after != before
    for thresholds, complaint in (([1] * 4, "4 value"), ([0] * ours.numClasses, "at most one 0")):
        with pytest.raises(InvalidParamError, match=complaint):
            ours.setThresholds(thresholds).transform(awkward)


def test_every_member_is_mllibs(model_pair, kind):
    ours, stock, _ = model_pair(kind)
    assert {name for name in dir(stock) if name[0] != "_"} <= set(dir(ours))
    sizes = ["numNodes", "depth", "numClasses", "numFeatures"]
    sizes += ["totalNumNodes", "getNumTrees", "treeWeights"]
    pairs = [(ours, stock), *zip(*(getattr(m, "trees", []) for m in (ours, stock)), strict=True)]
    for found, wanted in pairs:
        assert type(found).__name__ == type(wanted).__name__
        for name in filter(lambda name, wanted=wanted: hasattr(type(wanted), name), sizes):
            assert getattr(found, name) == getattr(wanted, name)
        text = found.toDebugString
        assert text == wanted.toDebugString.replace(wanted.uid, found.uid)
        assert repr(found) == text.splitlines()[0].replace(" = ", "=")
        importances = found.featureImportances, wanted.featureImportances
        np.testing.assert_array_equal(*(vector.indices for vector in importances))
        np.testing.assert_allclose(*(vector.values for vector in importances), 1e-13)


def test_the_stock_form_predicts_without_a_transform(model_pair, df):
    ours, stock, _ = model_pair(RandomForestRegressor)
    row = df.first().features
    assert ours.cpu().predict(row) == stock.predict(row)


def test_a_member_scores_alone(model_pair, awkward):
    ours, stock, _ = model_pair(GBTClassifier)
    assert_same_scores(ours.trees[1], stock.trees[1].setLeafCol("leaf"), awkward)


def test_evaluating(model_pair, df):
    for kind, arguments in ((GBTClassifier, []), (GBTRegressor, ["absolute"])):
        ours, stock, _ = model_pair(kind)
        wanted = list(stock.evaluateEachIteration(df, *arguments))
        assert ours.evaluateEachIteration(df, *arguments) == wanted
    with pytest.raises(InvalidParamError, match="loss must be"):
        ours.evaluateEachIteration(df, "huber")
    ours, stock, _ = model_pair(RandomForestClassifier)
    assert ours.evaluate(df).accuracy == stock.evaluate(df).accuracy


def test_an_empty_name_drops_its_column(model_pair, df):
    ours, stock, _ = model_pair(RandomForestClassifier)
    for model in (ours, stock):
        model.setRawPredictionCol("").setPredictionCol("a b").setLeafCol("")
    assert ours.transform(df).schema == stock.transform(df).schema
    with pytest.raises(InvalidDataError, match=r"'a b' already exists.* set leafCol"):
        ours.setLeafCol("a b").transform(df)


@pytest.mark.parametrize(
    ("vector", "complaint"),
    [(None, "'features' holds a null"), (Vectors.dense(1, 2), "takes 6 features, but a row has 2")],
)
def test_a_bad_row(spark, model_pair, df, vector, complaint):
    rows = spark.createDataFrame([(vector,)], df.select("features").schema)
    with pytest.raises(Exception, match=complaint):
        model_pair(DecisionTreeRegressor)[0].transform(rows).collect()


def test_flattened_trees_are_sent_once_and_in_pieces(model_pair, df, monkeypatch):
    _, stock, path = model_pair(RandomForestRegressor)
    ours = RandomForestRegressor._model_class.load(str(path))
    monkeypatch.setattr(tree_scorer, "_WORDS_PER_CALL", 7)
    assert jar.why_unavailable(df.sparkSession) is None
    ours.transform(df)
    monkeypatch.delattr(tree_scorer, "flatten_trees")
    assert_same_scores(ours.copy(), stock, df)
