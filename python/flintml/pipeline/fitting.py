"""Fits a pipeline's stages: together on the ranks where they can be, and otherwise one by one."""

from collections.abc import Sequence
from typing import Any

from pyspark.ml import Estimator, Transformer
from pyspark.sql import DataFrame

from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.estimator import fit_hook
from flintml.estimator.compat.mlflow import autolog_report
from flintml.pipeline.job import FusedFit, fit_and_solve, fit_features
from flintml.pipeline.planning import Fusion, UnfusedError, plan_fusion
from flintml.pipeline.report import PipelineReport, StageReport
from flintml.pipeline.scoring import apply_stages
from flintml.pipeline.stock_stages import StockModelError
from flintml.preprocessing.plan import StageError
from flintml.spark.stock_errors import also, as_illegal_arguments, spark_errors


def fit_stages(
    stages: Sequence[Any], dataset: DataFrame
) -> tuple[list[Transformer], PipelineReport]:
    """Each stage's model, or the stage itself if it is a transformer."""
    for stage in stages:
        if not isinstance(stage, Estimator | Transformer):
            raise TypeError(f"Cannot recognize a pipeline stage of type {type(stage)}.")
    end = max((n + 1 for n, stage in enumerate(stages) if isinstance(stage, Estimator)), default=0)
    fit = _PipelineFit(dataset)
    while len(fit.models) < end:
        fit.advance(stages[len(fit.models) : end])
    for stage in stages[end:]:
        fit.add(stage, stage, reason="The fit does not need it.")
    return fit.models, fit.report


class _PipelineFit:
    """The models of a pipeline's first stages."""

    def __init__(self, dataset: DataFrame) -> None:
        self.models: list[Transformer] = []
        self.report = PipelineReport()
        self._dataset = dataset
        self._applied = 0  # of the models

    def advance(self, stages: Sequence[Any]) -> None:
        """Fit one or more of the stages that are left."""
        try:
            fusion = plan_fusion(stages, self._rows())
        except UnfusedError as reason:
            refusal: Exception = reason
            alone = stages[:1]
        else:
            try:
                with as_illegal_arguments():
                    self._fit_together(fusion)
                return
            except FlintError as error:
                if not _may_work_alone(fusion, error):
                    raise
                refusal = error
                alone = fusion.members
        self._fit_alone(alone, refusal)

    def add(self, stage: Any, model: Transformer, job: int | None = None, reason: str = "") -> None:
        self.models.append(model)
        uid = getattr(stage, "uid", "")
        self.report.stages.append(StageReport(type(stage).__name__, uid, job, reason))

    def _rows(self) -> DataFrame:
        """The dataset after all the models so far."""
        self._dataset = apply_stages(self.models[self._applied :], self._dataset)
        self._applied = len(self.models)
        return self._dataset

    def _fit_alone(self, stages: Sequence[Any], refusal: Exception) -> None:
        reason = " ".join(str(refusal).split())
        if isinstance(refusal, FlintError):
            reason = f"The shared job gave up: {reason}"
        try:
            for stage in stages:
                model = stage if isinstance(stage, Transformer) else stage.fit(self._rows())
                self.add(stage, model, reason=reason)
        except spark_errors() as error:
            if isinstance(error, FlintError) or not isinstance(refusal, StageError):
                raise
            raise also(refusal, error) from error  # Ours names the column.

    def _fit_together(self, fusion: Fusion) -> None:
        if (estimator := fusion.estimator) is None:
            fit = fit_features(fusion)
            self._add_fused(fusion.stages, fit.models, fit)
            return
        assert fusion.spec is not None
        conf = estimator._conf(fusion.dataset.sparkSession)
        fit = fit_and_solve(fusion, estimator._job(fusion.spec), conf)
        rows = apply_stages(fit.models, fusion.dataset)
        spec = estimator._inputs(rows, conf).spec
        estimator._job(spec)  # It may refuse the metadata.
        if fit.solved_with(spec):
            model = estimator._finish(fit.solved, fit.report, rows, spec)
            autolog_report(estimator, model.fit_report or fit.report)
            self._add_fused(fusion.members, [*fit.models, model], fit)
        else:
            self._add_fused(fusion.stages, fit.models, fit)
            self._fit_alone([estimator], UnfusedError("Spark gave its columns other metadata."))

    def _add_fused(self, stages: list[Any], models: list[Transformer], fit: FusedFit) -> None:
        seconds = fit.report.seconds["total"]
        for stage, model in zip(stages, models, strict=True):
            self.add(stage, model, job=len(self.report.jobs))
            if fit_hook.log is not None and isinstance(stage, Estimator):
                fit_hook.log(stage, f"was fitted by flintml ({seconds:.2f} s), in a shared job")
        self.report.jobs.append(fit.report)


def _may_work_alone(fusion: Fusion, error: FlintError) -> bool:
    """Whether a fused job's stages could succeed one by one, where that job failed."""
    # MLlib's stages need no ranks. And Spark may never compute the column that ranks refused.
    if fusion.estimator is None or isinstance(error, StageError | StockModelError):
        return True
    # An unedited script's estimator may go to MLlib.
    return fit_hook.hook is not None and isinstance(error, InvalidDataError | InvalidParamError)
