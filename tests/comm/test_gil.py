"""Calls that hold the GIL, on a rank whose hosted coordinator is stopped by rank 0's own call."""

import contextlib
import ctypes
import signal
import time

import pytest

from flintml.comm import gil
from flintml.comm.control import client
from flintml.comm.control.rank import RankSession
from tests.comm import hub
from tests.comm.attempts import HOST, PATIENCE

pytestmark = pytest.mark.timeout(3 * PATIENCE)


def test_a_call_begins_without_the_coordinator_and_outlasts_the_heartbeat():
    terms = {"heartbeat": 2, "rank0_coordinates": True}
    with hub.spawn("tests.comm.hub", HOST, 2, terms) as process:
        invitation = hub.invitation(hub.hear(process), terms)
        with RankSession(invitation, 1, HOST) as member:
            process.send_signal(signal.SIGSTOP)
            with gil.held():
                process.send_signal(signal.SIGCONT)
                assert ctypes.PyDLL(None).sleep(3) == 0
            with RankSession(invitation, 0, HOST):
                member.line.raise_if_aborted()
        assert hub.hear(process) is None


def test_many_calls_do_not_fill_the_line_and_their_end_arrives(start):
    coordinator = start(2, rank0_coordinates=True)
    with RankSession(coordinator.invitation, 1, HOST) as member, contextlib.ExitStack() as stopped:
        stopped.enter_context(coordinator._changed)
        for _ in range(2000):
            with gil.held():
                pass
        assert client._MAX_UNREAD_BYTES <= sum(member.line._unread) < 2 * client._MAX_UNREAD_BYTES
        stopped.close()
        while member.line._unread or coordinator.ranks[1].holds_gil:
            time.sleep(0.02)
        assert coordinator.root_cause is None
