"""KMeans: a start drawn by the rows' values, then Lloyd's iterations."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block, Matrix
from flintml.compute.device import Device
from flintml.compute.matrices import compact, unit_rows
from flintml.compute.shard import Shard
from flintml.errors import InvalidDataError
from flintml.solvers.kmeans.draw import RowSampler
from flintml.solvers.kmeans.lloyd import from_state, run_lloyd
from flintml.solvers.kmeans.seeding import seed_in_parallel
from flintml.solvers.kmeans.steps import Stepper
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress


@dataclass(frozen=True)
class KMeansSettings:
    k: int
    init_mode: str = "k-means||"
    init_steps: int = 2
    max_iter: int = 20
    tol: float = 1e-4
    seed: int = 0
    cosine: bool = False  # It needs the rows that ``load_kmeans`` holds.


@dataclass(frozen=True)
class KMeansFit:
    centres: Matrix  # fewer than k if there are fewer distinct rows; CSR if wide and sparse
    convergence: Convergence = Convergence()


def load_kmeans(
    blocks: Iterator[Block],
    device: Device,
    settings: KMeansSettings,
    where: str = "The features",
    float32: bool = False,
) -> Shard:
    def to_directions(block: Block) -> Block:
        x = directions_of(block.x, where)
        return dataclasses.replace(block, x=x.astype(np.float32) if float32 else x)

    return device.hold(map(to_directions, blocks) if settings.cosine else blocks)


def directions_of(x: Matrix, where: str) -> Matrix:
    directions, lengths = unit_rows(x)
    if not lengths.all():
        raise InvalidDataError(no_direction(where))
    return directions


def no_direction(where: str) -> str:
    return (
        f"{where}: a row of zeros has no direction, and so no cosine distance. Filter out those "
        'rows, or fit with distanceMeasure="euclidean".'
    )


def fit_kmeans(
    shard: Shard,
    comm: Communicator,
    settings: KMeansSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> KMeansFit:
    rng = np.random.default_rng(settings.seed % 2**64)
    stepper = Stepper(shard, comm, settings.cosine)
    if start is not None:
        centres = from_state(start.state, shard.width)
    elif settings.init_mode == "random":
        centres = RowSampler(shard, comm, rng, stepper.dense_rows).draw(settings.k)
    else:
        sampler = RowSampler(shard, comm, rng, stepper.dense_rows)
        centres = seed_in_parallel(sampler, stepper, comm, rng, settings.k, settings.init_steps)
    limits = settings.max_iter, settings.tol
    centres, convergence = run_lloyd(stepper, centres, *limits, progress, start)
    return KMeansFit(compact(centres), convergence)
