"""A model that outgrows a rank is refused before it is allocated."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.classification import LogisticRegression
from flintml.clustering import KMeans
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Memory, ModelLimit, ModelSize
from flintml.errors import FlintError
from flintml.feature import PCA
from flintml.regression import LinearRegression
from flintml.spark.data.block_format import RowSpec
from flintml.spark.resources.memory import MIB, Executor, RankMemory
from tests.support.allocations import traced
from tests.support.processes import ROOT, submit
from tests.support.ranks import run_ranks

GIB = 1 << 30
REFUSAL = r"needs about [\d,.]+ MiB of memory for each rank, but the limit is [\d,.]+ MiB"
BRIEF = {"regParam": 0.01, "maxIter": 12, "tol": 0}


class Recording(Memory):
    estimate = 0

    def require_model(self, model):
        self.estimate = max(self.estimate, model.size + model.on_rank_0)


def scattered(rows, num_features, used):
    """Sparse rows that share out the first ``used`` columns."""
    values = np.random.default_rng(0).normal(size=used)
    starts = np.linspace(0, used, rows + 1).astype(np.int32)
    return csr_array((values, np.arange(used, dtype=np.int32), starts), (rows, num_features))


@pytest.mark.in_ci("multinomial", "components", "centers")
@pytest.mark.parametrize(
    ("estimator", "num_features", "used"),
    [
        pytest.param(LogisticRegression(**BRIEF), 1 << 16, 1 << 16, id="multinomial"),
        pytest.param(LogisticRegression(**BRIEF), 1 << 20, 4000, id="mostly-unused"),
        pytest.param(LinearRegression(**BRIEF), 1 << 17, 1 << 17, id="squares"),
        pytest.param(LinearRegression(**BRIEF, loss="huber"), 1 << 17, 1 << 17, id="huber"),
        pytest.param(LinearRegression(regParam=0.01), 1000, 1000, id="normal"),
        pytest.param(PCA(k=8), 1 << 15, 1 << 15, id="components"),
        pytest.param(PCA(k=100), 1000, 1000, id="covariance"),
        pytest.param(KMeans(k=16), 1 << 17, 1 << 17, id="centers"),
    ],
)
def test_an_estimate_is_near_the_peak(spark, estimator, num_features, used):
    job = estimator._job(RowSpec("x"))
    block = Block(scattered(4000, num_features, used), np.arange(4000) % 8.0)

    def fit(comm):
        memory = Recording()
        memory.require_model(job.model_size(job.settings, num_features))
        rows = job.load(iter([block]), Cpu(memory=memory), job.settings)
        job.solve(rows, comm, job.settings, lambda *_: None, None)
        return memory.estimate

    run_ranks(1, fit)  # Loading kernels takes memory too.
    (estimate,), peak = traced(lambda: run_ranks(1, fit))
    assert 0.9 * peak <= estimate <= 3 * peak


def test_rank_0_may_use_what_its_executors_other_ranks_leave():
    model = ModelSize(100 * MIB, "It", "Shrink it", on_rank_0=800 * MIB)
    Memory(model_limit=ModelLimit(200 * MIB, sharers=8)).require_model(model)
    with pytest.raises(FlintError, match=r"about 300.0 MiB .* limit is 200.0 MiB. Shrink it"):
        Memory(model_limit=ModelLimit(200 * MIB, sharers=4)).require_model(model)


def test_the_limit_follows_the_executor_and_never_falls_with_the_budget():
    def limit(executor, asked=None, addresses=None):
        return RankMemory(executor, 2, asked).model_limit(64 * GIB, 16, addresses)

    container = Executor(16 * GIB, 8, 1, container=2 * GIB + 384 * MIB)
    assert limit(container).size == limit(container, asked=MIB).size == 5 * GIB - 360 * MIB
    assert limit(container, asked=9 * GIB).size == 9 * GIB
    assert limit(Executor(16 * GIB, 8, 1)).size == 12 * GIB - 192 * MIB - 360 * MIB
    capped = limit(container, addresses=2 * GIB)
    assert (capped.size, capped.sharers) == (GIB + 512 * MIB, 1)
    assert "spark.executor.pyspark.memory" in capped.remedy


@pytest.mark.classic
def test_refusals_come_under_a_cap_on_memory(tmp_path):
    script, cap = Path(__file__).with_name("huge_models.py"), "spark.executor.pyspark.memory=3g"
    errors = submit(script, tmp_path, "local[1]", "--conf", cap, PYTHONPATH=ROOT / "python")
    assert len(errors) == 9
    for case, error in errors.items():
        assert re.search(REFUSAL, error), (case, error)
    assert "65,536 classes" in errors["stray label"] and "k=900 " in errors["k × features"]
