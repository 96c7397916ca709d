"""One job, in which the ranks fit and measure some points of the grid on some folds."""

import dataclasses
import functools
import pickle
from dataclasses import dataclass
from typing import Any

from pyspark.ml import Model
from pyspark.sql import Column, DataFrame

from flintml.compute.memory import ModelSize
from flintml.evaluation.rows import weight_column
from flintml.pipeline.job import fit_and_solve
from flintml.pipeline.planning import UnfusedError, plan_fusion
from flintml.solvers.tuning.plan import (
    TRAIN_ONLY,
    Candidate,
    SearchResult,
    TuningSettings,
    is_squared_error,
)
from flintml.solvers.tuning.rows import FoldRows
from flintml.solvers.tuning.search import search_grid
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.columns import Inputs, numeric
from flintml.spark.report import FitReport
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.retry import run_job
from flintml.tuning.evaluators import metric_of
from flintml.tuning.fold_frames import FoldFrames
from flintml.tuning.grid import SharedFit


@dataclass(frozen=True)
class SearchOutcome:
    """The result of one shared job, from which its points' models are made."""

    points: list[SharedFit]
    search: TuningSettings
    findings: SearchResult
    report: FitReport
    spec: RowSpec

    def sub_model(self, fold: int, point: int, training: DataFrame) -> Model:
        fit = self.findings.fits[fold][self.search.points[point].settings]
        return self.points[point].estimator._finish(fit, self.report, training, self.spec)

    def best_model(self, point: int, dataset: DataFrame) -> Model:
        estimator = self.points[point].estimator
        return estimator._finish(self.findings.best, self.report, dataset, self.spec)


def search_on_ranks(
    points: list[SharedFit], frames: FoldFrames, evaluator: Any, refit: bool, keep_fits: bool
) -> SearchOutcome:
    """Fit and measure points that have the same ``job_key``, in one job."""
    first, split = points[0].estimator, frames.split
    conf = first._conf(split.dataset.sparkSession)
    parts = []
    for frame, numbers in frames.numbered():
        for point in points:
            point.estimator._check_outputs(frame.columns)
        parts.append(first._inputs(frame, conf, _extras(frame, numbers, first, evaluator)))
    spec = parts[0].spec
    inputs = Inputs(functools.reduce(lambda a, b: a.union(b), (p.frame for p in parts)), spec)
    job = _search_job(points, frames, evaluator, spec, refit, keep_fits)
    # The user's own frame may be cached, and so tell how large the rows are.
    origin = inputs.frame if frames.stages else split.dataset
    findings, report = run_job(origin, inputs, job, conf)
    if findings.needs_rows:
        findings, report = run_job(origin, inputs, _holding_rows(job), conf)
    return SearchOutcome(points, job.settings, findings, report, spec)


def search_after_stages(
    points: list[SharedFit], stages: list[Any], frames: FoldFrames, evaluator: Any, keep_fits: bool
) -> tuple[SearchOutcome, FoldFrames]:
    """Search one fold, in a job that first fits these stages to the fold's training rows.

    It also returns the frames after the stages. Raises ``UnfusedError`` if no job can do all that.
    """
    first = points[0].estimator
    if frames.whole is None:
        raise UnfusedError("The training and validation rows are in two frames.")
    ((frame, numbers),) = frames.numbered()
    fusion = plan_fusion([*stages, first], frame)
    weight = weight_column(evaluator)
    if fusion.estimator is not first or (
        weight != first._get("weightCol") and weight in fusion.made
    ):
        raise UnfusedError("Spark must run a stage.")
    assert fusion.spec is not None
    for point in points:
        point.estimator._check_outputs([*frame.columns, *fusion.made])
    conf = first._conf(frame.sparkSession)
    job = _search_job(points, frames, evaluator, fusion.spec, refit=False, keep_fits=keep_fits)
    run = functools.partial(
        fit_and_solve,
        fusion,
        conf=conf,
        extras=_extras(frame, numbers, first, evaluator),
        training=numbers == TRAIN_ONLY,
        adapt=TuningSettings.with_metadata,
    )
    if (fit := run(job)).solved.needs_rows:
        fit = run(_holding_rows(job))
    frames = functools.reduce(FoldFrames.through, fit.models, frames)
    spec = first._inputs(frames.training(), conf).spec
    first._job(spec)  # It may refuse the metadata.
    if not fit.solved_with(spec):
        raise UnfusedError("Spark gave the columns other metadata.")
    return SearchOutcome(points, job.settings, fit.solved, fit.report, spec), frames


def _extras(frame: DataFrame, numbers: Column, estimator: Any, evaluator: Any) -> list[Column]:
    """Each row's fold, and the evaluator's weight if that is not the estimator's."""
    if (weight := weight_column(evaluator)) in ("", estimator._get("weightCol")):
        return [numbers]
    return [numbers, numeric(frame, weight, "weight")[0]]


def _holding_rows(job: Job) -> Job:
    return dataclasses.replace(job, settings=dataclasses.replace(job.settings, from_moments=False))


def _search_job(
    points: list[SharedFit],
    frames: FoldFrames,
    evaluator: Any,
    spec: RowSpec,
    refit: bool,
    keep_fits: bool,
) -> Job:
    weight = weight_column(evaluator)
    jobs = [point.estimator._job(spec) for point in points]
    settings: list[Any] = [(job.fit_grid, job.settings) for job in jobs]
    keys = [pickle.dumps(own) for own in settings]  # Bounds are arrays, so == would not do.
    distinct = dict(zip(keys, settings, strict=True))
    places = {key: place for place, key in enumerate(distinct)}
    metric = metric_of(evaluator)
    search = TuningSettings(
        settings=tuple(distinct.values()),
        points=tuple(_candidate(p, places[key]) for key, p in zip(keys, points, strict=True)),
        metric=metric,
        folds=len(frames.folds),
        larger_is_better=evaluator.isLargerBetter(),
        refit=refit,
        keep_fits=keep_fits,
        weighted=bool(weight),
        from_moments=weight == (spec.weight or "") and is_squared_error(metric),
        first_fold=frames.folds[0],
        fold_column=frames.split.fold_column,
        weight_column=weight,
    )
    return Job(
        name="Tuning",
        measure="metric",
        settings=search,
        solve=search_grid,
        load=FoldRows,
        model_size=functools.partial(_largest_model, jobs),
    )


def _candidate(point: SharedFit, place: int) -> Candidate:
    estimator = point.estimator
    params = estimator._defined(estimator._model_class._predictor_class.param_names)
    return Candidate(settings=place, output=point.output, params=params)


def _largest_model(jobs: list[Job], search: TuningSettings, num_features: int) -> ModelSize:
    sizes = [job.model_size(job.settings, num_features) for job in jobs if job.model_size]
    return max(sizes, key=lambda own: own.size + own.on_rank_0, default=ModelSize(0, "", ""))
