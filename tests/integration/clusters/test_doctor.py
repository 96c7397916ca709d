"""``flintml doctor``, on healthy and on broken applications."""

import contextlib
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from flintml.cli import main
from flintml.cli.doctor import diagnose, executors, probe
from tests.integration.clusters.diagnoses import assert_healthy_on_two_executors, flat
from tests.support.gpus import count, give_gpus
from tests.support.processes import SPARK_HOME

gpu_log = pytest.fixture(give_gpus, name="gpu_log")


def only_problem(diagnosis):
    [problem] = diagnosis.problems
    assert "Traceback" not in str(diagnosis)
    return problem.text


def set_for_workers(spark, monkeypatch, **variables):
    sc = spark.sparkContext
    monkeypatch.setattr(sc, "environment", sc.environment | variables)


@pytest.mark.slow  # test_clusters.py makes the same diagnosis, on a cluster that is there anyway.
def test_the_command_on_a_healthy_cluster_of_cpus(tmp_path):
    settings = "spark.cores.max=2", "spark.scheduler.minRegisteredResourcesRatio=1"
    options = ["--master", "local-cluster[2,1,1024]", *(f"--conf={text}" for text in settings)]
    home = {"SPARK_HOME": str(SPARK_HOME), "SPARK_SCALA_VERSION": "2.13"}
    command = [sys.executable, "-m", "flintml", "doctor", *options]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | home, capture_output=True)
    text = flat(done.stdout.decode())
    assert done.returncode == 0, text + done.stderr.decode()[-3000:]
    assert_healthy_on_two_executors(text)


def test_the_command_passes_its_master_and_settings(spark, monkeypatch, capsys):
    start = mock.Mock(return_value=contextlib.nullcontext(spark))
    monkeypatch.setattr("flintml.cli.session.session", start)
    assert main(["doctor", "--master", "local[7]", "--conf", "a=b=c", "--conf=d=e"]) == 0
    assert start.call_args.args[1] == {"spark.master": "local[7]", "a": "b=c", "d": "e"}
    assert "0 problem(s)" in capsys.readouterr().out


@pytest.mark.slow
def test_gpus(spark, gpu_log):
    diagnosis = diagnose(spark)
    assert diagnosis.problems == []
    text = flat(diagnosis)
    assert re.findall(r"ok GPU (\d) ", text) == ["0", "1"]
    assert "ok NCCL 2." in text and "2 cuda rank(s) over nccl" in text
    assert count(gpu_log, "launch") > 0


def test_a_gpu_that_fails_leaves_the_network_to_be_checked(spark, gpu_log, monkeypatch):
    # The probe goes by value, so the executors get this too.
    monkeypatch.setattr(probe, "_test_gpu", lambda index: {"error": "wrong sums"})
    diagnosis = diagnose(spark)
    assert [finding.topic for finding in diagnosis.problems] == ["GPU 0", "GPU 1", "device"]
    assert "cpu rank(s) over sockets" in flat(diagnosis)


def test_another_python(spark, monkeypatch):
    monkeypatch.setattr(spark.sparkContext, "pythonVer", "3.2")
    assert f"has Python 3.{sys.version_info.minor}. Point" in only_problem(diagnose(spark))


def test_a_python_that_lacks_flintml(spark, monkeypatch, bare_python):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", str(bare_python))
    diagnosis = diagnose(spark)
    assert only_problem(diagnosis).startswith(f"{bare_python} cannot import flintml")
    assert "all-reduce not tried" in flat(diagnosis)


def test_another_flintml_and_too_many_threads(spark, monkeypatch, tmp_path):
    patch = "import flintml, threadpoolctl, numpy\nflintml.__version__ = '0.0.1'\n"
    (tmp_path / "sitecustomize.py").write_text(patch + "threadpoolctl.threadpool_limits(2)")
    set_for_workers(spark, monkeypatch, PYTHONPATH=str(tmp_path))
    diagnosis = diagnose(spark)
    assert only_problem(diagnosis).startswith("0.0.1 here, but ")
    assert "2 thread(s) in a task of 1 core(s)" in flat(diagnosis)


def test_a_python_that_is_not_there_fails_the_command(spark, monkeypatch, capsys):
    monkeypatch.setattr(spark.sparkContext, "pythonExec", "/nowhere/python")
    monkeypatch.setattr(spark, "stop", lambda: None)
    assert main(["doctor"]) == 1
    assert "cannot start /nowhere/python. Point PYSPARK_PYTHON" in flat(capsys.readouterr().out)


def test_no_gpu_where_one_was_asked_for_and_no_jar(spark, set_conf, without_jar):
    set_conf("spark.flintml.device", "cuda")
    diagnosis = diagnose(spark)
    assert "CuPy" in only_problem(diagnosis)
    assert [finding.topic for finding in diagnosis.warnings] == ["jar"]
    assert "4 cpu rank(s) over sockets" in flat(diagnosis)


def test_an_executor_that_no_task_reaches(spark, monkeypatch, set_conf):
    set_conf("spark.flintml.numWorker", "2")
    monkeypatch.setattr(executors, "_PAUSES", (0, 0))
    monkeypatch.setattr(executors, "_executor_ids", lambda spark: ["driver", "7"])
    diagnosis = diagnose(spark)
    assert diagnosis.warnings[0].text.startswith("No task reached executor 7, so")
    assert "numWorker is not supported" in only_problem(diagnosis)


def test_a_cluster_with_no_free_slot(spark):
    sc = spark.sparkContext

    def occupy():
        sc.addJobTag("occupy")
        sc.range(4, numSlices=4).foreach(lambda _: time.sleep(60))

    with ThreadPoolExecutor() as pool:
        pool.submit(occupy)
        while not sc.statusTracker().getActiveStageIds():
            time.sleep(0.05)
        diagnosis = diagnose(spark, timeout=1)
        sc.cancelJobsWithTag("occupy")
    assert only_problem(diagnosis).startswith("No answer in 1 s")
