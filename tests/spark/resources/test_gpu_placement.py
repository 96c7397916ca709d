"""Which GPU a rank takes, and how Spark is made to give each rank its own."""

import dataclasses
import importlib.util

import pytest

from flintml.clustering import KMeans
from flintml.errors import FlintError, RankFailedError
from flintml.spark.resources import devices as gpus
from flintml.spark.resources.gpu_placement import GpuPlacement, GpuResources, choose_placement
from flintml.spark.worker import gpu
from flintml.spark.worker.gpu import GpuClaim, index_of
from tests.support.frames import frame, sample

LAYOUT = GpuResources(
    gpus=2, visible=2, task_gpus=0.25, task_cpus=1, cores=8, profiles=True, major_version=4
)


@pytest.mark.parametrize(
    ("changes", "placement"),
    [
        ({}, GpuPlacement(2, True, True, profile_cpus=1)),
        ({"task_gpus": 1}, GpuPlacement(2, True, True)),
        (
            {"task_gpus": 0, "visible": 8, "task_cpus": 2},
            GpuPlacement(2, True, False, profile_cpus=2),
        ),
        ({"task_gpus": 0, "major_version": 3}, GpuPlacement(2, True, True, profile_cpus=1)),
        ({"task_gpus": 2}, GpuPlacement(2, True, True, profile_cpus=1)),
        ({"task_gpus": 2, "profiles": False}, GpuPlacement(1, True, True)),
        ({"profiles": False}, GpuPlacement(2, False, True)),
        ({"profiles": False, "task_gpus": 0}, GpuPlacement(2, False, True)),
        ({"profiles": False, "visible": 8}, GpuPlacement(1, False, False)),
        ({"major_version": 3}, GpuPlacement(2, True, True, profile_cpus=3)),
        ({"major_version": 3, "visible": 8}, GpuPlacement(1, True, False, profile_cpus=5)),
        ({"major_version": 3, "cores": None}, GpuPlacement(2, False, True)),
    ],
    ids=str,
)
def test_one_rank_to_a_gpu(changes, placement):
    assert choose_placement(dataclasses.replace(LAYOUT, **changes)) == placement


def test_a_task_that_cannot_know_its_gpu_takes_none():
    with pytest.raises(FlintError, match=r"Set spark\.task\.resource\.gpu\.amount"):
        choose_placement(dataclasses.replace(LAYOUT, profiles=False, task_gpus=0, visible=8))


@pytest.mark.parametrize(
    ("address", "visible", "index"),
    [("3", "", 3), ("1", "4 5", 1), ("0", "1 0", 0), ("5", "4 5", 1), ("GPU-b", "GPU-a GPU-b", 1)],
)
def test_an_address_is_an_index_or_else_a_name(address, visible, index):
    assert index_of(address, visible.split()) == index


@pytest.mark.parametrize(("address", "visible"), [("2", "4 5"), ("2", "1 2"), ("GPU-a", "")])
def test_an_address_that_is_hidden_or_ambiguous_is_refused(address, visible):
    with pytest.raises(FlintError, match="discoveryScript"):
        index_of(address, visible.split())


def test_ranks_of_one_attempt_never_share_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", f"{tmp_path},/elsewhere")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5")
    monkeypatch.setattr(gpu, "count_gpus", lambda: 2)
    attempt, other = GpuClaim(False, may_move=True), GpuClaim(False, may_move=False)
    with attempt.reserve(1) as first, attempt.reserve(1) as second, other.reserve(1) as third:
        assert (first, second, third) == (1, 0, 1)
        for full in (attempt, other):
            with pytest.raises(RankFailedError, match="two ranks on one GPU"), full.reserve(1):
                pass
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "6,7")  # Some platforms set it for each task.
        with other.reserve(1) as fourth:
            assert fourth == 1
    assert list(tmp_path.iterdir()) == []


def test_auto_spends_no_job_where_nothing_hints_at_a_gpu(spark, monkeypatch):
    monkeypatch.setattr(gpus, "_found", {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(spark.sparkContext, "parallelize", None)
    choice = gpus.choose_device(spark, "auto")
    assert choice.name == "cpu"
    assert "flintml[cuda12]" in choice.reason


@pytest.mark.skipif(importlib.util.find_spec("cupy_backends") is not None, reason="CuPy is here")
def test_cuda_without_a_gpu_is_refused_before_a_row_is_read(spark):
    unreadable = spark.range(9).selectExpr("array(double(raise_error(string(id)))) as features")
    with pytest.raises(FlintError, match=r'device="cuda" cannot be used.*CuPy.*install'):
        KMeans(device="cuda").fit(unreadable)


def test_managed_memory_on_the_cpu_is_explained(spark, set_conf):
    set_conf("spark.flintml.managedMemory", "true")
    with pytest.warns(UserWarning, match='managedMemory does nothing.*device="cpu"'):
        KMeans(device="cpu").fit(frame(spark, *sample()))
