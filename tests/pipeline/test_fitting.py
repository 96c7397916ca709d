"""Which stages share a job, and what that job survives."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from py4j.protocol import Py4JJavaError
from pyspark import ml
from pyspark.sql import functions

import flintml
from flintml import Pipeline, feature
from flintml.classification import DecisionTreeClassifier, LinearSVC, LogisticRegression
from flintml.errors import InvalidDataError
from flintml.pipeline import job
from flintml.regression import LinearRegression
from tests.pipeline.drawn import assert_same_rows, assert_same_stage, untidy_table


@pytest.fixture(scope="module")
def table(spark):
    rows = untidy_table(spark, random.Random(0), 150).repartition(3, "level").cache()
    yield rows
    rows.unpersist()


def jobs_of(model):
    return [stage.job for stage in model.pipeline_report.stages]


def fitted_as_stock(stages, table):
    ours, stock = (kind(stages=stages).fit(table) for kind in (Pipeline, ml.Pipeline))
    for own, expected in zip(ours.stages, stock.stages, strict=True):
        assert_same_stage(own, expected)
    assert_same_rows(ours.transform(table), stock.transform(table))
    return ours


def assembler(*columns, **params):
    return feature.VectorAssembler(inputCols=list(columns), outputCol="features", **params)


def regression(**params):
    return LinearRegression(labelCol="target", regParam=0.1, **params)


def every_stage():
    return [
        feature.Imputer(inputCols=["real", "whole"], outputCols=["real", "filled"]),
        feature.StringIndexer(inputCol="city", outputCol="index", handleInvalid="keep"),
        feature.QuantileDiscretizer(inputCol="target", outputCol="bucket", numBuckets=3),
        feature.OneHotEncoder(inputCols=["index", "level"], outputCols=["hot", "other_hot"]),
        feature.Tokenizer(inputCol="text", outputCol="words"),
        feature.CountVectorizer(inputCol="words", outputCol="counts", maxDF=0.9),
        feature.IDF(inputCol="counts", outputCol="terms"),
        feature.VectorIndexer(inputCol="vector", outputCol="indexed", maxCategories=3),
        feature.MinMaxScaler(inputCol="vector", outputCol="ranged"),
        feature.MaxAbsScaler(inputCol="hot", outputCol="peaked"),
        feature.RobustScaler(inputCol="ranged", outputCol="robust"),
        assembler("real", "filled", "bucket", "peaked", "other_hot", "indexed", "robust"),
        feature.StandardScaler(inputCol="features", outputCol="scaled"),
        regression(featuresCol="scaled"),
    ]


def test_every_model_is_mllibs(table):
    # Older versions of Spark leave the order of tied terms open.
    table = table.withColumn("text", functions.expr("if(level = 0, 'a b b', if(flag, 'c', 'c C'))"))
    model = fitted_as_stock(every_stage(), table)
    assert set(jobs_of(model)) == {0}, str(model.pipeline_report)


def test_its_files_load_in_stock_spark_and_without_spark(table, tmp_path):
    model = Pipeline(stages=every_stage()).fit(table)
    model.save(path := str(tmp_path / "model"))
    scored = model.transform(table)
    loaded = ml.PipelineModel.load(path).transform(table)
    assert_same_rows(*(rows.withMetadata("prediction", {}) for rows in (loaded, scored)))
    local = flintml.load_local(path).predict(table.collect())
    np.testing.assert_allclose(local, [row.prediction for row in scored.collect()])


@pytest.mark.classic
def test_the_rows_are_read_once(spark, route):
    reads = spark.sparkContext.accumulator(0)
    counted = functions.udf(lambda n: reads.add(1) or f"é{n % 3}")
    rows = spark.range(0, 90, 1, 2).select(counted("id").alias("kind"), "id")
    rows = rows.selectExpr("kind", "double(id) target", "array(string(id % 2), 'b') words")
    stages = [
        feature.StringIndexer(inputCol="kind", outputCol="index"),
        feature.CountVectorizer(inputCol="words", outputCol="counts"),
        assembler("index", "counts"),
        feature.StandardScaler(inputCol="features", outputCol="scaled"),
        regression(featuresCol="scaled"),
    ]
    model = Pipeline(stages=stages).fit(rows)
    assert reads.value == 90
    assert model.stages[-1].fit_report.route == route
    assert (model.stages[0].labels, model.stages[1].vocabulary) == (["é0", "é1", "é2"], list("b01"))


def test_other_stages_run_between_jobs_and_the_report_says_why(table):
    stages = [
        feature.Imputer(inputCol="real", outputCol="filled"),
        feature.StringIndexer(inputCol="answer", outputCol="label"),
        feature.SQLTransformer(statement="SELECT *, filled * 2 AS twice FROM __THIS__"),
        assembler("twice", "vector"),
        feature.PCA(k=2, inputCol="features", outputCol="projected"),
        DecisionTreeClassifier(featuresCol="projected", maxDepth=2),
        feature.IndexToString(inputCol="prediction", outputCol="name", labels=list("abc")),
    ]
    model = fitted_as_stock(stages, table)
    assert jobs_of(model) == [0, 0, None, 1, 1, 1, None]
    lines = str(model.pipeline_report).splitlines()
    assert "SQLTransformer" in lines[2] and "none of the feature stages" in lines[2]
    assert "on the ranks, in job 1" in lines[3]


@pytest.mark.parametrize(
    ("kind", "column", "reason"),
    [
        (feature.Bucketizer, "LEVEL", "not the exact name"),
        (type("Bucketizer", (feature.Bucketizer,), {}), "level", "none of the feature stages"),
    ],
)
def test_a_stage_that_ranks_could_get_wrong_runs_by_itself(table, kind, column, reason):
    first = kind(splits=[0, 1, 9], inputCol=column, outputCol="x")
    model = Pipeline(stages=[first, assembler("x"), regression()]).fit(table)
    assert jobs_of(model) == [None, 0, 0]
    assert reason in model.pipeline_report.stages[0].reason


def test_fusing_can_be_turned_off(table, set_conf):
    set_conf("spark.flintml.fusePipelines", "false")
    model = Pipeline(stages=[assembler("level"), regression()]).fit(table)
    assert jobs_of(model) == [None, None] and "fusePipelines" in str(model.pipeline_report)


def test_a_stage_may_skip_all_the_rows_of_a_rank(spark):
    rows = spark.range(0, 90, 1, 3).selectExpr("if(id < 30, null, sin(id)) x", "double(id) target")
    stages = [
        assembler("x", handleInvalid="skip"),
        feature.StandardScaler(inputCol="features", outputCol="scaled"),
        feature.RobustScaler(inputCol="scaled", outputCol="robust"),
        regression(featuresCol="robust", num_workers=3),
    ]
    model = fitted_as_stock(stages, rows)
    assert model.pipeline_report.jobs[0].rows_per_rank == [0, 30, 30]
    with pytest.raises(InvalidDataError, match="no rows"):
        Pipeline(stages=[stages[0], regression()]).fit(rows.where("x is null"))


def test_columns_past_the_budget_spill(spark, set_conf):
    columns = "sin(id) a", "string(id % 7) kind", "double(id % 7 + cos(id) > 3) label"
    rows = spark.range(0, 200_000, 1, 2).selectExpr(*columns)
    stages = [
        feature.Imputer(inputCol="a", outputCol="b", strategy="median"),
        feature.StringIndexer(inputCol="kind", outputCol="index"),
        assembler("b", "index"),
        feature.MaxAbsScaler(inputCol="features", outputCol="scaled"),
        LogisticRegression(featuresCol="scaled"),
    ]
    roomy = Pipeline(stages=stages).fit(rows)
    set_conf("spark.flintml.memoryPerRank", "1m")
    tight = Pipeline(stages=stages).fit(rows)
    assert roomy.pipeline_report.jobs[0].spilled_bytes == 0
    assert tight.pipeline_report.jobs[0].spilled_bytes > 200_000 * 40
    for own, expected in zip(tight.stages, roomy.stages, strict=True):
        assert_same_stage(own, expected)


def test_an_invalid_value_is_an_error_that_names_its_column(table):
    with pytest.raises(InvalidDataError, match=r"^VectorAssembler: Column 'whole' has no value\."):
        Pipeline(stages=[assembler("level", "whole"), regression()]).fit(table)
    with pytest.raises(InvalidDataError, match="Feature 'real', at index 1 of the column"):
        Pipeline(stages=[assembler("level", "real", handleInvalid="keep"), regression()]).fit(table)
    with pytest.raises(InvalidDataError, match="Label column 'whole' holds a null"):
        Pipeline(stages=[assembler("level"), regression().setLabelCol("whole")]).fit(table)
    classes = feature.StringIndexer(inputCol="answer", outputCol="label")
    with pytest.raises(InvalidDataError, match=r"classes 0 and 1|declares 3"):
        Pipeline(stages=[classes, assembler("level"), LinearSVC()]).fit(table)


def test_any_thread_can_fit(table):
    indexer = feature.StringIndexer(inputCol="answer", outputCol="index", handleInvalid="keep")
    pipeline = Pipeline(stages=[indexer, assembler("index", "level"), regression()])
    with ThreadPoolExecutor(1) as pool:
        assert jobs_of(pool.submit(pipeline.fit, table).result()) == [0] * 3


def test_an_empty_category_that_spark_cannot_encode_is_named(table):
    stages = [
        feature.StringIndexer(inputCol="blank", outputCol="index"),
        feature.OneHotEncoder(inputCol="index", outputCol="features", dropLast=False),
        regression(),
    ]
    with pytest.raises(InvalidDataError, match="'index' indexes the empty string"):
        Pipeline(stages=stages).fit(table.selectExpr("*", "'' blank"))


@pytest.mark.classic
def test_a_script_can_still_catch_sparks_error(table):
    with pytest.raises(Py4JJavaError):
        Pipeline(stages=[assembler("whole"), regression()]).fit(table)


def test_an_invalid_value_that_spark_never_reads_is_no_error(table):
    unused = feature.StringIndexer(inputCol="city", outputCol="unused")
    model = Pipeline(stages=[unused, assembler("level"), regression()]).fit(table)
    assert jobs_of(model) == [None] * 3
    assert "Column 'city' has no value" in model.pipeline_report.stages[0].reason


def test_the_estimator_is_fitted_again_if_spark_gives_other_metadata(table):
    # VectorAssembler keeps the metadata of doubles alone.
    nominal = {"ml_attr": {"type": "nominal", "num_vals": 4}}
    rows = table.withMetadata("level", nominal).selectExpr("level", "double(level % 2) label")
    model = fitted_as_stock([assembler("level"), DecisionTreeClassifier()], rows)
    assert jobs_of(model) == [0, None]


def test_several_feature_columns_and_float32_are_honoured(table):
    imputer = feature.Imputer(inputCols=["real", "single"], outputCols=["a", "b"])
    last = regression(featuresCols=["a", "b", "level"], weightCol="weight", float32_inputs=True)
    assert jobs_of(fitted_as_stock([imputer, last], table)) == [0, 0]


def test_stages_are_fitted_one_by_one_where_ranks_cannot_start(table, monkeypatch):
    def refuse(*arguments):
        raise flintml.errors.InvalidParamError("No barrier stage.")

    monkeypatch.setattr(job, "run_job", refuse)
    stages = [
        feature.Imputer(inputCol="real", outputCol="filled"),
        feature.StringIndexer(inputCol="answer", outputCol="label"),
    ]
    model = Pipeline(stages=stages).fit(table)
    assert model.stages[1].labels[0] == "yes"
    assert "No barrier stage." in str(model.pipeline_report)


def test_vectors_are_sparse_where_this_spark_makes_them_so(spark):
    # Two values among five are on the line, which differs between versions.
    rows = spark.range(8).selectExpr("-id - 1 a", "-1 b", "id c", "id d", "id e", "id target")
    scaler = feature.MinMaxScaler(inputCol="features", outputCol="scaled")
    fitted_as_stock([assembler(*"abcde"), scaler, regression()], rows)
