"""Gathers one process's facts.

This module goes to executors by value and imports flintml only inside its functions, so that it
runs where flintml is missing, broken or of another version.
"""

import importlib
import os
import platform
import socket
import sys
import time
from pathlib import Path
from typing import Any

from pyspark import TaskContext

Facts = dict[str, Any]

_PACKAGES = {"flintml": "flintml", "pyspark": "pyspark", "NumPy": "numpy"}


def describe_process(java: str) -> Facts:
    """This process's host, versions, BLAS and kernels, or under "unusable" why it cannot fit."""
    versions = {name: _version(module) for name, module in _PACKAGES.items()}
    facts = {
        "host": socket.gethostname(),
        "python": sys.executable,
        "versions": {"Python": platform.python_version(), **versions, "Java": java},
    }
    try:
        for module in ("flintml.spark.worker.task", "pyarrow", "numba", "scipy.linalg"):
            importlib.import_module(module)
        from threadpoolctl import threadpool_info

        from flintml.compute.cpu.aot.loader import find_code

        code = find_code()
    except Exception as error:
        return {**facts, "unusable": _text(error)}
    blas = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {**facts, "blas": blas, "kernels": {"target": code.target, "obstacle": code.obstacle}}


def describe_task(jvm: tuple[str, str], token: str, gpus: int | None, pause: float) -> Facts:
    """The facts of the executor that runs this task.

    ``jvm`` has the executor's id and Java version. ``gpus`` is how many GPUs it has to test, or
    None for all that it sees.
    """
    executor, java = jvm
    context = TaskContext.get()
    assert context is not None
    facts = {**describe_process(java), "executor": executor, "cpus": context.cpus(), "gpus": {}}
    if gpus != 0 and "unusable" not in facts:
        try:
            facts["gpus"] = _probe_gpu(context, f"{token}-{executor}", gpus)
        except Exception as error:
            facts["gpus"] = {None: {"error": _text(error)}}
    time.sleep(pause)  # Keeps this slot, so that the other tasks go elsewhere.
    return facts


def _probe_gpu(context: TaskContext, token: str, owned: int | None) -> dict[int | None, Facts]:
    """Test this task's GPU, unless an earlier task has."""
    from flintml.compute.cuda import count_gpus
    from flintml.spark.worker.gpu import assigned_index

    if owned and "gpu" not in context.resources() and count_gpus() > owned:
        return {None: {"unassigned": True}}
    index = assigned_index()
    # A task that is tried again must not find its own mark, or a crash would be hidden.
    first = _is_first(f"{token}-{index}-{context.attemptNumber()}")
    return {index: _test_gpu(index)} if first else {}


def _test_gpu(index: int) -> Facts:
    from flintml.comm.nccl import find_version
    from flintml.compute.cuda import Cuda

    facts: Facts = {"cupy": _version("cupy")}
    try:
        with Cuda(index) as cuda:
            facts.update(name=cuda.gpu.name, memory=cuda.gpu.memory())
            cuda.check_kernels()
    except Exception as error:
        facts["error"] = _text(error)
    try:
        facts["nccl"] = find_version()
    except Exception as error:
        facts["no nccl"] = _text(error)
    return facts


def _is_first(name: str) -> bool:
    folder = Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0])  # Spark removes it at the end.
    try:
        (folder / f"flintml-doctor-{name}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _version(module: str) -> str | None:
    try:
        return importlib.import_module(module).__version__
    except Exception:
        return None


def _text(error: Exception) -> str:
    ours = type(error).__module__.startswith("flintml")
    return str(error) if ours else f"{type(error).__name__}: {error}"
