"""Where each stage of a pipeline was fitted, and why."""

from dataclasses import dataclass, field

from flintml.spark.report import FitReport


@dataclass(frozen=True)
class StageReport:
    """How one stage took part in a fit."""

    name: str  # its class
    uid: str
    job: int | None  # the fused job that ran it on the ranks. None if it ran by itself.
    reason: str = ""  # why it ran by itself


@dataclass(frozen=True)
class PipelineReport:
    """Which stages of a pipeline's fit shared a job on the ranks, and why the others did not."""

    stages: list[StageReport] = field(default_factory=list)
    jobs: list[FitReport] = field(default_factory=list)  # Each read the rows once.

    def __str__(self) -> str:
        width = max((len(stage.name) for stage in self.stages), default=0)
        return "\n".join(f"{stage.name:{width}}  {self._where(stage)}" for stage in self.stages)

    def _where(self, stage: StageReport) -> str:
        if stage.job is None:
            return f"by itself. {stage.reason}"
        return f"on the ranks, in job {stage.job} ({self.jobs[stage.job].seconds['total']:.2f} s)"
