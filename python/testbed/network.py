"""A private network of namespaces on one bridge. No link leads out of it."""

import contextlib
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

SWITCH = "switch"
_NOWHERE = "02:00:00:00:00:99"  # a hardware address that no interface has
_MTU = 9000


@dataclass(frozen=True)
class Network:
    """Some hosts, each a network namespace with one address."""

    prefix: str  # of the namespaces' names
    hosts: Sequence[str]

    def address(self, host: str) -> str:
        return f"192.0.2.{self.hosts.index(host) + 1}"

    def inside(self, host: str) -> list[str]:
        """What to put before a command to run it on a host, or on the ``SWITCH``."""
        return ["ip", "netns", "exec", self._namespace(host)]

    def processes(self, host: str) -> list[int]:
        return list(map(int, _ip("netns", "pids", self._namespace(host)).split()))

    def partition(self, one: str, other: str) -> None:
        """From now on their packets to each other vanish, and neither is told."""
        for host, peer in ((one, other), (other, one)):
            entry = f"{self.address(peer)} lladdr {_NOWHERE} dev eth0 nud permanent"
            self.ip(host, f"neighbor replace {entry}")

    def heal(self) -> None:
        """End every partition."""
        for host in self.hosts:
            self.ip(host, "neighbor flush dev eth0 nud all")
            self.ip(host, "neighbor flush dev eth0 nud permanent")

    def ip(self, host: str, command: str) -> None:
        _ip("-netns", self._namespace(host), *command.split())

    def _namespace(self, host: str) -> str:
        return f"{self.prefix}-{host}"


@contextlib.contextmanager
def private_network(hosts: Sequence[str], delay: float | None = None) -> Iterator[Network]:
    """Make a network. With ``delay``, even of 0, packets take that many more seconds each way."""
    network = Network(f"flintml-test-{secrets.token_hex(6)}", hosts)
    with contextlib.ExitStack() as cleanup:
        for host in (SWITCH, *hosts):
            _ip("netns", "add", network._namespace(host))
            cleanup.callback(_ip, "netns", "delete", network._namespace(host))
            network.ip(host, "link set dev lo up")
        network.ip(SWITCH, "link add name bridge0 up type bridge")
        if delay is None:
            for host in hosts:
                network.ip(SWITCH, f"link add name to-{host} type veth peer name in-{host}")
        else:
            command = [*network.inside(SWITCH), sys.executable, "-m", "testbed.delay", str(delay)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            links = cleanup.enter_context(subprocess.Popen([*command, *hosts], **pipes))  # type: ignore[call-overload]
            links.stdout.readline()
        for host in hosts:
            network.ip(SWITCH, f"link set dev to-{host} mtu {_MTU} master bridge0 up")
            network.ip(SWITCH, f"link set dev in-{host} netns {network._namespace(host)}")
            network.ip(host, f"link set dev in-{host} name eth0 mtu {_MTU}")
            network.ip(host, f"address add {network.address(host)}/24 dev eth0")
            network.ip(host, "link set dev eth0 up")
        yield network


def _ip(*arguments: str) -> str:
    command = ["ip", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=60).stdout
