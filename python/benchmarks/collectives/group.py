"""Forks a group of each size in its arguments, is their coordinator, and prints a line of counts.

It runs as a process of its own, since one with a JVM's threads can neither fork nor be counted.
"""

import contextlib
import json
import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.collectives import meter
from benchmarks.collectives.cases import CASES, Cost, Counts, Load, worst
from flintml.comm.base import Communicator
from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from flintml.comm.control.rank import RankSession

_HOST = "127.0.0.1"
_PATIENCE = 120.0
_BEATS = 10  # from each rank. With more at once, a rank would hold some back.


class _Silent(GroupConfig):
    beat_interval = 10 * _PATIENCE  # Heartbeats by the clock would make the counts follow it.


def count(size: int) -> Counts:
    context = multiprocessing.get_context("fork")
    pipes, ranks = [], []
    for task in range(size):
        ours, theirs = context.Pipe()
        pipes.append(ours)
        ranks.append(context.Process(target=_be_rank, args=(task, theirs), daemon=True))
        ranks[-1].start()
        theirs.close()

    reports, attempt = _coordinate(pipes)
    _, with_beats = _coordinate(pipes)
    for rank in ranks:
        rank.join()
    costs = [worst(list(case)) for case in zip(*reports, strict=True)]
    added = (max(more - less, 0) for more, less in zip(with_beats, attempt, strict=True))
    return Counts(costs, attempt, Load(*(total / _BEATS for total in added)))


def _coordinate(pipes: list[Connection]) -> tuple[list[Any], Load]:
    """Run one attempt. Return what its ranks report, and what it took."""
    with (
        meter.counting(all_threads=True) as tally,
        contextlib.closing(Coordinator(_HOST, len(pipes), _Silent(10 * _PATIENCE))) as coordinator,
    ):
        for pipe in pipes:
            pipe.send(coordinator.rendezvous)
        reports, threads = _hear(pipes), threading.active_count() - 1
        for pipe in pipes:
            pipe.send("go on")
        if not coordinator.wait_until_empty(_PATIENCE) or coordinator.root_cause:
            raise coordinator.root_cause or TimeoutError("The ranks did not leave.")
    traffic = len(tally.messages_in), len(tally.messages_out), sum(tally.received), sum(tally.sent)
    return reports, Load(len(tally.sockets), threads, *traffic, tally.cpu_seconds)


def _hear(pipes: list[Connection]) -> list[Any]:
    if not all(pipe.poll(_PATIENCE) for pipe in pipes):
        raise TimeoutError("A rank did not report.")
    return [pipe.recv() for pipe in pipes]


def _be_rank(task: int, parent: Connection) -> None:
    with _joined(task, parent) as (_, comm):
        costs = []
        for case in CASES:
            case.run(comm)  # This opens the connections, whose handshakes are not the call's.
            with meter.counting() as tally:
                case.run(comm)
            costs.append(Cost(sum(tally.sent), len(tally.messages_out), len(tally.sockets)))
        parent.send(costs)
        parent.recv()

    with _joined(task, parent) as (member, comm), ThreadPoolExecutor(1) as pool:
        for _ in range(16):  # A heartbeat carries the flight recorder, so fill that.
            comm.allreduce(np.ones(1000))
        # The watchdog has most to do while all wait for one, which here is rank 0.
        beating = pool.submit(_beat, member, parent)
        if task == 0:
            beating.result()
        comm.allreduce(np.ones(1000))
        beating.result()


def _beat(member: RankSession, parent: Connection) -> None:
    for _ in range(_BEATS):
        time.sleep(0.005)
        member._beat()
    parent.send(None)
    parent.recv()


@contextlib.contextmanager
def _joined(task: int, parent: Connection) -> Iterator[tuple[RankSession, Communicator]]:
    with RankSession(parent.recv(), task, _HOST) as member:
        roster = member.meet(rows=1_000_000, num_features=256, fingerprint=2**64 - 1)
        with member.join(roster) as comm:
            yield member, comm


if __name__ == "__main__":
    meter.install()
    count(1)  # What is done only once in a process is no part of an attempt's cost.
    for size in sys.argv[1:]:
        print(json.dumps(count(int(size))), flush=True)
