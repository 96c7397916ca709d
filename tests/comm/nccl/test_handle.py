"""An NCCL that cannot be freed ends its process, and says why."""

import contextlib
import os

import pytest

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from flintml.errors import CollectiveTimeoutError
from tests.comm import programs
from tests.comm.attempts import HOST, TIMEOUT
from tests.support.standins import nccl


@pytest.fixture
def run_pair(tmp_path, monkeypatch):
    """Rank 1 follows the script. Return each rank's exit code and words, and the root cause."""
    paths = [nccl.install(tmp_path), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, filter(None, paths))))
    monkeypatch.setenv("STANDIN_NCCL_LOG", str(tmp_path))
    monkeypatch.setenv("STANDIN_NCCL_RANK", "1")

    def run_pair(stuck=None, raises=False, timeout=TIMEOUT):
        if stuck:
            monkeypatch.setenv(f"STANDIN_NCCL_{stuck}_SECONDS", "1000")
        config = {"timeout": timeout}
        with contextlib.ExitStack() as stack:
            coordinator = Coordinator(HOST, 2, GroupConfig(**config), secret=programs.SECRET)
            stack.callback(coordinator.close)
            program = "tests.comm.nccl.rank", coordinator.rendezvous.coordinator, config
            ranks = [
                stack.enter_context(programs.spawn(*program, task, raises and task == 1))
                for task in range(2)
            ]
            ends = [(rank.wait(TIMEOUT), rank.stdout.read().strip('"\n')) for rank in ranks]
            assert coordinator.wait_until_empty(TIMEOUT)
            return ends, coordinator.root_cause

    yield run_pair
    assert "misuse" not in [line[0] for line in nccl.read_log(tmp_path)]


def test_a_sound_nccl_leaves_processes_alive_and_open_to_sighup(run_pair):
    assert run_pair() == (2 * [(0, "SIG_DFL")], None)


def test_a_stuck_abort_ends_the_process_after_its_error_is_reported(run_pair, capfd):
    ends, cause = run_pair("ABORT", raises=True)
    assert [code for code, _ in ends] == [0, 1]
    assert type(cause) is ZeroDivisionError
    log = capfd.readouterr().err
    assert "s for ncclCommAbort. NCCL is stuck" in log
    assert "rank 1 failed: the root cause" in log


def test_a_stuck_destroy_ends_the_process(run_pair, capfd):
    ends, _ = run_pair("DESTROY")
    assert [code for code, _ in ends] == [0, 1]
    assert "s for ncclCommDestroy. NCCL is stuck" in capfd.readouterr().err


def test_a_call_that_never_returns_ends_the_process_without_an_abort(run_pair, capfd, tmp_path):
    ends, cause = run_pair("POLL", timeout=2)
    assert [code for code, _ in ends] == [0, 1]
    assert type(cause) is CollectiveTimeoutError
    assert "with self._lock" in capfd.readouterr().err.partition("NCCL is stuck")[2]
    aborts = [line for line in nccl.read_log(tmp_path) if line[0] == "ncclCommAbort"]
    assert aborts == [["ncclCommAbort", "rank=0"]]
