"""Saving to real object stores: ``pytest --stores``, with or without --connect."""

import functools
import itertools
import uuid

import numpy as np
import pytest
from pyspark import ml as stock
from pyspark.errors import AnalysisException

import flintml
from flintml import PipelineModel
from flintml.errors import ModelFileError
from flintml.feature import VectorAssembler
from flintml.knn import NearestNeighbors, NearestNeighborsModel
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.regression import LinearRegressionModel
from flintml.spark.backend import backend_of, is_connect
from tests.estimator.persistence.failing import failing_from

pytestmark = pytest.mark.filterwarnings("ignore:The (last save|model is saved)")

HIDDEN = ".model.flintml-old", ".model.flintml-lock"  # Spark Connect lists no hidden name.


@pytest.fixture(params=["seaweedfs", "minio"])
def root(request, spark):
    return f"s3a://on-{request.param}/{uuid.uuid4().hex}"


def linear(version):
    predictor = LinearRegressionPredictor(np.full(2, float(version)), 0.0)
    return LinearRegressionModel(predictor)._set(maxIter=version)


@functools.cache
def first_stage():
    return VectorAssembler(inputCols=["a"])


def pipeline(version):
    """Its stages' folders have the same names in each version, as when a loaded one is saved."""
    assembler = first_stage().copy().setOutputCol(f"v{version}")
    return PipelineModel([assembler, linear(version)._resetUid("linear")])


def version_at(path, kind):
    """It is the same in every file."""
    if kind is linear:
        model = LinearRegressionModel.load(path)
    else:
        assembler, model = PipelineModel.load(path).stages
        assert assembler.getOutputCol() == f"v{model.getMaxIter()}"
    assert model.coefficients[0] == model.getMaxIter()
    return model.getMaxIter()


def leftovers(spark, path):
    """The hidden folders that hold a file. SeaweedFS lists emptied ones for a while."""
    parent, names = backend_of(spark).folder(path.rpartition("/")[0]), HIDDEN
    if not is_connect(spark):
        names = [name for name in parent.newest_first() if name != "model"]
    return [name for name in names if parent.has(name)]


@pytest.mark.in_ci("seaweedfs-linear")
@pytest.mark.parametrize("kind", [linear, pipeline])
def test_save_overwrite_failed_overwrite_and_load(spark, root, kind):
    path = f"{root}/model"
    with pytest.raises(AnalysisException, match="does not exist"):
        version_at(path, kind)
    kind(1).save(path)
    with pytest.raises(ModelFileError, match="already exists"):
        kind(2).save(path)
    assert version_at(path, kind) == 1

    with failing_from(spark, None) as changes:
        kind(2).write().overwrite().save(path)
    assert version_at(path, kind) == 2

    # The last step of putting the new model in place, when the old one's files have been deleted.
    last = max(n for n, changed in enumerate(changes) if changed == f"{path}/metadata")
    with failing_from(spark, last), pytest.raises(ModelFileError, match="the store is down"):
        kind(3).write().overwrite().save(path)
    written_twice = kind is pipeline and is_connect(spark)
    assert version_at(path, kind) == (3 if written_twice else 2)
    if not written_twice:
        assert leftovers(spark, path) == []
        theirs = stock.PipelineModel if kind is pipeline else stock.regression.LinearRegressionModel
        assert theirs.load(path).uid == flintml.read_metadata(path)["uid"]

    kind(4).write().overwrite().save(path)
    assert version_at(path, kind) == 4
    assert leftovers(spark, path) == []


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("for_good", [False, True], ids=["once", "for good"])
def test_a_store_that_fails_at_any_step_leaves_a_whole_model(spark, root, for_good):
    for step in itertools.count():
        path = f"{root}/{step}/model"
        linear(1).save(path)
        try:
            with failing_from(spark, step, for_good) as changes:
                linear(2).write().overwrite().save(path)
            wanted = 2
        except ModelFileError:
            wanted = 1
        assert version_at(path, linear) == wanted, changes
        linear(3).write().overwrite().save(path)
        assert version_at(path, linear) == 3
        if len(changes) <= step:
            break
    assert step > 5


@pytest.mark.slow
def test_rows_that_executors_write_and_a_long_name(spark, root):
    items, path = spark.range(0, 9, 1, 2).selectExpr("id", "array(id * 1d) features"), "n" * 245
    NearestNeighbors(k=1, idCol="id").fit(items).save(path := f"{root}/{path}")
    NearestNeighborsModel.load(path).setK(2).write().overwrite().save(path)
    loaded = NearestNeighborsModel.load(path)
    assert (loaded.getK(), sorted(loaded._items.collect())) == (2, items.collect())
