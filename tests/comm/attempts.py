"""Run the ranks of one attempt as sessions on threads."""

import contextlib
import struct

import numpy as np

from flintml.comm import auth, nccl, wire
from flintml.comm.control.rank import RankSession
from flintml.comm.deadline import Deadline
from tests.support.ranks import on_threads, socket_group
from tests.support.standins.nccl.memory import HostMemory

HOST = "127.0.0.1"
TIMEOUT = 20


def run_sessions(rendezvous, work, tasks):
    """Return what ``work(session, task)`` returned or raised for each task."""

    def rank(task):
        try:
            with RankSession(rendezvous, task, HOST) as session:
                return work(session, task)
        except Exception as error:
            return error

    return on_threads(rank, tasks)


def run(coordinator, work, tasks=None):
    """As ``run_sessions``, and wait until the coordinator has seen them leave."""
    outcomes = run_sessions(coordinator.rendezvous, work, tasks or range(coordinator.size))
    assert coordinator.wait_until_empty(TIMEOUT)
    return outcomes


def fit(session, task):
    with session.join(session.meet(rows=1, num_features=4)) as comm:
        return comm.allreduce(np.array(1))


def types(outcomes):
    return [type(outcome) for outcome in outcomes]


def synced_group(size, timeout):
    return socket_group(size, timeout, sync=True)


def nccl_group(size, timeout, **options):
    """Needs the ``standin`` fixture."""

    def make(*args, **shared):
        return nccl.NcclCommunicator(*args, gpu=HostMemory(), **shared)

    comms = socket_group(size, TIMEOUT, kind=make, unique_id=nccl.make_unique_id(), **options)
    on_threads(nccl.NcclCommunicator.connect, comms)
    for comm in comms:
        comm._timeout = timeout  # A short one is meant for the collectives.
    return comms


def synced_nccl_group(size, timeout):
    return nccl_group(size, timeout, sync=True)


def deadline():
    return Deadline(TIMEOUT, "in a test")


def mute_rank(coordinator, task):
    """The connection of a rank that says hello and no more."""
    rendezvous = coordinator.rendezvous
    sock = auth.dial(rendezvous.coordinator, rendezvous.secret, deadline())
    wire.send_message(sock, {"type": "hello", "task": task, "host": HOST}, deadline())
    return sock


def framed(body):
    return struct.pack("<I", len(body)) + body


def read_until_dropped(sock):
    sock.settimeout(TIMEOUT)
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while chunk := sock.recv(4096):
            received += chunk
    return received
