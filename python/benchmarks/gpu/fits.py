"""Whole fits on one rank, from blocks in the host's memory: on the GPU, and on all the cores."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.gpu.passes import Measurement
from benchmarks.lone_rank import lone_rank
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans
from flintml.solvers.linear import least_squares
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from flintml.solvers.pca import PCASettings, fit_pca, load_pca
from flintml.solvers.trees.boosting import fit_boosting
from flintml.solvers.trees.forest import fit_forest
from flintml.solvers.trees.load import load_trees
from flintml.solvers.trees.settings import BoostingSettings, TreeSettings

_MIN_SPEED_UP = 10
_TREE_VALUES = 1 << 27  # More would keep the cores busy for minutes.


def _hold(blocks: Iterator[Block], device: Device, settings: object) -> object:
    return device.hold(blocks)


@dataclass(frozen=True)
class Timing:
    """The seconds that one fit took to load and to solve, and the objective that it reached."""

    load: float
    solve: float
    objective: float


@dataclass(frozen=True)
class Fit:
    """A solver and its settings, to be timed on a GPU and on the CPU's cores."""

    name: str
    settings: Any
    solve: Callable[..., Any]
    load: Callable[..., Any] = _hold
    objective: Callable[[Any], float] = lambda result: result.convergence.objective
    iterative: bool = True

    def compare(self, blocks: list[Block], cores: int, repeats: int) -> Measurement:
        """The cores, which take far longer, run it once."""
        if self.load is load_trees:
            blocks = blocks[: max(_TREE_VALUES // blocks[0].x.size, 1)]
        gpu = self._measure(blocks, lambda: Cuda(0), repeats)
        cpu = self._measure(blocks, lambda: Cpu(cores), 1)
        if not math.isclose(gpu.objective, cpu.objective, rel_tol=1e-9):
            raise ValueError(f"The objective is {gpu.objective}, but {cpu.objective} on the CPU.")
        ratio = cpu.solve / gpu.solve
        detail = (
            f"load + solve of {sum(map(len, blocks)):,} rows: {gpu.load:.2f} + {gpu.solve:.3f} s, "
            f"cores {cpu.load:.2f} + {cpu.solve:.3f} s"
        )
        if not self.iterative:
            return Measurement(detail, None)
        return Measurement(f"{detail}, {ratio:.1f}× their speed", ratio >= _MIN_SPEED_UP)

    def _measure(self, blocks: list[Block], device: Callable[[], Device], repeats: int) -> Timing:
        """Medians, after a small fit that compiles and checks the kernels."""
        self._run(blocks[:8], device())
        runs = [vars(self._run(blocks, device())).values() for _ in range(repeats)]
        return Timing(*map(statistics.median, zip(*runs, strict=True)))

    def _run(self, blocks: list[Block], device: Device) -> Timing:
        with device, lone_rank() as comm:
            started = time.perf_counter()
            rows = self.load(iter(blocks), device, self.settings)
            loaded = time.perf_counter()
            result = self.solve(rows, comm, self.settings)
            return Timing(loaded - started, time.perf_counter() - loaded, self.objective(result))


_FOREST = TreeSettings("gini", max_depth=10, trees=30, feature_subset="auto", bootstrap=True)
FITS = [
    Fit("KMeans", KMeansSettings(k=100), fit_kmeans),
    Fit("LogisticRegression", LogisticSettings(reg_param=1e-4), fit_logistic),
    Fit(
        "LinearRegression",
        least_squares.LeastSquaresSettings(),
        least_squares.fit_least_squares,
        least_squares.load_least_squares,
        iterative=False,
    ),
    Fit(
        "PCA",
        PCASettings(k=3),
        fit_pca,
        load_pca,
        objective=lambda fit: 1 - fit.predictor.explained_variance.sum(),
        iterative=False,
    ),
    Fit("RandomForest", _FOREST, fit_forest, load_trees),
    Fit("GBT", BoostingSettings(loss="logistic", trees=20), fit_boosting, load_trees),
]
