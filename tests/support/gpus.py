"""Stand-in GPUs for a submitted script, or for the shared session, which starts sooner."""

import os
import weakref

from flintml.spark.resources import devices
from flintml.spark.runtime import retry
from tests.support.processes import ROOT, submit
from tests.support.sessions import WORKER_PATH
from tests.support.standins import nccl

STANDINS = ROOT / "tests/support/standins"


def give_gpus(spark, monkeypatch, tmp_path_factory):
    """Give new tasks two GPUs. Return a function for the lines that each worker logs from now."""
    folder, sc = tmp_path_factory.getbasetemp() / "shared-gpus", spark.sparkContext
    if not folder.exists():
        nccl.install(folder)
    path = os.pathsep.join(map(str, [folder, STANDINS, WORKER_PATH]))
    # Spark keeps a pool of workers for each environment, so these serve no other test.
    variables = {"PYTHONPATH": path, "STANDIN_GPUS": "2", "STANDIN_GPU_LOG": str(folder)}
    monkeypatch.setattr(sc, "environment", sc.environment | variables)
    monkeypatch.syspath_prepend(STANDINS)
    monkeypatch.setattr(devices, "_found", weakref.WeakKeyDictionary())
    monkeypatch.setattr(retry, "_nccl_failed", weakref.WeakKeyDictionary())

    def read():
        return {file: file.read_text().splitlines() for file in folder.glob("gpu-*.log")}

    before = read()
    return lambda: [lines[len(before.get(file, ())) :] for file, lines in read().items()]


def count(gpu_log, word):
    return sum(line.startswith(word) for lines in gpu_log() for line in lines)


def run(script, folder, master, settings, **environment):
    """Submit a script as an application of its own, with the stand-ins."""
    paths = nccl.install(folder / "nccl"), STANDINS, WORKER_PATH
    path = os.pathsep.join(map(str, paths))
    environment |= {"PYTHONPATH": path, "STANDIN_GPU_LOG": folder, "STANDIN_NCCL_LOG": folder}
    settings |= {f"spark.executorEnv.{name}": value for name, value in environment.items()}
    options = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    return submit(script, folder, master, *options, **environment)
