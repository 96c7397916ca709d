"""Budgets on their way through Spark."""

import json
import os
from pathlib import Path

import numpy as np
import psutil
import pytest

from flintml.classification import RandomForestClassifier
from flintml.clustering import KMeans
from flintml.compute.memory import Limit, Memory
from flintml.errors import FlintError
from flintml.knn import NearestNeighbors
from flintml.spark.classic.cluster import Cluster
from flintml.spark.report import FitReport
from flintml.spark.resources.memory import MIB, Executor
from tests.support.frames import frame, sample
from tests.support.jobs import run
from tests.support.processes import ROOT, submit

SETTING = "spark.flintml.memoryPerRank"
SAVED = ROOT / "tests/saved"


@pytest.fixture(scope="module")
def df(spark):
    return frame(spark, *sample(400), sizes=[150, 250])


@pytest.mark.parametrize(
    ("estimator", "numbers"),
    [
        (lambda: KMeans(k=3, seed=1), lambda model: model.clusterCenters()),
        (lambda: RandomForestClassifier(numTrees=2), lambda m: m.featureImportances.toArray()),
    ],
    ids=["KMeans", "forest"],
)
def test_the_same_model_and_a_report_of_what_was_spilled(df, set_conf, estimator, numbers):
    expected = estimator().fit(df)
    set_conf(SETTING, "1k")
    model = estimator().fit(df)
    assert np.array_equal(numbers(model), numbers(expected))
    assert model.fit_report.spilled_bytes >= 400 * 4 * 8 and "spilled" in str(model.fit_report)
    assert expected.fit_report.spilled_bytes == 0 and "spilled" not in str(expected.fit_report)


def test_a_report_from_before_spilling_loads():
    saved = json.loads((SAVED / "v1/KMeans/model/flintml.json").read_text())
    assert FitReport(**saved["fitReport"]).spilled_bytes == 0


def files_in_local_folders(shard, comm):
    folders = tuple(map(os.path.realpath, os.environ["SPARK_LOCAL_DIRS"].split(",")))
    names = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    return [name for name in names if name.startswith(folders)]


@pytest.mark.skipif(not Path("/proc").exists(), reason="reads /proc")
def test_a_rank_spills_to_sparks_folders_and_only_for_its_own_task(df):
    for _ in range(3):  # The workers are used again.
        (name,), _ = run(df, files_in_local_folders, memory_per_rank=1)
        assert name.endswith("(deleted)")


def threads_and_budget(shard, comm):
    import threadpoolctl

    pools = {
        pool["num_threads"]
        for pool in threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    }
    return pools, shard.memory.limit.size


def test_a_tight_container_gets_fewer_ranks_with_more_threads(spark, monkeypatch):
    container = Executor(16 << 30, 4, 1, container=1638 * MIB)
    monkeypatch.setattr(Cluster, "describe_executor", lambda self: container)
    wide = frame(spark, *sample(num_features=1025), sizes=[15] * 4)  # Narrow rows leave BLAS one.
    (pools, budget), report = run(wide, threads_and_budget)
    assert (report.ranks, sum(report.rows_per_rank)) == (2, 60)
    assert (pools, budget // MIB) == ({2}, 213)


def test_the_sessions_own_settings_are_read(spark):
    assert Cluster(spark.sparkContext, 60).describe_executor() == Executor(2 << 30, None, 1)


def test_neighbors_say_how_much_memory_they_need(df, set_conf):
    set_conf(SETTING, "1k")
    model = NearestNeighbors(k=2, inputCol="features", num_workers=1).fit(df)
    with pytest.raises(FlintError, match=rf"cannot spill.*needs \d\d,\d+ bytes.*1,024.*{SETTING}"):
        model.kneighbors(df)


def test_an_estimate_refuses_nothing():
    Memory(Limit(1000, binding=False)).require(2000, "This")
    Memory(Limit(1000)).require(1000, "This")
    with pytest.raises(FlintError, match="This cannot spill"):
        Memory(Limit(1000)).require(1001, "This")


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_fewer_ranks_are_spread_over_real_executors(tmp_path, dynamic):
    settings = {"scheduler.minRegisteredResourcesRatio": 1, "executorEnv.PYTHONPATH": ROOT}
    for name in ("enabled", "shuffleTracking.enabled") if dynamic else ():
        settings |= {f"dynamicAllocation.{name}": "true", "dynamicAllocation.minExecutors": 2}
    options = [part for k, v in settings.items() for part in ("--conf", f"spark.{k}={v}")]
    script = Path(__file__).with_name("tight_cluster.py")
    ranks = submit(script, tmp_path, "local-cluster[2,2,1024]", *options, PYTHONPATH=ROOT)
    executors, cpus = zip(*ranks, strict=True)
    assert len(set(executors)) == 2 and cpus == ((1, 1) if dynamic else (2, 2))


SURVIVORS = []


def leave_a_hole_in_the_heap(shard, comm):
    arrays = [np.ones(4096) for _ in range(6400)]  # 200 MiB, in pieces too small for mmap
    SURVIVORS[:] = arrays[::500]
    return os.getpid(), psutil.Process().memory_info().rss


def test_an_idle_worker_gives_back_what_its_fit_freed(df):
    (worker, busy), _ = run(df, leave_a_hole_in_the_heap)
    assert psutil.Process(worker).memory_info().rss < busy - 150 * MIB
