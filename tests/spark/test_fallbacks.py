"""What ``device="auto"`` does when GPU ranks lack host memory or NCCL. No Spark runs here."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from flintml.comm.control.watchdog import RankState
from flintml.comm.failure import Failure
from flintml.comm.nccl import NcclStartError
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Limit, Memory, ModelLimit, ModelSize, NoRoomError
from flintml.spark.backend import AttemptResult, JobRequest
from flintml.spark.conf import Conf
from flintml.spark.resources.devices import DeviceChoice
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.resources.memory import MIB, Executor
from flintml.spark.runtime import planning, retry
from flintml.spark.runtime.job import Job, RowJob
from flintml.spark.worker.task import RankResult, RankTask, TaskInfo

YARN = {"spark.master": "yarn", "spark.executor.memory": "16g", "spark.executor.cores": "8"}
GPUS = DeviceChoice("cuda", "It has two.", GpuPlacement(2, enforced=True, owns_visible=True))


def budget_in_the_solve(job, objection, megabytes=1):
    """In MiB, for a rank whose GPU is optional, on an executor with the default overhead."""
    claim = mock.Mock(optional=True, open=Cpu)
    memory = planning.share_gpu_executor(Executor.of(YARN), 1, 8, None)
    task = RankTask(job, {"rows": None}, False, None, True, False, claim, memory)
    member, seen = mock.Mock(vote=lambda _: objection), []
    pieces = iter([("rows", Block(np.zeros((MIB // 8, 1))))] * megabytes)

    def solve(self, member, device, *_):
        seen.append(device.memory.limit.size // MIB)
        return []

    with contextlib.ExitStack() as scope, mock.patch.object(RankTask, "_solve", solve):
        task._load_and_solve(member, TaskInfo(0, None, 1), mock.Mock(num_features=1), pieces, scope)
    return seen[0]


@pytest.mark.parametrize("job", [Job(None, None, lambda *_: None), RowJob(None, None)])
def test_only_a_vote_for_gpus_sets_memory_aside_for_cuda(job):
    assert budget_in_the_solve(job, None) == 64
    assert budget_in_the_solve(job, "The rows are sparse.") == 715


@pytest.mark.parametrize(
    ("job", "megabytes"),
    [
        (RowJob(None, None), 100),
        (Job(None, None, lambda *_: None, lambda *_: ModelSize(8500 * MIB, "It", "Lower k")), 1),
    ],
)
def test_what_fits_only_without_cuda_is_refused_only_on_gpus(job, megabytes):
    assert budget_in_the_solve(job, "The rows are sparse.", megabytes) == 715
    with pytest.raises(NoRoomError):
        budget_in_the_solve(job, None, megabytes)


class FakeBackend:
    """Each attempt calls ``run`` with its order. An error comes as from a rank."""

    def __init__(self, run, ranks=2):
        self.application, self.run, self.ranks, self.orders = self, run, ranks, []

    def attempt(self, order, starts, rank0_coordinates):
        self.orders.append(order)
        try:
            self.run(order)
        except Exception as error:
            raise Failure.of(error).rebuild("rank 1") from None
        ranks = [RankState(task, "host", rows=1) for task in range(self.ranks)]
        return AttemptResult(RankResult(None, "", None, "sockets", None), ranks, "jar", {}, None)

    def fit(self, device="auto"):
        choice = DeviceChoice("cpu", "It was asked for.") if device == "cpu" else GPUS
        order = JobRequest(
            {}, Job(None, None), Conf(device=device), mock.Mock(), choice.seating, None
        )
        return retry._run_with_fallbacks(self, order, choice)


@pytest.mark.parametrize(
    "refuse",
    [
        lambda: Memory(Limit(1)).require(2, "The bins"),
        lambda: Memory(model_limit=ModelLimit(1)).require_model(ModelSize(2, "It", "Lower k")),
        lambda: Memory().require_disk(1 << 61),
    ],
    ids=["rows", "model", "disk"],
)
def test_a_refusal_on_gpu_ranks_leads_to_one_attempt_on_cpus(refuse):
    backend = FakeBackend(lambda order: order.seating and refuse())
    with pytest.warns(UserWarning, match="too little room, so this job runs on CPUs.*rank 1"):
        _, attempts, _, device = backend.fit()
    assert (attempts, device.name) == (2, "cpu") and "too little room" in device.reason
    with pytest.raises(NoRoomError):
        backend.fit("cuda")

    hopeless = FakeBackend(lambda order: refuse())
    with pytest.warns(UserWarning, match="runs on CPUs"), pytest.raises(NoRoomError):
        hopeless.fit()
    assert [order.seating for order in hopeless.orders] == [GPUS.seating, None]


def hang_in_nccl(order):
    if order.seating and order.nccl:
        raise NcclStartError("Waited 120 s for NCCL.")


def test_later_jobs_skip_an_nccl_that_did_not_start():
    backend = FakeBackend(hang_in_nccl)
    assert backend.fit()[1] == 2
    success, attempts, _, device = backend.fit()
    assert (attempts, device.name) == (1, "cuda") and "120 s" in success.outcome.fallback
    with pytest.raises(NcclStartError):
        backend.fit("cuda")
    assert backend.fit("cpu")[0].outcome.fallback is None
    assert FakeBackend(hang_in_nccl).fit()[1] == 2  # another application
    backend.ranks = 1
    assert backend.fit()[0].outcome.fallback is None


def test_nccl_is_tried_again_after_a_while(monkeypatch):
    monkeypatch.setattr(retry, "_REMEMBERED_SECONDS", 0)
    backend = FakeBackend(hang_in_nccl)
    assert [backend.fit()[1], backend.fit()[1]] == [2, 2]
