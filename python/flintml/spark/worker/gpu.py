"""Inside a task: which GPU is its own, and that no other rank of the attempt takes it too."""

import contextlib
import gc
import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pyspark import TaskContext

from flintml.compute.cuda import Cuda, count_gpus
from flintml.errors import FlintError, RankFailedError


def assigned_index() -> int:
    """This task's GPU, as an index among the visible ones.

    Where Spark assigns none, as in local mode, tasks take turns.
    """
    context = TaskContext.get()
    assert context is not None
    if (assigned := context.resources().get("gpu")) is None:
        return context.partitionId() % count_gpus()
    return index_of(assigned.addresses[0], _visible_names())


def index_of(address: str, names: list[str]) -> int:
    """The index among the visible GPUs that Spark's address stands for.

    ``names`` are those in CUDA_VISIBLE_DEVICES, if it is set.

    An address is an index into them, as it is for PySpark's TorchDistributor. It can be one of them
    only if none could be an index, or else two addresses might mean one GPU.
    """

    def is_index(text: str) -> bool:
        return text.isdecimal() and (not names or int(text) < len(names))

    if is_index(address):
        return int(address)
    if address in names and not any(map(is_index, names)):
        return names.index(address)
    raise FlintError(
        f"Spark assigned the GPU {address!r}, which is no index among the visible ones "
        f"(CUDA_VISIBLE_DEVICES is {','.join(names) or 'unset'}). Make the script in "
        "spark.executor.resource.gpu.discoveryScript number them from 0."
    )


@dataclass(frozen=True)
class GpuClaim:
    """Gives each rank of one attempt a GPU that no other rank of it has."""

    managed: bool
    may_move: bool  # to another visible GPU, if a rank has the assigned one
    optional: bool = False  # whether the job may go on without its GPUs
    nccl: bool = True  # False once that has failed
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @contextlib.contextmanager
    def open(self) -> Iterator[Cuda]:
        with self.reserve(assigned_index()) as index, Cuda(index, self.managed) as device:
            yield device
            gc.collect()  # An idle worker never would, and a cycle could keep the rows there.

    @contextlib.contextmanager
    def reserve(self, assigned: int) -> Iterator[int]:
        """Reserve the assigned GPU, or a free one, and yield its index.

        A file in the executor's own folder marks it, since Spark gives no GPU to two executors.
        """
        folder = Path(os.environ["SPARK_LOCAL_DIRS"].split(",")[0])
        names = _visible_names()
        for index in (assigned, *range(count_gpus() if self.may_move else 0)):
            name = (names[index] if names else str(index)).replace("/", "-")
            marker = folder / f"flintml-{self.token}-gpu-{name}"
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                continue
            try:
                yield index
            finally:
                marker.unlink(missing_ok=True)
            return
        raise RankFailedError(
            "Spark put two ranks on one GPU, as it may when tasks ask for less than a whole one. "
            "Set spark.task.resource.gpu.amount=1, or lower num_workers."
        )


def _visible_names() -> list[str]:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split()
