"""MLlib's trees have SHAP values, and importances by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import PipelineModel

import flintml
from flintml.classification import DecisionTreeClassifier, RandomForestClassifier
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.regression import DecisionTreeRegressor
from tests.support.catalog import ENTRIES, SAVED
from tests.support.frames import frame, sample, sparse

X, Y = sample()
TREES = [entry for entry in ENTRIES if entry.takes("maxDepth")]


@pytest.mark.parametrize("entry", TREES, ids=str)
@pytest.mark.classic
def test_contributions_sum_to_the_raw_prediction_and_are_shaps(spark, entry):
    import shap

    model = entry.kind._model_class.load(str(SAVED / f"v1/{entry}/model"))
    x = X + 0.25  # shap sends a value that equals a threshold its own way.
    rows = model.setPredContribCol("why").transform(frame(spark, x)).collect()
    why = np.array([row.why for row in rows])
    raw = np.array([row.rawPrediction if why.ndim == 3 else row.prediction for row in rows])
    assert_allclose(why.sum(axis=-1), raw[:, 1:] if why.shape[1] == 1 else raw, atol=1e-12)
    if entry.kind is DecisionTreeClassifier:
        return  # shap explains its probability, which is no multiple of its raw prediction.
    by_shap = shap.TreeExplainer(model.cpu()).shap_values(x, check_additivity=False)
    if entry.kind is RandomForestClassifier:  # It takes the mean of the votes.
        by_shap = model.getNumTrees * by_shap.transpose(0, 2, 1)
    assert_allclose(why.squeeze()[..., :-1], by_shap, atol=1e-9)


def test_names_and_contributions_last_through_a_save(spark, tmp_path):
    df = spark.createDataFrame(np.c_[X, Y].tolist(), [*"abcd", "label"])
    model = RandomForestClassifier(featuresCols=list("abcd"), numTrees=1, pred_contrib_col="why")
    model = model.setLeafCol("leaf").fit(df)
    gains = model.get_feature_importances("total_gain")
    shares = [gains.get(name, 0) / sum(gains.values()) for name in "abcd"]
    assert_allclose(shares, model.featureImportances.toArray())
    assert sum(model.get_feature_importances().values()) == model.totalNumNodes // 2

    model.save(str(tmp_path / "model"))
    assert type(model).load(str(tmp_path / "model")).get_feature_importances("total_gain") == gains
    local = flintml.load_local(tmp_path / "model").transform(df.toPandas())
    assert_allclose(np.stack(local.why), [row.why for row in model.transform(df).collect()])
    with pytest.raises(InvalidDataError, match="'why' already exists"):
        model.transform(df.withColumn("why", df.a))
    with pytest.raises(InvalidParamError, match="importance_type must be among"):
        model.get_feature_importances("split")


@pytest.mark.classic
def test_a_stock_pipeline_keeps_the_column_and_so_does_scoring_without_the_jar(
    spark, tmp_path, request
):
    model = DecisionTreeRegressor._model_class.load(str(SAVED / "v1/DecisionTreeRegressor/model"))
    PipelineModel([model.setPredContribCol("why").setLeafCol("leaf")]).save(str(tmp_path / "model"))
    request.getfixturevalue("without_jar")
    scored = PipelineModel.load(str(tmp_path / "model")).transform(frame(spark, X))
    assert scored.columns[-3:] == ["prediction", "leaf", "why"]


def test_too_many_contributions_are_refused(spark):
    df = frame(spark, np.pad(X, [(0, 0), (0, 10_000)]), Y, vectors=[sparse])
    with pytest.raises(InvalidParamError, match="would have 10,005 values for each row"):
        DecisionTreeRegressor(pred_contrib_col="why").fit(df).transform(df)
