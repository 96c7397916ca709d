"""The program of a rank in a namespace. It finds its own address, as an executor's does."""

import os
import time

import numpy as np

from flintml.comm.base import AbortedError
from flintml.comm.control import rank as member_module
from flintml.comm.control.rank import RankSession
from tests.comm import programs

ENDED_ITSELF = 7  # an exit status


def cluster(comm, session=None):
    from flintml.compute.block import Block
    from flintml.compute.cpu.shard import CpuShard
    from flintml.solvers.kmeans import KMeansSettings, fit_kmeans

    # Wide enough that the sums go by halves, in many packets.
    rows = np.random.default_rng(0).normal(size=(300, 1000))
    shard = CpuShard([Block(np.array_split(rows, comm.size)[comm.rank])])
    return fit_kmeans(shard, comm, KMeansSettings(8)).predictor.centers.tolist()


def reduce_for_ever(comm, session):
    comm.allreduce(np.ones(1))
    programs.say("solving")
    while True:
        comm.allreduce(np.ones(1))
        time.sleep(0.01)


def never_leave(comm, session):
    comm.allreduce(np.ones(1))
    programs.say("solving")
    with session.liveness.awaiting("something that ignores an abort"):
        time.sleep(programs.LIFETIME)


def report_for_ever(comm, session):
    programs.say("solving")
    while True:
        for iteration in range(1000):
            session.progress(iteration, 1.0)
        time.sleep(0.05)


def main(work, address, config, task):
    member_module._LEAVE_SECONDS = 2.0
    rendezvous = programs.rendezvous_at(address, config)
    try:
        with (
            RankSession(rendezvous, task, end_process=lambda: os._exit(ENDED_ITSELF)) as session,
            session.join(session.meet(1, 1)) as comm,
        ):
            programs.say(globals()[work](comm, session))
    except AbortedError as error:
        programs.say(str(error))


if __name__ == "__main__":
    programs.as_program(main)
