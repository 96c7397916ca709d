"""DBSCAN's screen on a GPU, in float32. Only two bits for each pair come back."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cuda.blocks import upload
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.dbscan.screens import Candidates, middle_of
from flintml.compute.neighbours.rounding import Rounding

_RUN = 8  # as in pairs.cu


class DeviceScreen:
    """Dense rows are taken about a point among the items, so that large means cost no precision."""

    shape = 2048, 2048
    threads = 1  # A GPU belongs to the thread that opened it.

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def against(self, items: Matrix, limit: float) -> Callable[[Matrix], Candidates]:
        kernels, gpu = self._kernels, self._kernels.gpu
        rounding = Rounding(middle_of(items) if is_dense(items) else np.zeros(1), limit**-0.5)
        rows, doubts = _rounded(items, rounding)
        tile = upload(gpu, Block(rows.T.reshape(rows.shape) if is_dense(rows) else rows))
        item_doubts, words = gpu.upload(doubts), -(-tile.rows // WARP)

        def screen(queries: Matrix) -> Candidates:
            rows, doubts = _rounded(queries, rounding)
            batch = upload(gpu, Block(rows))
            marks = gpu.empty((batch.rows, words, 2), np.uint32)
            arguments = batch.about(), gpu.upload(doubts), tile.about(), item_doubts, marks
            threads = WARP * words * -(-batch.rows // _RUN)
            kernels.launch(tile.unit("pairs"), "mark_pairs", threads, *arguments)
            return _read(gpu.download(marks))

        return screen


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


def _read(marks: np.ndarray) -> Candidates:
    rows, words = np.nonzero(marks[..., 0])
    bits = np.unpackbits(marks[rows, words].view(np.uint8), axis=1, bitorder="little")
    places, lanes = np.nonzero(bits[:, :WARP])
    return Candidates(rows[places], words[places] * WARP + lanes, bits[places, WARP + lanes] > 0)
