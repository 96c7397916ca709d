"""Programs in processes of their own, such as a coordinator that a test can pause or cut off."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

from flintml.comm.control.config import GroupConfig, RendezvousInfo
from flintml.comm.control.coordinator import Coordinator

SECRET = b"known to the tests"
LIFETIME = 120  # seconds, should the test's own process die first


@contextlib.contextmanager
def spawn(module, *args, prefix=()):
    """Run a module with JSON arguments, and kill it at the end."""
    command = [*prefix, sys.executable, "-u", "-m", module, json.dumps(args)]
    root = Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def hear(process):
    """The next thing that it says."""
    return json.loads(process.stdout.readline())


def say(value):
    print(json.dumps(value))


def as_program(main):
    signal.alarm(LIFETIME)
    main(*json.loads(sys.argv[1]))


def rendezvous_at(address, config):
    return RendezvousInfo(tuple(address), SECRET, GroupConfig(**config))


def coordinate(host, size, config):
    """Say the address, and at the end the type and text of what went wrong, or None."""
    with contextlib.closing(
        Coordinator(host, size, GroupConfig(**config), secret=SECRET)
    ) as coordinator:
        say(coordinator.rendezvous.coordinator)
        while not (coordinator.stopping.wait(0.05) or coordinator.all_left):
            pass
        coordinator.wait_until_empty(2)
        error = coordinator.root_cause or coordinator.secondary_error
        say(error and [type(error).__name__, str(error)])


if __name__ == "__main__":
    as_program(coordinate)
