import signal
import subprocess
import sys
import time

import psutil
import pytest

from flintml.spark import guard

GUARDED = """
import runpy, sys
with runpy.run_path(sys.argv[1])["guarded"](1):
    print(flush=True)
    input()
"""


@pytest.fixture
def worker():
    command = [sys.executable, "-c", GUARDED, guard.__file__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.STDOUT, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_frozen_process_is_killed_and_the_log_says_why(worker):
    worker.send_signal(signal.SIGSTOP)
    assert worker.wait(20) == -signal.SIGKILL
    assert f"killed worker {worker.pid}, frozen" in worker.stdout.read().decode()


def test_neither_waiting_nor_a_pause_of_the_machine_kills(worker):
    time.sleep(1.5)
    machine = [*psutil.Process(worker.pid).children(), worker]
    for sign, seconds in (signal.SIGSTOP, 1.5), (signal.SIGCONT, 0):
        for process in machine:
            process.send_signal(sign)
        time.sleep(seconds)
    worker.communicate(b"\n", 20)
    assert worker.returncode == 0
    assert not machine[0].is_running()
