"""Many fits, cancelled fits, and networks that are not wide open."""

import dataclasses
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flintml.clustering import KMeans
from flintml.comm.locks import WatchedLock
from flintml.errors import FlintError
from flintml.spark.runtime import retry
from flintml.spark.worker.task import RankTask
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault
from tests.support.jobs import run
from tests.support.processes import still_running


class AgreeingKMeans(KMeans):
    """Fails unless every rank ends with the same bits."""

    def _job(self, spec):
        job = super()._job(spec)

        def solve(shard, comm, *rest):
            result = job.solve(shard, comm, *rest)
            of_each_rank = comm.allgather(result.predictor.centers)
            assert len({centers.tobytes() for centers in of_each_rank}) == 1
            return result

        return dataclasses.replace(job, solve=solve)


def test_twenty_fits_with_no_seed_and_no_pause(df):
    assert len({fits.numbers(AgreeingKMeans(k=5).fit(df)).tobytes() for _ in range(20)}) == 1


def test_five_threads_on_four_slots(df):
    def fit(seed):
        return fits.numbers(fits.kmeans(seed=seed).fit(df))

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(fit, range(5)))
    np.testing.assert_array_equal(together, list(map(fit, range(5))))


def test_a_delayed_rank_changes_no_bit(df, plant, undisturbed):
    for run_number, point in enumerate(["load", "meet", "join", "collective 2", "iteration 3"]):
        with plant(Fault("delay", run_number % 3, point, times=9)) as plan:
            model = fits.kmeans().fit(df)
        assert len(plan.victims()) == run_number + 1
        np.testing.assert_array_equal(fits.numbers(model), fits.numbers(undisturbed(fits.kmeans)))


@pytest.mark.slow
def test_ten_thousand_centers_and_then_a_cancelled_fit(spark, plant):
    df = spark.range(0, 20_000, 1, 2).selectExpr(
        "transform(sequence(1, 32), j -> sin(id * j * j + j)) as features"
    )
    assert len(np.unique(KMeans(k=10_000, maxIter=2).fit(df).clusterCenters(), axis=0)) == 10_000

    def fit_in_a_group():
        spark.sparkContext.setJobGroup("mine", "the user's work")
        with pytest.raises(Exception, match="cancelled part of cancelled job group mine"):
            KMeans(k=10_000).fit(df)
        sc = spark.sparkContext
        return sc.getLocalProperty("spark.jobGroup.id"), list(sc.getJobTags())

    faults = Fault("stall", 0, "collective 3"), Fault("delay", 1, "solve")
    with plant(*faults) as plan, ThreadPoolExecutor(1) as pool:
        fit = pool.submit(fit_in_a_group)
        while len(plan.victims()) < 2 and not fit.done():
            time.sleep(0.1)
        spark.sparkContext.cancelJobGroup("mine")
        assert fit.result(10) == ("mine", [])
    assert not still_running(plan.victims()[:1], seconds=1)


def test_an_unreachable_driver_means_the_allgather_route(df, undisturbed, monkeypatch, configure):
    @dataclasses.dataclass(frozen=True)
    class Firewalled(RankTask):
        def run(self, rendezvous, packed):
            with socket.socket() as closed:  # bound, so nobody else's, and not listening
                closed.bind(("127.0.0.1", 0))
                blocked = dataclasses.replace(rendezvous, coordinator=closed.getsockname())
                return super().run(blocked, packed)

    monkeypatch.setattr("flintml.spark.classic.attempt.RankTask", Firewalled)
    monkeypatch.setattr(retry, "_unreachable", {})
    with pytest.warns(UserWarning, match="allGather route.*cannot reach"):
        model = fits.kmeans().fit(df.where("id >= 0"))
    assert (model.fit_report.rendezvous, model.fit_report.attempts) == ("allGather", 1)
    fits.assert_same(model, undisturbed(fits.kmeans))

    assert fits.kmeans().fit(df).fit_report.rendezvous == "allGather"
    configure(portRange="21100-21120")  # A new remedy is tried at once.
    with pytest.warns(UserWarning, match="allGather route.*cannot reach"):
        fits.kmeans().fit(df)

    configure(rendezvous="driver")
    with pytest.raises(FlintError, match=r"cannot reach.*portRange"):
        fits.kmeans().fit(df)


def test_the_allgather_route_with_its_host_empty(df, configure):
    expected = fits.kmeans().fit(df.where("id >= 1000"))
    configure(rendezvous="allGather")
    model = fits.kmeans().fit(df.where("id >= 1000"))
    assert model.fit_report.empty_partitions == [0]
    fits.assert_same(model, expected)


def test_every_port_is_in_the_range(df, configure):
    def ports(shard, comm):
        return [port for _, port in comm._mesh._addresses]

    used, _ = run(df, ports, port_range=range(21_000, 21_020))
    assert len(set(used) & set(range(21_000, 21_020))) == 3
    configure(portRange="21000-21002")  # The coordinator takes one of these too.
    with pytest.raises(FlintError, match="No port from 21000 to 21002 is free"):
        fits.kmeans().fit(df)


def test_both_switches_reach_the_ranks_and_change_no_model(df, configure, undisturbed):
    def switches(shard, comm):
        return comm._sync, WatchedLock.timeout

    assert run(df, switches, sync_after_collective=True, lock_timeout=7)[0] == (True, 7)
    assert run(df, switches)[0] == (False, float("inf"))
    configure(syncAfterCollective="true", lockTimeout="5s", heartbeatTimeout="90d")
    fits.assert_same(fits.logistic().fit(df), undisturbed(fits.logistic))
