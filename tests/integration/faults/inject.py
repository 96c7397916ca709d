"""Makes a chosen rank of a real fit fail at a chosen point."""

import contextlib
import functools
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
from flintml.spark.worker.rank0_coordinator import Rank0CoordinatedTask
from flintml.spark.worker.task import RankTask


def _raise(error):
    raise error


def _cut(member):
    """Drop the links to the peers, or if there are none yet, the line to the coordinator."""
    links = list(member._comm._mesh._links.values()) if member._comm else []
    for sock in links or [member.line._sock]:
        wire.hang_up(sock)


def _kill_executor(member):
    next(parent for parent in psutil.Process().parents() if parent.name() == "java").kill()
    time.sleep(3600)


ACTIONS = {
    "raise": lambda member: _raise(OverflowError("planted fault")),
    "run out of memory": lambda member: bytearray(1 << 60),
    "fill the gpu": lambda member: member._gpu.empty(1 << 40),
    "kill": lambda member: os.kill(os.getpid(), signal.SIGKILL),
    # To this thread. After a signal to the process, it could run on for a while.
    "freeze": lambda member: signal.raise_signal(signal.SIGSTOP),
    "stall": lambda member: time.sleep(3600),
    "delay": lambda member: time.sleep(0.3),
    "dawdle": lambda member: time.sleep(6),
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

    def reach(self, point, rank, member=None):
        for number, fault in enumerate(self.faults):
            if (fault.point, fault.rank) == (point, rank):
                struck = len(list(self.folder.glob(f"{number}.*.fault")))
                if struck < fault.times:
                    (self.folder / f"{number}.{struck}.fault").write_text(str(os.getpid()))
                    ACTIONS[fault.action](member)

    def victims(self):
        return [int(file.read_text() or 0) for file in sorted(self.folder.glob("*.fault"))]


class _FaultyMember(RankSession):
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

    def register(self, invitation, place):
        self.plan.reach("start", place.task)
        member = super().register(invitation, place)
        member.__class__ = _FaultyMember
        member.arm(self.plan)
        return member

    def take_part(self, member, *rest):
        member.reach("load")
        outcomes = super().take_part(member, *rest)
        member.reach("leave")
        return outcomes

    def run(self, invitation, packed):
        outcomes = super().run(invitation, packed)
        self.plan.reach("result", self.find_place().task)
        return outcomes


class SlowToRaise(Rank0CoordinatedTask):
    """Any error of another rank's reaches Spark before rank 0's."""

    def _host(self, *args):
        try:
            yield from super()._host(*args)
        finally:
            time.sleep(1)


@contextlib.contextmanager
def planted(folder, *faults):
    """Fits inside the block meet these faults."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    plan = Plan(faults, Path(folder).absolute())
    with mock.patch.object(attempt, "RankTask", functools.partial(_FaultyTask, plan=plan)):
        yield plan
