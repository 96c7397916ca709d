"""Stand-in GPUs for the shared session, which saves starting an application."""

import os
import weakref

from flintml.spark.resources import devices
from flintml.spark.runtime import retry
from tests.conftest import WORKER_PATH
from tests.support.processes import ROOT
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
