"""Puts a job's progress into words."""

from dataclasses import dataclass
from typing import Any

from flintml.spark.display.progress import ProgressState
from flintml.spark.runtime.job import RowJob

# By the class of a job's settings, where that is not the name that its user knows.
_NAMES = {
    "Boosting": "Boosted trees",
    "Dbscan": "DBSCAN",
    "Graph": "UMAP",
    "Huber": "LinearRegression",
    "Layout": "UMAP",
    "LeastSquares": "LinearRegression",
    "Logistic": "LogisticRegression",
    "Tree": "Trees",
}


@dataclass(frozen=True)
class ProgressLabel:
    name: str
    limit: int | None = None  # the most iterations that it can take
    # What it reports as its objective: a "loss", the "metric" of its latest fit if it tunes, or the
    # "share" of its work that is done
    measure: str = "loss"

    @classmethod
    def of(cls, job: Any) -> "ProgressLabel":
        settings = job.settings
        kind = type(settings).__name__
        name = kind.removesuffix("Settings") if kind.endswith("Settings") else "Job"
        limit = getattr(settings, "max_iter", None) or getattr(settings, "trees", None)
        measure = "share" if isinstance(job, RowJob) else "metric" if name == "Tuning" else "loss"
        return cls(_NAMES.get(name, name), limit, measure)

    def share(self, stage: ProgressState) -> float | None:
        """How much of the present phase is done, if that is known."""
        if stage.phase == "load" and stage.loaded:
            return stage.loaded / stage.ranks
        if stage.iteration is None:
            return None
        if self.measure == "share":
            return stage.objective
        return min(1.0, stage.iteration / self.limit) if self.limit else None

    def line(self, stage: ProgressState, seconds: float) -> str:
        if stage.phase == "load":
            detail = f", {stage.loaded}/{stage.ranks} ranks done"
        elif stage.phase == "run":
            detail = f" on {stage.ranks} rank(s), which cannot report iterations"
        elif self.measure == "share" and stage.objective is not None:
            detail = f", {stage.objective:.0%}"
        else:
            detail = self._reached(stage, f"/{self.limit}" if self.limit else "")
        return f"{self.name} {_clock(seconds)} {stage.phase}{detail}"

    def ending(self, stage: ProgressState, seconds: float, succeeded: bool) -> str:
        verb = "finished in" if succeeded else "stopped after"
        return f"{self.name} {verb} {_clock(seconds)}{self._reached(stage, '')}"

    def _reached(self, stage: ProgressState, of: str) -> str:
        if stage.iteration is None or self.measure == "share":
            return ""
        step = "iteration" if self.measure == "loss" else "fit"
        return f", {step} {stage.iteration}{of}, {self.measure} {stage.objective:.6g}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{rest:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
