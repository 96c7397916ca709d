"""One GPU's memory, stream, compiler and matrix products. No other module touches CuPy."""

import contextlib
import ctypes
import importlib.util
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from flintml.errors import FlintError

DeviceArray: TypeAlias = Any  # a C-contiguous cupy.ndarray
Kernel: TypeAlias = Callable[..., None]  # takes the grid, the block and the arguments

_HOST_TO_DEVICE, _DEVICE_TO_DEVICE = 1, 3
# cuBLAS's codes for the type of a matrix, and for the arithmetic that gives such a result.
_BLAS_TYPES = {np.dtype("f2"): 2, np.dtype("f4"): 0, np.dtype("f8"): 1}
_BLAS_ARITHMETIC = {np.dtype("f4"): 68, np.dtype("f8"): 70}
_INSTALL = 'pip install "flintml[cuda13]", or [cuda12] for a driver older than 580'


class GpuError(FlintError):
    """A GPU, or CuPy, cannot do the work. The CPU still may."""


def load_cupy() -> Any:
    """Import CuPy, or raise a ``GpuError`` that says how to install it."""
    try:
        if "cupy" not in sys.modules and importlib.util.find_spec("cupy"):
            _choose_cache_folder()
        return importlib.import_module("cupy")
    except Exception as error:
        raise GpuError(f"CuPy cannot be imported ({_brief(error)}). Run: {_INSTALL}.") from error


def _choose_cache_folder() -> None:
    """CuPy makes its cache's folder on import, and an executor's home is often not writable."""
    if "CUPY_CACHE_DIR" in os.environ:
        return
    usual = os.path.expanduser("~/.cupy/kernel_cache")
    with contextlib.suppress(OSError):
        os.makedirs(usual, exist_ok=True)
    if not os.access(usual, os.W_OK):
        # A private one, since CuPy runs what it finds there. Spark clears its own folders.
        parent = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
        os.environ["CUPY_CACHE_DIR"] = tempfile.mkdtemp(prefix="flintml-cupy-", dir=parent)


def _address_limit() -> str:
    """A sentence for an error, if a limit on the address space may be its cause."""
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) == resource.RLIM_INFINITY:
        return ""
    return (
        f" This process may map only {limit >> 20:,} MiB, and CUDA maps far more than it uses. "
        "Unset spark.executor.pyspark.memory, and add its amount to spark.executor.memoryOverhead."
    )


def _brief(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def count_gpus() -> int:
    """Count the GPUs that this process can use. Having none is an error that says why."""
    cuda = load_cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
        _ = cuda.cublas, cuda.nvrtc.getVersion()  # CuPy loads these late, in the middle of a fit.
        return count
    except ImportError as error:
        raise GpuError(f"A CUDA library is missing ({_brief(error)}). Run: {_INSTALL}.") from error
    except Exception as error:
        raise GpuError(
            f"CUDA cannot be used ({error}). Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that "
            f"CuPy suits the driver: {_INSTALL}.{_address_limit()}"
        ) from error


class Gpu:
    """One open GPU, with a stream and a memory pool of its own.

    All work is queued on one stream, in order. Use it on the thread that made it.
    """

    def __init__(self, index: int, managed: bool = False) -> None:
        if not 0 <= index < (count := count_gpus()):
            raise GpuError(
                f"There is no GPU {index}: this process sees {count}. Check CUDA_VISIBLE_DEVICES."
            )
        self.index = index
        self.managed = managed
        self._cupy = load_cupy()
        cuda = self._cuda = self._cupy.cuda
        try:
            self.activate()
            self._stream = cuda.Stream(non_blocking=True)
            properties = cuda.runtime.getDeviceProperties(index)
            self._staging = _Staging(cuda, self._stream)
        except Exception as error:
            raise GpuError(
                f"GPU {index} cannot be used ({error}). Look in nvidia-smi for a process that "
                f"has filled or reserved it.{_address_limit()}"
            ) from error
        self.name: str = properties["name"].decode()
        self.processors: int = properties["multiProcessorCount"]
        self.stream: int = self._stream.ptr
        # A pool of our own, so that closing frees nothing of another library's.
        self._pool = cuda.MemoryPool(cuda.malloc_managed if managed else None)
        self._scope = contextlib.ExitStack()
        self._scope.enter_context(self._stream)
        self._scope.enter_context(cuda.using_allocator(self._pool.malloc))

    def activate(self) -> None:
        """Select this GPU on the calling thread, whichever that is."""
        self._cuda.Device(self.index).use()

    def close(self) -> None:
        """Memory that is still referenced goes back as soon as it no longer is."""
        self._scope.close()
        with contextlib.suppress(RuntimeError):  # After a fault, CUDA repeats it at every call.
            self._staging.close()
            self.trim()
        del self._pool

    def explain(self, error: BaseException | None) -> GpuError | None:
        """Translate an error that CuPy raised into ours. Return None for any other."""
        if "cupy" not in type(error).__module__:
            return None
        if isinstance(error, MemoryError):
            return GpuError(
                f"The {self.name} ran out of memory: {error} The model, and trees' binned "
                "rows, must fit in it. Add GPUs, set spark.flintml.managedMemory=true, take less "
                'for other libraries (spark.rapids.memory.gpu.allocFraction), or set device="cpu".'
                + _address_limit()
            )
        return GpuError(
            f"CUDA failed on the {self.name} ({error}). Look in nvidia-smi and in the kernel's "
            'log for its faults, or set device="cpu".'
        )

    def memory(self) -> tuple[int, int]:
        """Free and total bytes. What other processes hold is not free."""
        free, total = self._cuda.runtime.memGetInfo()
        return free + self._pool.free_bytes(), total

    def trim(self) -> None:
        self._pool.free_all_blocks()

    def is_idle(self) -> bool:
        return self._stream.done

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> DeviceArray:
        return self._cupy.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> DeviceArray:
        target = self.empty(array.shape, array.dtype)
        self.write(target, array)
        return target

    def write(self, target: DeviceArray, array: np.ndarray) -> None:
        """Fill the start of ``target``. It returns early, but ``array`` may then be reused."""
        assert array.dtype == target.dtype and array.size <= target.size
        self._staging.send(target.data.ptr, np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def copy(self, source: DeviceArray, size: int) -> DeviceArray:
        """A flat array of ``size`` entries that starts with those of ``source``."""
        target = self.empty(size, source.dtype)
        if source.size:
            ends = target.data.ptr, source.data.ptr
            self._cuda.runtime.memcpyAsync(*ends, source.nbytes, _DEVICE_TO_DEVICE, self.stream)
        return target

    def download(self, array: DeviceArray) -> np.ndarray:
        return array.get()

    def compile(self, source: str) -> Callable[[str], Kernel]:
        """Gives kernels by name. CuPy keeps the machine code on disk."""
        return self._cupy.RawModule(code=source).get_function

    def multiply(
        self,
        a: DeviceArray,
        b: DeviceArray,
        out: DeviceArray,
        transposed: str = "",
        add: bool = False,
    ) -> None:
        """Write a·b to the left of ``out``, or add it. ``transposed`` may name "a" and "b"."""
        flip_a, flip_b = "a" in transposed, "b" in transposed
        rows, inner = a.shape[::-1] if flip_a else a.shape
        factors = np.array([1, add], out.dtype)
        one, keep = factors.ctypes.data, factors[1:].ctypes.data
        a, b, c = ((m.data.ptr, _BLAS_TYPES[m.dtype], m.shape[1], m.shape[0]) for m in (a, b, out))
        # cuBLAS reads by columns, so ask it for the transpose: bᵀ·aᵀ.
        handle = self._cuda.Device(self.index).cublas_handle
        sizes = b[3] if flip_b else b[2], rows, inner
        operands = one, *b[:3], *a[:3], keep, *c[:3]
        self._cuda.cublas.gemmEx(
            handle, int(flip_b), int(flip_a), *sizes, *operands, _BLAS_ARITHMETIC[out.dtype], -1
        )


class _Staging:
    """Two pinned buffers: the host fills one while the GPU empties the other."""

    _BYTES = 4 << 20

    def __init__(self, cuda: Any, stream: Any) -> None:
        self._runtime = cuda.runtime
        self._stream = stream
        self._address = cuda.runtime.hostAlloc(2 * self._BYTES, 0)
        pinned = (ctypes.c_uint8 * (2 * self._BYTES)).from_address(self._address)
        self._buffers = np.ctypeslib.as_array(pinned).reshape(2, -1)
        self._emptied = [cuda.Event(disable_timing=True) for _ in range(2)]
        self._turn = 0
        self._free = self._buffers[0]

    def send(self, address: int, data: np.ndarray) -> None:
        while len(data):
            if not len(self._free):
                self._emptied[self._turn].record(self._stream)
                self._turn ^= 1
                self._emptied[self._turn].synchronize()
                self._free = self._buffers[self._turn]
            size = min(len(data), len(self._free))
            self._free[:size] = data[:size]
            ends = address, self._free.ctypes.data
            self._runtime.memcpyAsync(*ends, size, _HOST_TO_DEVICE, self._stream.ptr)
            address, data = address + size, data[size:]
            self._free = self._free[size + -size % 256 :]

    def close(self) -> None:
        self._stream.synchronize()
        del self._buffers, self._free
        self._runtime.freeHost(self._address)
