"""One job can have named inputs, checkpoints, a result and stored rows, all together."""

import os
import signal
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pyspark.sql.types import StructType

from flintml.compute.block import Block
from flintml.compute.memory import Memory
from flintml.spark.conf import Conf
from flintml.spark.data.block_format import RowSpec, pack
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime import results
from flintml.spark.runtime.job import Job, RankOutput
from flintml.spark.runtime.retry import run_on_inputs
from flintml.spark.worker.reader import InputReader

RESULT_SIZE = 5000


def two_inputs(spark):
    frames = {"users": spark.range(0, 10, 1, 2), "items": spark.range(100, 104, 1, 2)}
    return {name: select_inputs(df, ["id"]) for name, df in frames.items()}


def load_totals(inputs, device, settings):
    totals = {"users": 0.0, "items": 0.0}
    for name, block in inputs.named():
        totals[name] += block.x.sum()
    return SimpleNamespace(totals=totals, fingerprint=int(sum(totals.values())))


def solve_totals(loaded, comm, marker, progress, start):
    progress(7, 0.0, np.zeros(1))
    totals = comm.allreduce(np.array([loaded.totals["users"], loaded.totals["items"]]))
    if marker is not None and comm.rank == 1 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    batch = pa.record_batch([pa.array([comm.rank])], names=["rank"])
    return RankOutput(result=np.resize(totals, RESULT_SIZE) + comm.rank, batches=[batch])


def run_totals(spark, marker=None, **conf):
    job = Job(marker, solve_totals, load_totals, stores_rows=True)
    result, rows, report = run_on_inputs(two_inputs(spark), job, Conf(num_workers=2, **conf))
    assert_array_equal(result, np.resize([45, 406], RESULT_SIZE))
    assert [batch["rank"].to_pylist() for batch in rows.batches()] == [[0], [1]]
    return rows, report


@pytest.mark.parametrize(
    "rendezvous", [pytest.param("driver", marks=pytest.mark.classic), "allGather"]
)
def test_a_result_in_pieces_comes_beside_every_ranks_rows(spark, monkeypatch, rendezvous):
    monkeypatch.setattr(results, "_PIECE_BYTES", 8000)
    rows, _ = run_totals(spark, rendezvous=rendezvous)
    assert sorted(rows.frame(StructType().add("rank", "long")).collect()) == [(0,), (1,)]
    rows.release()


@pytest.mark.classic
def test_a_job_that_stores_rows_resumes_from_its_checkpoint(spark, tmp_path):
    with pytest.warns(UserWarning, match="Attempt 1 failed"):
        rows, report = run_totals(spark, marker=tmp_path / "died")
    assert (report.attempts, report.resumed_from) == (2, 7)
    rows.release()


@pytest.mark.parametrize("peek", [InputReader.peek_first, InputReader.peek_all])
def test_looking_ahead_neither_loses_nor_repeats_a_row(peek):
    one, two, three = (pack(np.full((1, 1), value), []) for value in (1.0, 2.0, 3.0))
    inputs = InputReader({"a": RowSpec("x"), "b": RowSpec("x")}, [one, two, b"", three])
    peek(inputs, Memory())
    peek(inputs, Memory())
    assert isinstance(first := next(inputs), Block) and first.x.item() == 1
    assert [(name, block.x.item()) for name, block in inputs.named()] == [("a", 2), ("b", 3)]
    assert inputs.rows == 3 and list(inputs) == []
