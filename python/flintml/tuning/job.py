"""One job, in which the ranks fit and measure some points of the grid on some folds."""

import dataclasses
import functools
import pickle
from dataclasses import dataclass
from typing import Any

from pyspark.ml import Model
from pyspark.sql import DataFrame

from flintml.compute.memory import ModelSize
from flintml.evaluation.rows import weight_column
from flintml.solvers.tuning.plan import Candidate, SearchResult, TuningSettings, is_squared_error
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
    conf, weight = first._conf(split.dataset.sparkSession), weight_column(evaluator)
    own_weight = weight not in ("", first._get("weightCol"))
    parts = []
    for frame, numbers in frames.numbered():
        for point in points:
            point.estimator._check_outputs(frame.columns)
        extras = [numbers, numeric(frame, weight, "weight")[0]] if own_weight else [numbers]
        parts.append(first._inputs(frame, conf, extras))
    spec = parts[0].spec
    inputs = Inputs(functools.reduce(lambda a, b: a.union(b), (p.frame for p in parts)), spec)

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
        fold_column=split.fold_column,
        weight_column=weight,
    )
    # The user's own frame may be cached, and so tell how large the rows are.
    origin = inputs.frame if frames.stages else split.dataset
    job = Job(
        name="Tuning",
        measure="metric",
        settings=search,
        solve=search_grid,
        load=FoldRows,
        model_size=functools.partial(_largest_model, jobs),
    )
    findings, report = run_job(origin, inputs, job, conf)
    if findings.needs_rows:
        search = dataclasses.replace(search, from_moments=False)
        findings, report = run_job(origin, inputs, dataclasses.replace(job, settings=search), conf)
    return SearchOutcome(points=points, search=search, findings=findings, report=report, spec=spec)


def _candidate(point: SharedFit, place: int) -> Candidate:
    estimator = point.estimator
    params = estimator._defined(estimator._model_class._predictor_class.param_names)
    return Candidate(settings=place, output=point.output, params=params)


def _largest_model(jobs: list[Job], search: TuningSettings, num_features: int) -> ModelSize:
    sizes = [job.model_size(job.settings, num_features) for job in jobs if job.model_size]
    return max(sizes, key=lambda own: own.size + own.on_rank_0, default=ModelSize(0, "", ""))
