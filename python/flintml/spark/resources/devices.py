"""Whether an application's work runs on GPUs. Only executors ever import CuPy."""

import importlib.util
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from pyspark.sql import SparkSession

from flintml.compute.cuda import Cuda, count_gpus
from flintml.compute.extras import import_extra
from flintml.errors import FlintError
from flintml.spark.backend import backend_of
from flintml.spark.interface import Backend
from flintml.spark.resources.gpu_placement import GpuPlacement, GpuResources, choose_placement
from flintml.spark.worker.gpu import assigned_index

T = TypeVar("T")

_EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"


@dataclass(frozen=True)
class DeviceChoice:
    """Where work runs, and why."""

    name: str  # "cpu" or "cuda"
    reason: str
    placement: GpuPlacement | None = None  # on GPUs
    broken: bool = False  # whether there should be GPUs, but they cannot be used


# Per application: its GPUs, and for each library that was tried what keeps executors from it.
_found: weakref.WeakKeyDictionary[Any, DeviceChoice] = weakref.WeakKeyDictionary()
_problems: weakref.WeakKeyDictionary[Any, dict[str, str | None]] = weakref.WeakKeyDictionary()


def choose_device(spark: SparkSession, requested: str, library: str | None = None) -> DeviceChoice:
    """Resolve "auto", "cpu" or "cuda" to a device. ``library`` is one that GPUs would need."""
    backend = backend_of(spark)
    insist = requested == "cuda"
    choice = _choose(backend, requested)
    if choice.name == "cpu" or library is None:
        return choice
    problems = _problems.setdefault(backend.application, {})
    if library not in problems or (insist and problems[library]):  # It may be installed by now.
        problems[library] = _on_an_executor(backend, lambda: import_extra(library) and None)
    if (problem := problems[library]) is None:
        return choice
    if insist:
        raise FlintError(problem)
    return DeviceChoice("cpu", problem)


def _choose(backend: Backend, requested: str) -> DeviceChoice:
    asked = f'device="{requested}" was asked for.'
    if requested == "cpu":
        return DeviceChoice("cpu", asked)
    application = backend.application
    insist = requested == "cuda"
    found = _found.get(application)
    if found is None or (insist and found.name == "cpu"):  # The remedy may have been applied.
        found = _found[application] = _look(backend, insist)
    if not insist:
        return found
    if found.name == "cpu":
        raise FlintError(f'device="cuda" cannot be used. {found.reason}')
    return DeviceChoice("cuda", asked, found.placement)


def task_gpu(managed: bool = False) -> Cuda:
    """Inside any task, the GPU that Spark assigned. Other tasks may have it too."""
    return Cuda(assigned_index(), managed)


def _look(backend: Backend, insist: bool) -> DeviceChoice:
    """Look for GPUs. It spends a Spark job only where there is some sign of one."""
    setting = backend.setting
    local = backend.local
    declared = int(setting(_EXECUTOR_GPUS) or 0)
    if not (local or declared):
        return DeviceChoice(
            "cpu",
            f"Spark gives the executors no GPU. To use GPUs, set {_EXECUTOR_GPUS} and "
            "spark.executor.resource.gpu.discoveryScript.",
        )
    if local and not insist and importlib.util.find_spec("cupy") is None:
        return DeviceChoice(
            "cpu", "CuPy is not installed. To use GPUs, install flintml[cuda12] or flintml[cuda13]."
        )

    visible = _on_an_executor(backend, count_gpus)
    if isinstance(visible, str):
        return DeviceChoice("cpu", visible if local else f"On an executor: {visible}", broken=True)
    if local:
        placement = GpuPlacement(visible, enforced=True, owns_visible=True)
        return DeviceChoice("cuda", f"This machine has {visible} GPU(s).", placement)
    resources = GpuResources(
        gpus=declared,
        visible=visible,
        task_gpus=float(setting("spark.task.resource.gpu.amount") or 0),
        task_cpus=math.ceil(float(setting("spark.task.cpus") or 1)),
        cores=int(setting("spark.executor.cores") or 0) or None,
        profiles=backend.allows_profiles(),
        major_version=int(backend.spark.version.partition(".")[0]),
    )
    try:
        return DeviceChoice(
            "cuda", f"Each executor has {declared} GPU(s).", choose_placement(resources)
        )
    except FlintError as error:
        return DeviceChoice("cpu", str(error))


def _on_an_executor(backend: Backend, probe: Callable[[], T]) -> T | str:
    """What the probe returns, or its error's text."""

    def run() -> T | str:
        try:
            return probe()
        except FlintError as error:
            return str(error)
        except Exception as error:  # cuML and cuVS open the GPU as they are imported.
            return f"A GPU library failed with {error!r}."

    return backend.on_an_executor(run)
