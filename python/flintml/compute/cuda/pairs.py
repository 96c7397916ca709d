"""DBSCAN's screen on a GPU. Only two bits for each pair come back."""

from collections.abc import Callable

import numpy as np

from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cuda.blocks import upload
from flintml.compute.cuda.kernels import WARP, Kernels
from flintml.compute.dbscan.screens import Candidates, rounding_of

_RUN = 8  # as in pairs.cu


class DeviceScreen:
    shape = 2048, 2048
    threads = 1  # A GPU belongs to the thread that opened it.

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels

    def against(self, items: Matrix, limit: float) -> Callable[[Matrix], Candidates]:
        kernels, gpu = self._kernels, self._kernels.gpu
        tile = upload(gpu, Block(items.T.reshape(items.shape) if is_dense(items) else items))
        # The GPU fuses its products, so the host decides what is within rounding of the limit.
        slack, words = limit * rounding_of(items), -(-tile.rows // WARP)

        def screen(queries: Matrix) -> Candidates:
            batch = upload(gpu, Block(queries))
            marks = gpu.empty((batch.rows, words, 2), np.uint32)
            arguments = batch.about(), tile.about(), limit - slack, limit + slack, marks
            threads = WARP * words * -(-batch.rows // _RUN)
            kernels.launch(tile.unit("pairs"), "mark_pairs", threads, *arguments)
            return _read(gpu.download(marks))

        return screen


def _read(marks: np.ndarray) -> Candidates:
    rows, words = np.nonzero(marks[..., 0])
    bits = np.unpackbits(marks[rows, words].view(np.uint8), axis=1, bitorder="little")
    places, lanes = np.nonzero(bits[:, :WARP])
    return Candidates(rows[places], words[places] * WARP + lanes, bits[places, WARP + lanes] > 0)
