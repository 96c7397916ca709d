"""Executors that are processes of their own, and applications that end badly."""

import json
import socket
import sys

import numpy as np
import pytest

from tests.integration.clusters.diagnoses import assert_healthy_on_two_executors, flat
from tests.integration.faults import fits
from tests.support.processes import (
    ROOT,
    SCRIPTS,
    SPARK_HOME,
    call,
    standalone_cluster,
    still_running,
    submit,
)
from tests.support.sessions import WORKER_PATH

pytestmark = pytest.mark.timeout(600)

TWO_EXECUTORS = "local-cluster[2,1,1024]"
ALL_EXECUTORS = {"spark.cores.max": 2, "spark.scheduler.minRegisteredResourcesRatio": 1}


@pytest.fixture(scope="module")
def expected(spark):
    return fits.numbers(fits.kmeans().fit(fits.rows(spark)))


def on_cluster(script, folder, master, settings, **environment):
    settings = {"spark.executorEnv.PYTHONPATH": WORKER_PATH, **settings}
    options = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    return submit(script, folder, master, *options, PYTHONPATH=ROOT, **environment)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    return on_cluster(
        "fixed_cluster.py", tmp_path_factory.mktemp("fixed"), TWO_EXECUTORS, ALL_EXECUTORS
    )


@pytest.fixture(scope="module")
def growing(tmp_path_factory):
    settings = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 5,
        "spark.dynamicAllocation.executorIdleTimeout": "600s",
        "spark.locality.wait": 0,
        "spark.executor.cores": 1,
        "spark.speculation": "true",
        "spark.speculation.quantile": 0.5,
        "spark.speculation.multiplier": 1,
        "spark.speculation.efficiency.enabled": "false",
    }
    folder = tmp_path_factory.mktemp("growing")
    with standalone_cluster(folder, ["127.0.0.2", "127.0.0.3", "127.0.0.4"]) as master:
        return on_cluster("growing_cluster.py", folder, master, settings)


def check(fit, expected, **facts):
    np.testing.assert_allclose(fit["numbers"], expected, atol=1e-9)
    assert {name: fit[name] for name in facts} == facts


@pytest.mark.parametrize("case", ["plain", "union", "shuffled", "cached", "allGather"])
def test_separate_executors_get_the_jar(fixed, expected, case):
    rendezvous = "allGather" if case == "allGather" else "driver"
    check(fixed[case], expected, route="jar", ranks=2, attempts=1, rendezvous=rendezvous)


def test_separate_executors_score_trees(fixed):
    ours, stock = fixed["forest"]
    assert ours == stock and len(ours) == 60


def test_the_doctor_finds_nothing_wrong(fixed):
    assert_healthy_on_two_executors(flat(fixed["diagnosis"]))


def test_auto_says_how_to_get_gpus(fixed):
    assert fixed["plain"]["device"] == "cpu"
    assert "set spark.executor.resource.gpu.amount" in fixed["plain"]["device_reason"]


def test_more_workers_than_slots(fixed, expected):
    check(fixed["three workers"], expected, ranks=2)
    assert "num_workers=3" in fixed["three workers"]["warnings"]


def test_an_executor_is_killed(fixed, expected):
    check(fixed["executor killed"], expected, attempts=2)
    assert fixed["executor killed"]["resumed_from"] >= 1


def test_results_made_ids_and_indexes_outlive_an_executor(spark, fixed):
    assert fixed["dbscan victims"] == 1
    assert fixed["dbscan"] == fits.dbscan().fit(fits.rows(spark)).tolist()
    before, after = fixed["nearest before and after"]
    assert before == after and len(set(before)) == 30
    assert fixed["labels read late"] == fixed["dbscan"]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["replicas", "folder"])
@pytest.mark.parametrize("kind", ["classic", "connect"])
def test_results_outlive_killed_executors(kind, place, tmp_path):
    """Results outlive one, or with a checkpoint folder all. A search model always outlives all."""
    script = SCRIPTS / "lost_executors.py"
    variables = {"SPARK_HOME": SPARK_HOME, "SPARK_SCALA_VERSION": "2.13", "PYTHONPATH": ROOT}
    call(sys.executable, script, kind, place, cwd=tmp_path, **variables)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["victims"][0] == (2 if place == "folder" else 1) and result["victims"][1] > 0
    assert result["after"] == result["before"] and all(result["before"].values())
    assert (
        result["nearest after"] == result["nearest before"] == [[i, i] for i in range(0, 3000, 100)]
    )


def test_an_executor_leaves_after_the_ranks_were_counted(fixed, expected):
    check(fixed["executor left"], expected, chosen=[2, 1], ranks=1, attempts=1)


def test_a_cluster_grows_from_no_executor_to_two_ranks(tmp_path, expected):
    settings = {
        "spark.dynamicAllocation.enabled": "true",
        "spark.dynamicAllocation.shuffleTracking.enabled": "true",
        "spark.dynamicAllocation.maxExecutors": 2,
        "spark.executor.cores": 1,
        "spark.locality.wait": 0,
        "spark.flintml.arrivalTimeout": "120s",
    }
    result = on_cluster("dynamic_fit.py", tmp_path, TWO_EXECUTORS, settings)
    check(result, expected, dynamic=True, ranks=2, attempts=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "facts"),
    [
        ("from zero", {"ranks": 1, "attempts": 1}),
        ("thread 1", {"ranks": 2, "attempts": 1}),
        ("thread 2", {"ranks": 2, "attempts": 1}),
        ("worker killed", {"attempts": 2}),
        ("too many", {"ranks": 3, "attempts": 1}),
        ("speculation", {"attempts": 1, "copies": 2}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dynamic_allocation(growing, expected, case, facts):
    check(growing[case], expected, **facts)


@pytest.mark.slow
def test_a_speculative_copy_adds_nothing_to_a_search(spark, growing):
    assert growing["search copies"] >= 2
    assert growing["search"] == fits.exact().fit(fits.rows(spark)).tolist()


@pytest.mark.slow
def test_enough_data_puts_every_executor_to_work(growing):
    check(growing["large"], [3, 1], ranks=3, empty_partitions=[])


@pytest.mark.slow
def test_an_error_upstream_is_no_lost_rank(growing):
    assert "bad row" in growing["upstream error"]


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.slow
@pytest.mark.skipif(not has_ipv6(), reason="this machine has no ::1")
def test_ipv6(tmp_path, expected):
    environment = {"SPARK_LOCAL_IP": "::1", "SPARK_LOCAL_HOSTNAME": "::1"}
    master = "local-cluster[1,2,1024]"
    result = on_cluster("ipv6_cluster.py", tmp_path, master, ALL_EXECUTORS, **environment)
    check(result, expected, hosts=["::1", "::1"], rendezvous="driver")


@pytest.mark.parametrize(
    "rendezvous", ["driver", pytest.param("allGather", marks=pytest.mark.slow)]
)
def test_ctrl_c_and_resuming_in_a_new_application(spark, set_conf, tmp_path, expected, rendezvous):
    script = SCRIPTS / "interrupted_fit.py"
    call(sys.executable, script, rendezvous, cwd=tmp_path, PYTHONPATH=WORKER_PATH)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["left"] == []
    assert result["freed"] - result["pressed"] < 10
    assert "survived" not in result
    assert still_running(result["workers"]) == []

    set_conf("spark.flintml.rendezvous", rendezvous)
    set_conf("spark.flintml.checkpointDir", str(tmp_path / "checkpoints"))
    resumed = fits.summary(fits.kmeans(num_workers=2).fit(fits.rows(spark)))
    check(resumed, expected, attempts=1, ranks=2)
    assert 1 <= resumed["resumed_from"] <= 10
