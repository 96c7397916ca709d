"""The program of a worker: run the scenario that each line of input names, and answer."""

import faulthandler
import json
import os
import signal
import sys
import time
import traceback
from pathlib import Path

from flintml.comm import nccl
from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.rank import RankSession
from flintml.comm.nccl import library
from flintml.compute.cuda import Cuda
from tests.compute.cuda import nccl_scenarios
from tests.support.standins.nccl.memory import HostMemory

REAL = os.environ.get("FLINTML_TEST_GPU") == "1"


class Rank:
    """What a scenario works with. It also stands between the communicator and the GPU."""

    def __init__(self, task, session, device, marks):
        self.task, self.session, self.device, self._marks = task, session, device, Path(marks)
        self.when_busy = lambda: None
        # The stand-in CuPy's stream never runs ahead, and the stand-in NCCL has one that does.
        self._queue = device.gpu if REAL else HostMemory()
        self.stream = self._queue.stream

    def __getattr__(self, name):
        return getattr(self.device.gpu, name)

    def is_idle(self):
        if not (idle := self._queue.is_idle()):
            self.when_busy()
        return idle

    def join(self, try_nccl=False):
        comm = self.session.join(self.session.meet(1, 1, gpu=self), try_nccl)
        assert self.session.back_end == "nccl", self.session.fallback
        return comm

    def mark(self):
        (self._marks / str(self.task)).touch()

    def wait_for_marks(self, count):
        self.wait_until(lambda: len(list(self._marks.iterdir())) >= count)

    def wait_until(self, condition):
        while not condition():
            self.session.client.raise_if_aborted()
            time.sleep(0.01)


def record_calls(names):
    """Return a list that grows by the name of each such call to NCCL."""
    calls = []

    def wrap(name, function):
        def call(comm):
            calls.append(name)
            started = time.monotonic()
            result = function(comm)
            print(f"{name} returned {result} after {time.monotonic() - started:.2f} s")
            return result

        return call

    for name in names:
        setattr(library.load(), name, wrap(name, getattr(library.load(), name)))
    return calls


def attempt(scenario, task, address, secret, config, marks):
    rendezvous = RendezvousInfo(tuple(address), bytes.fromhex(secret), GroupConfig(**config))
    try:
        with RankSession(rendezvous, task, "127.0.0.1") as session, Cuda(0) as device:
            result = getattr(nccl_scenarios, scenario)(Rank(task, session, device, marks))
        return {"result": result}
    except Exception as error:
        traceback.print_exc()
        return {"error": type(error).__name__}


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # NCCL writes its log to the standard output.
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    ends = record_calls(["ncclCommFinalize", "ncclCommDestroy", "ncclCommAbort"])
    with Cuda(0) as device:
        print(f"NCCL {nccl.find_version()} on {device.gpu.name}")
    print("{}", file=answers)
    for line in sys.stdin:
        ends.clear()
        print(json.dumps({**attempt(*json.loads(line)), "ends": ends}), file=answers)


if __name__ == "__main__":
    main()
