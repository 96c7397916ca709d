"""A fit that cannot finish raises its cause, and the session goes on working."""

import time

import pytest
from pyspark.sql import functions as F

from flintml.errors import CollectiveTimeoutError, RankFailedError
from flintml.regression import LinearRegression
from flintml.spark.classic import launch_rank0
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, SlowToRaise, WithOuterFaults
from tests.support.processes import still_running

both_routes = pytest.mark.parametrize("rendezvous", ["driver", "allGather"])


@pytest.fixture(autouse=True)
def the_next_fit_works(spark, configure, undisturbed):
    configure(maxAttempts=1)
    yield
    configure(heartbeatTimeout=60, timeout=60, rendezvous="driver")
    model = fits.kmeans(num_workers=4).fit(fits.rows(spark, partitions=4))  # takes every slot
    fits.assert_same(model, undisturbed(fits.kmeans))


@both_routes
def test_the_driver_raises_the_root_cause_with_its_own_type(df, plant, configure, rendezvous):
    configure(rendezvous=rendezvous)
    origin = r"^planted fault \[rank 1 on 127\.0\.0\.1, in phase solve\]$"
    with (
        plant(Fault("raise", 1, "iteration 2")),
        pytest.raises(OverflowError, match=origin) as raised,
    ):
        fits.kmeans().fit(df)
    assert "in run_lloyd" in str(raised.value.__cause__)


def test_no_rank_solves_with_rows_that_an_error_cut_short(df, plant):
    cut_short = df.where("assert_true(id < 2999, 'bad row') is null")
    with plant(Fault("delay", 0, "join")) as plan, pytest.raises(Exception, match="bad row"):
        fits.kmeans().fit(cut_short)
    assert plan.victims() == []


def test_an_error_upstream_stays_the_users_own(df):
    broken = df.withColumn("features", F.expr("if(id = 2999, raise_error('bad row'), features)"))
    with pytest.raises(Exception, match="bad row") as raised:
        fits.kmeans().fit(broken)
    assert not isinstance(raised.value, RankFailedError)


@pytest.mark.parametrize(
    ("action", "error", "text"),
    [
        ("run out of memory", MemoryError, "MemoryError .rank 2 on"),
        ("kill", RankFailedError, "(?s)Lost rank 2 on.*killed for its memory"),
    ],
)
def test_running_out_of_memory(df, plant, action, error, text):
    with plant(Fault(action, 2, "load")), pytest.raises(error, match=text):
        fits.kmeans().fit(df)


@pytest.mark.in_ci("last")
@pytest.mark.parametrize("collective", [1, 3], ids=["first", "last"])
def test_a_frozen_rank_is_named_and_does_not_outlive_the_fit(df, plant, configure, collective):
    configure(heartbeatTimeout="3s")
    step = rf"(?s)No heartbeat for 3 s.*rank 1 on.*waited \d\.\d s for rank 1 in \S+ #{collective} "
    with (
        plant(Fault("freeze", 1, f"collective {collective}")) as plan,
        pytest.raises(RankFailedError, match=step),
    ):
        LinearRegression().fit(df)
    assert not still_running(plan.victims(), seconds=0.5)


@pytest.mark.parametrize(
    ("rendezvous", "rank"),
    [
        ("driver", 1),
        ("allGather", 0),  # which hosts the coordinator
        pytest.param("driver", 0, marks=pytest.mark.slow),
        pytest.param("allGather", 1, marks=pytest.mark.slow),
    ],
)
def test_a_stuck_rank_is_named_with_its_stack(df, plant, configure, rendezvous, rank):
    configure(timeout="4s", rendezvous=rendezvous)
    text = rf"(?s)No progress for .* from rank {rank} on.*Python stack.*time\.sleep\(3600\)"
    with (
        plant(Fault("stall", rank, "iteration 2")) as plan,
        pytest.raises(CollectiveTimeoutError, match=text),
    ):
        fits.kmeans().fit(df)
    assert not still_running(plan.victims())


def test_rank_zero_raises_before_it_calls_its_own_coordinator(df, plant, configure, monkeypatch):
    configure(rendezvous="allGather")
    monkeypatch.setattr(launch_rank0, "Rank0CoordinatedTask", SlowToRaise)
    with (
        plant(Fault("raise", 0, "start")),
        pytest.raises(OverflowError, match="planted fault"),
    ):
        fits.kmeans().fit(df)


def test_a_coordinator_that_freezes_before_the_ranks_call_it(df, plant, configure):
    configure(heartbeatTimeout="3s", rendezvous="allGather")
    either = "its proof|lost rank 0"  # A rank may get through just before the freeze.
    with plant(Fault("freeze", 0, "start")), pytest.raises(RankFailedError, match=either):
        fits.kmeans().fit(df)


@pytest.mark.in_ci("3")
@pytest.mark.parametrize("ranks", [3, 1])
def test_a_frozen_coordinator_on_rank_zero_is_noticed(df, plant, configure, ranks):
    configure(heartbeatTimeout="3s", rendezvous="allGather")
    with (
        plant(Fault("freeze", 0, "leave")) as plan,
        pytest.raises(RankFailedError, match="lost rank 0"),
    ):
        fits.kmeans(num_workers=ranks).fit(df)
    assert not still_running(plan.victims(), seconds=0.5)


@pytest.mark.in_ci("0")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_freezes_once_its_peers_have_left_ends_the_fit(df, plant, configure, rank):
    configure(heartbeatTimeout="3s", rendezvous="allGather")
    with (
        plant(Fault("delay", rank, "farewell"), Fault("freeze", rank, "farewell")) as plan,
        pytest.raises(RankFailedError, match=f"lost rank {rank}"),
    ):
        fits.kmeans().fit(df)
    assert not still_running(plan.victims(), seconds=0.5)


@pytest.mark.in_ci("result-*")
@pytest.mark.parametrize(
    ("point", "text"), [("start", "from any rank"), ("result", "in phase leave")]
)
def test_a_lone_worker_that_freezes_outside_the_watch(df, plant, configure, point, text):
    configure(timeout="3s")
    with plant(Fault("freeze", 0, point)) as plan, pytest.raises(RankFailedError, match=text):
        LinearRegression(num_workers=1).fit(df)
    assert not still_running(plan.victims())


@pytest.mark.in_ci("freeze-*")
@pytest.mark.parametrize("point", ["before", "after"])
@pytest.mark.parametrize("action", ["freeze", "stall"])
def test_a_lone_rank_that_coordinates_and_stops_outside_its_task(
    df, plant, configure, monkeypatch, action, point
):
    configure(timeout="3s", heartbeatTimeout="3s", rendezvous="allGather")
    monkeypatch.setattr(launch_rank0, "Rank0CoordinatedTask", WithOuterFaults)
    with plant(Fault(action, 0, point)) as plan, pytest.raises(RankFailedError, match="rank 0"):
        LinearRegression(num_workers=1).fit(df)
    assert not still_running(plan.victims())


@pytest.mark.in_ci("False-*")
@pytest.mark.parametrize("rendezvous", ["driver", "allGather"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_slow_load_is_never_a_fault(df, configure, undisturbed, cached, rendezvous):
    configure(timeout="4s", heartbeatTimeout="4s", rendezvous=rendezvous)
    slow = df.where(F.udf(lambda number: not time.sleep(7 * (number == 2999)), "boolean")("id"))
    model = fits.kmeans().fit(slow.cache() if cached else slow)
    slow.unpersist()
    fits.assert_same(model, undisturbed(fits.kmeans))
