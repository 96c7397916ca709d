"""lockTimeout, syncAfterCollective and portRange."""

import contextlib
import logging
import queue
import socket
import threading
import time
from logging.handlers import QueueHandler

import numpy as np
import pytest

from flintml.comm.auth import Listener
from flintml.comm.base import MismatchError
from flintml.comm.locks import WatchedLock
from flintml.errors import FlintError
from tests.comm.attempts import HOST, TIMEOUT, fit, run
from tests.support.standins.nccl.memory import HostMemory

pytestmark = pytest.mark.timeout(3 * TIMEOUT)


@pytest.fixture
def logged(monkeypatch):
    """A queue of flintml's log records."""
    monkeypatch.setattr(WatchedLock, "timeout", WatchedLock.timeout)  # Sessions set it.
    records = queue.SimpleQueue()
    monkeypatch.setattr(logging.getLogger("flintml"), "handlers", [QueueHandler(records)])
    return records


@contextlib.contextmanager
def waiter_for(lock):
    """Hold the lock against a thread, which must get it afterwards and no sooner."""
    got_it = threading.Event()

    def take():
        with lock:
            got_it.set()

    with lock:
        threading.Thread(target=take, name="the waiter", daemon=True).start()
        yield
        assert not got_it.is_set()
    assert got_it.wait(TIMEOUT)


def test_lock_timeout_logs_the_holder_and_keeps_waiting(start, logged):
    def hold_the_cache(session, task):
        with waiter_for(WatchedLock("the cache")):
            records = (logged.get(timeout=TIMEOUT) for _ in range(100))
            ours = (record for record in records if "the cache" in record.message)
            return threading.current_thread().name, next(ours), next(ours)

    [(holder, _, second)] = run(start(1, lock_timeout=0.1), hold_the_cache)
    assert second.levelname == "WARNING"
    assert float(second.message.removeprefix("Thread 'the waiter' has waited").split()[0]) >= 0.2
    assert "for the cache (spark.flintml.lockTimeout)" in second.message
    assert "in hold_the_cache" in second.message.partition(f"Thread {holder!r} holds it")[2]


def test_lock_timeout_is_off_by_default_even_after_a_fit_that_set_it(start, logged):
    def hold(session, task):
        with waiter_for(WatchedLock("the cache")), pytest.raises(queue.Empty):
            logged.get(timeout=0.5)

    WatchedLock.timeout = 0.05
    assert run(start(1), hold) == [None]


def test_a_watched_lock_is_free_only_after_its_last_release():
    lock = WatchedLock("the cache")
    with waiter_for(lock):
        with lock:
            pass
        time.sleep(0.1)
        assert lock.locked()
    with lock:  # The waiter has let go.
        pass
    assert not lock.locked()


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("config", [{}, {"sync_after_collective": True}], ids=["default", "sync"])
def test_only_with_sync_does_a_broadcasts_root_wait_for_the_last_rank(start, size, config):
    root_left = threading.Event()

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            comm.allreduce(np.ones(1))  # A first message waits for its connection.
            early = task == size - 1 and root_left.wait(0.5 if config else TIMEOUT)
            assert comm.broadcast(np.array(task + 7)) == 7
            if task == 0 or config:  # With sync, no rank at all may be early.
                root_left.set()
            return early

    assert run(start(size, **config), work) == (size - 1) * [False] + [not config]


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize("config", [{}, {"sync_after_collective": True}], ids=["default", "sync"])
def test_only_with_sync_does_a_rank_wait_for_the_last_to_finish_in_nccl(
    start, standin, size, config
):
    one_left, early = threading.Event(), []

    class SlowMemory(HostMemory):
        def download(self, array):
            early.append(one_left.wait(0.5 if config else TIMEOUT))
            return super().download(array)

    def work(session, task):
        gpu = SlowMemory() if task == size - 1 else HostMemory()
        with session.join(session.meet(1, 4, gpu=gpu)) as comm:
            total = comm.allreduce(np.array(1))
            one_left.set()
            return total

    assert run(start(size, **config), work) == size * [size]
    assert early == [not config]


@pytest.mark.usefixtures("back_end")
def test_with_sync_a_mismatch_shows_in_the_collective_where_it_happened(start):
    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            comm.broadcast(np.ones(1), root=task)  # Both only send.

    coordinator = start(2, sync_after_collective=True)
    assert None not in run(coordinator, work)
    assert type(coordinator.root_cause) is MismatchError


def free_ports(count):
    """A run of ports below those that the system hands out by itself."""
    for first in range(20_000, 30_000, 97):
        ports = range(first, first + count)
        with contextlib.suppress(OSError):
            for port in ports:
                socket.create_server((HOST, port)).close()
            return ports
    pytest.skip("no free ports")


def test_listeners_fill_a_port_range_and_stay_inside_it(start):
    ports = free_ports(4)
    coordinator = start(3, ports=ports)

    def work(session, task):
        roster = session.meet(1, 4)
        with session.join(roster) as comm:
            assert comm.allreduce(np.array(1)) == 3
        return roster[task].address[1]

    assert {coordinator.rendezvous.coordinator[1], *run(coordinator, work)} == set(ports)


def test_an_exhausted_port_range_says_what_to_change(start):
    ports = free_ports(2)
    advice = f"No port from {ports[0]} to {ports[1]} is free on {HOST}. Widen spark.flintml.portR"
    coordinator = start(1, ports=ports)
    with contextlib.closing(Listener(HOST, ports)):
        with pytest.raises(FlintError, match=advice):
            start(1, ports=ports)
        run(coordinator, fit)
    assert type(coordinator.root_cause) is FlintError
    assert advice in str(coordinator.root_cause)
