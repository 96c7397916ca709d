import signal
import subprocess
import sys
import time

import psutil
import pytest

from flintml.spark.worker import freeze_guard

GUARDED = """
import ctypes, runpy, sys
guard = runpy.run_path(sys.argv[1])
with guard["guarded"](1, 4):
    print(flush=True)
    if seconds := input():
        with guard["gil"].held():
            print(flush=True)
            ctypes.PyDLL(None).sleep(int(seconds))
        print(flush=True)
        input()
"""


@pytest.fixture
def worker():
    command = [sys.executable, "-c", GUARDED, freeze_guard.__file__]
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


def hold_the_gil(worker, seconds):
    worker.stdin.write(b"%d\n" % seconds)
    worker.stdin.flush()
    worker.stdout.readline()


def test_a_call_may_hold_the_gil_and_afterwards_the_usual_limit_returns(worker):
    hold_the_gil(worker, 3)
    assert worker.stdout.readline() == b"\n"
    worker.send_signal(signal.SIGSTOP)
    assert worker.wait(20) == -signal.SIGKILL
    assert "heartbeatTimeout" in worker.stdout.read().decode()


@pytest.mark.slow
def test_a_call_that_holds_the_gil_for_ever_is_killed(worker):
    hold_the_gil(worker, 3600)
    assert worker.wait(20) == -signal.SIGKILL
    assert "spark.flintml.timeout in a call" in worker.stdout.read().decode()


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
