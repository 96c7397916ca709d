"""The program of a rank in a namespace. It finds its own address, as an executor's does."""

import os
import time

import numpy as np

from flintml.comm.base import AbortedError
from flintml.comm.control import rank as member_module
from flintml.comm.control.rank import RankSession
from tests.comm import hub

ENDED_ITSELF = 7  # an exit status


def cluster(comm, member=None):
    from flintml.compute.block import Block
    from flintml.compute.cpu.shard import CpuShard
    from flintml.solvers.kmeans import KMeansSettings, fit_kmeans

    # Wide enough that the sums go by halves, in many packets.
    rows = np.random.default_rng(0).normal(size=(300, 1000))
    shard = CpuShard([Block(np.array_split(rows, comm.size)[comm.rank])])
    return fit_kmeans(shard, comm, KMeansSettings(8)).centers.tolist()


def reduce_for_ever(comm, member):
    comm.allreduce(np.ones(1))
    hub.say("solving")
    while True:
        comm.allreduce(np.ones(1))
        time.sleep(0.01)


def never_leave(comm, member):
    comm.allreduce(np.ones(1))
    hub.say("solving")
    with member.pulse.awaiting("something that ignores an abort"):
        time.sleep(hub.LIFETIME)


def report_for_ever(comm, member):
    hub.say("solving")
    while True:
        for iteration in range(1000):
            member.progress(iteration, 1.0)
        time.sleep(0.05)


def main(work, address, terms, task):
    member_module._LEAVE_SECONDS = 2.0
    invitation = hub.invitation(address, terms)
    try:
        with (
            RankSession(invitation, task, end_process=lambda: os._exit(ENDED_ITSELF)) as member,
            member.join(member.meet(1, 1)) as comm,
        ):
            hub.say(globals()[work](comm, member))
    except AbortedError as error:
        hub.say(str(error))


if __name__ == "__main__":
    hub.as_program(main)
