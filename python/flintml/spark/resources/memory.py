"""How ranks share what an executor leaves for Python. All but ``RankMemory.open`` is arithmetic."""

import contextlib
import math
import os
import re
import resource
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from flintml.compute.cpu.aot.loader import MANIFEST, OBJECTS
from flintml.compute.memory import SETTING, Limit, Memory, ModelLimit
from flintml.spark.encryption import encrypts_disks

MIB = 1 << 20
_JVM_BYTES = 384 * MIB  # beside its heap: Spark's least overhead, which is meant for the JVM alone
# Python and its libraries. Without a wheel's kernels, those include Numba as it compiles them.
_WORKER_BYTES = (200 if (OBJECTS / MANIFEST).exists() else 360) * MIB
# An estimate for CUDA's context, cuBLAS, NVRTC and NCCL's buffers, which take host memory too.
_CUDA_BYTES = 1024 * MIB
_ROWS_SHARE = 0.8  # of the rest. The remainder is for the model and its sums.
_WORTHWHILE_BYTES = 256 * MIB  # A rank with less room beside its worker had better be a thread.
_MIN_BYTES = 64 * MIB  # Even a container that is full on paper has this, in unused heap.
_ADDRESSES_TO_COME = 512 * MIB  # for Numba's libraries, and threads' stacks and heaps
_PER_WORKER = "spark.executor.pyspark.memory"
_UNITS = {"b": 0, "k": 10, "m": 20, "g": 30, "t": 40, "p": 50}


def parse_size(text: str) -> int | None:
    """A size in bytes, read as Spark reads its memory settings: a bare number is MiB."""
    match = re.fullmatch(r"(\d+)(b|[kmgtp]b?)?", text.strip().lower())
    return int(match[1]) << _UNITS[(match[2] or "m")[0]] if match else None


@dataclass(frozen=True)
class Executor:
    """An executor's cores and memory, in bytes, as Spark's settings describe them."""

    jvm: int  # its heap, and Spark's off-heap memory
    cores: int | None  # if the application says
    task_cpus: float
    container: int | None = None  # what YARN or Kubernetes allows beside that
    per_worker: int | None = None  # what Spark allows a Python worker
    encrypts_disks: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "Executor":
        def size(name: str, default: str = "0") -> int:
            return parse_size(settings.get(f"spark.{name}", default)) or 0

        master = settings.get("spark.master", "local")
        local = re.fullmatch(r"local(\[.*])?", master)
        kubernetes = master.startswith("k8s:")
        heap = size("driver.memory" if local else "executor.memory", "1g")
        jvm = heap
        task_cpus = float(settings.get("spark.task.cpus", 1))
        if settings.get("spark.memory.offHeap.enabled", "").lower() == "true":
            text = settings.get("spark.memory.offHeap.size", "0")  # This one's unit is a byte.
            jvm += int(text) if text.isdecimal() else size("memory.offHeap.size")
        cores = None if local else int(settings.get("spark.executor.cores", 0)) or None
        encrypted = encrypts_disks(settings.get)
        if not (kubernetes or master.startswith("yarn")):
            return cls(jvm, cores, task_cpus, encrypts_disks=encrypted)

        # In cluster mode, Spark itself sets Kubernetes' factor to 0.4 for a Python application.
        factor = settings.get("spark.kubernetes.memoryOverheadFactor") if kubernetes else None
        factor = settings.get("spark.executor.memoryOverheadFactor", factor) or "0.1"
        by_factor = int(float(factor) * (heap // MIB)) * MIB
        least = size("executor.minMemoryOverhead", "384m")
        overhead = size("executor.memoryOverhead") or max(by_factor, least)
        python = size("executor.pyspark.memory")
        cores = cores or 1
        # A pod gets that on top only if Spark knows the application to be Python's.
        added = not kubernetes or settings.get("spark.kubernetes.resource.type") == "python"
        container = overhead + python * added
        return cls(jvm, cores, task_cpus, container, python // cores or None, encrypted)

    @property
    def slots(self) -> int | None:
        return self.cores and max(int(self.cores / self.task_cpus), 1)

    @property
    def for_python(self) -> int:
        """What its container leaves to all Python workers."""
        assert self.container is not None
        return self.container - _JVM_BYTES

    def shortfall(self, on_gpu: bool = False) -> int:
        """The bytes that its container lacks for even one rank."""
        needed = _JVM_BYTES + _worker_bytes(on_gpu) + _MIN_BYTES
        return 0 if self.container is None else max(needed - self.container, 0)

    def ranks_with_room(self, per_rank: int | None) -> int | None:
        """How many ranks its container has room for, or None if that is one for each slot."""
        if self.container is None or self.cores is None or self.slots is None:
            return None
        room = self.for_python // (_WORKER_BYTES + (per_rank or _WORTHWHILE_BYTES))
        if max(room, 1) >= self.slots:
            return None
        # Such that a rank can ask for too many cores for one more to fit.
        return self.cores // math.ceil(self.cores / max(room, 1))


@dataclass(frozen=True)
class RankMemory:
    """What the driver knows of a rank's budget."""

    executor: Executor
    sharers: int  # ranks on one executor, at most
    asked: int | None = None  # memoryPerRank
    threads: int | None = None  # if it gets the cores of slots that were left empty
    on_gpu: bool = False

    def open(self) -> Memory:
        """Make the budget, on the rank's own machine."""
        folders = [name for name in os.environ.get("SPARK_LOCAL_DIRS", "").split(",") if name]
        machine = machine_bytes(), os.cpu_count() or 1, _free_addresses()
        encrypted = self.executor.encrypts_disks
        return Memory(self.limit(*machine), folders, self.model_limit(*machine), encrypted)

    def limit(self, machine: int, cpus: int, addresses: int | None = None) -> Limit:
        """The most that rows may take. ``addresses`` are what a limited address space has left."""
        if self.asked is not None:
            return Limit(self.asked)
        room = self._room(machine, cpus, addresses, spare_heap=0)
        return replace(room, size=max(int(_ROWS_SHARE * room.size), _MIN_BYTES))

    def model_limit(self, machine: int, cpus: int, addresses: int | None = None) -> ModelLimit:
        """The most that a model may take. It cannot spill, so it may count on half the heap."""
        room = self._room(machine, cpus, addresses, spare_heap=self.executor.jvm // 2)
        size = max(room.size, self.asked or 0, _MIN_BYTES)
        if room.remedy.endswith(_PER_WORKER):
            return ModelLimit(size, remedy=f"Or raise {_PER_WORKER}.")
        more = "raise spark.executor.memoryOverhead" if room.binding else "use larger machines"
        fewer = " run fewer ranks (num_workers), or" if self.sharers > 1 else ""
        return ModelLimit(size, self.sharers, f"Or{fewer} {more}. {SETTING} can raise the limit.")

    def _room(self, machine: int, cpus: int, addresses: int | None, spare_heap: int) -> Limit:
        """What is left to a rank once its worker has started."""
        executor = self.executor
        worker = _worker_bytes(self.on_gpu)
        if executor.container is not None:
            room = executor.for_python
            setting = "spark.executor.memoryOverhead"
        else:
            # Other executors may have the machine's other cores. A heap is seldom all in use.
            own = int(machine * min((executor.cores or cpus) / cpus, 1))
            room = max(own - executor.jvm - _JVM_BYTES, own // 4)
            setting = SETTING
        size = (room + spare_heap) // self.sharers - worker
        binding = executor.container is not None
        caps = [] if executor.per_worker is None else [executor.per_worker - worker]
        caps += [] if addresses is None else [addresses - _ADDRESSES_TO_COME]
        if caps and min(caps) < size:
            size = min(caps)
            binding = True
            setting = _PER_WORKER
        return Limit(size, binding, f"Raise {setting}")


def _worker_bytes(on_gpu: bool) -> int:
    return _WORKER_BYTES + (_CUDA_BYTES if on_gpu else 0)


def machine_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of this process's cgroup and those above it."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            tree, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                text = _read(root / "sys/fs/cgroup" / tree / folder / file).strip()
                sizes += [int(text)] if text.isdecimal() else []
    return min(sizes)


def _free_addresses() -> int | None:
    """The bytes left of this worker's address space, if that is limited.

    Spark enforces spark.executor.pyspark.memory by such a limit.
    """
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    pages = _read(Path("/proc/self/statm")).partition(" ")[0]
    if limit == resource.RLIM_INFINITY or not pages:
        return None
    return limit - int(pages) * resource.getpagesize()


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""
