"""One of two ranks on the stand-in NCCL, in a process that it may have to end."""

import contextlib
import signal

import numpy as np

from flintml.comm.control.rank import RankSession
from flintml.comm.nccl import handle
from tests.comm import programs
from tests.support.standins.nccl.memory import HostMemory


def take_part(address, config, task, raises):
    handle._END_SECONDS = 1.5
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with (
        contextlib.suppress(Exception),
        RankSession(programs.rendezvous_at(address, config), task, "127.0.0.1") as session,
        session.join(session.meet(1, 4, gpu=HostMemory())) as comm,
    ):
        if raises:
            raise ZeroDivisionError("the root cause")
        comm.allreduce(np.ones(1))
    programs.say(signal.getsignal(signal.SIGHUP).name)


if __name__ == "__main__":
    programs.as_program(take_part)
