"""The self-test of the kernel that finds pairs within a radius."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.cuda.kernels import KernelModule, Kernels
from flintml.compute.cuda.pairs import CudaPairFilter

_LIMIT = 9.0


def marking(kernels: Kernels, module: KernelModule) -> Iterator[tuple[Any, Any]]:
    """Yield the pairs that the GPU marks, beside those that NumPy finds."""
    # Small integers, so that some squares are at the limit, and no others are close to it.
    x = np.random.default_rng(0).integers(3, size=(52, 7)).astype(module.dtype)
    queries, items = x[:11], x[11:]
    squares = np.square(queries[:, None] - items).sum(axis=2)
    form = csr_array if module.sparse else np.asarray
    found = CudaPairFilter(kernels).against(form(items), _LIMIT)(form(queries))
    near = squares <= _LIMIT
    return zip(found, (*np.nonzero(near), squares[near] < _LIMIT), strict=True)
