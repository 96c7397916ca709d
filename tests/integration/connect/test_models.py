"""Models through Connect, beside the same ones in the server's MLlib."""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import StandardScaler
from pyspark.sql import functions as F

from flintml import read_metadata
from flintml.classification import LogisticRegression
from flintml.clustering import DBSCAN
from flintml.errors import FlintError, ModelFileError
from flintml.feature import PCAModel
from flintml.formats import parquet_writer
from flintml.knn import NearestNeighbors
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.predictors.pca import PCAPredictor
from flintml.regression import LinearRegressionModel
from flintml.spark.connect import artifacts, folder, stored
from flintml.tuning import CrossValidator
from tests.knn.frames import assert_one_label_a_blob, write_blobs
from tests.support.catalog import ENTRIES
from tests.support.frames import frame, sample

SAVED = Path(__file__).parents[2] / "saved/v1"


@functools.cache
def model_pair(kind):
    """Our model and MLlib's, from one folder."""
    module = __import__(kind.__module__.rpartition(".")[0], fromlist=["_"])
    name = kind.__name__.replace("Classifier", "Classification").replace("Regressor", "Regression")
    ours, path = getattr(module, f"{name}Model"), str(SAVED / kind.__name__ / "model")
    return ours.load(path), ours._stock_class.load(path)


@pytest.mark.in_ci("KMeans", "LogisticRegression", "GBTClassifier")
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_transform_gives_mllibs_columns_and_numbers(df, entry):
    models = model_pair(entry.kind)
    if entry.takes("leafCol"):
        models = [model.copy({model.leafCol: "leaf"}) for model in models]
        assert len({model.toDebugString.partition("\n")[2] for model in models}) == 1
    ours, theirs = (model.transform(df).drop(*df.columns) for model in models)
    assert ours.dtypes == theirs.dtypes
    for found, wanted in zip(
        *(zip(*f.collect(), strict=True) for f in (ours, theirs)), strict=True
    ):
        np.testing.assert_allclose(found, wanted, 1e-12, 1e-12)
    if str(entry).startswith("GBT"):
        loss = ["absolute"] * str(entry).endswith("Regressor")
        np.testing.assert_allclose(*(model.evaluateEachIteration(df, *loss) for model in models))


def test_a_classifiers_summary_is_mllibs(df, tmp_path):
    model, path = model_pair(LogisticRegression)[0], str(tmp_path / "model")
    model = model.copy({model.weightCol: "w"})
    model.save(path)  # The server's evaluate takes no param from the client.
    ours, theirs = model.evaluate(df), model._stock_class.load(path).evaluate(df)
    for name in ("labels", "accuracy", "falsePositiveRateByLabel", "areaUnderROC"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert ours.weightedFMeasure(2.0) == pytest.approx(theirs.weightedFMeasure(2.0))
    for name in ("pr", "fMeasureByThreshold"):
        found, wanted = getattr(ours, name), getattr(theirs, name)
        assert found.dtypes == wanted.dtypes
        np.testing.assert_allclose(found.collect(), wanted.collect())


@pytest.mark.slow
def test_a_long_curve_is_thinned(spark):
    x, y = sample(rows=5000)
    rows = frame(spark, x + np.sin(np.arange(x.size)).reshape(x.shape), y, sizes=[2000, 3000])
    model = model_pair(LogisticRegression)[0]
    summary, exact = model.evaluate(rows), BinaryClassificationEvaluator(numBins=0)
    assert 1000 <= summary.roc.count() < 1010
    assert summary.areaUnderROC == pytest.approx(exact.evaluate(summary.predictions), abs=1e-4)


def test_a_large_model_scores_a_stream(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "_INLINE_BYTES", 0)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/rows.csv").write_text("1,2\n3,5\n")
    model = LinearRegressionModel(
        LinearRegressionPredictor(np.array([10.0, 1.0]), 0.5)
    ).setFeaturesCols(["a", "b"])
    scored = model.transform(spark.readStream.csv(str(tmp_path / "in"), "a double, b double"))
    assert artifacts._sent[spark]
    writer = scored.writeStream.option("checkpointLocation", str(tmp_path / "state"))
    writer.trigger(availableNow=True).start(str(tmp_path / "out"), "json").awaitTermination()
    assert sorted(row.prediction for row in spark.read.json(str(tmp_path / "out")).collect()) == [
        12.5,
        35.5,
    ]


def test_a_stock_model_is_refused_with_the_remedy(spark):
    with pytest.raises(FlintError, match=r"Spark Connect.*Save this model"):
        LinearRegressionModel(LinearRegressionPredictor(np.ones(2), 0.0)).cpu()


def test_a_pipeline_is_saved_for_mllib_to_load(df, tmp_path):
    scaler = StandardScaler(inputCol="features", outputCol="scaled")
    fitted = Pipeline(stages=[scaler, LogisticRegression(featuresCol="scaled", num_workers=1)]).fit(
        df
    )
    fitted.save(str(tmp_path / "a [b] #1"))
    stage = next((tmp_path / "a [b] #1/stages").glob("1_*"))
    assert read_metadata(stage)["params"]["num_workers"] == 1
    (tmp_path / "a [b] #1").rename(tmp_path / "plain")  # The stock reader takes a pattern.
    loaded = PipelineModel.load(str(tmp_path / "plain")).stages[1]
    assert type(loaded).__module__ == "pyspark.ml.classification"
    assert loaded.coefficients == fitted.stages[1].coefficients


@pytest.mark.parametrize(
    "failing", [pytest.param(n, marks=[pytest.mark.slow] * (n != 2)) for n in range(3)]
)
@pytest.mark.parametrize("for_good", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.filterwarnings("ignore:The last save")
def test_a_failed_save_leaves_the_old_model_whole(spark, tmp_path, monkeypatch, failing, for_good):
    """Tables are written for the new model, then for the backup, and then in the model's place."""
    path, write, calls = str(tmp_path / "model"), folder.ConnectFolder._write_table, iter(range(9))
    LinearRegressionModel(LinearRegressionPredictor(np.ones(3), 1.0)).save(path)

    def fail(*given):
        if (call := next(calls)) == failing or (for_good and call > failing):
            raise ModelFileError("the disk is full")
        write(*given)

    with monkeypatch.context() as patch:
        patch.setattr(folder.ConnectFolder, "_write_table", fail)
        with pytest.raises(ModelFileError, match="the disk is full"):
            LinearRegressionModel(
                LinearRegressionPredictor(np.ones(3), 2.0)
            ).write().overwrite().save(path)
    assert LinearRegressionModel.load(path).intercept == 1


@pytest.mark.slow
@pytest.mark.parametrize("server_deletes", [True, False])
def test_overwriting_in_pieces(spark, tmp_path, monkeypatch, server_deletes):
    monkeypatch.setattr(folder, "_PIECE_BYTES", 3000)
    monkeypatch.setattr(folder, "FETCH_BYTES", 7000)
    if not server_deletes:  # as in Spark 3.5
        monkeypatch.setattr(folder.ConnectFolder, "_remove_by_helper", lambda _: False)
    path, values = str(tmp_path / "model"), np.random.default_rng(0).random(2000)
    for intercept in (1.0, 2.0, 3.0):
        LinearRegressionModel(
            LinearRegressionPredictor(values, intercept)
        ).write().overwrite().save(path)
    loaded = LinearRegressionModel.load(path)
    assert (loaded.intercept, list(loaded.coefficients)) == (3, list(values))
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    assert not server_deletes or [child.name for child in tmp_path.iterdir()] == ["model"]


@pytest.mark.slow
def test_an_array_too_large_for_one_value_is_saved_in_pieces(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_MAX_VALUE_BYTES", 64)
    monkeypatch.setattr(parquet_writer, "_GROUP_BYTES", 48)
    path, values = tmp_path / "model", np.arange(12.0).reshape(4, 3)
    for shift in (1, 2):
        PCAModel(PCAPredictor(values + shift, np.ones(3) / 3)).write().overwrite().save(path)
    np.testing.assert_array_equal(PCAModel.load(path).pc.toArray(), values + 2)
    shutil.rmtree(next(path.glob("arrays/*/1-of-2")))
    with pytest.raises(ModelFileError, match="1-of-2 is missing"):
        PCAModel.load(path)


@pytest.mark.usefixtures("leaves_nothing")
def test_jobs_that_put_out_rows(spark):
    points = spark.range(0, 12, 1, 2).select("id", F.expr("array(id + id div 6 * 9.5d) features"))
    model = NearestNeighbors(k=2, idCol="id", num_workers=2).fit(points)
    found = model.kneighbors(points.where("id in (5, 6)"))[2].collect()
    assert [row.indices for row in found] == [[5, 4], [6, 7]]
    labelled = DBSCAN(eps=1.5, min_samples=2, num_workers=1).fit(points).transform(points)
    labels = [row.prediction for row in labelled.sort("id").collect()]
    assert labels == [labels[0]] * 6 + [1 - labels[0]] * 6


@pytest.mark.in_ci("True")
@pytest.mark.parametrize("checkpoints", [True, False])
def test_generated_ids_stay_with_their_rows(spark, tmp_path, checkpoints, monkeypatch):
    monkeypatch.setattr(stored, "can_checkpoint", lambda _: checkpoints)  # Spark 3.5 cannot.
    rows = write_blobs(spark, tmp_path / "rows").repartition(4)
    assert_one_label_a_blob(rows.withColumn("id", F.monotonically_increasing_id()))


def test_a_validators_save_spares_a_working_folder_and_leaves_no_half(spark, tmp_path, monkeypatch):
    search = CrossValidator(
        estimator=LogisticRegression(),
        estimatorParamMaps=[{}],
        evaluator=BinaryClassificationEvaluator(),
    )
    (tmp_path / "notes").touch()
    with pytest.raises(ModelFileError, match="name a folder inside it"):
        search.write().overwrite().save(f"{tmp_path}/.")
    assert (tmp_path / "notes").exists()

    write = folder.ConnectFolder._write_line

    def fail_last(self, line):
        if "tuning.CrossValidator" in line:
            raise ModelFileError("the disk is full")
        write(self, line)

    monkeypatch.setattr(folder.ConnectFolder, "_write_line", fail_last)
    with pytest.raises(ModelFileError, match="the disk is full"):
        search.save(str(tmp_path / "search"))
    assert not (tmp_path / "search").exists()
