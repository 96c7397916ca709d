"""What each of three ranks does in an attempt. The last is the one that misbehaves."""

import functools
import hashlib
import os
import signal
import threading
from unittest import mock

import numpy as np

from flintml.comm.nccl.handle import Handle
from flintml.compute.block import Block
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic

SIZE, LAST = 3, 2
LARGE = 1_000_003
INTEGERS = ["int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
REDUCTIONS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
assert_same = functools.partial(np.testing.assert_array_equal, strict=True)


def data(task, shape, dtype="float64"):
    """Small whole numbers, which sum exactly. Where a type has no sign, some wrap round."""
    return np.random.default_rng(task).integers(-4, 9, shape).astype(dtype)


def reduced(op, shape, dtype="float64"):
    return functools.reduce(REDUCTIONS[op], [data(task, shape, dtype) for task in range(SIZE)])


def count_ranks(rank):
    with rank.join(try_nccl=True) as comm:
        return comm.allreduce(np.array(1)).item()


def every_collective(rank):
    me = rank.task
    cases = [*(((5, 2), dtype) for dtype in DTYPES), ((0, 3), "float64"), ((LARGE,), "float32")]
    with rank.join() as comm:
        for shape, dtype in cases:
            print("checking", shape, dtype)
            mine = data(me, shape, dtype)
            for op in REDUCTIONS:
                assert_same(comm.allreduce(mine, op), reduced(op, shape, dtype))
            for root in range(SIZE):
                assert_same(comm.broadcast(mine, root), data(root, shape, dtype))
            # Each rank has another number of rows, and the first has none.
            rows = [data(task, shape, dtype)[: task * shape[0] // 2] for task in range(SIZE)]
            for part, expected in zip(comm.allgather(rows[me]), rows, strict=True):
                assert_same(part, expected)
            for shift in range(SIZE):
                dest, source = (me + shift) % SIZE, (me - shift) % SIZE
                assert_same(comm.sendrecv(rows[me], dest, source), rows[source])


def device_arrays(rank):
    """The last rank's arrays are on the host, which must make no difference."""
    with rank.join() as comm:
        for shape, dtype in [((4, 3), "float64"), ((7,), "int64"), ((LARGE,), "float32")]:
            mine = data(rank.task, shape, dtype)
            array = mine if rank.task == LAST else rank.upload(mine)
            assert_same(comm.allreduce(array), reduced("sum", shape, dtype))
            assert_same(mine if rank.task == LAST else rank.download(array), mine)


def digests_of_sums(rank):
    digests = []
    with rank.join() as comm:
        for length in (100, LARGE):
            arrays = np.random.default_rng(0).lognormal(sigma=3, size=(SIZE, length))
            total = comm.allreduce(arrays[rank.task])
            np.testing.assert_allclose(total, arrays.sum(axis=0), rtol=1e-13)
            digests.append(hashlib.sha256(total).hexdigest())
    return digests


def fit_models(device, comm):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6)) + 3 * rng.normal(size=(4, 6))[rng.integers(0, 4, 900)]
    y = ((x - x.mean(axis=0)) @ rng.normal(0, 0.4, 6) > rng.logistic(size=900)).astype(float)
    rows = np.array_split(np.arange(900), comm.size)[comm.rank]
    shard = device.hold([Block(x[rows], y[rows])])
    clusters = fit_kmeans(shard, comm, KMeansSettings(k=4))
    model = fit_logistic(shard, comm, LogisticSettings(reg_param=0.01, tol=1e-10))
    predictor = model and model.predictor  # Only rank 0 has one.
    weights = predictor and [*predictor.coefficients[0], *predictor.intercepts]
    return {"centers": clusters.predictor.centers.tolist(), "weights": weights}


def fits(rank):
    with rank.join() as comm:
        return fit_models(rank.device, comm)


def mismatch(rank):
    with rank.join() as comm:
        comm.allreduce(np.ones(4 + (rank.task == LAST)))


def one_raises(rank):
    with rank.join() as comm:
        comm.allreduce(np.ones(4))
        if rank.task == LAST:
            raise ZeroDivisionError("the root cause")
        comm.allreduce(np.ones(4))


def one_never_joins_init(rank):
    def stall(*args):
        rank.wait_until(lambda: False)

    with mock.patch.object(Handle, "init", stall if rank.task == LAST else Handle.init):
        rank.join()


def strand_the_others_in_a_kernel(rank, comm, then):
    """The last rank agrees to a call and never launches it. It acts once the others' run."""
    comm.allreduce(np.ones(4))  # This opens NCCL's connections, so the next gets to its kernel.
    if rank.task != LAST:
        rank.when_busy = rank.mark
        comm.allreduce(np.ones(4))
        return

    def stall(*args):
        rank.wait_for_marks(SIZE - 1)
        then()
        rank.wait_until(lambda: False)

    with mock.patch.object(Handle, "run", stall):
        comm.allreduce(np.ones(4))


def one_is_killed(rank):
    with rank.join() as comm:
        strand_the_others_in_a_kernel(rank, comm, lambda: os.kill(os.getpid(), signal.SIGKILL))


def threads_abort(rank):
    def abort():
        rank.wait_for_marks(SIZE)
        comm.abort("a thread said so")

    with rank.join() as comm:
        for _ in range(4 if rank.task == 0 else 0):
            threading.Thread(target=abort, daemon=True).start()
        strand_the_others_in_a_kernel(rank, comm, rank.mark)
