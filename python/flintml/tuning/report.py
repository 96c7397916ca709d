"""Which route a search took, and why."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class TuningReport:
    """How a search ran: in shared jobs or fit by fit, why, and for how long."""

    # "shared": ranks fitted and measured the grid on rows that they held. "ordinary": each point
    # had a fit and an evaluation of its own in each fold. "mixed": some points went each way.
    route: str
    reason: str
    seconds: float
    jobs: int = 0  # on the shared route. Each read the rows once.
    stage_fits: int = 0  # of a pipeline's other stages, not counting the best model's
    fold_metrics: list[list[float]] = field(default_factory=list)  # none if pyspark ran the search

    def __str__(self) -> str:
        return (
            f"{self.route} route, in {self.seconds:.2f} s, with {self.jobs} shared job(s) and "
            f"{self.stage_fits} fit(s) of pipeline stages. {self.reason}"
        )
