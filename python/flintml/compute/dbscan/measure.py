"""The one definition of a squared distance: float64 terms, added in the order of the columns.

So a pair gets the same bits on every route, rank and device, whether it is dense or sparse.
"""

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import inline, strict_kernel


@inline
def square_between(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Only for a strict kernel."""
    square = 0.0
    for column in range(a.shape[1]):
        gap = np.float64(a[i, column]) - np.float64(b[j, column])
        square += gap * gap
    return square


def squares_between(a: Matrix, i: np.ndarray, b: Matrix, j: np.ndarray) -> np.ndarray:
    """For each pair of the rows ``a[i]`` and ``b[j]``."""
    if is_dense(a):
        return _dense_squares(a, i, b, j)
    return _sparse_squares(*csr_parts(a), i, *csr_parts(b), j)


def csr_parts(x: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In fixed types, so that a kernel is compiled once. They must be sorted within a row."""
    indices, indptr = (part.astype(np.int64, copy=False) for part in (x.indices, x.indptr))
    return x.data.astype(float, copy=False), indices, indptr


def unit_rows(x: Matrix) -> tuple[Matrix, np.ndarray]:
    """The rows in float64 at a length of 1, and which have a direction. The rest stay zero."""
    if is_dense(x):
        x = x.astype(float)
        return x, _normalise(x.reshape(-1), np.arange(len(x) + 1) * x.shape[1])
    x = csr_array((x.data.astype(float), x.indices, x.indptr), x.shape)
    return x, _normalise(x.data, x.indptr.astype(np.int64))


@strict_kernel
def _dense_squares(a: np.ndarray, i: np.ndarray, b: np.ndarray, j: np.ndarray) -> np.ndarray:
    squares = np.empty(len(i))
    for pair in range(len(i)):
        squares[pair] = square_between(a, i[pair], b, j[pair])
    return squares


@strict_kernel
def _sparse_squares(
    a: np.ndarray,
    a_columns: np.ndarray,
    a_starts: np.ndarray,
    i: np.ndarray,
    b: np.ndarray,
    b_columns: np.ndarray,
    b_starts: np.ndarray,
    j: np.ndarray,
) -> np.ndarray:
    squares = np.zeros(len(i))
    for pair in range(len(i)):
        p, p_end = a_starts[i[pair]], a_starts[i[pair] + 1]
        q, q_end = b_starts[j[pair]], b_starts[j[pair] + 1]
        while p < p_end or q < q_end:
            in_a = p < p_end and (q == q_end or a_columns[p] <= b_columns[q])
            in_b = q < q_end and (p == p_end or b_columns[q] <= a_columns[p])
            gap = (a[p] if in_a else 0.0) - (b[q] if in_b else 0.0)
            squares[pair] += gap * gap
            p, q = p + in_a, q + in_b
    return squares


@strict_kernel
def _normalise(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    directed = np.zeros(len(starts) - 1, np.bool_)
    for row in range(len(directed)):
        largest, square = 0.0, 0.0
        for entry in range(starts[row], starts[row + 1]):
            largest = max(largest, abs(values[entry]))
        if largest == 0:
            continue
        directed[row] = True
        for entry in range(starts[row], starts[row + 1]):
            values[entry] /= largest  # So that no square overflows or vanishes.
            square += values[entry] * values[entry]
        length = np.sqrt(square)
        for entry in range(starts[row], starts[row + 1]):
            values[entry] /= length
    return directed
