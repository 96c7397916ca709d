"""A private network: a namespace for each rank, and one for the coordinator and the bridge."""

import contextlib
import os
import secrets
import shutil
import subprocess

import pytest

from tests.comm import programs

HUB = "hub"
NOWHERE = "02:00:00:00:00:99"  # a hardware address that no interface has


def ip(*args):
    subprocess.run(["ip", *args], check=True, capture_output=True, text=True, timeout=60)


class Network:
    """Its nodes are HUB and the ranks' numbers. No link leads out of their namespaces."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._prefix = f"flintml-test-{secrets.token_hex(6)}"
        self._add_namespace(HUB)
        self._ip(HUB, "link add name eth0 type bridge")
        self._bring_up(HUB)

    def address(self, node):
        return f"192.0.2.{100 if node == HUB else node + 1}"

    def start_attempt(self, size, work, **config):
        """Return the coordinator's process and the ranks'. ``work`` names a function in rank.py."""
        coordinator = self._spawn(HUB, programs.__name__, self.address(HUB), size, config)
        for task in range(size):
            self._add_namespace(task)
            peer = f"peer name eth0 netns {self._name(task)}"
            self._ip(HUB, f"link add name port{task} type veth {peer}")
            self._ip(HUB, f"link set dev port{task} master eth0 up")
            self._bring_up(task)
        shared = work, programs.hear(coordinator), config
        ranks = [
            self._spawn(task, "tests.integration.network.rank", *shared, task)
            for task in range(size)
        ]
        return coordinator, ranks

    def partition(self, one, other):
        """From now on their packets to each other vanish, and neither is told."""
        for node, peer in ((one, other), (other, one)):
            entry = f"{self.address(peer)} lladdr {NOWHERE} dev eth0 nud permanent"
            self._ip(node, f"neighbor replace {entry}")

    def _name(self, node):
        return f"{self._prefix}-{node}"

    def _ip(self, node, command):
        ip("-netns", self._name(node), *command.split())

    def _add_namespace(self, node):
        ip("netns", "add", self._name(node))
        self._cleanup.callback(ip, "netns", "delete", self._name(node))

    def _bring_up(self, node):
        self._ip(node, f"address add {self.address(node)}/24 dev eth0")
        self._ip(node, "link set dev eth0 up")

    def _spawn(self, node, *program):
        inside = "ip", "netns", "exec", self._name(node)
        return self._cleanup.enter_context(programs.spawn(*program, prefix=inside))


@pytest.fixture
def network():
    if os.geteuid() != 0:
        pytest.skip("making network namespaces needs root")
    if shutil.which("ip") is None:
        pytest.skip("making network namespaces needs the ip command, from iproute2")
    with contextlib.ExitStack() as cleanup:
        try:
            network = Network(cleanup)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"cannot make a network namespace with a bridge: {error.stderr.strip()}")
        yield network
