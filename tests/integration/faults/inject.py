"""Makes a chosen rank of a real fit fail at a chosen point."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from flintml.comm import wire
from flintml.comm.control.rank import RankSession
from flintml.spark.classic import attempt
from flintml.spark.connect import attempt as connect_attempt
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankTask


def _raise(error):
    raise error


def _cut(session):
    """Drop the links to the peers, or if there are none yet, the connection to the coordinator."""
    links = list(session._comm._mesh._links.values()) if session._comm else []
    for sock in links or [session.client._sock]:
        wire.hang_up(sock)


def _kill_executor(session):
    next(parent for parent in psutil.Process().parents() if parent.name() == "java").kill()
    time.sleep(3600)


ACTIONS = {
    "raise": lambda session: _raise(OverflowError("planted fault")),
    "run out of memory": lambda session: bytearray(1 << 60),
    "fill the gpu": lambda session: session._gpu.empty(1 << 40),
    "kill": lambda session: os.kill(os.getpid(), signal.SIGKILL),
    # To this thread. After a signal to the process, it could run on for a while.
    "freeze": lambda session: signal.raise_signal(signal.SIGSTOP),
    "stall": lambda session: time.sleep(3600),
    "delay": lambda session: time.sleep(0.3),
    "dawdle": lambda session: time.sleep(6),
    "cut": _cut,
    "kill executor": _kill_executor,
}


@dataclass(frozen=True)
class Fault:
    """``point`` is a phase, "start", "farewell", "result", "collective N" or "iteration N"."""

    action: str
    rank: int
    point: str
    times: int = 1


@dataclass(frozen=True)
class Plan:
    faults: tuple
    folder: Path  # holds a file, with the victim's process id, for each time that a fault struck

    def reach(self, point, rank, session=None):
        for number, fault in enumerate(self.faults):
            if (fault.point, fault.rank) == (point, rank):
                struck = len(list(self.folder.glob(f"{number}.*.fault")))
                if struck < fault.times:
                    (self.folder / f"{number}.{struck}.fault").write_text(str(os.getpid()))
                    ACTIONS[fault.action](session)

    def wait_for_victim(self):
        limit = time.monotonic() + 60
        while not any(self.victims()):
            assert time.monotonic() < limit, "No fault struck."
            time.sleep(0.05)
        return psutil.Process(self.victims()[0])

    def victims(self):
        return [int(file.read_text() or 0) for file in sorted(self.folder.glob("*.fault"))]


class _FaultySession(RankSession):
    def arm(self, plan):
        self.reach = lambda point: plan.reach(point, self._task, self)
        begin = self._recorder.begin

        def reach_and_begin(call, *rest):
            self.reach(f"collective {call.sequence}")
            begin(call, *rest)

        self._recorder.begin = reach_and_begin

    def _enter(self, phase):
        super()._enter(phase)
        if phase != "leave":
            self.reach(phase)

    def progress(self, iteration, objective):
        self.reach(f"iteration {iteration}")
        super().progress(iteration, objective)

    def wait_for_all(self):
        super().wait_for_all()
        self.reach("farewell")


@dataclass(frozen=True)
class _FaultyTask(RankTask):
    plan: Plan

    def register(self, rendezvous, info):
        self.plan.reach("start", info.task)
        session = super().register(rendezvous, info)
        session.__class__ = _FaultySession
        session.arm(self.plan)
        return session

    def take_part(self, session, *rest):
        session.reach("load")
        output = super().take_part(session, *rest)
        session.reach("leave")
        return output

    def run(self, rendezvous, packed):
        output = super().run(rendezvous, packed)
        self.plan.reach("result", self.task_info().task)
        return output


class SlowToRaise(Rank0CoordinatedTask):
    """Any error of another rank's reaches Spark before rank 0's."""

    def _coordinate(self, *args):
        try:
            yield from super()._coordinate(*args)
        finally:
            time.sleep(1)


class WithOuterFaults(Rank0CoordinatedTask):
    """It adds the points "before" and "after", which are outside all of the task's own code."""

    def __call__(self, packed):
        rank = self.task.task_info().task
        self.task.plan.reach("before", rank)
        yield from super().__call__(packed)
        self.task.plan.reach("after", rank)


@contextlib.contextmanager
def following(find_plan):
    """Each attempt inside the block meets the faults of the plan that is found as it starts."""

    def faulty(*given, **fields):
        return _FaultyTask(*given, **fields, plan=find_plan())

    with (
        mock.patch.object(attempt, "RankTask", faulty),
        mock.patch.object(connect_attempt, "RankTask", faulty),
    ):
        yield


@contextlib.contextmanager
def planted(folder, *faults):
    """Fits inside the block meet these faults."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    plan = Plan(faults, Path(folder).absolute())
    with following(lambda: plan):
        yield plan
