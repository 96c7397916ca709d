"""The coordinator and its ranks, with a thread for each rank."""

import contextlib
import dataclasses
import threading
import time

import numpy as np
import pytest

from flintml.comm.base import AbortedError
from flintml.comm.control.rank import RankSession
from flintml.errors import FlintError, InvalidDataError, RankFailedError
from tests.comm.attempts import HOST, TIMEOUT, fit, mute_rank, run, types

# A rank waits in meet without a limit, so here a fault shows as a hang.
pytestmark = pytest.mark.timeout(3 * TIMEOUT)


@pytest.mark.parametrize("rows", [[5], [5, 6, 7], [0, 6, 0, 8, 0], [0, 0, 7], [0, 0]], ids=str)
def test_ranks_with_rows_load_meet_join_solve_and_leave(start, rows):
    lines = []
    coordinator = start(len(rows), log=lines.append)
    busy = [task for task, count in enumerate(rows) if count]

    def work(session, task):
        roster = session.meet(rows[task], num_features=10 + task)
        assert [(facts.rows, facts.num_features - 10) for facts in roster] == [
            (count, other) for other, count in enumerate(rows)
        ]
        if not rows[task]:
            return None
        with session.join(roster) as comm:
            session.progress(3, np.float32(0.5))
            return comm.rank, np.concatenate(comm.allgather(np.array([task]))).tolist()

    expected = [(busy.index(task), busy) if count else None for task, count in enumerate(rows)]
    assert run(coordinator, work) == expected
    assert (coordinator.root_cause, coordinator.secondary_error) == (None, None)
    assert not coordinator.stopping.is_set()
    assert lines.count("iteration 3, objective 0.5") == bool(busy)
    for task, count in enumerate(rows):
        phases = ["load", "meet", "join", "solve"] if count else ["load", "meet"]
        assert list(coordinator.ranks[task].seconds) == [*phases, "watchdog"]
        assert coordinator.ranks[task].rows == count


def test_a_load_error_keeps_its_type_and_releases_those_in_meet(start):
    loaded = threading.Semaphore(0)
    coordinator = start(3, log=lambda line: loaded.release())

    def work(session, task):
        if task == 1:
            assert loaded.acquire(timeout=TIMEOUT) and loaded.acquire(timeout=TIMEOUT)
            raise InvalidDataError("a NaN")
        session.meet(1, 4)

    assert types(run(coordinator, work)) == [AbortedError, InvalidDataError, AbortedError]
    assert type(coordinator.root_cause) is InvalidDataError
    assert str(coordinator.root_cause) == f"a NaN [rank 1 on {HOST}, in phase load]"


def test_the_root_cause_wins_over_a_secondary_error_that_arrives_first(start):
    coordinator = start(3)

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            if task == 2:
                comm.abort()
                assert coordinator.stopping.wait(TIMEOUT)
                raise ZeroDivisionError("the root cause")
            comm.allreduce(np.ones(1))

    assert types(run(coordinator, work)) == [AbortedError, AbortedError, ZeroDivisionError]
    assert type(coordinator.root_cause) is ZeroDivisionError
    assert "in phase solve" in str(coordinator.root_cause)
    assert type(coordinator.secondary_error) is AbortedError


def test_the_first_of_two_causes_is_kept(start):
    coordinator, met = start(2), threading.Barrier(2)

    def work(session, task):
        session.meet(1, 4)
        met.wait(TIMEOUT)
        if task == 0:
            raise ZeroDivisionError
        assert coordinator.stopping.wait(TIMEOUT)
        raise OverflowError

    assert types(run(coordinator, work)) == [ZeroDivisionError, OverflowError]
    assert type(coordinator.root_cause) is ZeroDivisionError


def test_a_vanished_rank_is_noticed(start):
    coordinator = start(2, log=lambda line: sock.close())
    with mute_rank(coordinator, 1) as sock:
        assert types(run(coordinator, fit, tasks=[0])) == [AbortedError]
    assert type(coordinator.root_cause) is RankFailedError
    assert f"Lost rank 1 on {HOST}, in phase load" in str(coordinator.root_cause)


def test_missing_heartbeats_are_noticed(start):
    coordinator = start(2, heartbeat=1.5)
    with mute_rank(coordinator, 1):
        with pytest.raises(AbortedError), RankSession(coordinator.rendezvous, 0, HOST) as session:
            fit(session, 0)
        assert not coordinator.wait_until_empty(0.2)  # The frozen rank's process is still there.
    assert coordinator.wait_until_empty(TIMEOUT)
    assert type(coordinator.root_cause) is RankFailedError
    assert "heartbeatTimeout) from rank 1" in str(coordinator.root_cause)


def test_a_slow_load_outlasts_both_timeouts(start):
    coordinator = start(2, heartbeat=2, timeout=2)

    def work(session, task):
        if task == 0:
            with session.liveness.awaiting("rows"):
                time.sleep(3)
        return fit(session, task)

    assert run(coordinator, work) == [2, 2]
    assert coordinator.root_cause is None


@pytest.mark.parametrize("end", ["abort", "close"])
def test_the_drivers_end_releases_a_collective_and_stops_a_solver(start, end):
    coordinator = start(2)
    solving, released = threading.Barrier(2), threading.Barrier(2)

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            solving.wait(TIMEOUT)
            if task == 0:
                with pytest.raises(AbortedError):
                    comm.allreduce(np.ones(1))
            else:
                getattr(coordinator, end)()
            released.wait(TIMEOUT / 2)
            for _ in range(100 * TIMEOUT):
                session.progress(1, 1.0)
                time.sleep(0.01)

    assert types(run(coordinator, work)) == [AbortedError, AbortedError]


def test_a_rank_that_comes_after_an_abort_is_turned_away(start):
    coordinator = start(1)
    coordinator.abort()
    assert types(run(coordinator, fit)) == [AbortedError]
    assert not coordinator.ranks


def test_a_second_copy_of_a_task_is_turned_away_and_harms_nobody(start):
    coordinator, turned_away = start(1), threading.Event()

    def speculate():
        with (
            contextlib.suppress(AbortedError),
            RankSession(coordinator.rendezvous, 0, HOST) as session,
        ):
            with pytest.raises(AbortedError):
                session.meet(1, 4)
            turned_away.set()

    copy = threading.Thread(target=speculate)
    with RankSession(coordinator.rendezvous, 0, HOST) as session:
        roster = session.meet(1, 4)
        copy.start()
        assert turned_away.wait(TIMEOUT)
        assert session.join(roster).allreduce(np.array(1)) == 1
    assert coordinator.wait_until_empty(TIMEOUT)
    assert not coordinator.stopping.is_set()
    copy.join(2.5)
    assert copy.is_alive()  # It must not end before the job has.
    coordinator.close()


def test_an_error_in_the_coordinator_ends_the_attempt_as_its_root_cause(start):
    def log(line):
        if "rank 1" in line:
            raise ValueError("the log is closed")

    coordinator = start(2, log=log)
    assert types(run(coordinator, fit)) == [AbortedError, AbortedError]
    assert str(coordinator.root_cause) == "the log is closed"


def test_a_wrong_secret_is_refused_and_harms_nobody(start):
    coordinator = start(1)
    with pytest.raises(FlintError, match="cannot reach the coordinator"):
        RankSession(dataclasses.replace(coordinator.rendezvous, secret=b"wrong"), 0, HOST)
    assert run(coordinator, fit) == [1]


def test_the_secret_is_new_each_time_and_never_shown(start):
    first, second = start(1).rendezvous, start(1).rendezvous
    assert first.secret != second.secret
    assert repr(first.secret) not in repr(first)


def test_a_rank_that_comes_after_a_failure_is_waited_for_and_told(start):
    def bad_rows(session, task):
        raise InvalidDataError("bad rows")

    coordinator = start(2)
    run(coordinator, bad_rows, [0])
    assert not coordinator.wait_until_all_left(0.05)
    assert types(run(coordinator, fit, [1])) == [AbortedError]
    assert coordinator.wait_until_all_left(TIMEOUT)
