"""Each hot pass, beside the hardware's limit for it.

Ours go from a model on the host to sums on the host. Bare products stay on the GPU.
"""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from flintml.compute.block import Block
from flintml.compute.cuda import Cuda
from flintml.compute.cuda.columns import sum_columns
from flintml.compute.cuda.gpu import DeviceArray, load_cupy
from flintml.compute.cuda.shard import CudaShard
from flintml.compute.losses import BinomialLoss

_MIN_BANDWIDTH_SHARE, _MAX_PRODUCT_RATIO = 0.7, 1.3
_CENTERS = 100
_REPEATS = 15


class Measurement(NamedTuple):
    """A result in words, and whether it met its target."""

    detail: str
    met: bool | None  # an H100's target, if there is one


def peak_bandwidth() -> float:
    """Bytes per second by the memory's clock and width, which no program quite reaches."""
    attributes = load_cupy().cuda.Device(0).attributes
    return 2e3 * attributes["MemoryClockRate"] * attributes["GlobalMemoryBusWidth"] / 8


def _logistic(cuda: Cuda, shard: CudaShard, sample: Block) -> Measurement:
    size, num_features = sum(x.nbytes for x in _matrices(shard)), shard.num_features
    linear = shard.linear_passes(BinomialLoss(), np.zeros(num_features))
    model = np.random.default_rng(0).normal(size=(1, num_features)) / num_features, np.zeros(1)
    seconds = _time(cuda, lambda: linear.gradient(*model).get())
    share = size / peak_bandwidth() / seconds
    detail = f"{seconds * 1e3:.2f} ms, {share:.0%} of peak bandwidth"
    return Measurement(detail, share >= _MIN_BANDWIDTH_SHARE)


def _gram(cuda: Cuda, shard: CudaShard, sample: Block) -> Measurement:
    matrices = _matrices(shard)
    out = cuda.gpu.empty((shard.num_features, shard.num_features), matrices[0].dtype)
    return _against_product(
        _time(cuda, lambda: sum_columns(cuda.kernels, shard.blocks, covariance=True)),
        _time(cuda, lambda: _multiply(cuda, [(x, x) for x in matrices], out, "a")),
    )


def _kmeans(cuda: Cuda, shard: CudaShard, sample: Block) -> Measurement:
    matrices, centers = _matrices(shard), sample.x[:_CENTERS]
    assign = shard.lloyd_pass(repeated=True)
    on_gpu = cuda.gpu.upload(centers.astype(matrices[0].dtype))
    out = cuda.gpu.empty((max(map(len, matrices)), len(centers)), on_gpu.dtype)
    return _against_product(
        _time(cuda, lambda: assign(centers).get()),
        _time(cuda, lambda: _multiply(cuda, [(x, on_gpu) for x in matrices], out, "b")),
    )


PASSES = {"Logistic pass": _logistic, "Gram matrix": _gram, "KMeans pass": _kmeans}


def _matrices(shard: CudaShard) -> list[DeviceArray]:
    matrices = [block.values.reshape(block.rows, -1) for block in shard.blocks.resident]
    if sum(map(len, matrices)) < shard.rows:
        raise ValueError("The rows do not fit in this GPU. Lower --rows.")
    return matrices


def _multiply(cuda: Cuda, pairs: list[tuple], out: DeviceArray, transposed: str) -> None:
    for a, b in pairs:
        cuda.gpu.multiply(a, b, out, transposed)


def _against_product(seconds: float, bare: float) -> Measurement:
    detail = f"{seconds * 1e3:.2f} ms, {seconds / bare:.2f}× cuBLAS's product"
    return Measurement(detail, seconds <= _MAX_PRODUCT_RATIO * bare)


def _time(cuda: Cuda, work: Callable[[], object]) -> float:
    """The median, after a warm-up."""
    seconds = []
    for _ in range(1 + _REPEATS):
        started = time.perf_counter()
        work()
        while not cuda.gpu.is_idle():
            pass
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds[1:])
