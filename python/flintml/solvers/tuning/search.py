"""Grid search: fits the grid to all but one fold, and measures each model on that fold."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block, Matrix
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.predictors.base import MLlibPredictor, Outputs
from flintml.solvers.base import Checkpoint, FitResult, Progress, no_progress
from flintml.solvers.grid import GridFits, fit_points
from flintml.solvers.tuning.curves import Binary
from flintml.solvers.tuning.margins import Margins
from flintml.solvers.tuning.plan import Candidate, SearchResult, TuningSettings, best_candidate
from flintml.solvers.tuning.rows import FoldRows, check_fold_sizes
from flintml.solvers.tuning.silhouette import Silhouette, silhouette
from flintml.solvers.tuning.sums import CancelledError

_MODELS_PER_PASS = 32  # over a fold's rows. Each may keep a score for every row.
_RUN_VALUES = 1 << 18

Fits = dict[int, FitResult]  # by the place of their settings


def search_grid(
    rows: FoldRows,
    comm: Communicator,
    search: TuningSettings,
    progress: Progress = no_progress,
    start: Checkpoint | None = None,
) -> SearchResult:
    """Fit and measure every point on every fold.

    An iteration is one point measured on one fold, and the objective is the best mean so far.
    """
    check_fold_sizes(comm.allreduce(rows.fold_sizes()), search.first_fold)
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

    def fit_to(fold: int | None, places: Iterable[int]) -> GridFits:
        points = {place: search.settings[place] for place in places}
        return fit_points(
            rows.training(fold), comm, points, lambda *_: progress(int(done.sum()), best_mean, None)
        )

    kept: list[list[Any]] = [[None] * len(search.settings) for _ in range(search.folds)]
    for fold in range(search.folds):
        wanted = {
            candidate.settings for n, candidate in enumerate(search.points) if not done[fold, n]
        }
        for fits in _batches(fit_to(fold, sorted(wanted))):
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
    metrics = comm.broadcast(metrics)
    best = None
    if search.refit:
        place = search.points[best_candidate(metrics, search.larger_is_better)].settings
        ((_, best),) = fit_to(None, [place])
    return SearchResult(metrics, kept, best)


def _batches(fits: GridFits) -> Iterator[Fits]:
    """The fits that one pass measures together: many linear models, or any other alone."""
    linear: Fits = {}
    for place, fit in fits:
        if fit.predictor.margin_terms is None:
            yield {place: fit}
            continue
        linear[place] = fit
        if len(linear) == _MODELS_PER_PASS:
            yield linear
            linear = {}
    if linear:
        yield linear


def _measure(
    rows: FoldRows, comm: Communicator, search: TuningSettings, fold: int, fits: Fits
) -> list[tuple[int, float]]:
    """The metric of each point that has one of these fits."""
    metric = search.metric
    points = {
        n: candidate for n, candidate in enumerate(search.points) if candidate.settings in fits
    }
    fitted: dict[int, Any] = {place: fit.predictor for place, fit in fits.items()}
    if rows.summed:
        own = [fitted[candidate.settings] for candidate in points.values()]
        return list(zip(points, rows.folds.measure(fold, own, metric, comm), strict=True))

    ranks_rows = isinstance(metric, Binary)  # by their score for the class 1
    predictors = {n: _configured(fitted[p.settings], p, ranks_rows) for n, p in points.items()}

    def select(number: int, outputs: Outputs) -> np.ndarray:
        values = outputs[points[number].output]
        return values[:, 1] if ranks_rows and values.ndim == 2 else values

    def score(number: int, x: Matrix) -> np.ndarray:
        return select(number, predictors[number].predict(x.astype(float, copy=False)))

    first = min(points)
    if isinstance(metric, Silhouette):
        model = predictors[first]
        shape = model.outputs["predictionCol"].categories, model.num_features
        value = silhouette(
            metric, shape, lambda x: score(first, x), lambda: rows.validation(fold), comm
        )
        return [(number, value) for number in points]

    accumulators = {number: metric.accumulator(rows.folds.device.memory) for number in points}
    if predictors[first].margin_terms is None:
        for number, accumulator in accumulators.items():
            scored = (Block(score(number, b.x), b.y, b.w) for b in rows.validation(fold))
            for run in _runs(scored):
                accumulator.add(run.x, run.labels, run.weights)
    else:
        margins = Margins(list(fitted.values()), keep_ties=ranks_rows)
        columns = dict(zip(fitted, margins.places, strict=True))
        for run in _runs(margins.of(rows.validation(fold))):
            for number, candidate in points.items():
                own_margins = run.x[:, columns[candidate.settings]]
                with np.errstate(all="ignore"):  # An absent class has an infinite intercept.
                    outputs = predictors[number].outputs_from_margins(own_margins)
                accumulators[number].add(select(number, outputs), run.labels, run.weights)
    return [(number, accumulator.result(comm)) for number, accumulator in accumulators.items()]


def _configured(predictor: MLlibPredictor, candidate: Candidate, needs_class_1: bool) -> Any:
    """A fold's predictor under a point's params. A fold may lack a class that the rows have."""
    outputs = predictor.outputs
    classes = outputs["predictionCol"].categories
    if (thresholds := candidate.params.get("thresholds")) and len(thresholds) != classes:
        raise InvalidParamError(
            f"thresholds has {len(thresholds)} value(s), but a fold's training rows have "
            f"{classes} classes. Give one per class."
        )
    if needs_class_1 and outputs[candidate.output].size == 1:
        raise InvalidDataError(
            "A fold's training rows have only the class 0, so its model has no score for the "
            "class 1. Use foldCol to spread rare classes."
        )
    return predictor.with_params(candidate.params)


def _runs(blocks: Iterable[Block]) -> Iterator[Block]:
    """Join blocks of a few values for each row, or Python would take longer than NumPy."""
    waiting, size = [], 0
    for block in blocks:
        waiting.append((block.x, block.labels, block.weights))
        if (size := size + block.x.size + 2 * len(block)) >= _RUN_VALUES:
            yield Block(*map(np.concatenate, zip(*waiting, strict=True)))
            waiting, size = [], 0
    if waiting:
        yield Block(*map(np.concatenate, zip(*waiting, strict=True)))
