"""What the watchdog and the checkpoints cost a fit.

That is far less than two fits differ by chance, so their own work is added up instead.
"""

import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

from flintml.comm.pulse import long_running
from flintml.comm.recorder import Call, FlightRecorder
from flintml.comm.watchdog import RankState
from flintml.spark import attempt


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
    step = _dearest_step()
    watchdog = max(rank.seconds["watchdog"] + rank.steps * step for rank in ranks)
    return watchdog / seconds["total"], seconds["checkpoints"] / seconds["total"]


def _dearest_step() -> float:
    recorder, call, runs = FlightRecorder(), Call(1, "allreduce(sum)", "float64", 1), 20_000
    steps: list[Callable[[], Any]] = [
        long_running(lambda: None),
        lambda: recorder.begin(call, True),
    ]
    return max(timeit.timeit(step, number=runs) for step in steps) / runs
