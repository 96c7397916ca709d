"""Runs programs as a user would, in a process of their own."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pyspark

ROOT = Path(__file__).parents[1]
SCRIPTS = ROOT / "tests/end_to_end/scripts"
SPARK_HOME = Path(pyspark.__file__).parent


def call(*command, cwd, **environment):
    """``None`` removes an environment variable."""
    merged = {**os.environ, "PYTHONPATH": None, **environment}
    env = {name: str(value) for name, value in merged.items() if value is not None}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def submit(script, folder, master, *options, python=sys.executable, **environment):
    """What the script left in ``folder`` as result.json."""
    command = (
        SPARK_HOME / "bin/spark-submit",
        "--master",
        master,
        "--conf",
        "spark.ui.enabled=false",
    )
    variables = {"PYSPARK_PYTHON": python, "PYSPARK_DRIVER_PYTHON": python, **environment}
    call(*command, *options, SCRIPTS / script, cwd=folder, SPARK_HOME=SPARK_HOME, **variables)
    return json.loads((folder / "result.json").read_text())


def still_running(pids, seconds=6):
    """A zombie has ended: it only waits for a parent that a container may not have."""
    running = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            with contextlib.suppress(psutil.TimeoutExpired):
                psutil.Process(pid).wait(seconds)
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                running.append(pid)
    return running
