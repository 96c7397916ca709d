"""A stand-in for the part of CuPy that flintml uses. Put its parent folder on PYTHONPATH.

Its arrays lie in the host's memory, but have no arithmetic and give their values only to ``get``,
so a hidden copy to the host is an error. Kernels are their own CUDA source, built by g++.

STANDIN_GPUS         how many GPUs there are (1). CUDA_VISIBLE_DEVICES chooses among them.
STANDIN_GPU_BYTES    the memory of each (8 GB)
STANDIN_GPU_LOG      a folder, in which each process writes gpu-<pid>.log

Like CuPy from 14.1 on, it makes its cache's folder on import, whatever CUPY_CACHE_IN_MEMORY says.
"""

import os
import types

import numpy as np

from . import cuda
from .compiler import RawModule

__all__ = ["RawModule", "cuda", "empty", "ndarray", "zeros"]
__version__ = "0+standin"

os.makedirs(
    os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")), exist_ok=True
)


class ndarray:
    def __init__(self, values):
        assert values.flags.c_contiguous
        self._values = values
        self.shape, self.dtype, self.ndim = values.shape, values.dtype, values.ndim
        self.size, self.nbytes = values.size, values.nbytes
        self.data = types.SimpleNamespace(ptr=values.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__

    def __getitem__(self, rows):
        assert isinstance(rows, slice), "only slices are views"
        return ndarray(self._values[rows])

    def __len__(self):
        return len(self._values)

    def reshape(self, *shape):
        return ndarray(self._values.reshape(*shape))

    def get(self):
        cuda.tally.downloaded += self.nbytes
        return self._values.copy()

    def _refuse(self, *_, **__):
        raise TypeError("This would copy a device array to the host. Use get().")

    __array__ = __array_function__ = __array_ufunc__ = _refuse
    __bool__ = __float__ = __int__ = __iter__ = _refuse


def empty(shape, dtype):
    memory = cuda.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return ndarray(memory.view(dtype).reshape(shape))


def zeros(shape, dtype):
    array = empty(shape, dtype)
    array._values[...] = 0
    return array
