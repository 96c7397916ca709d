"""How much of a GPU's memory a rank may fill."""

from flintml.compute.cuda.gpu import Gpu
from flintml.compute.memory import Memory

_MAX_BLOCK_BYTES = 1 << 30  # Such a block takes a kernel far longer than a launch takes Python.
_LIBRARY_BYTES = 1 << 30  # NCCL and cuBLAS allocate for themselves.
# Blocks' worth of room for work: the buffers of two forms of rows in transit, and temporaries.
_SPARE_BLOCKS = 8


class Budget:
    """Decides how much may stay on a GPU, and how large its blocks are.

    It asks what is free at each step, since the RAPIDS plugin or another task may share it.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.host = Memory()  # for the rows that the GPU has no room for
        free, _ = gpu.memory()
        self.block_bytes = min(_MAX_BLOCK_BYTES, free // (4 * _SPARE_BLOCKS))
        self._reserve = min(_LIBRARY_BYTES, free // 4) + _SPARE_BLOCKS * self.block_bytes

    def allows(self, size: int) -> bool:
        """Whether this many more bytes may stay on the GPU."""
        return self._gpu.managed or self._gpu.memory()[0] - size >= self._reserve
