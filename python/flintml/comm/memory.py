"""What a communicator needs of a GPU and its arrays, so that it needs no CuPy."""

from typing import Any, Protocol, TypeGuard

import numpy as np


class DeviceArray(Protocol):
    """A C-contiguous array on a GPU."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def size(self) -> int: ...

    @property
    def data(self) -> Any:
        """The array's memory, whose ``ptr`` is the address."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...

    def get(self) -> np.ndarray: ...


class DeviceMemory(Protocol):
    """One GPU, all of whose work is queued on one stream."""

    @property
    def stream(self) -> int: ...

    def activate(self) -> None:
        """Select this GPU on the calling thread."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> DeviceArray: ...

    def upload(self, array: np.ndarray) -> DeviceArray: ...

    def download(self, array: DeviceArray) -> np.ndarray:
        """Copy an array to the host. This blocks until the stream gets there."""

    def is_idle(self) -> bool:
        """Whether the stream has finished. Never blocks."""


def is_on_device(array: object) -> TypeGuard[DeviceArray]:
    """Whether an array lies on a GPU."""
    return hasattr(array, "__cuda_array_interface__")


def copy_to_host(array: np.ndarray | DeviceArray) -> np.ndarray:
    """Copy a host or GPU array into a new NumPy array."""
    return array.get() if is_on_device(array) else np.array(array, order="C")


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A flat view of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)
