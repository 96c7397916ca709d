"""A fit is harmed from outside, while rank 1 pauses in its third iteration."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from flintml.errors import CollectiveTimeoutError, RankFailedError
from flintml.spark.backend import is_connect
from tests.integration.faults import fits
from tests.integration.faults.inject import Fault, planted

pytestmark = pytest.mark.filterwarnings("ignore:Attempt . failed")


@pytest.fixture(scope="module")
def expected(spark):
    return fits.kmeans(num_workers=3).fit(fits.rows(spark))


@pytest.fixture
def harmed(spark, hosts, expected, configure, shared_path):
    """Fit, and call ``harm`` with the paused rank's process."""

    def fit(harm, timeout="60s"):
        configure(heartbeatTimeout="5s", timeout=timeout, arrivalTimeout="15s")
        wait_for_three_ranks(spark)

        with planted(shared_path, Fault("dawdle", 1, "iteration 3")) as plan:
            striking = pool.submit(lambda: harm(plan.wait_for_victim()))
            model = fits.kmeans(num_workers=3).fit(fits.rows(spark))
        striking.result(0)
        fits.assert_same(model, expected)
        return model.fit_report

    pool = ThreadPoolExecutor(1)
    yield fit
    hosts.network.heal()
    pool.shutdown(wait=False)


def wait_for_three_ranks(spark):
    while fits.kmeans(num_workers=3).fit(fits.rows(spark)).fit_report.ranks < 3:
        time.sleep(1)


def executor_of(worker):
    return next(parent for parent in worker.parents() if parent.name() == "java")


@pytest.mark.classic
def test_a_preempted_task_is_retried(spark, harmed):
    def preempt(worker):
        context = spark.sparkContext._jsc.sc()
        (stage,) = spark.sparkContext.statusTracker().getActiveStageIds()
        task = context.statusStore().taskList(stage, 0, 1).head().taskId()
        assert context.killTaskAttempt(task, True, "preempted by scheduler")

    report = harmed(preempt)
    assert report.attempts == 2 and report.resumed_from


@pytest.mark.filterwarnings("ignore:num_workers=3")
@pytest.mark.in_ci("False")
@pytest.mark.parametrize("given_time", [True, False])
def test_a_fit_survives_a_decommissioned_executor(spark, harmed, given_time):
    def decommission(worker):
        executor_of(worker).send_signal(signal.SIGPWR)
        if not given_time:
            time.sleep(1)
            executor_of(worker).kill()

    # Under Connect, the output of the ranks is read later, when the executor may have gone.
    assert harmed(decommission).attempts <= (1 if given_time and not is_connect(spark) else 2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:num_workers=3")
def test_a_link_between_two_ranks_that_drops_all_packets(hosts, harmed):
    def cut(worker):
        own = hosts.host_of(worker.pid)
        for other in set(hosts.workers) - {own}:
            hosts.network.partition(own, other)

    try:
        outcome = f"the model, in attempt {harmed(cut, timeout='10s').attempts}"
    except (CollectiveTimeoutError, RankFailedError) as error:
        outcome = str(error)
    assert re.search("the model, in attempt [2-9]|network|cut off|reach|FetchFailed", outcome)


@pytest.mark.filterwarnings("ignore:num_workers=3")
def test_a_fit_survives_a_lost_host(hosts, harmed):
    lost = []

    def unplug(worker):
        lost.append(host := hosts.host_of(worker.pid))
        for other in set(hosts.network.hosts) - {host}:
            hosts.network.partition(host, other)
        hosts.kill(host)

    try:
        report = harmed(unplug)
    finally:
        hosts.network.heal()
        for host in lost:
            hosts.start_worker(host)
            hosts.wait_for(host, "Successfully registered")
    assert report.attempts > 1 and report.ranks == 2
