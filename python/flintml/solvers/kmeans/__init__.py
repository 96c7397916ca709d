"""KMeans: a start drawn by the rows' values, then Lloyd's iterations."""

from dataclasses import dataclass

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.shard import Shard
from flintml.solvers.kmeans.draw import RowSampler
from flintml.solvers.kmeans.lloyd import run_lloyd
from flintml.solvers.kmeans.seeding import seed_in_parallel
from flintml.solvers.progress import Checkpoint, Convergence, Progress, no_progress


@dataclass(frozen=True)
class KMeansSettings:
    k: int
    init_mode: str = "k-means||"
    init_steps: int = 2
    max_iter: int = 20
    tol: float = 1e-4
    seed: int = 0


@dataclass(frozen=True)
class KMeansFit:
    centres: np.ndarray  # fewer than k if there are fewer distinct rows
    convergence: Convergence = Convergence()


def fit_kmeans(
    shard: Shard,
    comm: Communicator,
    settings: KMeansSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> KMeansFit:
    rng = np.random.default_rng(settings.seed % 2**64)
    if start is not None:
        centres = start.state
    elif settings.init_mode == "random":
        centres = RowSampler(shard, comm, rng).draw(settings.k)
    else:
        centres = seed_in_parallel(shard, comm, rng, settings.k, settings.init_steps)
    limits = settings.max_iter, settings.tol
    return KMeansFit(*run_lloyd(shard, comm.allreduce, centres, *limits, progress, start))
