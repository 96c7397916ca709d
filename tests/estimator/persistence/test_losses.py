"""Ways to lose a model, in either kind of session."""

import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flintml
from flintml import PipelineModel
from flintml.errors import ModelFileError
from flintml.knn import NearestNeighbors, NearestNeighborsModel
from flintml.predictors.linear import LinearRegressionPredictor
from flintml.regression import LinearRegressionModel
from flintml.spark.backend import backend_of
from flintml.spark.storage import atomic


def linear(version, num_features=2):
    values = np.random.default_rng(version).random(num_features)
    return LinearRegressionModel(LinearRegressionPredictor(values, float(version)))._set(
        maxIter=version
    )


def version_at(path):
    model = LinearRegressionModel.load(path)
    assert model.intercept == model.getMaxIter()
    return model.intercept


@pytest.mark.in_ci("255")
@pytest.mark.parametrize("name", ["n" * 245, "n" * 255, "é" * 125], ids=lambda name: len(name))
def test_any_name_that_the_disk_takes_can_be_overwritten(spark, tmp_path, name):
    for version in (1, 2):
        linear(version).write().overwrite().save(tmp_path / name)
    assert version_at(tmp_path / name) == 2
    assert os.listdir(tmp_path) == [name]


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if os.geteuid() or not shutil.which("mount") or subprocess.run(mount).returncode:
        pytest.skip("Making a small disk needs root.")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.slow
def test_a_pipeline_outlives_an_overwrite_on_a_full_disk(spark, small_disk):
    PipelineModel([linear(1)]).save(path := small_disk / "model")
    with pytest.raises(ModelFileError, match=r"No space left|TASK_WRITE_FAILED"):
        PipelineModel([linear(2), linear(3, num_features=200_000)]).write().overwrite().save(path)
    assert [stage.intercept for stage in PipelineModel.load(path).stages] == [1]
    assert os.listdir(small_disk) == ["model"]


@pytest.mark.classic
def test_a_failed_export_leaves_the_old_one(spark, tmp_path):
    linear(1).write().format("pmml").save(path := tmp_path / "model")
    before = {file.name: file.read_bytes() for file in path.iterdir()}
    with pytest.raises(ModelFileError, match="unknown"):
        linear(2).write().format("unknown").overwrite().save(path)
    assert {file.name: file.read_bytes() for file in path.iterdir()} == before
    linear(2).write().format("pmml").overwrite().save(path)
    assert 'intercept="2.0"' in (path / "part-00000").read_text()


@pytest.mark.parametrize("overwrite", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_saves_to_one_path_take_turns(spark, tmp_path, monkeypatch, overwrite):
    """Each finds the path free before any has begun to change it."""
    path, exclusive, together = tmp_path / "model", atomic.exclusive, threading.Barrier(3)
    monkeypatch.setattr(atomic, "exclusive", lambda to: (together.wait(120), exclusive(to))[1])

    def save(version):
        writer = linear(version).write().session(spark)
        (writer.overwrite() if overwrite else writer).save(path)

    with ThreadPoolExecutor(3) as pool:
        errors = {version: pool.submit(save, version) for version in (1, 2, 3)}
    errors = {version: future.exception() for version, future in errors.items()}
    saved = [version for version, error in errors.items() if error is None]
    assert len(saved) == (3 if overwrite else 1), errors
    assert all("already exists" in str(error) for error in errors.values() if error)
    assert version_at(path) in saved
    assert len(list(tmp_path.rglob("*.parquet"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("stray", [False, True], ids=["damaged", "with a stray file"])
def test_a_folder_that_spark_cannot_read_can_be_overwritten(spark, tmp_path, stray):
    linear(1).save(path := tmp_path / "model")
    (path / "notes.txt" if stray else next(path.glob("data/*.parquet"))).write_text("junk")
    linear(2).write().overwrite().save(path)
    assert version_at(path) == 2
    assert os.listdir(tmp_path) == ["model"]


@pytest.fixture
def search(spark):
    items = spark.range(0, 9, 1, 2).selectExpr("id", "array(id * 1d) features")
    return NearestNeighbors(k=1, idCol="id").fit(items)


@pytest.mark.slow
def test_items_can_be_saved_over_the_files_that_they_come_from(spark, search, tmp_path):
    search.save(lone := tmp_path / "lone")
    (lone / "notes.txt").write_text("Spark Connect cannot copy this.")
    NearestNeighborsModel.load(lone).write().overwrite().save(lone)
    assert NearestNeighborsModel.load(lone)._items.count() == 9
    PipelineModel([search]).save(nested := tmp_path / "nested")
    PipelineModel.load(nested).write().overwrite().save(nested)
    assert PipelineModel.load(nested).stages[0]._items.count() == 9


def test_clearing_up_never_fails_a_save(spark, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError("This store lists in a way of its own.")

    monkeypatch.setattr(type(backend_of(spark).folder("model")), "names_beside", fail)
    linear(1).save(tmp_path / "model")
    assert flintml.read_metadata(tmp_path / "model")["params"]["maxIter"] == 1
