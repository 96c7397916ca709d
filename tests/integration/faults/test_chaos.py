"""Seeded trials: any fault, on any rank, in any phase. ci/chaos runs many more of them."""

import os
import random
import time
from dataclasses import replace

import pytest

from flintml.errors import CollectiveTimeoutError
from flintml.spark.backend import is_connect
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault
from tests.support.processes import still_running

HANG_SECONDS = 90
ACTIONS = ["raise", "kill", "freeze", "stall", "cut"]
POINTS = ["start", "load", "meet", "join", "solve", "collective", "leave", "result"]
# With how many collectives each surely makes.
MAKERS = {
    fits.kmeans: 20,
    fits.exact: 5,
    fits.logistic: 20,
    fits.approximate: 6,
    fits.dbscan: 6,
    fits.umap: 6,
    fits.forest: 6,
    fits.boosting: 20,
    fits.tuning: 20,
    fits.pipeline: 20,
}
# A search's rank is killed as it loads, a linear model's freezes, and a pipeline loses one in a
# collective.
CI_SEEDS = 1, 2, 181
# A count, or the first seed and the one after the last, as in "400-500".
TRIALS = os.environ.get("CHAOS_TRIALS")
SEEDS = range(*map(int, TRIALS.split("-"))) if TRIALS else CI_SEEDS


def draw(seed):
    """Every 40 seeds in a row cover each action at each point, and 400 do so for every maker."""
    rng = random.Random(seed)
    action, point = ACTIONS[seed % len(ACTIONS)], POINTS[seed % len(POINTS)]
    make = list(MAKERS)[(seed + seed // 40 * 7) % len(MAKERS)]
    if action == "cut" and point in ("start", "result"):  # There is no connection then.
        point = "collective"
    if point == "collective":
        point += f" {rng.randint(1, MAKERS[make])}"
    rank0_coordinates = point != "result" and rng.random() < 0.2
    return Fault(action, rng.randrange(3), point), make, rank0_coordinates


def test_the_seeds_cover_what_they_should():
    assert any(draw(seed)[0].point.startswith("collective") for seed in CI_SEEDS)
    trials = [draw(seed) for seed in range(400)]
    kinds = {(fault.action, fault.point.split()[0], make) for fault, make, _ in trials}
    assert len(kinds) == (len(ACTIONS) * len(POINTS) - 2) * len(MAKERS)  # Two cannot be cut.


@pytest.mark.filterwarnings("ignore:Attempt . failed")
@pytest.mark.parametrize(
    "seed",
    SEEDS,
    ids=lambda seed: "{0}-{2.__name__}-{1.action}-{1.point}".format(seed, *draw(seed)),
)
def test_a_fit_ends_rightly(df, plant, configure, undisturbed, seed):
    fault, make, rank0_coordinates = draw(seed)
    if is_connect(df):
        rank0_coordinates = True
        if fault.point == "result":  # There, rank 0 hands it to Spark.
            fault = replace(fault, point="farewell")
        configure(numWorkers=3)  # Dynamic allocation may have left fewer executors.
    expected = undisturbed(make)  # which may spend minutes compiling
    limit = time.monotonic() + HANG_SECONDS
    configure(
        timeout="4s",
        heartbeatTimeout="3s",
        rendezvous="allGather" if rank0_coordinates else "driver",
    )
    with plant(fault) as plan:
        try:
            outcome = make().fit(df)
        except Exception as error:
            outcome = error

    assert time.monotonic() < limit
    assert len(plan.victims()) == 1
    if fault.action == "raise":
        assert "planted fault" in str(outcome)
    elif fault.action == "stall" and fault.point not in ("start", "result", "farewell"):
        assert isinstance(outcome, CollectiveTimeoutError)
        assert f"from rank {fault.rank} on" in str(outcome)
    else:
        assert not isinstance(outcome, Exception), outcome
        fits.assert_same(outcome, expected)
    if fault.action in ("freeze", "stall"):
        assert not still_running(plan.victims())
