"""``transform`` on stand-in GPUs gives what it gives in the JVM."""

import re

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from flintml.classification import LogisticRegressionModel
from flintml.clustering import KMeansModel
from flintml.compute.cuda import Cuda, GpuError, gpu
from flintml.errors import FlintError, InvalidParamError
from flintml.feature import PCAModel
from flintml.predictors.kmeans import KMeansPredictor
from flintml.predictors.linear import LinearRegressionPredictor, LogisticPredictor
from flintml.predictors.pca import PCAPredictor
from flintml.regression import LinearRegressionModel
from flintml.spark.data.block_format import RowSpec
from flintml.spark.resources import devices
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.transform import task, udf
from tests.support.frames import frame, sample, sparse
from tests.support.gpus import count, give_gpus
from tests.support.standins import cupy as standin

gpu_log = pytest.fixture(give_gpus, autouse=True, name="gpu_log")


def numbers(*shape):
    return np.random.default_rng(1).normal(size=shape)


def kmeans(k=5, num_features=4):
    return KMeansModel(KMeansPredictor(3 * numbers(k, num_features)))


def pca(k=3, num_features=4):
    return PCAModel(PCAPredictor(numbers(num_features, k), np.ones(k)))._set(
        k=k, inputCol="features", outputCol="a.b c"
    )


def linear(num_features=4):
    return LinearRegressionModel(LinearRegressionPredictor(numbers(num_features), 0.5))


def binomial():
    return LogisticRegressionModel(
        LogisticPredictor(numbers(1, 4) / 4, np.ones(1), 2, False)
    ).setThreshold(0.8)


def multinomial():
    model = LogisticRegressionModel(LogisticPredictor(numbers(3, 4) / 4, numbers(3), 3, True))
    return model.setThresholds([0.1, 0.2, 0.7])


def on(device, model):
    return model.copy().setDevice(device)


def plan(df):
    return df._jdf.queryExecution().executedPlan().toString()


def assert_same_scores(model, df):
    actual, expected = (on(device, model).transform(df) for device in ("cuda", "cpu"))
    assert actual.schema == expected.schema
    assert "flintml_score" not in plan(expected)
    added = [F.col(f"`{name}`") for name in expected.columns[len(df.columns) :]]
    found, wanted = (
        np.array([np.hstack(row) for row in scored.select(added).collect()])
        for scored in (actual, expected)
    )
    assert len(np.unique(wanted[:, -1])) > 1
    np.testing.assert_allclose(found, wanted, 1e-12, 1e-12)


@pytest.fixture(scope="module")
def df(spark):
    x, _ = sample(rows=90)
    x[3] = 0
    rows = frame(spark, x / 8, sizes=[50, 0, 40], vectors=(sparse, Vectors.dense, sparse))
    array = vector_to_array("features")
    yield (
        df := rows.select(
            "features",
            array.cast("array<float>").alias("größe'; --"),
            F.struct(array.alias("doubles")).alias("nested"),
            *((array[i] * 8).cast("int").alias(name) for i, name in enumerate("wxyz")),
        ).cache()
    )
    df.unpersist()


@pytest.fixture(params=["arrow", "pandas"])
def udf_kind(request, monkeypatch):
    if request.param == "pandas":
        monkeypatch.setattr(udf, "has_arrow_udfs", lambda: False)


@pytest.mark.in_ci("kmeans")
@pytest.mark.parametrize("make", [kmeans, pca, linear, binomial, multinomial])
def test_every_model_on_every_form_of_input(df, make, gpu_log):
    for features in ("features", "größe'; --", "nested.doubles", list("wxyz")):
        model, before = make(), count(gpu_log, "held")
        assert_same_scores(model._set(**{model._features_param: features}), df)
        assert count(gpu_log, "held") > before
    assert count(gpu_log, "launch") > 0  # Dense products are cuBLAS's, so not in every case.


def test_several_batches(df, udf_kind, set_conf):
    set_conf("spark.sql.execution.arrow.maxRecordsPerBatch", "7")
    assert_same_scores(kmeans(), df)
    assert_same_scores(pca().setInputCol("größe'; --"), df)


def test_nan_and_infinity_pass_through_products(spark, udf_kind):
    x = np.array([[1, 2, 3, 4], [1, np.nan, 3, 4], [1, np.nan, 0, 0], [np.inf, 0, 0, 1], [0] * 4])
    df = frame(spark, x, vectors=(Vectors.dense, Vectors.dense, sparse))
    assert_same_scores(multinomial().setProbabilityCol(""), df)
    found, wanted = (
        np.array([row.probability for row in on(device, multinomial()).transform(df).collect()])
        for device in ("cuda", "cpu")
    )
    # Of several infinite margins MLlib makes the first certain, but leaves NaN for the others.
    np.testing.assert_array_equal(wanted[3], [1, np.nan, np.nan])
    wanted[3] = 1, 0, 0
    np.testing.assert_allclose(found, wanted, 1e-12, 1e-12)
    assert_same_scores(pca(), df.withColumn("features", vector_to_array("features")))


def test_sparse_rows_stay_sparse(spark):
    num_features, rows = 1 << 19, 20_000  # 80 GB, if dense
    vectors = [(Vectors.sparse(num_features, [row * 26], [1.0]),) for row in range(rows)]
    df = spark.createDataFrame(vectors, ["features"])
    scored = on("cuda", linear(num_features)).transform(df).select("prediction").collect()
    np.testing.assert_allclose(np.ravel(scored), numbers(num_features)[::26][:rows] + 0.5)


@pytest.mark.parametrize(
    ("make", "row", "complaint"),
    [
        (pca, None, "'features' hold a null"),
        (pca, [1.0, None, 3.0, 4.0], "'features' hold a null"),
        (linear, Vectors.sparse(5, [0], [1]), "takes 4 features, but a row has 5"),
        (kmeans, Vectors.dense(1, np.nan, 3, 4), "'features', at index 1, holds NaN"),
        (kmeans, Vectors.sparse(4, [3], [-np.inf]), "'features', at index 3, holds -inf"),
    ],
)
def test_a_bad_row(spark, make, row, complaint):
    good = [1.0] * 4 if isinstance(row, list) else Vectors.dense([1.0] * 4)
    df = spark.createDataFrame(spark.sparkContext.parallelize([(good,), (row,)], 1), ["features"])
    with pytest.raises(Exception, match=re.escape(complaint)):
        on("cuda", make()).transform(df).collect()


def test_a_sparse_index_out_of_range_never_reaches_the_gpu(spark):
    vector = Vectors.sparse(4, [3], [1])
    vector.indices[0] = 4
    with pytest.raises(Exception, match="index outside 0 to 3"):
        on("cuda", linear()).transform(spark.createDataFrame([(vector,)], ["features"])).collect()


def test_it_is_lazy_sends_only_the_features_and_frees_the_gpu(df, gpu_log):
    scored = on("cuda", multinomial()).transform(df)
    [call] = re.findall(r"flintml_score\(.*", plan(scored))  # one, for three columns
    assert "nested" not in call and "features" in call
    assert scored.count() == 90
    assert count(gpu_log, "held") == 0
    scored.collect()
    held = [[line for line in lines if line.startswith("held")] for lines in gpu_log()]
    assert {lines[-1] for lines in held if lines} == {"held 0"}


def test_one_model_after_another(df):
    first, second = (
        pca().setOutputCol("projected"),
        kmeans(num_features=3).setFeaturesCol("projected"),
    )
    ours, jvm = (
        on(device, second).transform(on(device, first).transform(df)).where("prediction > 0")
        for device in ("cuda", "cpu")
    )
    assert (
        ours.select(*"wxyz", "prediction").collect() == jvm.select(*"wxyz", "prediction").collect()
    )


def test_which_models_go_to_the_gpu(df, set_conf):
    def on_gpu(model):
        return "flintml_score" in plan(model.transform(df))

    costly, cheap = kmeans(200, 256), kmeans(8, 256)
    assert on_gpu(costly) and not on_gpu(on("cpu", costly))
    assert not any(map(on_gpu, [cheap, pca(8, 256), linear(10_000)]))
    set_conf("spark.flintml.device", "cuda")
    assert on_gpu(cheap) and not on_gpu(on("auto", cheap))
    set_conf("spark.flintml.device", "cpu")
    assert not on_gpu(costly)
    with pytest.raises(InvalidParamError, match="device must be"):
        on_gpu(on("tpu", cheap))


def test_tasks_that_cannot_tell_which_gpu_is_theirs_use_none(spark, df):
    placement = GpuPlacement(1, enforced=True, owns_visible=False, profile_cpus=1)
    devices._found[spark.sparkContext] = devices.DeviceChoice("cuda", "", placement)
    assert "flintml_score" not in plan(kmeans(200, 256).transform(df))
    with pytest.raises(FlintError, match=r"set spark\.task\.resource\.gpu\.amount"):
        on("cuda", kmeans()).transform(df)


def test_without_a_gpu(df, monkeypatch, tmp_path):
    monkeypatch.undo()
    assert "flintml_score" not in plan(kmeans(200, 256).transform(df))
    on("cuda", kmeans()).save(str(tmp_path / "model"))
    model = KMeansModel.load(str(tmp_path / "model"))
    with pytest.raises(FlintError, match=r'(?s)CuPy.*setDevice\("cpu"\)'):
        model.transform(df)
    assert model.setDevice("cpu").transform(df).first().prediction == model.predict(df.first()[0])


def test_auto_scores_on_the_cpu_from_where_a_gpu_fails(monkeypatch, caplog):
    model, x = kmeans(), numbers(9, 4)

    def fail_at_the_second_batch(*_):
        yield np.array([model.predict(row) for row in x[:3]])
        raise GpuError("planted fault")

    def score(on_gpu):
        results = fail_at_the_second_batch()
        monkeypatch.setattr(Cuda, "nearest_centers", lambda *_: lambda x: next(results))
        batches = (pa.array(list(part)) for part in np.split(x, 3))
        scored = task.score_batches(
            model._configured(), RowSpec("f", kind="double"), batches, on_gpu
        )
        return [label for batch in scored for label in batch.to_pylist()]

    monkeypatch.setattr(gpu, "load_cupy", lambda: standin)
    monkeypatch.setattr(task, "task_gpu", lambda: Cuda(0))
    assert score("auto") == [model.predict(row) for row in x]
    assert "scores on the CPU. planted fault" in caplog.text
    with pytest.raises(GpuError, match="planted fault"):
        score(True)


def test_auto_scores_without_gpus_that_tasks_cannot_open(spark, monkeypatch):
    model, x = kmeans(200, 256), numbers(20, 256)
    scored = model.transform(rows := frame(spark, x, sizes=[20]))
    assert "flintml_score" in plan(scored)
    monkeypatch.setitem(spark.sparkContext.environment, "STANDIN_GPUS", "0")
    labels = [row.prediction for row in model.transform(rows).collect()]
    assert labels == [model.predict(row) for row in x]
    with pytest.raises(Exception, match="CUDA cannot be used"):
        on("cuda", model).transform(rows).collect()

    devices._found.clear()
    with pytest.warns(UserWarning, match="runs on CPUs. CUDA cannot be used"):
        assert "flintml_score" not in plan(model.transform(rows))
