"""The least of a GPU that a communicator needs, with a stream that the stand-in keeps busy."""

import ctypes
import itertools
from types import SimpleNamespace

import numpy as np

from flintml.comm.nccl import library

_slots = itertools.cycle(range(1024))


class HostArray:
    def __init__(self, array):
        self._array = array
        self.shape, self.dtype, self.size = array.shape, array.dtype, array.size
        self.data = SimpleNamespace(ptr=array.ctypes.data)
        self.__cuda_array_interface__ = array.__array_interface__

    def get(self):
        return np.array(self._array, order="C")


class HostMemory:
    def __init__(self):
        streams = (ctypes.c_int * 1024).in_dll(library.load(), "standin_streams")
        self.stream = ctypes.addressof(streams) + next(_slots) * ctypes.sizeof(ctypes.c_int)

    def activate(self):
        pass

    def empty(self, shape, dtype):
        return HostArray(np.full(shape, 0x55, dtype))

    def upload(self, array):
        assert self.is_idle(), "On a GPU, this could wait for ever."
        return HostArray(np.array(array, order="C"))

    def download(self, array):
        assert self.is_idle(), "On a GPU, this could wait for ever."
        return array.get()

    def is_idle(self):
        return ctypes.c_int.from_address(self.stream).value == 0
