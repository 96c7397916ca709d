"""Ranks, threads and budgets, from an application's settings."""

import itertools

import pytest

from flintml.errors import InvalidParamError
from flintml.spark.conf import parse_conf
from flintml.spark.resources import memory as resources
from flintml.spark.resources.memory import MIB, Executor, RankMemory, machine_bytes
from flintml.spark.runtime import planning

GIB = 1024 * MIB
KUBERNETES = "k8s://https://cluster"
WORKER, JVM = 360 * MIB, 384 * MIB


def executor(master="yarn", memory="16g", cores=8, **others):
    settings = {"executor_memory": memory, "executor_cores": cores, "master": master, **others}
    return Executor.of({f"spark.{k.replace('_', '.')}": str(v) for k, v in settings.items() if v})


def planned(executor, workers=None, per_rank=None, executors=10):
    """Ranks, each one's threads if not its task's, and its limit, on machines of 64 GiB."""
    slots = executor.slots * executors
    seats = slots if workers else planning.slots_with_room(slots, executor, executors, per_rank)
    ranks = planning.choose_ranks(workers, seats, 1000, None)
    memory = planning.share_executor(ranks, executor, executors, executor.slots, per_rank)
    return ranks, memory.threads, memory.limit(64 * GIB, 16)


@pytest.mark.parametrize(
    ("settings", "container"),
    [
        ({}, 1638),
        ({"memory": "2048"}, 384),
        ({"memory": "2g", "executor_minMemoryOverhead": "1g"}, 1024),
        ({"executor_memoryOverhead": "3000"}, 3000),
        ({"executor_memoryOverhead": "200m", "executor_memoryOverheadFactor": 0.5}, 200),
        ({"executor_memoryOverheadFactor": 0.25}, 4096),
        ({"executor_pyspark_memory": "2G"}, 1638 + 2048),
        ({"kubernetes_memoryOverheadFactor": 0.5}, 1638),
        ({"master": KUBERNETES}, 1638),
        ({"master": KUBERNETES, "kubernetes_memoryOverheadFactor": 0.5}, 8192),
        ({"master": KUBERNETES, "executor_pyspark_memory": "1g"}, 1638),
        (
            {
                "master": KUBERNETES,
                "executor_pyspark_memory": "1g",
                "kubernetes_resource_type": "python",
            },
            1638 + 1024,
        ),
    ],
)
def test_what_a_container_has_beside_the_heap(settings, container):
    assert executor(**settings).container == container * MIB


@pytest.mark.parametrize("master", ["yarn", KUBERNETES])
def test_the_default_overhead_gets_fewer_ranks_with_all_the_cores(master):
    ranks, threads, limit = planned(executor(master))
    assert (ranks, threads, limit.size // MIB) == (20, 4, 213)
    assert limit.binding and "spark.executor.memoryOverhead" in limit.remedy


def test_a_wheels_smaller_workers_leave_more_for_rows(monkeypatch):
    monkeypatch.setattr(resources, "_WORKER_BYTES", 200 * MIB)
    ranks, threads, limit = planned(executor())
    assert (ranks, threads, limit.size // MIB) == (20, 4, 341)


@pytest.mark.parametrize(
    ("size", "threads", "widely"),
    [(None, None, True), (GIB, 4, True), (GIB, 2, False), (MIB, 4, False), (5 * GIB, 4, False)],
)
def test_idle_slots_pack_the_rows_where_that_is_worth_a_copy(size, threads, widely):
    memory = RankMemory(executor(), 2, threads=threads)
    assert planning.needs_all_slots(size, 2, memory, executors=1) is widely


def test_every_plan_fits_its_container_and_can_be_enforced():
    for heap, cores, cpus in itertools.product([8, 13, 16, 32, 64, 200], range(2, 33), [1, 2]):
        one = executor(memory=f"{heap}g", cores=cores, task_cpus=cpus)
        ranks, threads, limit = planned(one, executors=1)
        assert JVM + ranks * (WORKER + limit.size) <= one.container
        assert ranks == cores // (threads or cpus)


def test_the_smallest_container_still_gets_a_rank_and_some_memory():
    ranks, threads, limit = planned(executor(memory="1g", cores=4))
    assert (ranks, threads, limit.size) == (10, 4, 64 * MIB)
    lacking = [executor(memory=heap).shortfall() // MIB for heap in ("1g", "4g", "8g")]
    assert lacking == [424, 399, 0]


def test_gpu_ranks_divide_the_executors_cores_and_leave_host_memory_to_cuda():
    roomy = executor(executor_memoryOverhead="8g")
    on_gpus, on_cpus = planning.share_gpu_executor(roomy, 2, 8, None), RankMemory(roomy, 2)
    assert on_gpus.threads == 4
    assert (on_cpus.limit(64 * GIB, 16).size - on_gpus.limit(64 * GIB, 16).size) // MIB == 819
    assert executor(memory="8g").shortfall(on_gpu=True) // MIB == 1013


def test_ample_overhead_leaves_a_rank_on_every_slot():
    ranks, threads, limit = planned(executor(executor_memoryOverhead="32g"))
    assert (ranks, threads) == (80, None) and 2.8 * GIB < limit.size < 2.9 * GIB


@pytest.mark.parametrize(
    ("workers", "threads", "mib"), [(5, 4, 213), (24, 2, 64), (80, None, 64), (1, 4, 715)]
)
def test_num_workers_is_honoured_and_shares_the_same_memory(workers, threads, mib):
    ranks, found, limit = planned(executor(), workers)
    assert (ranks, found, limit.size // MIB) == (workers, threads, mib)


@pytest.mark.parametrize(("per_rank", "ranks"), [(10 * MIB, 20), (300 * MIB, 10), (9 * GIB, 10)])
def test_memory_per_rank_is_the_budget_and_decides_how_many_fit(per_rank, ranks):
    found, _, limit = planned(executor(), per_rank=per_rank)
    assert (found, limit.size, limit.binding) == (ranks, per_rank, True)


def test_pyspark_memory_limits_each_worker():
    one = executor(cores=4, executor_pyspark_memory="8g")
    ranks, _, limit = planned(one)
    assert (ranks, limit.size // MIB) == (40, 1350) and "pyspark.memory" in limit.remedy
    local = RankMemory(executor("local[4]"), 4).limit(64 * GIB, 16, addresses=GIB)
    assert (local.size // MIB, local.binding) == (409, True) and "pyspark.memory" in local.remedy


@pytest.mark.parametrize(
    ("settings", "mib"),
    [
        ({"master": "local[4]"}, 12_537),
        ({"master": "local[4]", "driver_memory": "100g"}, 2988),
        ({"master": "spark://host:7077", "cores": None}, 9465),
        ({"master": "spark://host:7077"}, 2912),
        (
            {
                "master": "spark://host:7077",
                "memory_offHeap_enabled": "true",
                "memory_offHeap_size": 4 * GIB,
            },
            2092,
        ),
    ],
)
def test_without_a_container_the_machine_is_shared_and_nothing_is_refused(settings, mib):
    one = executor(**settings)
    memory = planning.share_executor(4, one, 1, 4, None)
    limit = memory.limit(64 * GIB, 16)
    assert planning.slots_with_room(4, one, 1, None) == 4
    assert (memory.threads, limit.size // MIB, limit.binding) == (None, mib, False)


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": "5000\n"},
        {
            "proc/self/cgroup": "0::/pod/task",
            "sys/fs/cgroup/pod/task/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": "5000\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/other\n4:memory:/not/mounted\n0::/",
            "sys/fs/cgroup/memory/other/memory.limit_in_bytes": "1\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
        },
    ],
)
def test_a_cgroups_limit_is_the_machines_memory(tmp_path, files):
    assert machine_bytes(tmp_path) > GIB
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine_bytes(tmp_path) == 5000


@pytest.mark.parametrize(
    ("text", "size"), [("4g", 4 * GIB), ("512", 512 * MIB), (" 3KB ", 3072), ("100b", 100)]
)
def test_the_setting_is_in_sparks_spelling(text, size):
    assert parse_conf({"spark.flintml.memoryPerRank": text}).memory_per_rank == size


@pytest.mark.parametrize("text", ["0", "1.5g", "-1g", "4 gigs", "1bb", ""])
def test_a_bad_size_is_refused(text):
    with pytest.raises(InvalidParamError, match="memoryPerRank must be a positive size"):
        parse_conf({"spark.flintml.memoryPerRank": text})
