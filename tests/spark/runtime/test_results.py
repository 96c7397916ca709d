"""A result of any size reaches the driver, and no rank waits for a checkpoint's file."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml.linalg import Vectors

from flintml.clustering import KMeans, KMeansModel
from flintml.errors import RankFailedError
from flintml.feature import PCAModel
from flintml.predictors.kmeans import KMeansPredictor
from flintml.predictors.pca import PCAPredictor
from flintml.spark.classic import outputs
from flintml.spark.classic.hadoop_folder import HadoopFolder
from flintml.spark.runtime import results
from flintml.spark.runtime.checkpoint_writer import AsyncCheckpointWriter
from tests.support.frames import frame, sample
from tests.support.jobs import run

both_routes = pytest.mark.parametrize("rendezvous", ["driver", "allGather"])


def awkward_arrays(shard=None, comm=None):
    numbers = np.arange(6000.0)
    return [numbers[:3].astype("i1"), numbers.reshape(3, -1).T, numbers[::7], numbers[:0], "text"]


def assert_awkward(found):
    for part, expected in zip(found, awkward_arrays(), strict=True):
        assert_array_equal(part, expected, strict=True)
    assert found[1].flags.writeable and found[1].flags.aligned


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, *sample(), sizes=[30, 30])


@pytest.mark.parametrize("size", [64, 1000, 47_000])
def test_pieces_add_up_to_the_result(size):
    chunked, assembler = results.ChunkedResult(awkward_arrays(), size), results.ResultAssembler()
    *pieces, last = chunked.pieces()
    assert chunked.is_large and max(map(len, pieces)) < size + 32
    assert b"text" not in b"".join([*pieces, last])  # No part of the pickle goes this way.
    for piece in pieces:
        assembler.add(piece)
    with pytest.raises(RankFailedError, match="did not reach the driver"):
        assembler.open(chunked.manifest())
    assembler.add(last)
    assert_awkward(assembler.open(chunked.manifest()))


@both_routes
def test_a_large_result_comes_in_pieces(spark, df, monkeypatch, rendezvous):
    sizes, add = [], results.ResultAssembler.add
    monkeypatch.setattr(results, "_PIECE_BYTES", 8000)
    monkeypatch.setattr(results, "FETCH_BYTES", 30_000)
    monkeypatch.setattr(
        results.ResultAssembler, "add", lambda *a: (sizes.append(len(a[1])), add(*a))
    )
    stored = set(spark.sparkContext._jsc.getPersistentRDDs())
    assert_awkward(run(df, awkward_arrays, num_workers=2, rendezvous=rendezvous)[0])
    assert len(sizes) > 5 and max(sizes) < 8100
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= stored


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("2m", 1 << 20), ("2048", 1024), ("2MB", 1 << 20), ("0", 1 << 30), ("", 1 << 29)],
)
def test_no_job_returns_more_than_spark_allows(setting, expected):
    assert results.result_limit({"spark.driver.maxResultSize": setting}.get, 1 << 30) == expected


def test_ranks_finish_while_a_checkpoint_is_being_written(df, set_conf, tmp_path, monkeypatch):
    finished, waits, collect = threading.Event(), [], outputs.Output.collect
    monkeypatch.setattr(HadoopFolder, "write", lambda *given: waits.append(finished.wait(25)))
    monkeypatch.setattr(outputs.Output, "collect", lambda *a: (collect(*a), finished.set())[0])
    set_conf("spark.flintml.checkpointDir", str(tmp_path))
    assert KMeans(k=6, initMode="random", num_workers=2).fit(df).fit_report.iterations > 1
    assert waits and all(waits)


def test_the_latest_checkpoint_is_kept_before_the_next_attempt():
    kept, writing, go_on = [], threading.Event(), threading.Event()
    writer = AsyncCheckpointWriter(lambda data: (writing.set(), go_on.wait(), kept.append(data)))
    writer.offer(b"1")
    writing.wait()
    writer.offer(b"2")
    writer.offer(b"3")
    go_on.set()
    writer.close()
    assert kept == [b"1", b"3"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("rendezvous", "kind"), [("driver", PCAModel), ("allGather", KMeansModel)])
def test_a_model_of_over_2_gb(df, tmp_path, rendezvous, kind):
    shape = 270, 1 << 20

    def solve(shard, comm):
        return None if comm.rank else np.random.default_rng(0).random(shape)

    matrix = run(df, solve, num_workers=2, rendezvous=rendezvous)[0]
    assert matrix.nbytes > 1 << 31 and matrix[0, 0] == np.random.default_rng(0).random()
    is_kmeans = kind is KMeansModel
    model = kind(KMeansPredictor(matrix) if is_kmeans else PCAPredictor(matrix.T, np.ones(270)))
    model.save(str(tmp_path / "model"))
    loaded = kind.load(str(tmp_path / "model"))
    predictor = loaded._predictor
    assert np.array_equal(predictor.centers if is_kmeans else predictor.components.T, matrix)
    if is_kmeans:
        assert loaded.predict(Vectors.dense(matrix[-1])) == 269
