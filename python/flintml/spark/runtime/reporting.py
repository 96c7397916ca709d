"""Makes a job's report from what its ranks told the coordinator."""

import time
from typing import TYPE_CHECKING

from flintml.comm.control.watchdog import RankState
from flintml.spark.display.labels import ProgressLabel
from flintml.spark.report import FitReport
from flintml.spark.runtime.job import Job, RowJob

if TYPE_CHECKING:
    from flintml.spark.backend import AttemptResult

_PHASES = "load", "meet", "join", "solve"


def build_report(
    success: "AttemptResult",
    job: Job | RowJob,
    device: str,
    device_reason: str,
    attempts: int,
    rank0_coordinates: bool,
    started: float,
) -> FitReport:
    """``started`` is the ``time.perf_counter()`` at which the job began."""
    ranks, outcome, seconds = success.ranks, success.outcome, dict(success.seconds)
    for phase in (*_PHASES, "checkpoints"):
        seconds[phase] = max(rank.seconds.get(phase, 0.0) for rank in ranks)
    curve = next((rank.curve for rank in ranks if rank.curve), [])
    return FitReport(
        device=device,
        route=success.route,
        ranks=len(ranks),
        rows_per_rank=[rank.rows for rank in ranks],
        empty_partitions=[rank.task for rank in ranks if rank.rows == 0],
        attempts=attempts,
        seconds={**seconds, "total": time.perf_counter() - started},
        rendezvous="allGather" if rank0_coordinates else "driver",
        resumed_from=outcome.resumed_from,
        device_reason=device_reason,
        communicator=outcome.communicator,
        fallback=outcome.fallback,
        spilled_bytes=sum(rank.spilled for rank in ranks),
        curve=[list(point) for point in curve] if ProgressLabel.of(job).measure == "loss" else [],
        timeline=_timeline(ranks),
        busiest_host=max(ranks, key=_work).host,
    )


def _work(rank: RankState) -> float:
    return rank.seconds.get("load", 0.0) + rank.seconds.get("solve", 0.0) - rank.waited


def _timeline(ranks: list[RankState]) -> dict[str, list[float]]:
    first = min(rank.arrived for rank in ranks)
    columns = {
        "start": [rank.arrived - first for rank in ranks],
        **{phase: [rank.seconds.get(phase, 0.0) for rank in ranks] for phase in _PHASES},
        "waited": [rank.waited for rank in ranks],
    }
    return {name: [round(value, 4) for value in values] for name, values in columns.items()}
