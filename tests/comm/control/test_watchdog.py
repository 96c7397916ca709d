"""Whom the watchdog blames, in which words, and whom it leaves alone."""

import re
import time

import numpy as np
import pytest

from flintml.comm import nccl
from flintml.comm.base import AbortedError, MismatchError
from flintml.comm.control import rank as member_module
from flintml.comm.control.coordinator import MissingRanksError
from flintml.comm.liveness import Liveness, long_running
from flintml.compute.block import Block
from flintml.compute.cpu.shard import CpuShard
from flintml.errors import CollectiveTimeoutError
from tests.comm.attempts import HOST, TIMEOUT, fit, run, types

STALL_SECONDS = 0.8
LONG = 3 * STALL_SECONDS

pytestmark = pytest.mark.timeout(3 * TIMEOUT)
on_both_back_ends = pytest.mark.usefixtures("back_end")


def sleep_until(done):
    while not done():
        time.sleep(0.01)


def spin_until(done):
    while not done():
        pass


def get_stuck(coordinator, task, wait=sleep_until):
    """Stand still until the coordinator has this rank's stack."""
    limit, ranks = time.monotonic() + TIMEOUT, coordinator.ranks
    wait(lambda: (task in ranks and ranks[task].stack) or time.monotonic() > limit)
    raise AbortedError("killed")


def assert_blamed(coordinator, task, phase):
    """Return the error's text."""
    assert type(coordinator.root_cause) is CollectiveTimeoutError
    text = str(coordinator.root_cause)
    culprit = f"rank {task} on {HOST}, in phase {phase}"
    still = re.match(rf"No progress for (\S+) s \(spark.flintml.timeout\) from {culprit}\.", text)
    assert still and STALL_SECONDS <= float(still[1]) < 2 * STALL_SECONDS, text
    assert "in get_stuck" in text.partition(f"The Python stack of rank {task}:")[2]
    return text


@pytest.mark.parametrize(("size", "wait"), [(1, spin_until), (3, sleep_until)])
def test_a_rank_stuck_in_load_is_named(start, size, wait):
    coordinator = start(size, timeout=STALL_SECONDS)

    def work(session, task):
        return get_stuck(coordinator, task, wait) if task == size - 1 else fit(session, task)

    assert types(run(coordinator, work)) == size * [AbortedError]
    assert_blamed(coordinator, size - 1, "load")


def test_a_rank_stuck_in_join_is_named(start, monkeypatch, back_end):
    coordinator = start(3, timeout=STALL_SECONDS)
    maker = nccl if back_end == "nccl" else member_module
    monkeypatch.setattr(maker, "make_unique_id", lambda: get_stuck(coordinator, 1))
    outcomes = run(coordinator, lambda m, task: fit(m, task) if task else m.meet(0, 0))
    assert types(outcomes) == [list, AbortedError, AbortedError]
    assert_blamed(coordinator, 1, "join")


@on_both_back_ends
@pytest.mark.parametrize(
    ("rows", "culprit", "waits", "wait"),
    [
        ([1], 0, {}, sleep_until),
        ([1, 1], 0, {1: 0}, spin_until),
        ([0, 1, 0, 1, 1], 4, {1: 4, 3: 1}, sleep_until),
    ],
    ids=["alone", "spinning", "among empty ranks"],
)
def test_a_rank_stuck_in_solve_is_named_with_who_waits_for_whom(start, rows, culprit, waits, wait):
    coordinator = start(len(rows), timeout=STALL_SECONDS)

    def work(session, task):
        roster = session.meet(rows[task], 4)
        if rows[task]:
            with session.join(roster) as comm:
                for _ in range(20):
                    comm.allreduce(np.ones(3))
                if task == culprit:
                    get_stuck(coordinator, task, wait)
                comm.allreduce(np.ones(1000, np.int32), "max")

    assert types(run(coordinator, work)) == [AbortedError if n else type(None) for n in rows]
    text = assert_blamed(coordinator, culprit, "solve")
    recent = re.findall(r"  allreduce\(sum\) #(\d+) of 3 float64: finished", text)
    assert list(map(int, recent)) == list(range(13, 21))
    call = r"allreduce\(max\) #21 of 1,000 int32"
    found = re.findall(rf"Rank (\d) on {HOST} waited (\S+) s for rank (\d) in {call}", text)
    assert [(int(waiter), int(peer)) for waiter, _, peer in found] == list(waits.items())
    assert all(0 < float(seconds) < TIMEOUT for _, seconds, _ in found)


def crawl(blocks):
    for _ in blocks:
        time.sleep(LONG / 30)


@long_running
def long_kernel():
    end = time.monotonic() + LONG
    spin_until(lambda: time.monotonic() > end)


def await_rows(session):
    with session.liveness.awaiting("rows"):
        time.sleep(LONG)


SLOW = {
    "blocks": lambda session, shard: crawl(shard.blocks()),
    "blocks on threads": lambda session, shard: shard.map(crawl),
    "kernel": lambda session, shard: long_kernel(),
    "awaiting": lambda session, shard: await_rows(session),
}


@pytest.mark.parametrize(
    ("phase", "slow"), [("load", "blocks"), ("meet", "blocks"), *(("solve", s) for s in SLOW)]
)
def test_a_slow_rank_is_never_blamed_and_neither_are_those_that_wait(start, phase, slow):
    threads = 2 if slow == "blocks on threads" else 1
    shard = CpuShard([Block(np.ones((1, 1)))] * 30 * threads, threads)
    coordinator = start(3, timeout=STALL_SECONDS)

    def work(session, task):
        def dawdle_in(now):
            if task == 1 and now == phase:
                SLOW[slow](session, shard)

        dawdle_in("load")
        roster = session.meet(1, 4)
        dawdle_in("meet")
        with session.join(roster) as comm:
            dawdle_in("solve")
            return comm.allreduce(np.array(1))

    outcomes = run(coordinator, work)
    assert coordinator.root_cause is None
    assert outcomes == [3, 3, 3]


@pytest.mark.usefixtures("gpus")
def test_nccl_waits_without_blame_for_a_rank_that_is_slow_to_reduce_and_to_close(start):
    coordinator = start(3, timeout=STALL_SECONDS)

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            crawl(session.liveness.stepping(range(20 * (task == 1))))
            total = comm.allreduce(np.array(1))
            crawl(session.liveness.stepping(range(20 * (task == 1))))
        return total

    assert run(coordinator, work) == [3, 3, 3]
    assert coordinator.root_cause is None


@pytest.mark.parametrize(
    ("step", "call"), [("INIT", "join #0"), ("KERNEL", "allreduce(sum) #1 of 1 int64")]
)
def test_a_hang_inside_nccl_is_a_timeout_that_says_so(start, gpus, monkeypatch, step, call):
    monkeypatch.setenv(f"STANDIN_NCCL_{step}_SECONDS", "1000")
    coordinator = start(2, timeout=STALL_SECONDS)
    assert types(run(coordinator, fit)) == [AbortedError, AbortedError]
    assert type(coordinator.root_cause) is CollectiveTimeoutError
    text = str(coordinator.root_cause)
    assert text.startswith("Every rank has waited for another")
    assert re.findall(rf"Rank (\d) .* s for NCCL in {re.escape(call)}\.", text) == ["0", "1"]


def test_a_kernel_that_uses_no_cpu_stands_still_and_a_pause_counts_for_little(monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: 0.0)
    liveness = Liveness()
    liveness.kernels.append(None)
    time.sleep(0.1)
    assert liveness.measure_stillness(interval=0.01) == 0.02


DISAGREEMENTS = {
    "operation": (
        lambda comm: comm.allreduce(np.ones(4), ["sum", "min"][comm.rank]),
        ["allreduce(sum) #1 of 4 float64", "allreduce(min) #1 of 4 float64"],
    ),
    "type": (
        lambda comm: comm.allreduce(np.ones(4, ["float64", "int64"][comm.rank])),
        ["allreduce(sum) #1 of 4 float64", "allreduce(sum) #1 of 4 int64"],
    ),
    "size": (
        lambda comm: comm.allreduce(np.ones(4 + comm.rank)),
        ["allreduce(sum) #1 of 4 float64", "allreduce(sum) #1 of 5 float64"],
    ),
    "both only receive": (
        lambda comm: comm.broadcast(np.ones(4), root=1 - comm.rank),
        ["broadcast(1) #1 of 4 float64", "broadcast(0) #1 of 4 float64"],
    ),
}


@on_both_back_ends
@pytest.mark.parametrize(("call", "sides"), DISAGREEMENTS.values(), ids=DISAGREEMENTS)
def test_ranks_that_disagree_are_shown_side_by_side(start, call, sides):
    coordinator = start(3, heartbeat=5 * TIMEOUT, timeout=5 * TIMEOUT)  # No limit may be needed.

    def work(session, task):
        roster = session.meet(rows=task, num_features=4)
        if task:
            with session.join(roster) as comm:
                call(comm)

    run(coordinator, work)
    assert type(coordinator.root_cause) is MismatchError
    headline = str(coordinator.root_cause).splitlines()[0]
    for task, side in enumerate(sides, start=1):
        assert re.search(rf"[Rr]ank {task} (is )?in {re.escape(side)}", headline)


def test_ranks_that_never_arrive_are_named(start):
    coordinator = start(3, timeout=STALL_SECONDS, arrival=0.5)
    assert types(run(coordinator, fit, tasks=[1])) == [AbortedError]
    assert type(coordinator.root_cause) is MissingRanksError
    assert str(coordinator.root_cause) == "No word for 0.5 s from rank 0, rank 2, in phase start."


def test_the_limit_on_arrivals_ends_once_all_are_there(start):
    coordinator = start(1, arrival=0.01)
    coordinator.check_arrivals()

    def work(session, task):
        session.meet(1, 4)
        time.sleep(0.05)
        coordinator.check_arrivals()

    assert run(coordinator, work) == [None]
    assert coordinator.root_cause is None
