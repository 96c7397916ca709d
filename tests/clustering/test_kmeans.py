"""KMeans on Spark and beside MLlib: cosine distance, hashed features and small ranks."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyspark.ml import clustering as stock
from pyspark.ml.linalg import Vectors
from scipy.spatial.distance import cdist

from flintml.clustering import KMeans, KMeansModel
from flintml.compute.matrices import unit_rows
from flintml.errors import InvalidDataError
from flintml.predictors.kmeans import KMeansPredictor
from flintml.spark.data.block_format import RowSpec
from flintml.spark.transform import task
from tests.compute.cuda.devices import open_gpu
from tests.solvers.kmeans.documents import WIDTH, documents
from tests.support.frames import frame, from_csr, sparse

_rng = np.random.default_rng(0)
# Three directions, at lengths so unlike that Euclidean distance would part them otherwise.
X = (np.eye(4)[np.arange(60) % 3] + _rng.uniform(0, 0.2, (60, 4))) * _rng.uniform(1, 99, (60, 1))
W = _rng.uniform(1, 3, 60)
COSINE = {"k": 3, "distanceMeasure": "cosine", "weightCol": "w", "seed": 1}


def labels(model, df):
    return [row.prediction for row in model.transform(df).select("prediction").collect()]


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, X, w=W, sizes=[25, 35], vectors=(Vectors.dense, sparse))


@pytest.fixture(scope="module")
def cosine(df):
    return KMeans(**COSINE).fit(df)


def test_cosine_gives_mllibs_centers_and_cost(df, cosine):
    theirs = stock.KMeans(**COSINE).fit(df)
    ours, expected = (sorted(map(list, m.clusterCenters())) for m in (cosine, theirs))
    assert_allclose(ours, expected, atol=1e-12)
    cost = W @ cdist(X, expected, "cosine").min(axis=1)
    assert KMeans(**COSINE, tol=0).fit(df).summary.trainingCost == pytest.approx(cost)


def test_every_way_to_predict_goes_by_angle(df, cosine, tmp_path):
    expected = cdist(X, cosine.clusterCenters(), "cosine").argmin(axis=1).tolist()
    cosine.save(str(tmp_path / "model"))
    assert [cosine.predict(Vectors.dense(row)) for row in X] == expected
    for model in (cosine, stock.KMeansModel.load(str(tmp_path / "model"))):
        assert labels(model, df) == expected
    assert cosine.cpu().getDistanceMeasure() == "cosine"


def test_mllibs_unmoved_cosine_centers_still_rank_by_angle(df, tmp_path):
    theirs = stock.KMeans(**COSINE | {"k": 8}, maxIter=0, initMode="random").fit(df)
    theirs.save(str(tmp_path / "model"))
    expected = cdist(X, theirs.clusterCenters(), "cosine").argmin(axis=1).tolist()
    assert expected != cdist(X, theirs.clusterCenters()).argmin(axis=1).tolist()
    KMeansModel.load(str(tmp_path / "model")).save(str(tmp_path / "again"))
    assert labels(stock.KMeansModel.load(str(tmp_path / "again")), df) == expected


def test_a_row_of_zeros_has_no_cosine(spark, cosine):
    zeros = frame(spark, np.vstack([X[:5], np.zeros(4)]))
    with pytest.raises(InvalidDataError, match="'features': a row of zeros"):
        KMeans(**COSINE).fit(zeros)
    with pytest.raises(InvalidDataError, match="row of zeros"):
        cosine.predict(Vectors.dense(np.zeros(4)))
    with pytest.raises(Exception, match="zero-length"):
        labels(cosine, zeros)


@pytest.mark.parametrize("wide", [False, True])
def test_a_gpu_scores_by_angle(monkeypatch, wide):
    monkeypatch.setattr(task, "task_gpu", open_gpu)
    x = documents(30, WIDTH, topics=30) if wide else X
    model = KMeansModel(KMeansPredictor(unit_rows(x[:3])[0]))._set(distanceMeasure="cosine")
    x = x.toarray() if wide else x

    def score(rows):
        batches = iter([pa.array(list(rows))])
        spec = RowSpec("f", kind="double")
        return next(task.score_batches(model._configured(), spec, batches, True)).to_pylist()

    assert score(x) == [model.predict(row) for row in x]
    with pytest.raises(InvalidDataError, match="'f': a row of zeros"):
        score(0 * x)


@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
def test_a_model_of_hashed_features_stays_sparse(spark, tmp_path, measure):
    x, path = documents(60, 1 << 20, topics=12), tmp_path / "model"
    df = from_csr(spark, x)
    model = KMeans(k=5, distanceMeasure=measure, num_workers=2).fit(df)
    model.save(str(path))
    assert sum(file.stat().st_size for file in path.rglob("*")) < 100e3
    centers = np.array(model.clusterCenters())
    closeness = x @ centers.T - (measure == "euclidean") * np.square(centers).sum(axis=1) / 2
    expected = closeness.argmax(axis=1).tolist()
    assert len(set(expected)) == 5
    assert labels(KMeansModel.load(str(path)), df) == expected
    assert labels(stock.KMeansModel.load(str(path)), df) == expected
    assert [model.predict(row.features) for row in df.take(5)] == expected[:5]
    assert model.transform(df).schema == model.cpu().transform(df).schema


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        (Vectors.sparse(WIDTH, {}), "row of zeros"),
        (Vectors.sparse(WIDTH, {1: 1.0, 3: np.nan}), "holds NaN"),
    ],
)
def test_sparse_centers_refuse_rows_that_have_no_nearest(spark, vector, message):
    model = KMeansModel(KMeansPredictor(documents(3, WIDTH)))._set(distanceMeasure="cosine")
    with pytest.raises(Exception, match=message):
        labels(model, spark.createDataFrame([(vector,)], ["features"]))


@pytest.mark.parametrize("mode", ["k-means||", "random"])
def test_kmeans_with_fewer_rows_on_a_rank_than_centers(spark, mode):
    df = frame(spark, np.random.default_rng(0).normal(size=(22, 2)), sizes=[20, 2])
    centers = KMeans(k=5, initMode=mode, num_workers=2).fit(df).clusterCenters()
    assert len(np.unique(centers, axis=0)) == 5
