import contextlib
import functools
import os
import threading
import time
from unittest import mock

import psutil
import pytest

from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.control.rank import RankSession
from flintml.comm.nccl import library
from tests.comm.attempts import HOST, TIMEOUT
from tests.support.standins import nccl
from tests.support.standins.nccl.memory import HostMemory


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Sixteen ranks cost more than all smaller groups together, so one back end has them."""
    for item in items:
        if item.nodeid.startswith("tests/comm/test_contract.py") and "run" in item.fixturenames:
            params = item.callspec.params
            if params.get("size") == 16 and params["run"] != "sockets":
                item.add_marker("slow")


@pytest.fixture(autouse=True)
def nothing_left_behind():
    """Every test here, however its ranks end, must leave no thread and no descriptor."""
    process = psutil.Process()
    threads, descriptors = set(threading.enumerate()), process.num_fds()
    yield
    limit = time.monotonic() + 20
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(0, limit - time.monotonic()))
    assert set(threading.enumerate()) <= threads
    assert process.num_fds() <= descriptors


@pytest.fixture
def start():
    """Start a coordinator with this config. It is closed when the test ends."""
    with contextlib.ExitStack() as stack:

        def start(size, log=lambda line: None, keep=lambda data: None, **config):
            config = GroupConfig(**{"heartbeat": TIMEOUT, "timeout": TIMEOUT, **config})
            coordinator = Coordinator(HOST, size, config, log, keep)
            return stack.enter_context(contextlib.closing(coordinator))

        yield start


@pytest.fixture
def standin(monkeypatch, tmp_path):
    """Bind the stand-in libnccl in this process. The result reads its log."""
    monkeypatch.setattr(library, "_locate", lambda: str(nccl.build()))
    library.load.cache_clear()
    with mock.patch.dict(os.environ, STANDIN_NCCL_LOG=str(tmp_path)):
        yield functools.partial(nccl.read_log, tmp_path)
    library.load.cache_clear()
    assert [line for line in nccl.read_log(tmp_path) if line[0] == "misuse"] == []


@pytest.fixture
def gpus(standin, monkeypatch):
    """Give every rank a GPU, unless it says otherwise."""
    meet = RankSession.meet

    def meet_with_gpu(session, *args, **facts):
        return meet(session, *args, **{"gpu": HostMemory(), **facts})

    monkeypatch.setattr(RankSession, "meet", meet_with_gpu)


@pytest.fixture(params=["sockets", "nccl"])
def back_end(request):
    """The back end that the ranks will choose."""
    if request.param == "nccl":
        request.getfixturevalue("gpus")
    return request.param
