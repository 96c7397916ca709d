"""MLflow logs, autologs and loads our models. Its store is a local folder."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.feature import VectorAssembler

import flintml
from flintml.classification import GBTClassifier
from flintml.feature import PCA
from flintml.regression import LinearRegression
from tests.serving.comparing import plain, saved_models, without
from tests.support.frames import sample
from tests.support.sessions import QUIET

X, Y = sample()
COLUMNS = list("abcd")
ROWS = pd.DataFrame(X, columns=COLUMNS)

pytestmark = pytest.mark.filterwarnings("ignore:::mlflow")


@pytest.fixture
def mlflow(spark, tmp_path, monkeypatch, request):
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
        "MLFLOW_TRACKING_URI": (tmp_path / "runs").as_uri(),
        "MLFLOW_DFS_TMP": str(tmp_path / "staging"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    import mlflow.pyspark.ml
    import mlflow.spark

    if not request.node.get_closest_marker("slow"):  # It starts a JVM for every model.
        monkeypatch.setattr(mlflow.models, "infer_pip_requirements", lambda *_, fallback: fallback)
    yield mlflow
    mlflow.end_run()
    mlflow.pyspark.ml.autolog(disable=True)


@pytest.fixture(scope="module")
def df(spark):
    return spark.createDataFrame(ROWS.assign(label=Y)).coalesce(1).localCheckpoint()


def assembled(*stages):
    return [VectorAssembler(inputCols=COLUMNS, outputCol="features"), *stages]


def predictions(model, df):
    return [row.prediction for row in model.transform(df).collect()]


def logged(mlflow, run, name="model"):
    return mlflow.artifacts.download_artifacts(f"{run.info.artifact_uri}/{name}")


def last_run(mlflow):
    return mlflow.get_run(mlflow.last_active_run().info.run_id)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [PipelineModel, flintml.PipelineModel], ids=["stock", "ours"])
def test_a_logged_pipeline_predicts_the_same_without_flintml(mlflow, df, kind):
    kmeans, pca, _, logistic, *_, trees = saved_models()
    model = kind(assembled(kmeans, pca, logistic, trees.setPredictionCol("prediction")))
    uri = mlflow.spark.log_model(model, "model").model_uri
    code = without("flintml") + (
        "import json, mlflow, pandas, pyspark.sql\n"
        f"pyspark.sql.SparkSession.builder.master('local[1]').config(map={QUIET}).getOrCreate()\n"
        "model, rows = mlflow.pyfunc.load_model(sys.argv[1]), json.load(sys.stdin)\n"
        "print(json.dumps(model.predict(pandas.DataFrame(rows))))"
    )
    rows = ROWS.to_json(orient="records")
    output = subprocess.check_output([sys.executable, "-c", code, uri], input=rows, text=True)
    assert_allclose(json.loads(output.splitlines()[-1]), predictions(model, df), atol=1e-14)


def test_autologging_a_lone_estimator(mlflow, df):
    mlflow.pyspark.ml.autolog(log_datasets=False)
    model = LinearRegression(featuresCols=COLUMNS, regParam=0.25).fit(df)
    rmse = flintml.evaluation.RegressionEvaluator().evaluate(scored := model.transform(df))
    run = last_run(mlflow)
    assert run.data.params.items() >= {"regParam": "0.25", "featuresCols": str(COLUMNS)}.items()
    assert run.data.metrics["training_objective"] == model.fit_report.objective
    assert [value for name, value in run.data.metrics.items() if "rmse" in name] == [rmse]
    served = mlflow.pyfunc.load_model(folder := logged(mlflow, run))
    assert set(served.metadata.get_input_schema().input_names()) == set(COLUMNS)
    expected = [row.prediction for row in scored.collect()]
    assert_allclose(served.predict(ROWS), expected)
    assert_allclose(flintml.load_local(folder).predict(ROWS), expected)


def test_autologging_boosting_on_strings(mlflow, df):
    mlflow.pyspark.ml.autolog(log_datasets=False)
    df, rows = df.withColumn("a", df.a.cast("string")), ROWS.astype({"a": str})
    model = flintml.boosting.BoostedTreesClassifier(features_col=COLUMNS, n_estimators=3).fit(df)
    run = last_run(mlflow)
    assert run.data.params["n_estimators"] == "3"
    served = mlflow.pyfunc.load_model(folder := logged(mlflow, run))
    assert_allclose(served.predict(rows), predictions(model, df))
    assert_allclose(flintml.load_local(folder).predict(rows), predictions(model, df))


def test_fits_that_autologging_skips_add_no_metrics(mlflow, df):
    mlflow.pyspark.ml.autolog(log_datasets=False)
    estimator = LinearRegression(featuresCols=COLUMNS)
    with mlflow.start_run():
        estimator.fit(df, [{estimator.regParam: 1.0}])
    assert last_run(mlflow).data.metrics == {}


@pytest.mark.in_ci("ours")
@pytest.mark.parametrize("kind", [Pipeline, flintml.Pipeline], ids=["stock", "ours"])
def test_autologging_a_pipeline(mlflow, df, kind):
    mlflow.pyspark.ml.autolog(log_datasets=False, log_model_signatures=False)
    pca = PCA(k=2, inputCol="features", outputCol="projected")
    model = kind(stages=assembled(pca, GBTClassifier(featuresCol="projected", maxIter=2))).fit(df)
    run = last_run(mlflow)
    assert run.data.params.items() >= {"PCA.k": "2", "GBTClassifier.maxIter": "2"}.items()
    assert run.data.metrics["GBTClassifier.training_rows"] == len(X)
    expected = plain([row.probability for row in model.transform(df).collect()])
    assert_allclose(flintml.load_local(logged(mlflow, run)).predict_proba(ROWS), expected)


@pytest.mark.parametrize(
    "kind", ["CrossValidator", pytest.param("TrainValidationSplit", marks=pytest.mark.slow)]
)
def test_autologging_a_search(mlflow, df, kind):
    from flintml import tuning

    mlflow.pyspark.ml.autolog(log_datasets=False, log_model_signatures=False)
    estimator = LinearRegression(featuresCols=COLUMNS)
    grid = [{estimator.regParam: value} for value in (100.0, 0.01)]
    search = getattr(tuning, kind)(estimator=estimator, estimatorParamMaps=grid, seed=1)
    model = search.setEvaluator(RegressionEvaluator()).fit(df)
    run = last_run(mlflow)
    assert run.data.params["best_LinearRegression.regParam"] == "0.01"
    runs = mlflow.search_runs(output_format="list")
    children = {r.data.params["regParam"]: r.data.metrics for r in runs if r.info != run.info}
    scores = getattr(model, "avgMetrics", None) or model.validationMetrics
    for value, score in zip(("100.0", "0.01"), scores, strict=True):
        assert score in children[value].values()
    expected = list(map(model.bestModel.predict, X))
    for name in ("model", "best_model"):
        assert_allclose(flintml.load_local(logged(mlflow, run, name)).predict(ROWS), expected)


def test_a_users_own_allowlist_holds_for_our_models_too(mlflow):
    kmeans, pca, linear, *_ = saved_models()
    mlflow.pyspark.ml.autolog(log_model_allowlist=["pyspark.ml.regression.*"])
    type(kmeans)(np.eye(2))
    assert list(map(mlflow.pyspark.ml._should_log_model, [kmeans, pca, linear])) == [0, 0, 1]


@pytest.mark.slow
def test_flintml_is_a_requirement_only_of_models_that_need_it(mlflow, tmp_path, monkeypatch):
    # An editable install lists no modules, so MLflow could not tell whose they are.
    (listing := tmp_path / "site/flintml-0.dist-info").mkdir(parents=True)
    (listing / "METADATA").write_text(f"Name: flintml\nVersion: {flintml.__version__}\n")
    (listing / "top_level.txt").write_text("flintml\n")
    monkeypatch.syspath_prepend(listing.parent)
    monkeypatch.setattr("mlflow.utils.requirements_utils._MODULES_TO_PACKAGES", None)  # a cache
    _, _, linear, *_ = saved_models()
    for model, needed in ((linear, False), (linear.copy().setFeaturesCols(COLUMNS), True)):
        uri = mlflow.spark.log_model(model, f"model_{needed}").model_uri
        with open(mlflow.pyfunc.get_model_dependencies(uri)) as requirements:
            assert ("flintml" in requirements.read()) == needed
