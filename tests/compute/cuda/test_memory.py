"""What lies on the GPU, what crosses to the host, and what is left afterwards."""

import contextlib

import numpy as np
import pytest

from flintml.compute.block import Block
from flintml.compute.cuda import gpu as gpu_module
from flintml.compute.losses import BinomialLoss, MultinomialLoss
from flintml.errors import FlintError
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans
from flintml.solvers.linear import iterative
from flintml.solvers.linear.logistic import LogisticSettings, fit_logistic
from tests.compute.cuda.devices import REAL_GPU, open_gpu
from tests.compute.cuda.rows import (
    CPU,
    assert_same_derivatives,
    assert_same_passes,
    assert_same_residual_sums,
    assert_same_sums,
    make_blocks,
)
from tests.support.ranks import run_ranks
from tests.support.standins import cupy as standin

on_the_standin = pytest.mark.skipif(REAL_GPU, reason="it reads the stand-in's tally")
# Free bytes for a GPU that is nearly full, and rows of 256 columns that exceed them.
ROOM, TOO_MANY = (768 << 20, 500_000) if REAL_GPU else (6 << 20, 3200)


def free_bytes():
    return gpu_module.load_cupy().cuda.runtime.memGetInfo()[0]


@contextlib.contextmanager
def nearly_full(monkeypatch):
    """As when another library has taken most of the GPU."""
    with open_gpu() as other:
        other.check_kernels()
        other.gpu.trim()
        if REAL_GPU:
            _hoard = other.gpu.empty(free_bytes() - ROOM, np.uint8)
        else:
            monkeypatch.setenv("STANDIN_GPU_BYTES", str(ROOM + standin.cuda.tally.held))
        yield


@pytest.mark.slow
def test_rows_beyond_the_free_memory_are_streamed(monkeypatch):
    blocks = make_blocks(TOO_MANY, 256, parts=200)
    assert sum(block.x.nbytes for block in blocks) > ROOM
    with nearly_full(monkeypatch), open_gpu() as cuda:
        ours, host = cuda.hold(iter(blocks)), CPU.hold(blocks)
        assert 0.2 < sum(block.rows for block in ours.blocks.resident) / TOO_MANY < 0.8
        assert_same_passes(ours, host)
        assert_same_sums(ours.sum_columns(), host.sum_columns())


@pytest.mark.parametrize("store", ["dense", "sparse", "mixed"])
@pytest.mark.parametrize("resident", [False, True])
def test_small_blocks_and_temporaries_change_nothing(cuda, monkeypatch, store, resident):
    monkeypatch.setattr(cuda.kernels.budget, "allows", lambda size: resident)
    cuda.kernels.budget.block_bytes = 20_000
    blocks = make_blocks(401, 33, store, classes=2, parts=40)
    ours, host = cuda.hold(blocks), CPU.hold(blocks)
    assert (sum(block.rows for block in ours.blocks.resident) == 401) == resident
    assert_same_passes(ours, host)
    assert_same_residual_sums(ours, host, k=70)
    assert_same_derivatives(ours, host, MultinomialLoss(3), "hessian")


def test_managed_memory_holds_every_row_whatever_is_free(monkeypatch):
    blocks = make_blocks(2000, 33, parts=20)
    with open_gpu(managed=True) as cuda:
        cuda.kernels.budget.block_bytes = 100_000
        monkeypatch.setattr(cuda.gpu, "memory", lambda: (0, 1))
        ours = cuda.hold(blocks)
        assert sum(block.rows for block in ours.blocks.resident) == 2000
        assert_same_passes(ours, CPU.hold(blocks))


def test_the_source_may_reuse_its_buffer(cuda):
    """Each is larger than the pinned buffers, so those are used again while copies are queued."""

    def blocks():
        buffer = np.empty((5000, 256))
        for number in range(8):
            buffer[:] = np.arange(buffer.size).reshape(buffer.shape) + number * buffer.size
            yield buffer

    uploaded = [cuda.gpu.upload(buffer) for buffer in blocks()]
    assert np.array_equal(np.ravel([array.get() for array in uploaded]), np.arange(8 * 5000 * 256))


@pytest.mark.parametrize("fails", [False, True])
def test_memory_is_returned(fails):
    blocks = make_blocks(100_000 if REAL_GPU else 300, 256)

    def fit(cuda):
        shard = cuda.hold(blocks)
        shard.lloyd_pass(repeated=True)(np.eye(256)[:3])
        return free_bytes() / (not fails)

    errors = []  # They are kept, as a worker keeps its last.
    for _ in range(2):  # Code, and cuBLAS's own memory, stay from the first time.
        with open_gpu():
            before = free_bytes()
        try:
            with open_gpu() as cuda:
                assert fit(cuda) < before - blocks[0].x.nbytes
        except ZeroDivisionError as error:
            errors.append(error)
    assert free_bytes() >= before
    assert len(errors) == 2 * fails


def test_running_out_of_memory_says_what_to_change():
    with pytest.raises(FlintError, match=r'ran out of memory.*device="cpu"'), open_gpu() as cuda:
        cuda.gpu.empty(cuda.gpu.memory()[1] + 1, np.uint8)


@on_the_standin
@pytest.mark.parametrize("use", [np.asarray, np.sum, float, bool, list, lambda a: np.ones(1) * a])
def test_the_standin_forbids_hidden_copies(cuda, use):
    with pytest.raises(TypeError):
        use(cuda.gpu.zeros(1))


@on_the_standin
@pytest.mark.parametrize("store", ["dense", "sparse"])
@pytest.mark.parametrize("solver", ["kmeans", "binomial", "multinomial"])
def test_an_iteration_copies_only_its_reduced_values_to_the_host(cuda, monkeypatch, store, solver):
    monkeypatch.setattr(iterative, "_hessian_lifetime", lambda *shape: 2)
    blocks, reduced, surplus = make_blocks(300, 33, store), [], []

    def work(comm):
        allreduce = comm.allreduce
        comm.allreduce = lambda sums, *op: reduced.append(sums.nbytes) or allreduce(sums, *op)

        def progress(*_):
            surplus.append(standin.cuda.tally.downloaded - sum(reduced))

        with open_gpu() as device:
            if solver == "kmeans":
                fit_kmeans(device.hold(blocks), comm, KMeansSettings(5, max_iter=4), progress)
            else:
                fit_logistic(device.hold(blocks), comm, LogisticSettings(family=solver), progress)

    run_ranks(1, work)
    assert len(surplus) > 2 and len(set(surplus)) == 1


@on_the_standin
def test_kmeans_keeps_no_matrix_of_rows_by_centers(cuda):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    cuda.kernels.budget.block_bytes = 1 << 20
    assign, tally = cuda.hold([Block(x)]).lloyd_pass(repeated=True), standin.cuda.tally
    assign(x[:2])
    tally.peak = before = tally.held
    assign(x[:1000])
    assert tally.peak - before < 3000 * 1000 / 2


def test_an_unweighted_shard_holds_little_but_its_rows(cuda):
    blocks = make_blocks(20_000 if REAL_GPU else 200, 256, weighted=False, parts=50)
    shard = cuda.hold(blocks)
    assert_same_derivatives(shard, CPU.hold(blocks), BinomialLoss())
    held = sum(a.nbytes for block in shard.blocks.resident for a in block.arrays().values())
    assert held == sum(block.x.nbytes + block.y.nbytes for block in blocks)
