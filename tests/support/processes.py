"""Runs programs as a user would, in a process of their own."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pyspark

ROOT = Path(__file__).parents[2]
SCRIPTS = ROOT / "tests/integration/clusters/scripts"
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


@contextlib.contextmanager
def standalone_cluster(folder, hosts):
    """A master's URL, with a worker of one core on each loopback address in ``hosts``.

    Spark speculates only onto another host, and local-cluster has just one.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, daemons = f"spark://127.0.0.1:{port}", []

    def start(name, host, *arguments):
        command = SPARK_HOME / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", host
        variables = {
            "SPARK_HOME": str(SPARK_HOME),
            "SPARK_LOCAL_IP": host,
            "SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false",
        }
        with open(folder / f"{name}-{host}.log", "w") as log:
            options = {"cwd": folder, "env": os.environ | variables, "stdout": log, "stderr": log}
            daemons.append(subprocess.Popen([*command, "--webui-port", "0", *arguments], **options))
        return Path(log.name)

    try:
        log = start("master.Master", "127.0.0.1", "--port", str(port))
        for host in hosts:
            start("worker.Worker", host, "--cores", "1", "--work-dir", folder / host, url)
        while log.read_text().count("Registering worker") < len(hosts):
            assert all(daemon.poll() is None for daemon in daemons), log.read_text()
            time.sleep(0.2)
        yield url
    finally:
        for daemon in daemons:
            daemon.terminate()
        for daemon in daemons:
            daemon.wait()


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
