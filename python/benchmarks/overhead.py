"""What the watchdog and the checkpoints cost a fit.

That is far less than two fits differ by chance, so their own work is added up instead.
"""

import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

from flintml.comm.control.watchdog import RankState
from flintml.comm.liveness import long_running
from flintml.comm.recorder import Call, FlightRecorder
from flintml.spark.classic import attempt


def watch_shares(fit: Callable[[], Any]) -> tuple[float, float]:
    """The watchdog's and the checkpoints' share of one fit's time."""
    ranks: list[RankState] = []
    launch = attempt.launch

    def launch_and_listen(*arguments: Any) -> Any:
        outcome, states = launch(*arguments)
        ranks.extend(states)
        return outcome, states

    with mock.patch.object(attempt, "launch", launch_and_listen):
        seconds = fit().fit_report.seconds
    watchdog = max(map(_watchdog_seconds, ranks))
    return watchdog / seconds["total"], seconds["checkpoints"] / seconds["total"]


def _watchdog_seconds(rank: RankState) -> float:
    """Its threads' CPU time, on the rank and the driver, and the bookkeeping in the rank's work."""
    recorder, call = FlightRecorder(), Call(1, "allreduce(sum)", "float64", 1)

    def record() -> None:
        recorder.begin(call, True)
        recorder.exchange([0])
        recorder.end("finished")

    collectives = max((entry.sequence or 0 for entry in rank.calls), default=0)
    dearest_step = _cost(long_running(lambda: None))
    return rank.seconds["watchdog"] + rank.steps * dearest_step + collectives * _cost(record)


def _cost(work: Callable[[], Any], runs: int = 20_000) -> float:
    return timeit.timeit(work, number=runs) / runs
