"""Calls that hold the GIL, on a rank whose coordinator on rank 0 is stopped by such a call."""

import contextlib
import ctypes
import signal
import time

import pytest

from flintml.comm import gil
from flintml.comm.control import client
from flintml.comm.control.rank import RankSession
from tests.comm import programs
from tests.comm.attempts import HOST, TIMEOUT

pytestmark = pytest.mark.timeout(3 * TIMEOUT)


def test_a_call_begins_without_the_coordinator_and_outlasts_the_heartbeat():
    config = {"heartbeat": 2, "rank0_coordinates": True}
    with programs.spawn("tests.comm.programs", HOST, 2, config) as process:
        rendezvous = programs.rendezvous_at(programs.hear(process), config)
        with RankSession(rendezvous, 1, HOST) as session:
            process.send_signal(signal.SIGSTOP)
            with gil.held():
                process.send_signal(signal.SIGCONT)
                assert ctypes.PyDLL(None).sleep(3) == 0
            with RankSession(rendezvous, 0, HOST):
                session.client.raise_if_aborted()
        assert programs.hear(process) is None


def test_many_calls_do_not_fill_the_connection_and_their_end_arrives(start):
    coordinator = start(2, rank0_coordinates=True)
    with RankSession(coordinator.rendezvous, 1, HOST) as session, contextlib.ExitStack() as stopped:
        stopped.enter_context(coordinator._changed)
        for _ in range(2000):
            with gil.held():
                pass
        assert (
            client._MAX_UNREAD_BYTES <= sum(session.client._unread) < 2 * client._MAX_UNREAD_BYTES
        )
        stopped.close()
        while session.client._unread or coordinator.ranks[1].holds_gil:
            time.sleep(0.02)
        assert coordinator.root_cause is None
