"""The estimators take ``xgboost.spark``'s params, and join pipelines and tuning."""

import inspect
import json

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose
from pyspark.ml.feature import StringIndexer, VectorAssembler
from pyspark.sql import functions as F
from xgboost.spark import SparkXGBClassifier, SparkXGBRegressor

import flintml
from flintml.boosting import BoostedTreesClassifier, BoostedTreesRegressor
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.evaluation import RegressionEvaluator
from flintml.spark.data import loose_features
from flintml.spark.data.block_format import RowSpec
from flintml.tuning import CrossValidator, ParamGridBuilder
from tests.boosting.tables import COLUMNS, collected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(BoostedTreesClassifier, SparkXGBClassifier), (BoostedTreesRegressor, SparkXGBRegressor)],
)
def test_each_of_xgboosts_params_is_taken_or_refused_by_name(spark, ours, theirs):
    names = {*inspect.signature(theirs).parameters, *(param.name for param in theirs().params)}
    for name in names - {"kwargs", *(param.name for param in ours().params)}:
        if isinstance(ours._aliases[name], str):
            with pytest.raises(InvalidParamError, match=f"does not take XGBoost's {name}"):
                ours(**{name: 1})


def test_the_defaults_are_xgboosts():
    booster = xgboost.train({}, xgboost.DMatrix(np.eye(2), [0, 1]), 1)
    theirs = json.loads(booster.save_config())["learner"]["gradient_booster"]["tree_train_param"]
    ours = {param.name: value for param, value in BoostedTreesRegressor().extractParamMap().items()}
    shared = ours.keys() & theirs.keys()
    assert len(shared) == 16
    for name in shared:
        assert ours[name] == pytest.approx(type(ours[name])(theirs[name])), name


def test_a_script_for_xgboost_spark_gives_its_predictions(df):
    """The validation rows repeat training rows, which both sides send the same way."""
    df = df.withColumn("held", F.lit(False)).union(df.limit(200).withColumn("held", F.lit(True)))
    df = df.withColumn("w", 1 + F.col("id") % 3)
    params = {"features_col": ["a", "kind", "d"], "label_col": "value", "prediction_col": "p"}
    params |= {
        "weight_col": "w",
        "validation_indicator_col": "held",
        "eval_metric": ["mae", "rmse"],
    }
    params |= {"n_estimators": 6, "max_depth": 5, "learning_rate": 0.4, "reg_lambda": 4, "gamma": 2}
    params |= {"reg_alpha": 1, "min_child_weight": 30, "base_score": 1}
    params |= {"grow_policy": "lossguide", "max_leaves": 9}
    model = BoostedTreesRegressor(**params, tree_method="hist", missing=np.nan).fit(df)
    rows = df.toPandas()
    columns = {"X": rows[params["features_col"]], "y": rows.value, "sample_weight": rows.w}
    train, held = ({k: v[rows.held == side] for k, v in columns.items()} for side in (False, True))
    peer = xgboost.XGBRegressor(**{k: v for k, v in params.items() if not k.endswith("_col")})
    evals = {
        "eval_set": [(held["X"], held["y"])],
        "sample_weight_eval_set": [held["sample_weight"]],
    }
    peer.fit(**train, **evals, verbose=False)
    assert_allclose(model.transform(df).toPandas().p, peer.predict(columns["X"]), atol=1e-5)
    curves = model.training_summary.validation_objective_history
    assert_allclose(curves["rmse"], peer.evals_result()["validation_0"]["rmse"], rtol=1e-5)
    assert f"validation: mae {curves['mae'][-1]:.6g}" in str(model.fit_report)
    assert model.fit_report._repr_html_().count("<polyline") == 4


def test_every_other_param_reaches_the_solver():
    params = {"subsample": 0.5, "random_state": 7, "max_bin": 64, "early_stopping_rounds": 3}
    same = {"colsample_bytree": 0.6, "colsample_bylevel": 0.7, "colsample_bynode": 0.8}
    same |= {"max_cat_to_onehot": 9, "max_cat_threshold": 5, "cat_smooth": 2, "scale_pos_weight": 4}
    estimator = BoostedTreesClassifier(
        **params,
        **same,
        max_delta_step=2,
        monotone_constraints="(1, -1)",
        feature_types=["c"],
        device="gpu",
    )
    settings = vars(estimator._settings(RowSpec("features")))
    renamed = {"subsampling_rate": 0.5, "seed": 7, "max_bins": 64, "patience": 3}
    renamed |= {"max_delta_step": 2, "monotone": ((0, 1), (1, -1))}
    assert settings.items() >= (same | renamed | {"feature_types": ("c",)}).items()
    assert estimator.getDevice() == "cuda"


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"objective": "rank:ndcg"}, "objective must be"),
        ({"objective": "reg:quantileerror"}, "needs quantile_alpha"),
        ({"huber_slope": 2}, "huber_slope is for the objective reg:pseudohubererror"),
        ({"eval_metric": "ndcg"}, "eval_metric must be among"),
        ({"eval_metric": "auc"}, "does not suit the objective"),
        ({"early_stopping_rounds": 3}, "Set validation_indicator_col"),
        ({"missing": 0}, "missing must be NaN"),
        ({"booster": "dart"}, "booster must be 'gbtree'"),
        ({"subsample": 0}, "subsample must be above 0"),
        ({"objective": "reg:gamma", "base_score": 0}, "base_score must be above 0"),
        ({"objective": "reg:absoluteerror", "monotone_constraints": (1,)}, "cannot keep monotone"),
    ],
)
def test_a_bad_param_is_refused_before_any_job(df, params, words):
    with pytest.raises(InvalidParamError, match=words):
        BoostedTreesRegressor(features_col=COLUMNS, **params).fit(df)


def test_bad_columns_are_named(df, monkeypatch):
    estimator = BoostedTreesClassifier(features_col=COLUMNS)
    with pytest.raises(InvalidDataError, match="'d' holds an infinite value"):
        estimator.fit(df.withColumn("d", F.lit(np.inf)))
    with pytest.raises(InvalidDataError, match="'d' has the type date"):
        estimator.fit(df.withColumn("d", F.current_date()))
    monkeypatch.setattr(loose_features, "MAX_LEVELS", 100)
    with pytest.raises(InvalidDataError, match="'city' has more than 100 distinct strings"):
        estimator.fit(df.withColumn("city", F.col("id").cast("string")))


@pytest.mark.parametrize("assembled", [True, False], ids=["vector", "columns"])
def test_a_pipeline_fits_in_one_job_with_categories_from_metadata(df, rows, tmp_path, assembled):
    columns = ["a", "kind", "code", "d"]
    stages = [StringIndexer(inputCol="city", outputCol="code", handleInvalid="keep")]
    if assembled:
        stages.append(
            VectorAssembler(inputCols=columns, outputCol="features", handleInvalid="keep")
        )
    params = {"label_col": "grade", "n_estimators": 3, "monotone_constraints": {"d": 1}}
    estimator = BoostedTreesClassifier(features_col="features" if assembled else columns, **params)
    fitted = flintml.Pipeline(stages=[*stages, estimator]).fit(df)
    assert {stage.job for stage in fitted.pipeline_report.stages} == {0}
    assert fitted.stages[-1]._predictor.arities == ((2, 13),)
    assert fitted.stages[-1].featureNames == columns

    prepared = flintml.PipelineModel(fitted.stages[:-1]).transform(df)
    expected = collected(estimator.fit(prepared).transform(prepared), "probability")
    fitted.save(str(tmp_path / "model"))
    loaded = flintml.PipelineModel.load(str(tmp_path / "model"))
    assert_allclose(collected(loaded.transform(df), "probability"), expected, rtol=1e-12)
    local = flintml.load_local(tmp_path / "model").predict_proba(rows)
    assert_allclose(local, expected, rtol=1e-12)


def test_tuning_loads_the_rows_once_and_gives_each_points_own_metric(df):
    df = df.withColumn("fold", (F.col("id") % 2).cast("int"))
    estimator = BoostedTreesRegressor(features_col=COLUMNS, label_col="value", base_margin_col="d")
    grid = ParamGridBuilder().addGrid(estimator.n_estimators, [2, 5])
    grid = grid.addGrid(estimator.max_depth, [2, 4]).addGrid(estimator.max_bin, [4, 256]).build()
    evaluator = RegressionEvaluator(labelCol="value")
    arguments = {"estimator": estimator, "estimatorParamMaps": grid, "evaluator": evaluator}
    tuned = CrossValidator(**arguments, numFolds=2, foldCol="fold").fit(df)
    assert (tuned.tuning_report.route, tuned.tuning_report.jobs) == ("shared", 1)
    assert len(set(tuned.avgMetrics)) == 8
    alone = estimator.fit(df.where("fold = 1"), grid[2]).transform(df.where("fold = 0"))
    assert tuned.tuning_report.fold_metrics[0][2] == pytest.approx(evaluator.evaluate(alone))
    best = estimator.fit(df, grid[np.argmin(tuned.avgMetrics)])
    assert_allclose(*(collected(own.transform(df), "prediction") for own in (tuned, best)), rtol=0)
