"""Puts a job's progress into words."""

from dataclasses import dataclass

from flintml.spark.runtime.job import Job, Measure


@dataclass(frozen=True)
class ProgressState:
    """All that the driver knows of a job at one moment."""

    phase: str = "plan"
    ranks: int = 0
    loaded: int = 0  # ranks
    iteration: int | None = None
    objective: float | None = None
    compiling: bool = False


@dataclass(frozen=True)
class ProgressLabel:
    """Words one job's progress: its name, its iterations and its objective."""

    name: str
    limit: int | None = None  # the most iterations that it can take
    measure: Measure = "loss"

    @classmethod
    def of(cls, job: Job) -> "ProgressLabel":
        limit = getattr(job.settings, "max_iter", None) or getattr(job.settings, "trees", None)
        return cls(job.name, limit, job.measure)

    def share(self, state: ProgressState) -> float | None:
        """How much of the present phase is done, if that is known."""
        if state.phase == "load" and state.loaded:
            return state.loaded / state.ranks
        if state.iteration is None:
            return None
        if self.measure == "share":
            return state.objective
        return min(1.0, state.iteration / self.limit) if self.limit else None

    def line(self, state: ProgressState, seconds: float) -> str:
        if state.phase == "load":
            detail = f", {state.loaded}/{state.ranks} ranks done"
        elif state.phase == "run":
            detail = f" on {state.ranks} rank(s), which cannot report iterations"
        elif self.measure == "share" and state.objective is not None:
            detail = f", {state.objective:.0%}"
        else:
            detail = self._reached(state, f"/{self.limit}" if self.limit else "")
        compiling = ", compiling kernels" if state.compiling else ""
        return f"{self.name} {_clock(seconds)} {state.phase}{compiling}{detail}"

    def ending(self, state: ProgressState, seconds: float, succeeded: bool) -> str:
        verb = "finished in" if succeeded else "stopped after"
        return f"{self.name} {verb} {_clock(seconds)}{self._reached(state, '')}"

    def _reached(self, state: ProgressState, of: str) -> str:
        if state.iteration is None or self.measure == "share":
            return ""
        step = "iteration" if self.measure == "loss" else "fit"
        return f", {step} {state.iteration}{of}, {self.measure} {state.objective:.6g}"


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{rest:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
