"""Ranks with network stacks of their own, between which packets can vanish without a word."""

import re
import signal
import time

import pytest
from numpy.testing import assert_allclose

from tests.comm.programs import hear
from tests.integration.network.conftest import HUB
from tests.integration.network.rank import ENDED_ITSELF, cluster
from tests.support.ranks import run_ranks

TIMEOUT = 30

pytestmark = pytest.mark.timeout(4 * TIMEOUT)


def start_solving(network, size, work, **config):
    coordinator, ranks = network.start_attempt(size, work, **config)
    assert [hear(rank) for rank in ranks] == size * ["solving"]
    return coordinator, ranks


def exit_statuses(ranks):
    return [rank.wait(TIMEOUT) for rank in ranks]


def test_three_hosts_find_the_model_of_one_rank(network):
    [expected] = run_ranks(1, cluster)
    coordinator, ranks = network.start_attempt(3, "cluster")
    for rank in ranks:
        assert_allclose(hear(rank), expected, atol=1e-12)
    assert hear(coordinator) is None
    assert exit_statuses(ranks) == [0, 0, 0]


def test_a_partition_between_two_ranks_names_both(network):
    coordinator, ranks = start_solving(network, 3, "reduce_for_ever", timeout=2)
    network.partition(0, 2)
    kind, text = hear(coordinator)
    assert kind == "CollectiveTimeoutError"
    assert "Check the network between the hosts below" in text
    for task, peer in ((0, 2), (2, 0)):
        host = network.address(task)
        assert re.search(rf"Rank {task} on {host} waited \S+ s for rank {peer} in allreduce", text)
    assert exit_statuses(ranks) == [0, 0, 0]


@pytest.mark.parametrize(
    ("work", "status"), [("reduce_for_ever", 0), ("never_leave", ENDED_ITSELF)]
)
def test_a_rank_cut_off_from_the_coordinator_is_named_and_ends_itself(network, work, status):
    coordinator, ranks = start_solving(network, 2, work, heartbeat=2.5)
    network.partition(1, HUB)
    kind, text = hear(coordinator)
    assert kind == "RankFailedError"
    assert text.startswith(
        f"No heartbeat for 2.5 s (spark.flintml.heartbeatTimeout) from rank 1 on "
        f"{network.address(1)}, in phase solve."
    )
    assert exit_statuses(ranks) == [status, status]


def test_a_rank_notices_the_loss_of_a_coordinator_that_was_paused(network):
    """By then the rank has stopped sending to it, so there is no heartbeat to go astray."""
    coordinator, [rank] = start_solving(network, 1, "report_for_ever", heartbeat=2)
    coordinator.send_signal(signal.SIGSTOP)
    time.sleep(3)
    assert rank.poll() is None
    network.partition(0, HUB)
    assert exit_statuses([rank]) == [0]
    assert hear(rank) == "the connection to the coordinator was lost"
