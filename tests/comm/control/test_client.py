"""A rank whose coordinator is gone, silent or paused, and the checkpoints that it sends."""

import contextlib
import dataclasses
import signal
import threading
import time

import numpy as np
import pytest

from flintml.comm import auth, wire
from flintml.comm.base import AbortedError
from flintml.comm.control import client
from flintml.comm.control import rank as rank_module
from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.rank import RankSession
from tests.comm import programs
from tests.comm.attempts import HOST, TIMEOUT, deadline, fit, run, run_sessions

pytestmark = pytest.mark.timeout(3 * TIMEOUT)


@pytest.mark.parametrize(("end", "lost"), [("close", True), ("abort", False)])
def test_a_rank_that_does_not_leave_ends_its_process(start, monkeypatch, end, lost):
    monkeypatch.setattr(rank_module, "_LEAVE_SECONDS", 0.3)
    coordinator, ended = start(1, timeout=0.5), threading.Event()
    session = RankSession(coordinator.rendezvous, 0, HOST, ended.set)
    with session, session.liveness.awaiting("rows that never come"):
        session.meet(1, 4)
        assert not ended.wait(0.6)
        begun = time.monotonic()
        getattr(coordinator, end)()
        assert ended.wait(TIMEOUT)
        assert time.monotonic() - begun >= 0.3
    assert session.client.lost is lost


def test_a_silent_coordinator_on_rank_zero_is_taken_for_lost():
    def listen_only(sock):
        while wire.receive_message(sock, deadline())["type"] != "failed":
            pass

    with contextlib.closing(auth.Listener(HOST)) as listener:
        listener.serve(b"key", listen_only)
        rendezvous = RendezvousInfo(
            listener.address, b"key", GroupConfig(heartbeat=1.5, rank0_coordinates=True)
        )
        session = RankSession(rendezvous, 0, HOST)
        with pytest.raises(AbortedError, match="coordinator was lost"), session:
            session.meet(1, 4)
    assert session.client.lost


def test_ranks_stay_for_the_last_and_keep_hearing_a_coordinator_on_rank_zero(start):
    coordinator, finishing = start(2, heartbeat=2, rank0_coordinates=True), threading.Event()

    def work(session, task):
        fit(session, task)
        if task == 1:
            time.sleep(3)
            finishing.set()
        session.wait_for_all()
        return finishing.is_set()

    assert run(coordinator, work) == [True, True]


@pytest.mark.parametrize("wakes", ["during the fit", "after the fit"])
def test_a_paused_coordinator_kills_nobody(wakes):
    """The reports of these few seconds would fill its buffers, as minutes of heartbeats do."""
    config = {"heartbeat": 2, "timeout": 2}

    def work(session, task):
        with session.join(session.meet(1, 4)) as comm:
            comm.allreduce(np.ones(1))
            if task == 0:
                process.send_signal(signal.SIGSTOP)
                for iteration in range(10_000):
                    session.progress(iteration, 1.0)
            for step in range(45):
                time.sleep(0.1)
                session.progress(step, 1.0)
                comm.allreduce(np.ones(1))
                if (task, step, wakes) == (0, 35, "during the fit"):
                    process.send_signal(signal.SIGCONT)
            return comm.allreduce(np.array(1))

    with programs.spawn(programs.__name__, HOST, 2, config) as process:
        assert run_sessions(
            programs.rendezvous_at(programs.hear(process), config), work, [0, 1]
        ) == [2, 2]
        process.send_signal(signal.SIGCONT)
        assert programs.hear(process) is None


def test_a_pause_of_its_own_process_does_not_use_up_a_deadline(monkeypatch):
    waiting, clock = deadline(), time.monotonic
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock() + 3600)
        assert waiting.tick() > 0


def test_checkpoints_arrive_intact_before_the_rank_goes_on(start):
    kept, rng = [], np.random.default_rng(0)
    coordinator = start(1, keep=kept.append)

    def work(session, task):
        for size in (0, 1, 1 << 20, wire.MAX_MESSAGE_BYTES + 1):
            session.checkpoint(data := rng.bytes(size))
            assert kept.pop() == data
        return fit(session, task)

    assert run(coordinator, work) == [1]
    assert coordinator.ranks[0].seconds["checkpoints"] > 0


def checkpoint_and_fit(session, task):
    session.checkpoint(b"state")
    return fit(session, task)


@pytest.mark.parametrize("error", [OSError("the disk is full"), ValueError("not a checkpoint")])
def test_a_checkpoint_that_cannot_be_kept_is_logged_and_harms_nothing(start, caplog, error):
    def keep(data):
        raise error

    coordinator = start(1, keep=keep)
    assert run(coordinator, checkpoint_and_fit) == [1]
    assert coordinator.root_cause is None
    assert str(error) in caplog.text


def test_a_store_that_hangs_holds_up_neither_heartbeats_nor_the_fit(start, monkeypatch):
    monkeypatch.setattr(client, "_CHECKPOINT_SECONDS", 2.5)
    over = threading.Event()
    coordinator = start(2, keep=lambda data: over.wait(), heartbeat=2, timeout=1)
    try:
        assert run(coordinator, checkpoint_and_fit) == [2, 2]
    finally:
        over.set()
    assert coordinator.root_cause is None


def test_a_checkpoint_that_is_refused_harms_nothing(start):
    kept = []
    coordinator = start(1, keep=kept.append)

    def work(session, task):
        session.client._rendezvous = dataclasses.replace(coordinator.rendezvous, secret=b"wrong")
        return checkpoint_and_fit(session, task)

    assert run(coordinator, work) == [1]
    assert not kept
