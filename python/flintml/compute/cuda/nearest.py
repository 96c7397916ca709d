"""The KMeans passes on a GPU: each row's nearest center, and each center's residual sum."""

import functools
from collections.abc import Container, Iterable

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cuda.blocks import CudaBlock, Origin, upload
from flintml.compute.cuda.gpu import DeviceArray
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.shift import far_origin

_SORTED_ROWS = 2048  # in a tile
_RUN = 128  # sorted rows that one thread adds up
_LEAST = 1e-110  # In this unit, a length whose square underflows in float64 is 0 in float32.


class Directions:
    """Dense rows as float32 lengths and float16 directions from a point among them."""

    def __init__(self, kernels: Kernels, block: CudaBlock) -> None:
        self._kernels = kernels
        self._module = block.module("nearest_dense")
        origin = np.median(block.sample.x, axis=0).astype(float)
        self._origin = Origin(kernels.gpu, origin)
        # Lengths within 1e18 times this fit float32. Others only make more rows doubtful.
        sizes = np.abs(block.sample.x - origin).max(axis=1)
        self._typical = max(np.median(sizes) or sizes.max() or np.abs(origin).max() or 1.0, _LEAST)
        self.directions, self.lengths = self.split("split_rows", block)

    def split(self, kernel: str, block: CudaBlock) -> tuple[DeviceArray, DeviceArray]:
        gpu, padded = self._kernels.gpu, _padded(block.num_features)
        parts = gpu.empty((block.rows, padded), np.float16), gpu.empty(block.rows, np.float32)
        arguments = block.as_struct(self._origin), self._typical, padded, *parts
        self._kernels.launch(self._module, kernel, WARP * block.rows, *arguments)
        return parts


class DirectionStore:
    """Keeps the directions of ``lasting`` blocks while there is room. The rest are made anew."""

    def __init__(self, kernels: Kernels, lasting: Container[CudaBlock] = ()) -> None:
        self._kernels = kernels
        self._lasting = lasting
        self._kept: dict[CudaBlock, Directions] = {}

    def of(self, block: CudaBlock) -> Directions:
        if block in self._kept:
            return self._kept[block]
        directions = Directions(self._kernels, block)
        if block in self._lasting and self._kernels.budget.allows(0):
            self._kept[block] = directions
        return directions


class CudaCenterSearch:
    """Assigns blocks to fixed centers. A tie goes to the first."""

    def __init__(self, kernels: Kernels, centers: np.ndarray, store: DirectionStore) -> None:
        self._kernels = kernels
        self._gpu = kernels.gpu
        self._centers = centers
        self._k = len(centers)
        self._store = store
        self._sparse: _SparseSearch | None = None

    def labels(self, block: CudaBlock) -> DeviceArray:
        return self._sparse_for(block).assign(block)[0] if block.sparse else self._pick(block)

    def distances(self, block: CudaBlock) -> DeviceArray:
        """Return each row's squared distance to its nearest center."""
        if block.sparse:
            return self._sparse_for(block).assign(block)[1]
        distances = self._gpu.empty(block.rows)
        arguments = block.as_struct(), self._dense.values, self._pick(block), distances
        self._kernels.launch(
            block.module("nearest_dense"), "measure", WARP * block.rows, *arguments
        )
        return distances

    def sum_residuals(self, blocks: Iterable[CudaBlock]) -> DeviceArray:
        """The result of a ``LloydPass``."""
        totals = self._gpu.zeros(1 + self._k + self._centers.size)
        for block in blocks:
            (self._sparse_for(block).add_residuals if block.sparse else self._add_residuals)(
                block, totals
            )
        return totals

    @functools.cached_property
    def _dense(self) -> CudaBlock:
        centers = self._gpu.upload(self._centers.reshape(-1))
        return CudaBlock(Block(self._centers), self._k, centers)

    def _sparse_for(self, block: CudaBlock) -> "_SparseSearch":
        self._sparse = self._sparse or _SparseSearch(self._kernels, self._centers, block)
        return self._sparse

    def _pick(self, block: CudaBlock) -> DeviceArray:
        gpu = self._gpu
        module = block.module("nearest_dense")
        own = self._store.of(block)
        directions, lengths = own.split("split_centers", self._dense)
        labels = gpu.empty(block.rows, np.int32)
        for rows in block.slices(self._k, self._kernels.budget.block_bytes):
            piece = block[rows]
            products = gpu.empty((self._k, _padded(piece.rows)), np.float32)
            gpu.multiply(directions, own.directions[rows], products, transposed="b")
            centers = self._dense.values, lengths, self._k
            arguments = piece.as_struct(), own.lengths[rows], *centers, products, products.shape[1]
            self._kernels.launch(module, "pick", piece.rows, *arguments, labels[rows])
        return labels

    def _add_residuals(self, block: CudaBlock, totals: DeviceArray) -> None:
        module, keys = block.module("nearest_dense"), self._gpu.empty(block.rows, np.uint64)
        tile = min(_SORTED_ROWS, 1 << block.rows.bit_length())
        arguments = self._pick(block), block.rows, tile, keys
        self._kernels.launch_blocks(module, "sort_by_label", -(-block.rows // tile), *arguments)
        threads = -(-block.rows // _RUN) * block.num_features
        operands = block.as_struct(), keys, _RUN, self._dense.values, self._k
        self._kernels.launch(module, "add_residuals", threads, *operands, totals)


class _SparseSearch:
    """Assigns CSR blocks to fixed centers."""

    def __init__(self, kernels: Kernels, centers: np.ndarray, first: CudaBlock) -> None:
        self._kernels = kernels
        self._gpu = kernels.gpu
        origin = far_origin(first.sample.x)
        shifted = centers - origin
        self._origin = Origin(self._gpu, origin)
        self._centers = upload(self._gpu, Block(csr_array(centers)))
        self._transposed = self._gpu.upload(shifted.T)
        self._squares = self._gpu.upload(np.einsum("ij,ij->i", shifted, shifted))

    def assign(self, block: CudaBlock) -> tuple[DeviceArray, DeviceArray]:
        found = self._gpu.empty(block.rows, np.int32), self._gpu.empty(block.rows)
        module, rows = block.module("nearest_sparse"), block.as_struct(self._origin)
        centers = self._centers.as_struct(), self._transposed, self._squares
        self._kernels.launch(module, "assign", WARP * block.rows, rows, *centers, *found)
        return found

    def add_residuals(self, block: CudaBlock, totals: DeviceArray) -> None:
        module = block.module("nearest_sparse")
        k = self._centers.rows
        num_features = block.num_features
        weights = self._gpu.zeros(k)
        arguments = block.as_struct(self._origin), *self.assign(block), k, totals, weights
        self._kernels.launch(module, "add_rows", WARP * block.rows, *arguments)
        centers = self._transposed, weights, k, num_features
        self._kernels.launch(module, "subtract_centers", k * num_features, *centers, totals)


def _padded(count: int) -> int:
    """The tensor cores want rows of whole 16-byte words."""
    return count + -count % 8
