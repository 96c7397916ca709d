"""DBSCAN's pair filter on a GPU, in float32. Only two bits for each pair come back."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.array_types import U32_3D
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cuda.blocks import upload
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.dbscan.pair_filters import Candidates, middle_of
from flintml.compute.neighbors.rounding import Rounding

_RUN = 8  # as in pairs.cu


class CudaPairFilter:
    """The ``PairFilter`` for dense or sparse rows on a GPU.

    Dense rows are taken about a point among the items, so that large means cost no precision.
    """

    shape = 512, 8192  # The host rounds each query anew for each tile, so tiles are long.
    threads = 1  # A GPU belongs to the thread that opened it.

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def against(self, items: Matrix, limit: float) -> Callable[[Matrix], Candidates]:
        kernels, gpu = self._kernels, self._kernels.gpu
        rounding = Rounding(middle_of(items) if is_dense(items) else np.zeros(1), limit**-0.5)
        rows, doubts = _rounded(items, rounding)
        tile = upload(gpu, Block(rows.T.reshape(rows.shape) if is_dense(rows) else rows))
        item_doubts, words = gpu.upload(doubts), -(-tile.rows // WARP)

        def find_candidates(queries: Matrix) -> Candidates:
            rows, doubts = _rounded(queries, rounding)
            batch = upload(gpu, Block(rows))
            marks = gpu.empty((batch.rows, words, 2), np.uint32)
            arguments = batch.as_struct(), gpu.upload(doubts), tile.as_struct(), item_doubts, marks
            threads = WARP * words * -(-batch.rows // _RUN)
            kernels.launch(tile.module("pairs"), "mark_pairs", threads, *arguments)
            return Candidates(*_unpack(gpu.download(marks)))

        return find_candidates


def _rounded(x: Matrix, rounding: Rounding) -> tuple[Matrix, np.ndarray]:
    """The rows in float32, in units of eps, and the most that each adds to a distance's error.

    Rounding moves a row by 2^-24 of its length, and each term of a sum adds as much of the sum.
    The doubts are over twice that, which also covers the kernel's own thresholds.
    """
    if is_dense(x):
        (rows, squares), terms = rounding.apply(x), x.shape[1]
    else:
        (values, squares), terms = rounding.apply(x.data[:, None]), np.diff(x.indptr)
        rows = csr_array((values.ravel(), x.indices, x.indptr), x.shape)
        squares = np.bincount(np.repeat(np.arange(x.shape[0]), terms), squares, x.shape[0])
    with np.errstate(over="ignore"):
        return rows, ((np.sqrt(squares) + terms + 8) * 2.0**-23).astype(np.float32)


@kernel
def _unpack(marks: U32_3D) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fields of ``Candidates``, from the two words for each query and 32 items."""
    flat, words, marked, count = marks.reshape(-1), marks.shape[1], 0, 0
    places = np.empty(len(flat) // 2, np.int64)
    for place in range(len(places)):
        bits = np.int64(flat[np.uint64(2 * place)])
        if bits:
            places[marked] = place
            marked += 1
            for lane in range(WARP):
                count += int(bits >> lane & 1)
    # Each lane writes, and only a set bit moves on. So one more entry is needed.
    queries, items = np.empty(count + 1, np.int64), np.empty(count + 1, np.int64)
    sure, pair = np.empty(count + 1, np.bool_), 0
    for place in places[:marked]:
        query, word = place // words, place % words
        near, surely = np.int64(flat[2 * place]), np.int64(flat[2 * place + 1])
        for lane in range(WARP):
            at = np.uint64(pair)
            queries[at], items[at], sure[at] = query, word * WARP + lane, surely >> lane & 1
            pair += int(near >> lane & 1)
    return queries[:count], items[:count], sure[:count]
