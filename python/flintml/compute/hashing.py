"""Hashes of rows by their values alone, to draw the same rows from any layout."""

import numpy as np

from flintml.compute.block import Matrix, is_dense
from flintml.compute.jit import kernel


def mix(values: np.ndarray) -> np.ndarray:
    """Scramble uint64s one to one, with SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


class RowHasher:
    """Equal rows get equal hashes, dense or sparse, float32 or float64."""

    def __init__(self, width: int) -> None:
        self._factors = mix(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)

    def __call__(self, x: Matrix) -> np.ndarray:
        # Adding zero widens to float64, and turns -0.0 into 0.0, whose bits add nothing.
        bits = np.add(x if is_dense(x) else x.data, 0.0, dtype=np.float64).view(np.uint64)
        _scramble(bits.reshape(-1))
        if is_dense(x):
            return mix(np.einsum("ij,j->i", bits, self._factors))
        running = np.zeros(len(bits) + 1, np.uint64)
        np.cumsum(bits * self._factors[x.indices], out=running[1:])
        return mix(np.diff(running[x.indptr]))


@kernel
def _scramble(bits: np.ndarray) -> None:
    for i in range(len(bits)):
        value = (bits[i] ^ (bits[i] >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        bits[i] = value ^ (value >> np.uint64(29))
