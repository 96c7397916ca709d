"""A private network, with a host for each rank and one for the coordinator."""

import contextlib
import os
import shutil
import subprocess

import pytest

from testbed.network import private_network
from tests.comm import programs

HUB = "hub"


class RankNetwork:
    """Its nodes are HUB and the ranks' numbers."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._network = cleanup.enter_context(private_network([*"0123", HUB]))

    def address(self, node):
        return self._network.address(str(node))

    def start_attempt(self, size, work, **config):
        """Return the coordinator's process and the ranks'. ``work`` names a function in rank.py."""
        coordinator = self._spawn(HUB, programs.__name__, self.address(HUB), size, config)
        shared = work, programs.hear(coordinator), config
        ranks = [
            self._spawn(task, "tests.integration.network.rank", *shared, task)
            for task in range(size)
        ]
        return coordinator, ranks

    def partition(self, one, other):
        self._network.partition(str(one), str(other))

    def _spawn(self, node, *program):
        inside = self._network.inside(str(node))
        return self._cleanup.enter_context(programs.spawn(*program, prefix=inside))


@pytest.fixture
def network():
    if os.geteuid() != 0:
        pytest.skip("making network namespaces needs root")
    if shutil.which("ip") is None:
        pytest.skip("making network namespaces needs the ip command, from iproute2")
    with contextlib.ExitStack() as cleanup:
        try:
            network = RankNetwork(cleanup)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace with a bridge: {error.stderr.strip()}")
        yield network
