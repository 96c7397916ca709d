"""A call that holds the GIL, as cuVS's do, stops a rank's heartbeats."""

import ctypes
import os
import signal
import time

import numpy as np
import pytest

from flintml.comm import gil
from flintml.errors import RankFailedError
from tests.integration.faults import fits
from tests.support import jobs
from tests.support.processes import still_running

HEARTBEAT = 1.5

ROUTES = pytest.mark.parametrize(
    ("rendezvous", "ranks", "culprit"),
    [
        pytest.param("driver", 2, 1, marks=pytest.mark.classic),
        ("allGather", 2, 0),  # It stops the coordinator too.
        ("allGather", 2, 1),
        ("allGather", 1, 0),  # Only its guard watches it.
    ],
)


def run(spark, rendezvous, ranks, culprit, call, timeout):
    def solve(shard, comm):
        if comm.rank == culprit:
            with gil.held():
                call()
        return int(comm.allreduce(np.array(1)))

    limits = {"heartbeat_timeout": HEARTBEAT, "timeout": timeout, "max_attempts": 1}
    rows = fits.rows(spark, ranks)
    return jobs.run(rows, solve, rendezvous=rendezvous, num_workers=ranks, **limits)[0]


@ROUTES
@pytest.mark.in_ci("driver-*", "allGather-2-0")
def test_it_survives_three_heartbeat_timeouts(spark, rendezvous, ranks, culprit):
    def call():
        assert ctypes.PyDLL(None).usleep(int(3.1e6 * HEARTBEAT)) == 0

    assert run(spark, rendezvous, ranks, culprit, call, timeout=60) == ranks


@ROUTES
@pytest.mark.in_ci("driver-*")
def test_a_rank_that_freezes_in_it_is_killed(spark, tmp_path, rendezvous, ranks, culprit):
    victim = tmp_path / "victim"

    def call():
        victim.write_text(str(os.getpid()))
        signal.raise_signal(signal.SIGSTOP)

    with pytest.raises(RankFailedError) as caught:
        run(spark, rendezvous, ranks, culprit, call, timeout=5)
    assert 5 < time.time() - victim.stat().st_mtime < 40
    assert still_running([int(victim.read_text())], 20) == []
    if culprit:
        assert "needs a higher spark.flintml.timeout" in str(caught.value)


@pytest.mark.slow
def test_a_call_on_the_coordinating_rank_holds_up_no_other_ranks(spark, tmp_path):
    began, overlapped = tmp_path / "began", tmp_path / "overlapped"

    def solve(shard, comm):
        while comm.rank == 1 and not began.exists():
            time.sleep(0.02)
        time.sleep(0.2 * comm.rank)
        with gil.held():
            (overlapped if comm.rank else began).touch()
            assert ctypes.PyDLL(None).usleep(int(3.1e6 * HEARTBEAT)) == 0
            return overlapped.exists()

    limits = {"heartbeat_timeout": HEARTBEAT, "max_attempts": 1}
    assert jobs.run(fits.rows(spark, 2), solve, rendezvous="allGather", num_workers=2, **limits)[0]
