"""What ``device="auto"`` does when GPU ranks lack host memory or NCCL. No Spark runs here."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from flintml.comm.control.watchdog import RankState
from flintml.comm.failure import Failure
from flintml.comm.nccl import NcclStartError
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Limit, Memory, ModelLimit, ModelSize, NoRoomError
from flintml.spark.conf import Conf
from flintml.spark.data.block_format import RowSpec, pack
from flintml.spark.resources.devices import DeviceChoice
from flintml.spark.resources.gpu_placement import GpuPlacement
from flintml.spark.resources.memory import MIB, Executor
from flintml.spark.runtime import planning, retry
from flintml.spark.runtime.job import Job, in_memory_job
from flintml.spark.runtime.request import AttemptResult, JobRequest
from flintml.spark.worker.reader import InputReader
from flintml.spark.worker.task import RankResult, RankTask, TaskInfo

YARN = {"spark.master": "yarn", "spark.executor.memory": "16g", "spark.executor.cores": "8"}
GPUS = DeviceChoice("cuda", "It has two.", GpuPlacement(2, enforced=True, owns_visible=True))


def budget_in_the_solve(job, objection, megabytes=1):
    """In MiB, for a rank whose GPU is optional, on an executor with the default overhead."""
    claim = mock.Mock(optional=True, open=Cpu)
    memory = planning.share_gpu_executor(Executor.of(YARN), 1, 8, None)
    task = RankTask(job, {"rows": None}, False, None, True, False, claim, memory)
    session, seen = mock.Mock(vote=lambda _: objection, spilled=0), []
    inputs = InputReader({"rows": RowSpec("x")}, [pack(np.zeros((MIB // 8, 1)), [])] * megabytes)

    def solve(self, session, device, *_):
        seen.append(device.memory.limit.size // MIB)
        return RankResult()

    with contextlib.ExitStack() as scope, mock.patch.object(RankTask, "_solve", solve):
        task._load_and_solve(session, TaskInfo(0, None, 1), inputs, scope)
    return seen[0]


@pytest.mark.parametrize(
    "job", [Job(None, None, lambda *_: None), in_memory_job("Job", None, None)]
)
def test_only_a_vote_for_gpus_sets_memory_aside_for_cuda(job):
    assert budget_in_the_solve(job, None) == 64
    assert budget_in_the_solve(job, "The rows are sparse.") == 715


@pytest.mark.parametrize(
    ("job", "megabytes"),
    [
        (in_memory_job("Job", None, None), 100),
        (Job(None, None, lambda *_: None, lambda *_: ModelSize(8500 * MIB, "It", "Lower k")), 1),
    ],
)
def test_what_fits_only_without_cuda_is_refused_only_on_gpus(job, megabytes):
    assert budget_in_the_solve(job, "The rows are sparse.", megabytes) == 715
    with pytest.raises(NoRoomError):
        budget_in_the_solve(job, None, megabytes)


class FakeBackend:
    """Each attempt calls ``run`` with its request. An error comes as from a rank."""

    def __init__(self, run, ranks=2, settings=()):
        self.setting = dict(settings).get
        self.application, self.run, self.ranks, self.requests = self, run, ranks, []

    def attempt(self, request, starts, rank0_coordinates):
        self.requests.append(request)
        try:
            self.run(request)
        except Exception as error:
            raise Failure.of(error).rebuild("rank 1") from None
        ranks = [RankState(task, "host", rows=1) for task in range(self.ranks)]
        return AttemptResult(RankResult(), ranks, "jar", {}, None)

    def fit(self, device="auto", **conf):
        choice = DeviceChoice("cpu", "It was asked for.") if device == "cpu" else GPUS
        request = JobRequest(
            {}, Job(None, None), Conf(device=device, **conf), mock.Mock(), choice.placement, None
        )
        attempts, device = retry._run_with_fallbacks(self, request, choice)
        return *attempts, device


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
    backend = FakeBackend(lambda request: request.placement and refuse())
    with pytest.warns(UserWarning, match="too little room, so this job runs on CPUs.*rank 1"):
        _, attempts, _, device = backend.fit()
    assert (attempts, device.name) == (2, "cpu") and "too little room" in device.reason
    with pytest.raises(NoRoomError):
        backend.fit("cuda")

    hopeless = FakeBackend(lambda request: refuse())
    with pytest.warns(UserWarning, match="runs on CPUs"), pytest.raises(NoRoomError):
        hopeless.fit()
    assert [request.placement for request in hopeless.requests] == [GPUS.placement, None]


def hang_in_nccl(request):
    if request.placement and request.nccl:
        raise NcclStartError("Waited 120 s for NCCL.")


def test_later_jobs_skip_an_nccl_that_did_not_start():
    backend = FakeBackend(hang_in_nccl)
    assert backend.fit()[1] == 2
    last, attempts, _, device = backend.fit()
    assert (attempts, device.name) == (1, "cuda") and "120 s" in last.root.fallback
    with pytest.raises(NcclStartError):
        backend.fit("cuda")
    assert backend.fit("cpu")[0].root.fallback is None
    assert FakeBackend(hang_in_nccl).fit()[1] == 2  # another application
    backend.ranks = 1
    assert backend.fit()[0].root.fallback is None


def test_nccl_is_tried_again_after_a_while(monkeypatch):
    monkeypatch.setattr(retry, "_REMEMBERED_SECONDS", 0)
    backend = FakeBackend(hang_in_nccl)
    assert [backend.fit()[1], backend.fit()[1]] == [2, 2]


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("allowed", [False, True])
def test_where_spark_encrypts_traffic_nccl_needs_consent(device, allowed):
    backend = FakeBackend(lambda request: None, settings={"spark.network.crypto.enabled": "True"})
    last, *_ = backend.fit(device, unencrypted_nccl=allowed)
    assert [request.new_gpu_claim().nccl for request in backend.requests] == [allowed]
    assert ("unencryptedNccl" in str(last.root.fallback)) is not allowed
