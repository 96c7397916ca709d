"""The ranks' metrics beside the stock evaluators', on the same predictions."""

import numpy as np
import pytest
from pyspark.ml import evaluation
from pyspark.ml.linalg import Vectors
from sklearn.metrics import roc_auc_score

from flintml.compute.block import Block
from flintml.compute.memory import Limit, Memory
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.solvers.tuning import curves
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.margins import Margins
from flintml.solvers.tuning.metrics import Multiclass, Regression
from flintml.solvers.tuning.silhouette import silhouette
from flintml.tuning.evaluators import metric_of
from tests.support.ranks import run_ranks

ROWS = 300
SHARES = [slice(0, 0), slice(0, 110), slice(110, ROWS)]


def _columns():
    rng = np.random.default_rng(0)
    kind, chances = rng.integers(3, size=ROWS), rng.dirichlet([0.2] * 4, ROWS)
    return {
        "label": kind.astype(float),
        "target": 5 + kind + rng.normal(size=ROWS),
        "prediction": np.where(rng.random(ROWS) < 0.5, kind, chances.argmax(axis=1)).astype(float),
        "rawPrediction": np.round(kind + rng.normal(size=ROWS), 2),
        "probability": chances,
        "w": rng.uniform(0, 2, ROWS) * (rng.random(ROWS) < 0.9),
    }


COLUMNS = _columns()


@pytest.fixture(scope="module")
def predictions(spark):
    """In one partition, since MLlib's bins of scores start anew in each."""
    cells = [map(Vectors.dense, c) if c.ndim == 2 else c.tolist() for c in COLUMNS.values()]
    frame = spark.createDataFrame(list(zip(*cells, strict=True)), list(COLUMNS)).coalesce(1).cache()
    yield frame
    frame.unpersist()


def on_ranks(metric, outputs, labels, weights, shares=SHARES, memory=Memory):
    def work(comm):
        accumulator = metric.accumulator(memory())
        for rows in np.array_split(np.arange(len(labels))[shares[comm.rank]], 3):
            if len(rows):
                accumulator.add(outputs[rows], labels[rows], weights[rows])
        return accumulator.result(comm)

    first, *others = run_ranks(len(shares), work)
    assert others == [first] * len(others)
    return first


def compare(evaluator, predictions, output):
    labels = COLUMNS[evaluator.setWeightCol("w").getLabelCol()]
    ours = on_ranks(metric_of(evaluator), COLUMNS[output], labels, COLUMNS["w"])
    assert ours == pytest.approx(evaluator.evaluate(predictions), rel=1e-12)


@pytest.mark.parametrize("name", [*Regression.NAMES, "origin"])
def test_regression(predictions, name):
    params = (
        {"metricName": "r2", "throughOrigin": True} if name == "origin" else {"metricName": name}
    )
    compare(evaluation.RegressionEvaluator(labelCol="target", **params), predictions, "prediction")


@pytest.mark.parametrize("name", Multiclass.NAMES)
def test_multiclass(predictions, name):
    kind = evaluation.MulticlassClassificationEvaluator
    evaluator = kind(metricName=name, metricLabel=2, beta=0.5, eps=0.01)
    compare(evaluator, predictions, "probability" if name == "logLoss" else "prediction")


@pytest.mark.parametrize("name", Binary.NAMES)
@pytest.mark.parametrize("bins", [0, 7])
def test_binary(predictions, name, bins):
    evaluator = evaluation.BinaryClassificationEvaluator(metricName=name, numBins=bins)
    compare(evaluator, predictions, "rawPrediction")


@pytest.mark.parametrize("measure", ["squaredEuclidean", "cosine"])
def test_silhouette(predictions, measure):
    evaluator = evaluation.ClusteringEvaluator(
        featuresCol="probability", distanceMeasure=measure, weightCol="w"
    )
    x, weights = COLUMNS["probability"], COLUMNS["w"]
    clusters = dict(zip(map(bytes, x), 2 * COLUMNS["prediction"].astype(int), strict=True))

    def work(comm):
        own = Block(x, None, weights)[SHARES[comm.rank]]

        def nearest(rows):
            return np.array([clusters[bytes(row)] for row in rows])

        return silhouette(
            metric_of(evaluator), (7, 4), nearest, lambda: [own] * (len(own) > 0), comm
        )

    assert run_ranks(3, work) == pytest.approx([evaluator.evaluate(predictions)] * 3, rel=1e-10)


def test_no_rank_sorts_more_scores_than_fit_its_memory(monkeypatch):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(2, size=600_000) * 1.0, rng.random(600_000)
    scores = np.sort(rng.normal(size=600_000) + labels)[::-1] + labels / 4
    collect, sizes = curves._Curve._collect, []
    monkeypatch.setattr(
        curves._Curve, "_collect", lambda *a: sizes.append(len(run := collect(*a))) or run
    )
    shares = [slice(0, 500_000), slice(500_000, None)]
    ours = on_ranks(Binary(bins=0), scores, labels, weights, shares, lambda: Memory(Limit(1 << 20)))
    assert ours == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), rel=1e-10)
    assert max(sizes) < 90_000


def test_one_score_and_one_class():
    ones = np.ones(ROWS)
    assert on_ranks(Binary(), np.inf * ones, COLUMNS["label"], ones) == pytest.approx(0.5)
    assert on_ranks(Binary(), COLUMNS["target"], ones, ones) == 1
    assert on_ranks(Binary(), COLUMNS["target"], 0 * ones, ones) == 0


def test_equal_rows_tie_wherever_they_lie():
    rng = np.random.default_rng(0)
    row, fits = (
        rng.normal(size=77),
        [LinearRegressionPredictor(rng.normal(size=77), 0.0) for _ in range(3)],
    )
    blocks = [Block(np.tile(row, (rows, 1))) for rows in (1, 3, 13, 600)]
    margins = np.concatenate([block.x for block in Margins(fits, keep_ties=True).of(blocks)])
    assert (margins == margins[0]).all()
    np.testing.assert_allclose(margins[0], [fit.coefficients @ row for fit in fits])
