"""The passes on a GPU: our kernels in ``source``, and cuBLAS. CuPy is imported on first use."""

import contextlib
import gc
import traceback
from collections.abc import Callable, Iterable
from types import TracebackType

import numpy as np

from flintml.compute.binned_shard import BinnedData, Bins
from flintml.compute.block import Block, Matrix
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu.trees.binning import BinEdges
from flintml.compute.cuda import checks
from flintml.compute.cuda.binning import bin_rows
from flintml.compute.cuda.blocks import stream, upload
from flintml.compute.cuda.columns import sum_columns
from flintml.compute.cuda.gpu import DeviceArray, Gpu, GpuError, count_gpus
from flintml.compute.cuda.kernels import Kernels
from flintml.compute.cuda.nearest import CudaCenterSearch, DirectionStore
from flintml.compute.cuda.products import Operand
from flintml.compute.cuda.shard import CudaShard
from flintml.compute.cuda.trees import CudaBinnedShard, tree_scores
from flintml.compute.device import Device
from flintml.compute.memory import Memory
from flintml.compute.tree import Forest, Tree

__all__ = ["Cuda", "GpuError", "count_gpus"]

_STREAMED_BYTES = 128 << 20


class Cuda(Device):
    """The GPU at ``index`` among those that this process sees."""

    name = "cuda"

    def __init__(self, index: int, managed: bool = False, memory: Memory | None = None) -> None:
        self.memory = memory or Memory()
        self._index = index
        self._managed = managed

    def __enter__(self) -> "Cuda":
        self.gpu = Gpu(self._index, self._managed)
        with contextlib.ExitStack() as on_error:
            on_error.push(self)
            self.kernels = Kernels(self.gpu, checks.check)
            on_error.pop_all()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.memory.close()
        if error is not None:  # Its frames would keep their arrays for as long as it lives.
            traceback.clear_frames(trace)
            gc.collect()
        self.gpu.close()
        if explained := self.gpu.explain(error):
            raise explained from error

    def hold(self, blocks: Iterable[Block]) -> CudaShard:
        self.kernels.budget.host = self.memory
        return CudaShard(self.kernels, blocks)

    def sum_columns(self, blocks: Iterable[Block], covariance: bool) -> ColumnSums:
        limit = min(_STREAMED_BYTES, self.kernels.budget.block_bytes)
        return sum_columns(self.kernels, stream(self.gpu, blocks, limit), covariance)

    def bin(self, edges: BinEdges, matrices: Iterable[Matrix], sparse: bool, size: int) -> Bins:
        """Bin rows for ``load_binned``. There are at most ``size`` bins, which stay on the GPU."""
        return bin_rows(self.kernels, edges, matrices, sparse, size)

    def load_binned(self, data: BinnedData) -> CudaBinnedShard:
        return CudaBinnedShard(self.kernels, data)

    def to_host(self, sums: DeviceArray) -> np.ndarray:
        return self.gpu.download(sums)

    def nearest_centers(self, centers: np.ndarray) -> Callable[[Matrix], np.ndarray]:
        """A function from finite rows on the host to their nearest centers."""
        search = CudaCenterSearch(self.kernels, centers, DirectionStore(self.kernels))
        return lambda x: self.gpu.download(search.labels(upload(self.gpu, Block(x))))

    def products(self, matrix: np.ndarray) -> Callable[[Matrix], np.ndarray]:
        """A function from rows on the host to rows · matrix."""
        gpu, matrix = self.gpu, self.gpu.upload(matrix.astype(float))
        return lambda x: gpu.download(Operand(self.kernels, upload(gpu, Block(x))).times(matrix))

    def tree_scores(
        self, trees: list[Tree], values: list[np.ndarray], sums: int
    ) -> Callable[[Matrix], np.ndarray]:
        """A function from rows on the host to the sums of the ``values`` at their leaves."""
        return tree_scores(self.kernels, Forest.of(trees, values), sums)

    def check_kernels(self) -> None:
        """Run the self-tests now, and not at first use: of every kernel, and each imported loss."""
        for module in checks.every_module():
            self.kernels.verify(module)
