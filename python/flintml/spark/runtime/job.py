"""The description of a job: what each rank loads, solves and puts out."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from flintml.comm.base import Communicator
from flintml.compute import gain
from flintml.compute.block import Block
from flintml.compute.device import Device
from flintml.compute.memory import Memory, ModelSize
from flintml.compute.shard import Shard
from flintml.solvers.base import Progress
from flintml.solvers.grid import GridSolver
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.validation import no_rows
from flintml.spark.worker.reader import InputReader

if TYPE_CHECKING:
    from flintml.spark.worker.features import FusedStages

# What a job reports as its objective: a loss, the metric of its latest fit if it tunes, or the
# share of its work that is done.
Measure = Literal["loss", "metric", "share"]

InMemorySolve = Callable[
    [dict[str, list], Communicator, Device, Any, Progress], Iterable[pa.RecordBatch]
]


@runtime_checkable
class Resumable(Protocol):
    """Loaded rows that can tell which checkpoints are theirs."""

    fingerprint: int


class RankOutput(NamedTuple):
    """What ``solve`` returns in a job that stores rows."""

    result: Any = None  # Only rank 0's reaches the driver.
    batches: Iterable[pa.RecordBatch] = ()  # read once the communicator and the device have closed


def hold_rows(blocks: Iterator[Block], device: Device, settings: Any) -> Shard:
    """The default ``load``: keep the blocks on the device, and spill what does not fit."""
    return device.hold(blocks)


@dataclass(frozen=True)
class Job:
    """The work of each rank: load its rows, solve together with the others, and return a result.

    A job is sent to every executor, so it holds no estimator.

    Attributes:
        settings: The solver's settings, which every function below receives.
        solve: ``solve(loaded, comm, settings, progress, start)`` gets what ``load`` returned.
            Rank 0's return value is the job's result. If ``loaded`` is ``Resumable``, a state
            passed to ``progress`` becomes a checkpoint, and a later attempt gets it as ``start``.
        load: ``load(inputs, device, settings)`` reads all of an ``InputReader``. That is an
            iterator of at least one block, and its ``named()`` tells several inputs apart.
        model_size: ``model_size(settings, num_features)`` lets a rank refuse, at its first block,
            a model that it could never hold.
        prefers_cpu: ``prefers_cpu(preview, settings)`` is a hook as ``compute/gain.py`` describes.
        name: What the progress line calls the job.
        fit_grid: Fits many settings to the same rows, for tuning. Without it, tuning fits each
            point and fold on its own.
        preview: ``preview(inputs, memory)`` looks ahead in the rows, for ``prefers_cpu``.
        measure: What the objective that is passed to ``progress`` stands for.
        gpu_library: A module that executors must have, for GPUs to be of use.
        stores_rows: Whether ``solve`` returns a ``RankOutput``, whose batches stay on executors.
        takes_checkpoints: False if there is never a checkpoint, so ``checkpointDir`` is not used.
        uses_all_slots: Whether the work is worth a rank on every slot, however few the rows are.
        stages: A pipeline's feature stages. The input is then their raw columns, from which the
            ranks make the rows that ``load`` reads, and the result is a ``FusedResult``.
    """

    settings: Any
    solve: Callable[[Any, Communicator, Any, Progress, Any], Any]
    load: Callable[[Any, Device, Any], Any] = hold_rows
    model_size: Callable[[Any, int], ModelSize] | None = None
    prefers_cpu: Callable[[Any, Any], str | None] = gain.if_small
    name: str = "Job"
    fit_grid: GridSolver | None = None
    preview: Callable[[InputReader, Memory], Any] = InputReader.peek_first
    measure: Measure = "loss"
    gpu_library: str | None = None
    stores_rows: bool = False
    takes_checkpoints: bool = True
    uses_all_slots: bool = False
    stages: "FusedStages | None" = None


def in_memory_job(
    name: str,
    settings: Any,
    solve: InMemorySolve,
    gpu_library: str | None = None,
    prefers_cpu: Callable[[dict[str, list], Any], str | None] = gain.never,
) -> Job:
    """A job that holds all its inputs in memory and stores rows, as the neighbor estimators do.

    ``solve(inputs, comm, device, settings, progress)`` returns the rank's batches. It gets a list
    for each input: of blocks, or of batches that an earlier job stored. The first input has a row
    on some rank. ``prefers_cpu`` gets the same lists, of which at least one has a row.
    """
    return Job(
        name=name,
        settings=settings,
        solve=functools.partial(_solve_in_memory, solve),
        load=_hold_in_memory,
        preview=InputReader.peek_all,
        prefers_cpu=prefers_cpu,
        measure="share",
        gpu_library=gpu_library,
        stores_rows=True,
        takes_checkpoints=False,
        uses_all_slots=True,  # A search costs far more than its rows' bytes suggest.
    )


class _HeldInputs(NamedTuple):
    by_name: dict[str, list]
    device: Device
    spec: RowSpec


def _hold_in_memory(inputs: InputReader, device: Device, settings: Any) -> _HeldInputs:
    return _HeldInputs(inputs.read_all(device.memory), device, inputs.spec)


def _solve_in_memory(
    solve: InMemorySolve,
    held: _HeldInputs,
    comm: Communicator,
    settings: Any,
    progress: Progress,
    start: None,
) -> RankOutput:
    first_input = next(iter(held.by_name.values()))
    if not comm.allreduce(np.array(len(first_input))):
        raise no_rows(held.spec)
    return RankOutput(batches=solve(held.by_name, comm, held.device, settings, progress))
