"""Under device="auto", searches and DBSCAN take a GPU only where they gain from it."""

import sys
import weakref

import numpy as np
import pytest
from scipy.sparse import eye

from flintml.clustering import DBSCAN
from flintml.compute.block import Block
from flintml.compute.neighbors.index_params import IndexParams
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors
from flintml.solvers import dbscan
from flintml.solvers.neighbors import jobs
from flintml.spark.resources import devices
from tests.support.gpus import count, give_gpus

gpu_log = pytest.fixture(give_gpus, name="gpu_log")

FEW, MANY, NARROW = (
    [Block(np.broadcast_to(1.0, shape))] for shape in ((1000, 64), (30_000, 64), (10**6, 3))
)
SPARSE = [Block(eye(30_000, format="csr"))]


def test_dbscan():
    def reason(rows, algorithm="auto"):
        settings = dbscan.DbscanSettings(1, 5, algorithm=algorithm)
        return dbscan.prefers_cpu({"rows": rows}, settings)

    assert reason(MANY) is reason(NARROW, "brute") is None
    assert "kd-tree" in reason(NARROW) and "kd-tree" in reason(MANY, "rbc")
    assert "enough pairs" in reason(FEW) and "Sparse" in reason(SPARSE)


def test_exact_search():
    def reason(items, queries):
        return jobs.exact_prefers_cpu({"items": items, "queries": queries}, None)

    assert reason(MANY, []) is reason([], MANY) is reason(FEW, MANY) is None
    assert "enough pairs" in reason(FEW, FEW)
    assert "Sparse" in reason(SPARSE, MANY) and "Sparse" in reason([], SPARSE)


def test_an_index_goes_to_cpus_only_if_they_have_faiss(monkeypatch):
    def reason(items, **params):
        settings = jobs.SearchSettings(
            5, "id", False, index_params=IndexParams.read("ivfpq", "l2", params)
        )
        return jobs.index_prefers_cpu({"items": items}, settings)

    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    assert reason(MANY) is None
    assert "enough pairs" in reason(FEW) and "multiple of 8" in reason(MANY, M=3, n_bits=5)
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert reason(FEW) is None


@pytest.mark.slow
@pytest.mark.classic
def test_the_estimators_ask(spark, gpu_log, monkeypatch):
    pytest.importorskip("faiss", reason="not run: faiss is not installed")
    monkeypatch.setattr(devices, "_problems", weakref.WeakKeyDictionary())
    rows = spark.range(9).selectExpr("id", "array(double(id)) as features")
    models = [
        kind(idCol="id", num_workers=1).fit(rows)
        for kind in (DBSCAN, NearestNeighbors, ApproximateNearestNeighbors)
    ]
    models[0].transform(rows), models[1].kneighbors(rows)
    for model, reason in zip(models, ["kd-tree", "enough pairs", "enough pairs"], strict=True):
        assert model.fit_report.device == "cpu" and reason in model.fit_report.device_reason
    assert count(gpu_log, "use") == 0
