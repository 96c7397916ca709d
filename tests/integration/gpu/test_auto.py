"""By default a fit takes GPUs only where they gain, and goes on without any part that fails."""

import contextlib
import functools
import os
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
from pyspark import TaskContext

from flintml.compute import gain
from flintml.compute.block import Block
from flintml.compute.cuda import checks, gpu, kernels
from flintml.errors import FlintError
from flintml.feature import PCA
from flintml.knn import ApproximateNearestNeighbors, NearestNeighbors
from flintml.regression import DecisionTreeRegressor, GBTRegressor
from flintml.spark.conf import Conf
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime import request as runtime_request
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.retry import run_job
from flintml.spark.worker.gpu import GpuClaim
from tests.integration.clusters.watching import as_if_large
from tests.integration.faults import fits
from tests.support.gpus import count, give_gpus

pytestmark = pytest.mark.classic
gpu_log = pytest.fixture(give_gpus, autouse=True, name="gpu_log")


def describe_ranks(df, **conf):
    """For each rank: its rows, whether it had a GPU, and its threads. And the report."""

    def load(blocks, device, settings):
        return np.array([[sum(map(len, blocks)), device.name == "cuda", device.threads]])

    job = Job(None, lambda own, comm, *_: np.vstack(comm.allgather(own)).tolist(), load)
    return run_job(df, select_inputs(df, "features"), job, Conf(num_workers=2, **conf))


def ones(spark, fewer, more):
    """Two partitions, with these numbers of rows."""
    rows = spark.range(0, 2 * more, 1, 2).where(f"id < {fewer} or id >= {more}")
    return rows.selectExpr("array_repeat(float(1), 1024) as features")


@pytest.mark.in_ci("driver")
@pytest.mark.parametrize("rendezvous", ["driver", "allGather"])
def test_all_ranks_take_gpus_if_one_has_enough_rows(spark, gpu_log, rendezvous):
    ranks, report = describe_ranks(ones(spark, 10, 20), rendezvous=rendezvous)
    assert (ranks, report.device, report.attempts) == ([[10, 0, 2], [20, 0, 2]], "cpu", 1)
    assert "do not repay opening a GPU" in report.device_reason
    assert count(gpu_log, "use") == 0

    enough = gain.PREVIEW_VALUES // 1024 + 500
    ranks, report = describe_ranks(ones(spark, 10, enough), rendezvous=rendezvous)
    assert ranks == [[10, 1, 2], [enough, 1, 2]]  # Each has half the session's four cores.
    assert (report.device, report.communicator) == ("cuda", "nccl")


def test_an_empty_rank_holds_up_no_choice_and_cuda_is_not_asked(spark):
    df = ones(spark, 0, 20)
    assert describe_ranks(df)[0] == [[20, 0, 2]]
    assert describe_ranks(df, device="cuda")[0] == [[20, 1, 2]]


def test_one_pass_over_narrow_rows_stays_on_cpus(spark):
    report = PCA(k=1, inputCol="features").fit(fits.rows(spark)).fit_report
    assert report.device == "cpu" and "fewer than 256 features" in report.device_reason


def test_only_many_levels_on_many_rows_ask_for_a_gpu():
    few, many = ([Block(np.broadcast_to(1.0, (n, 1)))] for n in (1000, gain.PREVIEW_VALUES))

    def objection(estimator, blocks):
        job = estimator._job(RowSpec("features"))
        return job.prefers_cpu(blocks, job.settings)

    assert objection(GBTRegressor(), many) is None
    assert objection(DecisionTreeRegressor(maxDepth=20), many) is None
    assert "levels" in objection(DecisionTreeRegressor(), many)
    assert "values" in objection(GBTRegressor(), few)


def _fail(*_):
    raise gpu.load_cupy().cuda.CUDARuntimeError("planted fault")


def _break(part):
    match part:
        case "import":
            return [mock.patch.object(gpu.importlib, "import_module", side_effect=OSError("home"))]
        case "upload":
            return [mock.patch.object(gpu.load_cupy().cuda.runtime, "memcpyAsync", _fail)]
        case "self-test":
            wrong = mock.patch.object(checks, "_agree", return_value=False)
            return [mock.patch.object(kernels, "_verified", {}), wrong]
        case "hanging init":
            return [mock.patch.dict(os.environ, STANDIN_NCCL_INIT_SECONDS="3600")]
    launch = {"init": "0", "first sum": "1"}[part]
    return [mock.patch.dict(os.environ, STANDIN_NCCL_FAIL_AT=launch)]


@dataclass(frozen=True)
class BrokenClaim(GpuClaim):
    """On the second rank alone."""

    part: str = ""

    @contextlib.contextmanager
    def open(self):
        with contextlib.ExitStack() as stack:
            for patch in _break(self.part) if TaskContext.get().partitionId() == 1 else []:
                stack.enter_context(patch)
            yield stack.enter_context(super().open())


def fit(spark, part="", **params):
    claim = functools.partial(BrokenClaim, part=part) if part else GpuClaim
    with mock.patch.object(runtime_request, "GpuClaim", claim), as_if_large():
        return fits.kmeans(num_workers=2, **params).setK(3).setMaxIter(2).fit(fits.rows(spark, 2))


@pytest.mark.in_ci("self-test-*-driver")
@pytest.mark.parametrize("rendezvous", ["driver", "allGather"])
@pytest.mark.parametrize(
    ("part", "cause"),
    [("import", "imported .home"), ("upload", "planted fault"), ("self-test", "CPU's result")],
)
def test_a_fit_goes_on_without_a_gpu_that_fails(spark, set_conf, part, cause, rendezvous):
    set_conf("spark.flintml.rendezvous", rendezvous)
    with pytest.warns(UserWarning, match=f"runs on CPUs.*{cause}.*rank 1"):
        model = fit(spark, part)
    assert (model.fit_report.device, model.fit_report.attempts) == ("cpu", 2)
    assert model.fit_report.device_reason.startswith("A GPU failed.")
    assert np.array_equal(fits.numbers(model), fits.numbers(fit(spark, device="cpu")))
    with pytest.raises(FlintError, match=cause):
        fit(spark, part, device="cuda")


@pytest.mark.slow
@pytest.mark.parametrize("rendezvous", ["driver", "allGather"])
def test_trees_that_outgrow_a_gpu_ranks_budget_spill_on_cpus(spark, set_conf, rendezvous):
    set_conf("spark.flintml.rendezvous", rendezvous)
    set_conf("spark.flintml.memoryPerRank", "64k")
    rows = spark.range(0, 20_000, 1, 2).selectExpr("array(double(id)) features", "id % 7 / 1 label")
    trees = GBTRegressor(maxIter=4, num_workers=2)
    with as_if_large(), pytest.warns(UserWarning, match="runs on CPUs.*binned rows of trees"):
        report = trees.fit(rows).fit_report
    assert (report.device, report.attempts) == ("cpu", 2)
    with pytest.raises(FlintError, match="cannot spill"):
        GBTRegressor(maxIter=4, num_workers=2, device="cuda").fit(rows)


@pytest.mark.in_ci("first sum-*-driver")
@pytest.mark.parametrize("rendezvous", ["driver", "allGather"])
@pytest.mark.parametrize(
    ("part", "cause"),
    [("init", "NCCL failed"), ("first sum", "NCCL failed"), ("hanging init", "for NCCL")],
)
def test_a_fit_goes_on_without_an_nccl_that_fails(spark, set_conf, part, cause, rendezvous):
    set_conf("spark.flintml.rendezvous", rendezvous)
    set_conf("spark.flintml.timeout", "20s")
    set_conf("spark.flintml.maxAttempts", "1")
    with pytest.warns(UserWarning, match=f"used sockets.*{cause}"):
        model = fit(spark, part)
    assert (model.fit_report.device, model.fit_report.communicator) == ("cuda", "sockets")
    assert cause in model.fit_report.fallback
    np.testing.assert_allclose(fits.numbers(model), fits.numbers(fit(spark, device="cpu")))
    with pytest.raises(FlintError, match=cause):
        fit(spark, part, device="cuda")


@pytest.mark.slow
def test_a_search_that_keeps_to_its_indexes_gpus_also_goes_on_without_nccl(spark):
    rows = spark.range(0, 200, 1, 2).selectExpr("id", "array(double(id), 1d) as features")
    search = ApproximateNearestNeighbors(k=1, inputCol="features", idCol="id", num_workers=2)
    claim = functools.partial(BrokenClaim, part="init")
    with mock.patch.object(runtime_request, "GpuClaim", claim), as_if_large():
        with pytest.warns(UserWarning, match="used sockets"):
            model = search.fit(rows)
        with pytest.warns(UserWarning, match="used sockets"):
            *_, found = model.kneighbors(rows)
    assert model.fit_report.device == "cuda"
    assert sorted(row.indices for row in found.collect()) == [[i] for i in range(200)]


@pytest.mark.slow
def test_a_search_outlasts_three_heartbeat_timeouts_in_cuvs(spark, set_conf, monkeypatch):
    monkeypatch.setitem(spark.sparkContext.environment, "STANDIN_CUVS_SECONDS", "9.5")
    set_conf("spark.flintml.heartbeatTimeout", "3s")
    set_conf("spark.flintml.maxAttempts", "1")
    rows = spark.range(0, 200, 1, 2).selectExpr("id", "array(double(id), 1d) as features")
    search = NearestNeighbors(k=1, inputCol="features", idCol="id", device="cuda")
    *_, found = search.fit(rows).kneighbors(rows)
    assert sorted(row.indices for row in found.collect()) == [[i] for i in range(200)]
