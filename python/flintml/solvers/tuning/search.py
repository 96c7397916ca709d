"""For each fold: fit the grid to the other rows, and measure each model on the fold's own."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block
from flintml.solvers.base import Checkpoint, Progress, no_progress
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans_grid, load_kmeans
from flintml.solvers.linear.grid import LinearGrid
from flintml.solvers.linear.standardization import LinearSettings
from flintml.solvers.trees.grid import fit_tree_grid
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.margins import Margins
from flintml.solvers.tuning.metrics import Regression
from flintml.solvers.tuning.plan import SearchResult, TuningSettings, best_point
from flintml.solvers.tuning.rows import FoldRows, check_census
from flintml.solvers.tuning.silhouette import Silhouette, silhouette
from flintml.solvers.tuning.sums import CancelledError, FoldSums

_MODELS_PER_PASS = 32  # over a fold's rows. Each may keep a score for every row.
_RUN_VALUES = 1 << 18

Fits = dict[int, Any]  # by the place of their settings


def search_grid(
    rows: FoldRows,
    comm: Communicator,
    search: TuningSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> SearchResult:
    """An iteration is one point measured on one fold, and the objective is the best mean so far."""
    check_census(comm.allreduce(rows.census()), search.first_fold)
    try:
        return _search(rows, comm, search, progress, start)
    except CancelledError:
        return SearchResult(np.empty(0), [], None, needs_rows=True)


def _search(
    rows: FoldRows,
    comm: Communicator,
    search: TuningSettings,
    progress: Progress,
    start: Checkpoint | None,
) -> SearchResult:
    state = np.zeros((2, search.folds, len(search.points))) if start is None else start.state.copy()
    metrics, done = state
    best_mean = np.nan if start is None else start.objective
    solver = _Solver(rows, comm, search, lambda *_: progress(int(done.sum()), best_mean, None))
    kept: list[list[Any]] = [[None] * len(search.settings) for _ in range(search.folds)]
    for fold in range(search.folds):
        wanted = {point.settings for n, point in enumerate(search.points) if not done[fold, n]}
        for fits in solver.fit(fold, sorted(wanted)):
            for number, value in _measure(rows, comm, search, fold, fits):
                metrics[fold, number], done[fold, number] = value, 1
            begun = done.any(axis=0)
            means = metrics.sum(axis=0)[begun] / done.sum(axis=0)[begun]
            best_mean = float((np.fmax if search.larger_is_better else np.fmin).reduce(means))
            # A checkpoint holds no models, so a search that must return them starts again.
            progress(int(done.sum()), best_mean, None if search.keep_fits else state.copy())
            for place, fit in fits.items():
                kept[fold][place] = fit if search.keep_fits and comm.rank == 0 else None
    # Ranks on unlike CPUs may differ in the last bit, and must refit the same point.
    metrics, best = comm.broadcast(metrics), None
    if search.refit:
        place = search.points[best_point(metrics, search.larger_is_better)].settings
        ((best,),) = [list(fits.values()) for fits in solver.fit(None, [place])]
    return SearchResult(metrics, kept, best)


class _Solver:
    def __init__(
        self, rows: FoldRows, comm: Communicator, search: TuningSettings, progress: Progress
    ):
        self._rows, self._comm, self._search, self._progress = rows, comm, search, progress
        linear = isinstance(search.settings[0], LinearSettings)
        self._linear = LinearGrid(rows.folds, comm) if linear else None

    def fit(self, fold: int | None, places: list[int]) -> Iterator[Fits]:
        """Without a fold, to all rows. Fits come in batches that are measured together."""
        rows, grid = self._rows, [self._search.settings[place] for place in places]
        if not grid:
            return
        if self._linear is not None:
            fits = self._linear.fit(rows.training(fold), grid, self._progress)
            pairs = list(zip(places, fits, strict=True))
            for first in range(0, len(pairs), _MODELS_PER_PASS):
                yield dict(pairs[first : first + _MODELS_PER_PASS])
        elif isinstance(grid[0], KMeansSettings):
            for cosine in sorted({settings.cosine for settings in grid}):
                alike = [p for p, s in zip(places, grid, strict=True) if s.cosine == cosine]
                yield from self._cluster(fold, alike)
        else:
            blocks = rows.training_blocks(fold)
            for number, fit in fit_tree_grid(blocks, rows.folds.device, self._comm, grid):
                yield {places[number]: fit}

    def _cluster(self, fold: int | None, places: list[int]) -> Iterator[Fits]:
        search, folds, training = self._search, self._rows.folds, self._rows.training(fold)
        grid = [search.settings[place] for place in places]
        if grid[0].cosine and folds.rows[training].any():
            blocks = folds.blocks(training)
            shard = load_kmeans(blocks, folds.device, grid[0], search.features, search.float32)
        else:
            shard = folds.shard(training)
        for number, fit in fit_kmeans_grid(shard, self._comm, grid):
            yield {places[number]: fit}


def _measure(
    rows: FoldRows, comm: Communicator, search: TuningSettings, fold: int, fits: Fits
) -> list[tuple[int, float]]:
    """The metric of each point that has one of these fits."""
    points = {n: point for n, point in enumerate(search.points) if point.settings in fits}
    if isinstance(rows.folds, FoldSums):
        assert isinstance(search.metric, Regression)
        own = [fits[point.settings] for point in points.values()]
        return list(zip(points, rows.folds.measure(fold, own, search.metric, comm), strict=True))
    scorings = {n: point.readout(fits[point.settings]) for n, point in points.items()}
    metric, memory = search.metric, rows.folds.device.memory
    if isinstance(metric, Silhouette):
        (fit,) = fits.values()
        value = silhouette(
            metric, fit.centers.shape, scorings[min(points)], lambda: rows.validation(fold), comm
        )
        return [(number, value) for number in points]

    tallies = {number: metric.tally(memory) for number in points}
    if isinstance(search.settings[0], LinearSettings):
        margins = Margins(list(fits.values()), keep_ties=isinstance(metric, Binary))
        columns = dict(zip(fits, margins.places, strict=True))
        for run in _runs(margins.of(rows.validation(fold))):
            for number, point in points.items():
                outputs = scorings[number](run.x[:, columns[point.settings]])
                tallies[number].add(outputs, run.labels, run.weights)
    else:
        for number, scoring in scorings.items():
            scored = (Block(scoring(b.x), b.y, b.w) for b in rows.validation(fold))
            for run in _runs(scored):
                tallies[number].add(run.x, run.labels, run.weights)
    return [(number, tally.result(comm)) for number, tally in tallies.items()]


def _runs(blocks: Iterable[Block]) -> Iterator[Block]:
    """Joins blocks of a few values for each row, or Python would take longer than NumPy."""
    waiting, size = [], 0
    for block in blocks:
        waiting.append((block.x, block.labels, block.weights))
        if (size := size + block.x.size + 2 * len(block)) >= _RUN_VALUES:
            yield Block(*map(np.concatenate, zip(*waiting, strict=True)))
            waiting, size = [], 0
    if waiting:
        yield Block(*map(np.concatenate, zip(*waiting, strict=True)))
