"""Devices, memory, streams and cuBLAS. All work is done at once, so a stream is always idle."""

import collections
import contextlib
import ctypes
import os
import resource
import threading
import types
import weakref

import numpy as np

_GUARD = 256  # bytes after each array, which must stay as they were
_current = threading.local()
_lock = threading.RLock()
_freed = collections.deque(maxlen=8)

# What tests read. ``overruns`` counts the arrays that something wrote beyond.
tally = types.SimpleNamespace(held=0, peak=0, downloaded=0, overruns=0)


def log(line):
    if folder := os.environ.get("STANDIN_GPU_LOG"):
        with open(f"{folder}/gpu-{os.getpid()}.log", "a") as file:
            print(line, file=file)


def _visible():
    present = range(int(os.environ.get("STANDIN_GPUS", 1)))
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, present))).split(",")
    return [int(name) for name in named if name.strip().isdigit() and int(name) in present]


def _capacity():
    return int(os.environ.get("STANDIN_GPU_BYTES", 8 << 30))


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


def allocate(size):
    """Filled with NaNs, so that a read of what was never written shows."""
    with _lock:
        if tally.held + size > _capacity() and not _current.allocator.__self__.managed:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        tally.held += size
        tally.peak = max(tally.peak, tally.held)
    memory = np.full(size + _GUARD, 0xFF, np.uint8)
    owner = (ctypes.c_uint8 * size).from_buffer(memory)
    weakref.finalize(owner, _release, memory, size)
    return np.frombuffer(owner, np.uint8)


def _release(memory, size):
    memory[:size] = 0  # A kernel that still has its address then goes wrong, and does not crash.
    _freed.append(memory)
    with _lock:
        tally.held -= size
        tally.overruns += bool((memory[size:] != 0xFF).any())


def malloc_managed(size):
    raise AssertionError("only a pool calls this")


class MemoryPool:
    def __init__(self, allocator=None):
        self.managed = allocator is malloc_managed
        if self.managed:
            log("managed")

    def malloc(self, size):
        raise AssertionError("only CuPy calls this")

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        log(f"held {tally.held}")


@contextlib.contextmanager
def using_allocator(allocator):
    before, _current.allocator = getattr(_current, "allocator", None), allocator
    try:
        yield
    finally:
        _current.allocator = before


def set_allocator(allocator):
    if getattr(_current, "allocator", None) is not None:
        raise ValueError("The global allocator cannot change inside using_allocator.")


def get_current_stream():
    """None stands for the default stream."""
    return getattr(_current, "stream", None)


class Device:
    cublas_handle = 1
    attributes = {"MemoryClockRate": 1_000_000, "GlobalMemoryBusWidth": 64}  # noqa: RUF012

    def __init__(self, index):
        self._index = index

    def use(self):
        log(f"use {_visible()[self._index]}")


class Stream:
    ptr, done = 1, True

    def __init__(self, non_blocking):
        pass

    def __enter__(self):
        self._before, _current.stream = get_current_stream(), self

    def __exit__(self, *error):
        _current.stream = self._before

    def synchronize(self):
        pass


class Event:
    def __init__(self, disable_timing):
        pass

    def record(self, stream):
        pass

    def synchronize(self):
        pass


class runtime:
    _pinned = {}  # noqa: RUF012

    def getDeviceCount():
        if not _visible():
            raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        # The driver maps addresses for all of a GPU's memory as it starts.
        if 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < _capacity():
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        return len(_visible())

    def deviceSynchronize():
        pass

    def getDeviceProperties(index):
        return {"name": b"stand-in GPU", "multiProcessorCount": 1}

    def memGetInfo():
        return max(0, _capacity() - tally.held), _capacity()

    def hostAlloc(size, flags):
        memory = np.empty(size, np.uint8)
        runtime._pinned[memory.ctypes.data] = memory
        return memory.ctypes.data

    def freeHost(address):
        del runtime._pinned[address]

    def memcpyAsync(target, source, size, kind, stream):
        pinned = [(start, start + len(memory)) for start, memory in runtime._pinned.copy().items()]
        from_pinned = any(start <= source <= end - size for start, end in pinned)
        assert kind == (1 if from_pinned else 3), "only pinned memory is copied from the host"
        ctypes.memmove(target, source, size)


class nvrtc:
    def getVersion():
        return 13, 0


class cublas:
    def gemmEx(handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, beta, c, arithmetic = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]
        out = _matrix(*c, m, n)
        assert arithmetic == {"float32": 68, "float64": 70}[out.dtype.name]
        a = _matrix(*a, k, m).T if flip_a else _matrix(*a, m, k)
        b = _matrix(*b, n, k).T if flip_b else _matrix(*b, k, n)
        alpha, beta = (_matrix(factor, c[1], 1, 1, 1).item() for factor in (alpha, beta))
        product = alpha * a.astype(out.dtype) @ b.astype(out.dtype)
        out[...] = product + beta * out if beta else product


def _matrix(address, code, stride, rows, columns):
    """One that is stored by columns."""
    assert stride >= rows
    dtype = np.dtype({0: "f4", 1: "f8", 2: "f2"}[code])
    memory = (ctypes.c_uint8 * (stride * columns * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, dtype).reshape(columns, stride).T[:rows]
