"""A job that cannot finish raises its cause, and the session goes on working."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pyspark.sql import functions as F

from flintml.errors import CollectiveTimeoutError, RankFailedError
from tests.jobs import count_rows, run
from tests.processes import still_running

pytestmark = pytest.mark.filterwarnings("ignore:Attempt . failed")


@pytest.fixture
def df(spark):
    frame = spark.range(0, 90, 1, 3).select(F.array("id").alias("features"))
    yield frame
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("flintml")]
    assert run(frame, count_rows, num_workers=4)[0] == 90  # which needs every slot


def on_rank_one(fault):
    def solve(shard, comm):
        comm.allreduce(np.zeros(1))
        if comm.rank == 1:
            fault()
        return count_rows(shard, comm)

    return solve


def test_the_driver_raises_the_root_cause_with_its_own_type(df):
    with pytest.raises(
        ZeroDivisionError, match=r"rank 1 on 127\.0\.0\.1, in phase solve"
    ) as raised:
        run(df, on_rank_one(lambda: 1 / 0))
    assert "in solve" in str(raised.value.__cause__)


def test_an_error_upstream_stays_the_users_own(df):
    broken = df.withColumn(
        "features", F.expr("if(features[0] = 89, raise_error('bad 89'), features)")
    )
    with pytest.raises(Exception, match="bad 89") as raised:
        run(broken, count_rows)
    assert not isinstance(raised.value, RankFailedError)


def test_a_killed_worker_is_replaced(df, tmp_path):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    rows, report = run(df, on_rank_one(die_once))
    assert (rows, report.attempts) == (90, 2)


def test_attempts_are_limited(df):
    with pytest.raises(RankFailedError, match=r"(?s)Lost rank 1.*after 2 attempt"):
        run(df, on_rank_one(lambda: os.kill(os.getpid(), signal.SIGKILL)), max_attempts=2)


def test_a_frozen_worker_is_noticed_and_ended(df, tmp_path):
    def freeze():
        (tmp_path / "pid").write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)

    with pytest.raises(RankFailedError, match=r"No heartbeat.*rank 1"):
        run(df, on_rank_one(freeze), heartbeat_timeout=2, max_attempts=1)
    assert not still_running([int((tmp_path / "pid").read_text())])


def test_a_rank_that_never_arrives_times_out(df):
    with pytest.raises(CollectiveTimeoutError, match="for rank 1 in allreduce"):
        run(df.coalesce(2), on_rank_one(lambda: time.sleep(600)), timeout=1)


def test_a_slow_load_is_not_charged_to_the_timeout(df):
    slow = F.udf(lambda row: time.sleep(3 * (row == [89])) or row, "array<long>")
    assert run(df.select(slow("features").alias("features")), count_rows, timeout=1)[0] == 90


def test_the_users_job_group_is_left_alone(spark, df):
    sc = spark.sparkContext
    sc.setJobGroup("mine", "the user's work")
    with pytest.raises(ZeroDivisionError):
        run(df, on_rank_one(lambda: 1 / 0))
    assert (sc.getLocalProperty("spark.jobGroup.id"), list(sc.getJobTags())) == ("mine", [])
    sc.setLocalProperty("spark.jobGroup.id", None)


def test_jobs_from_several_threads_share_the_slots(df):
    with ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda _: run(df, count_rows)[0], range(5))) == [90] * 5
