"""What a rank is asked to do."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from flintml.comm.base import Communicator
from flintml.compute import gain
from flintml.compute.block import Block
from flintml.compute.device import Device
from flintml.compute.memory import ModelSize
from flintml.compute.shard import Shard
from flintml.solvers.base import Progress


@runtime_checkable
class Resumable(Protocol):
    """Rows that can tell which checkpoints are theirs."""

    fingerprint: int


def hold_rows(blocks: Iterator[Block], device: Device, settings: Any) -> Shard:
    return device.hold(blocks)


@dataclass(frozen=True)
class Job:
    """The work of one rank. It goes to every executor, so it holds no estimator.

    ``load`` gets at least one block and reads them all. ``solve`` gets what ``load`` returned, and
    can be checkpointed if that is ``Resumable``. ``model_size`` gets the settings and the number of
    features, so that a rank can refuse at its first block what it could never hold.
    ``prefers_cpu`` is a hook as ``compute/gain.py`` describes. It gets the rank's first blocks, up
    to ``PREVIEW_VALUES`` stored values, and the settings.
    """

    settings: Any
    solve: Callable[[Any, Communicator, Any, Progress, Any], Any]
    load: Callable[[Iterator[Block], Device, Any], Any] = hold_rows
    model_size: Callable[[Any, int], ModelSize] | None = None
    prefers_cpu: Callable[[list[Block], Any], str | None] = gain.if_small
    name: str = "Job"  # in the progress line
    fit_grid: Callable[..., Iterator[tuple[int, Any]]] | None = None


@dataclass(frozen=True)
class RowJob:
    """Work that holds several named inputs, and in which every rank puts out rows.

    ``solve`` gets a list for each input: of blocks, or of batches that an earlier job put out. The
    first input has a row on some rank. What it returns is read once the communicator has closed.
    ``prefers_cpu`` is a hook as ``compute/gain.py`` describes. It gets the same lists, of which at
    least one has a row, and the settings.
    """

    settings: Any
    solve: Callable[
        [dict[str, list], Communicator, Device, Any, Progress], Iterable[pa.RecordBatch]
    ]
    gpu_library: str | None = None  # what executors must have, for GPUs to be of use
    prefers_cpu: Callable[[dict[str, list], Any], str | None] = gain.never
    name: str = "Job"  # in the progress line
