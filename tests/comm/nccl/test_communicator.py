"""What only the NCCL back end promises: when it is chosen, and how its handle ends."""

import collections
import contextlib
import logging
import re
import threading
import time

import numpy as np
import pytest

from flintml.comm import nccl
from flintml.comm.base import AbortedError
from flintml.comm.nccl import handle
from flintml.errors import CollectiveTimeoutError, FlintError
from tests.comm.attempts import HOST, TIMEOUT, fit, nccl_group, run, types
from tests.support.ranks import on_threads, run_ranks, socket_group
from tests.support.standins.nccl.memory import HostArray, HostMemory

pytestmark = [pytest.mark.timeout(3 * TIMEOUT), pytest.mark.usefixtures("gpus")]

INIT, FINALIZE = "ncclCommInitRankConfig", "ncclCommFinalize"
DESTROY, ABORT = "ncclCommDestroy", "ncclCommAbort"


@pytest.fixture
def script(monkeypatch):
    def script(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"STANDIN_NCCL_{name.upper()}", str(value))

    return script


def lives(log):
    """For each rank in turn, the calls that began and ended its communicator."""
    calls = collections.defaultdict(list)
    for function, rank, *_ in log:
        if function.startswith("ncclComm"):
            calls[rank].append(function)
    return [calls[rank] for rank in sorted(calls)]


def wait_for(standin, function, count):
    limit = time.monotonic() + TIMEOUT
    while sum(line[0] == function for line in standin()) < count:
        assert time.monotonic() < limit
        time.sleep(0.01)


def choice(session, task, rows=1, **facts):
    roster = session.meet(rows, 4, **facts)
    if not rows:
        return None
    with session.join(roster) as comm:
        assert comm.allreduce(HostArray(np.ones(2))).tolist() == [comm.size] * 2
    return session.back_end, session.fallback


def test_ranks_with_rows_share_one_id_and_close_cleanly(start, standin, monkeypatch):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    rows = [0, 5, 0, 6, 7]
    outcomes = run(start(5), lambda session, task: choice(session, task, rows[task]))
    assert outcomes == [("nccl", None) if count else None for count in rows]
    assert [line for line in standin() if line[0] == "ncclGetUniqueId"] == [
        ["ncclGetUniqueId", "interface==lo"]
    ]
    assert lives(standin()) == 3 * [[INIT, FINALIZE, DESTROY]]


def test_a_failed_load_starts_nothing_in_nccl(start, standin):
    outcomes = run(start(3), lambda session, task: fit(session, task) if task else 1 / 0)
    assert types(outcomes) == [ZeroDivisionError, AbortedError, AbortedError]
    assert standin() == []


@pytest.mark.parametrize(("size", "facts"), [(1, {}), (2, {"gpu": None})], ids=["alone", "no GPUs"])
def test_sockets_are_no_fallback_where_nccl_has_no_use(start, standin, size, facts):
    outcomes = run(start(size), lambda session, task: choice(session, task, **facts))
    assert outcomes == size * [("sockets", None)]
    assert standin() == []


def missing():
    raise FlintError("It cannot be loaded. Install it.")


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (missing, f"for rank 2 on {HOST}. It cannot be loaded. Install it."),
        (lambda: "2.30.7", f"rank 0 on {HOST} has 2.28.9, rank 2 on {HOST} has 2.30.7. Install"),
        (None, f"for rank 2 on {HOST}. It has no GPU."),
    ],
    ids=["missing", "another version", "no GPU"],
)
def test_one_odd_rank_puts_all_on_sockets_with_a_reason(start, standin, monkeypatch, odd, reason):
    here, find_version = threading.local(), nccl.find_version
    monkeypatch.setattr(nccl, "find_version", lambda: here.find_version())

    def work(session, task):
        here.find_version = odd if task == 2 else find_version
        return choice(session, task, gpu=here.find_version and HostMemory())

    [(back_end, fallback)] = set(run(start(3), work))
    assert back_end == "sockets"
    assert reason in fallback
    assert standin() == []


def test_a_blocking_nccl_is_never_started(start, standin, monkeypatch):
    monkeypatch.setenv("NCCL_COMM_BLOCKING", "1")
    [(back_end, fallback)] = set(run(start(2), choice))
    assert back_end == "sockets"
    assert re.search("NCCL_COMM_BLOCKING=1 .* Unset it", fallback)


def test_a_device_array_is_reduced_where_it_lies(standin, monkeypatch):
    monkeypatch.delattr(HostMemory, "upload")
    arrays = [np.full((2, 3), rank + 1.0) for rank in range(2)]
    results = run_ranks(2, lambda c: c.allreduce(HostArray(arrays[c.rank])), make_group=nccl_group)
    np.testing.assert_array_equal(results, np.full((2, 2, 3), 3.0), strict=True)
    assert [array.max() for array in arrays] == [1, 2]


@pytest.mark.parametrize("make_group", [nccl_group, socket_group])
def test_a_strided_device_array_is_not_misread(make_group):
    array = np.arange(6.0).reshape(2, 3).T
    for result in run_ranks(2, lambda c: c.allreduce(HostArray(array)), make_group=make_group):
        np.testing.assert_array_equal(result, 2 * array, strict=True)


@pytest.mark.parametrize("step", ["init", "kernel", "finalize"])
def test_a_slow_nccl_is_waited_for(start, standin, script, step):
    script(rank=1, **{f"{step}_seconds": 0.3})
    assert run(start(3), fit) == [3, 3, 3]
    assert lives(standin()) == 3 * [[INIT, FINALIZE, DESTROY]]


def test_the_coordinator_aborts_an_init_that_is_in_progress(start, standin, script):
    script(init_seconds=1000)
    coordinator = start(3)

    def abort_in_init():
        wait_for(standin, INIT, 3)
        coordinator.abort()

    outcomes, _ = on_threads(lambda side: side(), [lambda: run(coordinator, fit), abort_in_init])
    assert types(outcomes) == 3 * [AbortedError]
    assert lives(standin()) == 3 * [[INIT, ABORT]]


@pytest.mark.parametrize("launch", [0, 1], ids=["in init", "in a collective"])
@pytest.mark.parametrize(
    ("code", "kind", "text"),
    [(6, AbortedError, "remote error"), (1, FlintError, "unhandled cuda error")],
)
def test_an_error_in_nccl_ends_every_rank(start, standin, script, launch, code, kind, text):
    script(rank=1, fail_at=launch, error=code)
    coordinator = start(3)
    outcomes = run(coordinator, fit)
    assert types(outcomes) == [AbortedError, kind, AbortedError]
    assert f"NCCL failed: {text}: the stand-in's last error. Set NCCL_DEBUG" in str(outcomes[1])
    # A remote error points at another rank, so it must not displace that rank's own.
    assert (coordinator.root_cause is None) == (kind is AbortedError)
    assert lives(standin()) == 3 * [[INIT, ABORT]]


@pytest.mark.parametrize("others", ["in a collective", "finished"])
def test_a_rank_that_raises_makes_each_abort_once(start, standin, others):
    coordinator = start(3)

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            comm.allreduce(np.ones(1))
            if task == 1:
                raise ZeroDivisionError
            if others != "finished":
                comm.allreduce(np.ones(1))

    run(coordinator, work)
    assert type(coordinator.root_cause) is ZeroDivisionError
    assert lives(standin()) == 3 * [[INIT, ABORT]]


def test_a_communicator_that_was_left_open_is_aborted(start, standin):
    both = threading.Barrier(2)
    run(start(2), lambda session, task: (session.join(session.meet(1, 4)), both.wait(TIMEOUT)))
    assert lives(standin()) == 2 * [[INIT, ABORT]]


def test_many_threads_abort_once_and_never_during_a_poll(standin, script):
    comms = nccl_group(2, TIMEOUT)
    script(kernel_seconds=1000, poll_seconds=0.05)

    def reduce(comm):
        with contextlib.closing(comm), pytest.raises(AbortedError):
            comm.allreduce(np.ones(1))

    def abort(comm):
        wait_for(standin, "ncclAllReduce", 2)
        comm.abort()

    sides = [(side, comm) for side in [reduce, *8 * [abort]] for comm in comms]
    on_threads(lambda pair: pair[0](pair[1]), sides)
    assert lives(standin()) == 2 * [[INIT, ABORT]]


def test_a_kernel_that_an_abort_ended_gives_no_result(standin, script, monkeypatch):
    comms = nccl_group(2, TIMEOUT)
    script(kernel_seconds=1000)

    def work(comm):
        def abort_then_look():
            comm.abort("just now")
            while not HostMemory.is_idle(comm._gpu):
                time.sleep(0.01)
            return True

        monkeypatch.setattr(comm._gpu, "is_idle", abort_then_look)
        with comm, pytest.raises(AbortedError):
            comm.allreduce(HostArray(np.ones(1)))

    on_threads(work, comms)


def test_a_peers_abort_is_noticed_in_a_kernel_though_nccl_says_nothing(standin, script):
    first, second = nccl_group(2, TIMEOUT)
    script(kernel_seconds=1000)

    def reduce(comm, text):
        with comm, pytest.raises(AbortedError, match=text):
            comm.allreduce(np.ones(1))

    sides = [
        lambda: reduce(first, "Rank 0 lost rank 1 in allreduce"),
        lambda: reduce(second, "by hand"),
        lambda: (wait_for(standin, "ncclAllReduce", 2), second.abort("by hand")),
    ]
    on_threads(lambda side: side(), sides)


def test_a_kernel_that_never_ends_is_a_timeout(script):
    script(kernel_seconds=1000)
    with pytest.raises(CollectiveTimeoutError, match=r"on rank \d for NCCL in allreduce"):
        run_ranks(2, lambda comm: comm.allreduce(np.ones(1)), timeout=1, make_group=nccl_group)


def test_a_finalize_that_never_ends_is_aborted_and_costs_no_result(
    start, standin, script, monkeypatch, caplog
):
    monkeypatch.setattr(handle, "_END_SECONDS", 2)
    script(rank=1, finalize_seconds=1000)
    with caplog.at_level(logging.WARNING, "flintml"):
        assert run(start(2), fit) == [2, 2]
    assert lives(standin()) == [[INIT, FINALIZE, DESTROY], [INIT, FINALIZE, ABORT]]
    assert "s for ncclCommFinalize" in caplog.text
