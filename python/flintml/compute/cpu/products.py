"""Matrix products that add one block, dense or sparse, to a float64 total."""

import numpy as np

from flintml.comm.liveness import long_running
from flintml.compute.array_types import F64_1D, F64_2D, I32_1D, I64_1D, Out, Strided
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import kernel

# Up to this width NumPy's product is nearly as fast as SciPy's, which is in place. It needs no
# import, and lets other threads run.
SMALL_GRAM = 512
DENSE_GRAM_SHARE = 0.2  # Sparse rows that store more of their values multiply faster as dense.

# Where each row starts, and the stored columns and values.
Csr = tuple[I32_1D, I32_1D, F64_1D] | tuple[I64_1D, I64_1D, F64_1D]


def csr_arrays(x: Matrix) -> Csr:
    """Return CSR rows as kernels take them."""
    return x.indptr.astype(x.indices.dtype, copy=False), x.indices, doubles(x.data)


def doubles(array: np.ndarray) -> np.ndarray:
    """Return an array as contiguous float64, which it usually is already."""
    return np.ascontiguousarray(array, np.float64)


def multiply(x: Matrix, matrix: np.ndarray) -> np.ndarray:
    """Return x·matrix, where ``matrix`` is features × k and C-ordered."""
    if is_dense(x):  # Column by column, so that NumPy can vectorize a loss over the rows.
        return (matrix.T @ x.T).T
    if matrix.shape[1] > 1:
        return x @ matrix
    return _sparse_dots(csr_arrays(x), doubles(matrix[:, 0]))[:, None]


def add_transposed_product(total: np.ndarray, x: Matrix, factors: np.ndarray) -> None:
    """Add xᵀ·factors to ``total`` (features × k), where ``factors`` is rows × k."""
    if is_dense(x):
        if factors.shape[1] == 2:  # BLAS would spend longer repacking x than multiplying.
            total += np.transpose([column @ x for column in np.ascontiguousarray(factors.T)])
        else:
            total += x.T @ factors
    elif factors.shape[1] == 1:
        _add_sparse_rows(total[:, 0], csr_arrays(x), doubles(factors[:, 0]))
    else:
        _add_sparse_transposed(total, csr_arrays(x), doubles(factors))


@long_running
def add_gram(
    total: np.ndarray, x: Matrix, weights: np.ndarray | None, in_place: bool = False
) -> None:
    """Add xᵀ·diag(weights)·x to at least the lower triangle. Weights are not negative."""
    if not is_dense(x) and x.nnz > DENSE_GRAM_SHARE * x.shape[0] * x.shape[1]:
        x = x.toarray()
    if is_dense(x):
        if weights is not None:
            x = x * np.sqrt(weights)[:, None]
        if len(total) <= SMALL_GRAM and not in_place:
            total += x.T @ x
            return
        from scipy.linalg.blas import dsyrk

        # The transposes give BLAS its column-major order, so it works in place.
        dsyrk(1.0, x.T, beta=1.0, c=total.T, overwrite_c=True)
    else:
        weights = np.ones(x.shape[0]) if weights is None else weights
        _add_sparse_gram(total, csr_arrays(x), doubles(weights))


# Indices are cast to unsigned, or Numba would test each for a count from the end.


@kernel
def _sparse_dots(x: Csr, vector: F64_1D) -> np.ndarray:
    starts, columns, values = x
    dots = np.empty(len(starts) - 1)
    for row in range(len(dots)):
        dot = 0.0
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            dot += values[entry] * vector[np.uint32(columns[entry])]
        dots[row] = dot
    return dots


@kernel
def _add_sparse_rows(total: Out[Strided[F64_1D]], x: Csr, factors: F64_1D) -> None:
    starts, columns, values = x
    for row in range(len(factors)):
        factor = factors[row]
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            total[np.uint32(columns[entry])] += values[entry] * factor


@kernel
def _add_sparse_transposed(total: Out[F64_2D], x: Csr, factors: F64_2D) -> None:
    starts, columns, values = x
    for row in range(len(factors)):
        for entry in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column, value = np.uint32(columns[entry]), values[entry]
            for k in range(factors.shape[1]):
                total[column, k] += value * factors[row, k]


@kernel
def _add_sparse_gram(total: Out[F64_2D], x: Csr, weights: F64_1D) -> None:
    starts, columns, values = x
    for row in range(len(weights)):
        start = np.uintp(starts[row])
        for entry in range(start, np.uintp(starts[row + 1])):
            sums, scaled = total[np.uint32(columns[entry])], weights[row] * values[entry]
            for earlier in range(start, entry + np.uintp(1)):
                sums[np.uint32(columns[earlier])] += scaled * values[earlier]
