"""Whether an application's work runs on GPUs. Only executors ever import CuPy."""

import importlib.util
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pyspark import SparkContext
from pyspark.sql import SparkSession

from flintml.compute.cuda import Cuda, count_gpus
from flintml.compute.extras import import_extra
from flintml.errors import FlintError
from flintml.spark.claim import assigned_index
from flintml.spark.cluster import Cluster
from flintml.spark.conf import read_conf
from flintml.spark.seating import Layout, Seating, choose_seating

T = TypeVar("T")

_EXECUTOR_GPUS = "spark.executor.resource.gpu.amount"


@dataclass(frozen=True)
class DeviceChoice:
    name: str  # "cpu" or "cuda"
    reason: str
    seating: Seating | None = None  # on GPUs


_found: weakref.WeakKeyDictionary[SparkContext, DeviceChoice] = weakref.WeakKeyDictionary()
_usable: weakref.WeakKeyDictionary[SparkContext, set[str]] = weakref.WeakKeyDictionary()


def choose_device(spark: SparkSession, requested: str, library: str | None = None) -> DeviceChoice:
    """``library`` is one that the work needs on GPUs."""
    choice = _choose(spark, requested)
    if choice.name == "cpu" or library is None or library in _usable.get(spark.sparkContext, ()):
        return choice
    if (problem := _on_an_executor(spark, lambda: import_extra(library) and None)) is None:
        _usable.setdefault(spark.sparkContext, set()).add(library)
        return choice
    if requested == "cuda":
        raise FlintError(problem)
    return DeviceChoice("cpu", problem)


def _choose(spark: SparkSession, requested: str) -> DeviceChoice:
    asked = f'device="{requested}" was asked for.'
    if requested == "cpu":
        return DeviceChoice("cpu", asked)
    sc, insist = spark.sparkContext, requested == "cuda"
    found = _found.get(sc)
    if found is None or (insist and found.name == "cpu"):  # The remedy may have been applied.
        found = _found[sc] = _look(spark, insist)
    if not insist:
        return found
    if found.name == "cpu":
        raise FlintError(f'device="cuda" cannot be used. {found.reason}')
    return DeviceChoice("cuda", asked, found.seating)


def task_gpu(managed: bool = False) -> Cuda:
    """Inside any task, the GPU that Spark assigned. Other tasks may have it too."""
    return Cuda(assigned_index(), managed)


def _look(spark: SparkSession, insist: bool) -> DeviceChoice:
    """Spends a job only where there is some sign of a GPU."""
    sc = spark.sparkContext
    setting, local = sc._conf.get, sc._jsc.isLocal()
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

    visible = _on_an_executor(spark, count_gpus)
    if isinstance(visible, str):
        return DeviceChoice("cpu", visible if local else f"On an executor: {visible}")
    if local:
        seating = Seating(visible, enforced=True, owns_visible=True)
        return DeviceChoice("cuda", f"This machine has {visible} GPU(s).", seating)
    layout = Layout(
        gpus=declared,
        visible=visible,
        task_gpus=float(setting("spark.task.resource.gpu.amount") or 0),
        task_cpus=math.ceil(float(setting("spark.task.cpus") or 1)),
        cores=int(setting("spark.executor.cores") or 0) or None,
        profiles=Cluster(sc, read_conf(spark).timeout).allows_profiles(),
        major_version=int(sc.version.partition(".")[0]),
    )
    try:
        return DeviceChoice("cuda", f"Each executor has {declared} GPU(s).", choose_seating(layout))
    except FlintError as error:
        return DeviceChoice("cpu", str(error))


def _on_an_executor(spark: SparkSession, probe: Callable[[], T]) -> T | str:
    """What the probe returns, or its error's text."""

    def run(_: None) -> T | str:
        try:
            return probe()
        except FlintError as error:
            return str(error)

    with Cluster(spark.sparkContext, read_conf(spark).timeout).running():
        return spark.sparkContext.parallelize([None], 1).map(run).collect()[0]
