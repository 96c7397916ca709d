"""Ranks as processes on one GPU. Like Spark's workers, they serve one attempt after another.

With FLINTML_TEST_GPU=1 they use the real CuPy and NCCL, and otherwise the stand-ins.
"""

import contextlib
import dataclasses
import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import flintml
from flintml.comm.control.config import GroupConfig
from flintml.comm.control.coordinator import Coordinator
from tests.support.standins import nccl

REAL = os.environ.get("FLINTML_TEST_GPU") == "1"
HOST = "127.0.0.1"
SIZE = 3
# A stuck abort ends its process after 20 s, and its log says more than a timeout here would.
TIMEOUT = 30 if REAL else 120
ROOT = Path(__file__).parents[3]


@dataclasses.dataclass
class Outcome:
    pid: int
    result: object = None
    error: str | None = None  # the name of its type, or how the process ended
    ends: list = dataclasses.field(default_factory=list)  # NCCL's finalize, destroy and abort


class Worker:
    def __init__(self, task, folder):
        paths = [ROOT, Path(flintml.__file__).parents[1], os.environ.get("PYTHONPATH")]
        if not REAL:
            paths[:0] = [nccl.install(folder / f"wheel-{task}"), ROOT / "tests/support/standins"]
        env = {
            "NCCL_DEBUG": "INFO",
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            # NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
            "NCCL_HOSTID": f"host-{task}",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_NET": "Socket",
        }
        self.log = folder / f"rank-{task}.log"
        self.log.unlink(missing_ok=True)
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", "tests.compute.cuda.nccl_rank"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=ROOT,
                env=env,
                bufsize=0,
            )

    def tell(self, arguments):
        self.process.stdin.write(json.dumps(arguments).encode() + b"\n")

    def hear(self, limit):
        """Its next outcome, or None if there is none by the limit."""
        if not select.select([self.process.stdout], [], [], max(0, limit - time.monotonic()))[0]:
            return None
        if line := self.process.stdout.readline():
            return Outcome(self.process.pid, **json.loads(line))
        return Outcome(self.process.pid, error=f"exit {self.process.wait(TIMEOUT)}")

    def stop(self):
        with self.process:
            self.process.kill()


class Workers:
    def __init__(self, folder):
        self._folder = folder
        self._workers = {}
        self._attempts = 0

    def run(self, scenario, meanwhile=lambda: None, **config):
        """Return each rank's outcome, and the error that a driver would raise."""
        self._replace_the_dead()
        self._attempts += 1
        (marks := self._folder / f"marks-{self._attempts}").mkdir()
        config = GroupConfig(**{"heartbeat": TIMEOUT, "timeout": TIMEOUT, **config})
        with contextlib.closing(Coordinator(HOST, SIZE, config)) as coordinator:
            rendezvous = coordinator.rendezvous
            arguments = [rendezvous.coordinator, rendezvous.secret.hex(), vars(config), str(marks)]
            for task, worker in self._workers.items():
                worker.tell([scenario.__name__, task, *arguments])
            meanwhile()
            try:
                outcomes = self._hear(self._workers)
                coordinator.wait_until_empty(5)
            finally:
                cause = coordinator.root_cause or coordinator.secondary_error
                self._print_logs()  # which pytest shows if the test fails
                print(f"The driver's error: {cause!r}")
        return outcomes, cause

    def stop(self):
        while self._workers:
            self._workers.popitem()[1].stop()

    def _replace_the_dead(self):
        fresh = {}
        for task in range(SIZE):
            if task in self._workers and self._workers[task].process.poll() is None:
                continue
            if task in self._workers:
                self._workers[task].stop()
            fresh[task] = self._workers[task] = Worker(task, self._folder)
        if any(outcome.error for outcome in self._hear(fresh)):
            self._give_up("A rank could not start.")

    def _hear(self, workers):
        limit = time.monotonic() + TIMEOUT
        outcomes = [workers[task].hear(limit) for task in sorted(workers)]
        if None in outcomes:
            for worker in workers.values():
                worker.process.send_signal(signal.SIGUSR1)  # It prints its threads' stacks.
            time.sleep(0.5)
            self._give_up(f"Not every rank answered in {TIMEOUT} s: {outcomes}")
        return outcomes

    def _give_up(self, why):
        self._print_logs()
        self.stop()
        pytest.fail(why)

    def _print_logs(self):
        for task, worker in self._workers.items():
            lines = worker.log.read_text(errors="replace").splitlines()
            warnings = [line for line in lines[:-60] if " WARN " in line][:10]
            print(f"--- rank {task} ---", *warnings, *lines[-60:], sep="\n")
            os.truncate(worker.log, 0)
