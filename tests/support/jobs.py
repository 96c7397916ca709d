"""Jobs that show what the runtime does, apart from any solver."""

import numpy as np
from scipy import sparse

from flintml.spark.conf import Conf
from flintml.spark.data.columns import select_inputs
from flintml.spark.runtime.job import Job
from flintml.spark.runtime.retry import run_job


def run(df, solve, features="features", label=None, weight=None, **conf):
    """The result of ``solve(shard, comm)`` on the first rank, and the report."""
    job = Job(None, lambda shard, comm, settings, progress, start: solve(shard, comm))
    return run_job(df, select_inputs(df, features, label, weight), job, Conf(**conf))


def gather_rows(shard, comm):
    """All ranks' features and labels, as one dense matrix."""
    blocks = [
        np.c_[block.x.toarray() if sparse.issparse(block.x) else block.x, block.labels]
        for block in shard.blocks()
    ]
    return np.vstack(comm.allgather(np.vstack(blocks)))


def count_rows(shard, comm):
    return int(comm.allreduce(np.array(shard.rows)))
