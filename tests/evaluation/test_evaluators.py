"""flintml's evaluators beside MLlib's, on the same rows."""

import math

import numpy as np
import pytest
from pyspark.errors import IllegalArgumentException
from pyspark.ml import evaluation as stock
from pyspark.ml import tuning as stock_tuning
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions
from sklearn.metrics import r2_score, roc_auc_score

from flintml import evaluation, registry, tuning
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.evaluation import (
    BinaryClassificationEvaluator,
    ClusteringEvaluator,
    MulticlassClassificationEvaluator,
    RegressionEvaluator,
)
from flintml.regression import LinearRegression
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.metrics import Multiclass, Regression

ROWS = 300
NAN, INF = math.nan, math.inf


def _vector(values, sparse):
    stored = np.flatnonzero(values)
    return Vectors.sparse(len(values), stored, values[stored]) if sparse else Vectors.dense(values)


@pytest.fixture(scope="module")
def scored(spark):
    """Tied scores, a class that is only predicted, sparse vectors and weights of 0."""
    rng = np.random.default_rng(0)
    rows = []
    for row in range(ROWS):
        kind, chances = int(rng.integers(3)), rng.dirichlet([0.2] * 4).round(2)
        score = round(kind + rng.normal(), 1 + row % 2) + 0.0
        rows.append(
            (
                kind,
                5 + kind + rng.normal(),
                float(kind if rng.random() < 0.5 else chances.argmax()),
                score,
                _vector(np.array([-score, score]), row % 3 == 0),
                _vector(chances, row % 2 == 0),
                rng.uniform(0, 2) * (rng.random() < 0.9),
            )
        )
    names = ["label", "target", "prediction", "score", "rawPrediction", "probability", "w"]
    frame = spark.createDataFrame(rows, names).repartition(3).cache()
    yield frame
    frame.unpersist()


@pytest.fixture(params=["default", pytest.param("sql", marks=pytest.mark.classic)])
def sort(request):
    if request.param == "sql":
        request.getfixturevalue("without_jar")


def table(spark, rows, schema="rawPrediction double, label double"):
    cells = [[f"double('{cell}')" if cell is not None else "null" for cell in row] for row in rows]
    values = ", ".join(f"({', '.join(row)})" for row in cells)
    names = [field.split()[0] for field in schema.split(", ")]
    return spark.sql(f"VALUES {values}").toDF(*names).to(spark.createDataFrame([], schema).schema)


def assert_as_mllib(kind, frame, **params):
    ours, theirs = kind(**params), kind._stock_class(**params)
    # In one partition, since MLlib's bins of scores start anew in each.
    expected = theirs.evaluate(frame.coalesce(1))
    found = ours.evaluate(frame)
    assert type(found) is float and found == pytest.approx(expected, rel=1e-12, nan_ok=True)
    assert ours.isLargerBetter() == theirs.isLargerBetter()


@pytest.mark.in_ci("rmse", "r2", "var")
@pytest.mark.parametrize("name", Regression.NAMES)
def test_regression(scored, name):
    assert_as_mllib(RegressionEvaluator, scored, labelCol="target", metricName=name, weightCol="w")


@pytest.mark.parametrize("origin", [False, True])
def test_r2_without_weights(scored, origin):
    assert_as_mllib(RegressionEvaluator, scored, metricName="r2", throughOrigin=origin)


def test_r2_keeps_its_digits_beside_a_large_mean(scored):
    far = scored.selectExpr("target + 1e8 AS label", "prediction + 1e8 + 5 AS prediction", "2 AS w")
    labels, predictions, _ = np.array(far.collect()).T
    found = RegressionEvaluator(metricName="r2", weightCol="w").evaluate(far)
    scale = (2 * ROWS - 2) / (2 * ROWS - 1)  # MLlib takes weights for counts.
    assert 1 - found == pytest.approx(scale * (1 - r2_score(labels, predictions)), rel=1e-6)


@pytest.mark.in_ci("r2-unweighted-nan")
@pytest.mark.parametrize(
    "rows",
    [
        [(1, 2, 1), (3, 3, 2), (NAN, 1, 0)],
        [(1, 2, 1), (3, NAN, 1)],
        [(1, 0.1, 1), (3, 0.1, 3)],
        [(1, 2, 1)],
    ],
    ids=["unweighted-nan", "nan", "constant", "one-row"],
)
@pytest.mark.parametrize("name", Regression.NAMES)
def test_untidy_regression(spark, name, rows):
    frame = table(spark, rows, "prediction double, label double, w double")
    assert_as_mllib(RegressionEvaluator, frame, metricName=name, weightCol="w")


@pytest.mark.in_ci("f1", "hammingLoss", "logLoss", "fMeasureByLabel")
@pytest.mark.parametrize("name", Multiclass.NAMES)
def test_multiclass(scored, name):
    params = {"metricName": name, "metricLabel": 2, "beta": 0.5, "eps": 0.01, "weightCol": "w"}
    assert_as_mllib(MulticlassClassificationEvaluator, scored, **params)


@pytest.mark.parametrize("name", ["f1", "accuracy"])
def test_any_number_is_a_class_and_no_rows_are_no_error(spark, name):
    rows = [(-1, -1), (0.5, 0.5), (1e12, 0.5), (NAN, -1), (1e12, 1e12)]
    frame = table(spark, rows, "prediction double, label double")
    assert_as_mllib(MulticlassClassificationEvaluator, frame, metricName=name)
    assert_as_mllib(MulticlassClassificationEvaluator, frame.limit(0), metricName=name)


@pytest.mark.in_ci("*areaUnderROC-0*", "*areaUnderPR-7*")
@pytest.mark.parametrize(("bins", "column"), [(0, "score"), (7, "rawPrediction"), (1000, "score")])
@pytest.mark.parametrize("name", Binary.NAMES)
def test_binary(scored, sort, name, bins, column):
    params = {"metricName": name, "numBins": bins, "rawPredictionCol": column, "weightCol": "w"}
    assert_as_mllib(BinaryClassificationEvaluator, scored, **params)


@pytest.mark.in_ci("*areaUnderROC-extremes")
@pytest.mark.parametrize(
    "rows",
    [
        [(NAN, 1), (NAN, 0), (INF, 0), (-INF, 1), (1e308, 1), (-1e-300, -1), (0, NAN), (2, 0.7)],
        [(1, 1), (2, 1)],
        [(1, 0), (2, 0)],
        [(1, 0), (1, 1)],
    ],
    ids=["extremes", "positive", "negative", "tied"],
)
@pytest.mark.parametrize("name", Binary.NAMES)
def test_untidy_scores(spark, sort, name, rows):
    assert_as_mllib(BinaryClassificationEvaluator, table(spark, rows), metricName=name)


def test_zeros_of_either_sign_tie_and_no_rows_give_the_diagonal(spark, sort):
    frame = table(spark, [(0.0, 1), (-0.0, 0)])
    assert BinaryClassificationEvaluator().evaluate(frame) == 0.5
    assert_as_mllib(BinaryClassificationEvaluator, frame.limit(0))
    with pytest.raises(InvalidDataError, match="no rows"):
        BinaryClassificationEvaluator(metricName="areaUnderPR").evaluate(frame.limit(0))


@pytest.mark.classic
def test_many_runs_and_ranges_give_the_same_area(spark, monkeypatch):
    frame = spark.range(0, 9000, 1, 3).selectExpr(
        "id % 2 AS label", "if(id % 5 = 0, 1, round(randn(1) + id % 2, 3)) AS rawPrediction"
    )
    binned = BinaryClassificationEvaluator(metricName="areaUnderPR", numBins=5)
    in_one_range = binned.evaluate(frame)
    monkeypatch.setattr("flintml.spark.classic.score_curve._RUN_ROWS", 512)
    assert binned.evaluate(frame) == pytest.approx(in_one_range, rel=1e-12)
    exact = BinaryClassificationEvaluator(numBins=0).evaluate(frame)
    assert exact == pytest.approx(roc_auc_score(*np.array(frame.collect()).T), rel=1e-12)


@pytest.mark.in_ci("cosine")
@pytest.mark.parametrize("measure", ["squaredEuclidean", "cosine"])
def test_silhouette(scored, measure):
    params = {"featuresCol": "probability", "distanceMeasure": measure, "weightCol": "w"}
    assert_as_mllib(ClusteringEvaluator, scored, **params)


@pytest.mark.classic
@pytest.mark.in_ci("default-*", "sql-Binary*")
@pytest.mark.parametrize("name", registry.EVALUATORS)
def test_the_input_is_read_once_and_nothing_stays_stored(spark, sort, name):
    reads = spark.sparkContext.accumulator(0)

    def counted(number):
        reads.add(1)
        return float(number % 2)

    frame = spark.range(0, 20, 1, 2).select(functions.udf(counted, "double")("id").alias("label"))
    frame = frame.selectExpr(
        "label", "label AS prediction", "label AS rawPrediction", "array(label) AS features"
    )
    stored = set(spark.sparkContext._jsc.getPersistentRDDs())
    assert getattr(evaluation, name)().evaluate(frame) == (0 if name.startswith("Reg") else 1)
    assert reads.value == 20 and set(spark.sparkContext._jsc.getPersistentRDDs()) <= stored


@pytest.mark.parametrize(
    ("evaluator", "change", "message"),
    [
        (RegressionEvaluator, {"label": "nullif(label, 1)"}, "'label' holds a null"),
        (RegressionEvaluator, {"prediction": "'a'"}, "'prediction' has the type string"),
        (RegressionEvaluator, {"w": "0"}, "all have the weight 0"),
        (MulticlassClassificationEvaluator, {"w": "w - 1"}, "'w' is null, negative"),
        (BinaryClassificationEvaluator, {"w": "double('nan')"}, "'w' is null, negative"),
        (BinaryClassificationEvaluator, {"rawPrediction": "nullif(w, 0)"}, "holds a null"),
        (BinaryClassificationEvaluator, {"rawPrediction": "array(w)"}, "It holds array<double>"),
    ],
)
def test_bad_rows_are_named(scored, evaluator, change, message):
    frame = scored.withColumns({name: functions.expr(sql) for name, sql in change.items()})
    with pytest.raises(InvalidDataError, match=message):
        evaluator(weightCol="w").evaluate(frame)


def test_bad_params_and_labels_are_named(scored, sort):
    with pytest.raises(IllegalArgumentException, match="metricName must be 'rmse' or"):
        RegressionEvaluator(metricName="f1").evaluate(scored)
    with pytest.raises(InvalidParamError, match="metricLabel is 3"):
        MulticlassClassificationEvaluator(metricName="recallByLabel", metricLabel=3).evaluate(
            scored
        )
    with pytest.raises(InvalidDataError, match="'target' holds a label that 'probability'"):
        MulticlassClassificationEvaluator(metricName="logLoss", labelCol="target").evaluate(scored)
    with pytest.raises(InvalidDataError, match="'label' holds a null"):
        BinaryClassificationEvaluator().evaluate(scored.replace(1, None, "label"))


@pytest.mark.in_ci("Binary*")
@pytest.mark.parametrize("name", registry.EVALUATORS)
def test_either_class_loads_the_files(spark, tmp_path, name):
    saved, path = getattr(evaluation, name)(weightCol="w"), str(tmp_path / "evaluator")
    saved.save(path)
    for kind in (type(saved), saved._stock_class):
        loaded = kind.load(path)
        assert (type(loaded), loaded.uid, loaded.getWeightCol()) == (kind, saved.uid, "w")


@pytest.mark.in_ci("flintml")
@pytest.mark.parametrize("module", [tuning, stock_tuning], ids=["flintml", "pyspark"])
def test_validators_take_them(scored, tmp_path, module):
    estimator = LinearRegression(featuresCol="probability", predictionCol="guess")
    grid = [{estimator.regParam: 0.1}]
    models = [
        module.TrainValidationSplit(
            estimator=estimator,
            estimatorParamMaps=grid,
            evaluator=kind(predictionCol="guess"),
            seed=1,
        ).fit(scored)
        for kind in (RegressionEvaluator, stock.RegressionEvaluator)
    ]
    assert models[0].validationMetrics == pytest.approx(models[1].validationMetrics, rel=1e-12)
    models[0].save(str(tmp_path / "model"))
    loaded = type(models[0]).load(str(tmp_path / "model")).getEvaluator()
    assert loaded.getPredictionCol() == "guess"
    if module is tuning:
        assert models[0].tuning_report.route == "shared" and type(loaded) is RegressionEvaluator
