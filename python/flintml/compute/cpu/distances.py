"""Squared distances whose bits matter: float64 terms, added in the order of the columns.

So a pair gets the same bits on every route, rank and device, whether it is dense or sparse.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from flintml.compute.array_types import F64_1D, I64_1D, Float_2D
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import inline, strict_kernel

T = TypeVar("T")
CsrParts = tuple[F64_1D, I64_1D, I64_1D]  # values, columns and starts


@inline
def square_between(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Return the squared distance from ``a[i]`` to ``b[j]``. Only for a strict kernel."""
    square = 0.0
    for column in range(a.shape[1]):
        gap = np.float64(a[i, column]) - np.float64(b[j, column])
        square += gap * gap
    return square


@inline
def fold_columns(a: CsrParts, i: int, b: CsrParts, j: int, add: Callable, total: T) -> T:
    """Take each column that either row stores into ``total``, by the inline function ``add``.

    The loop is here, and not a step of it, since Numba counts references to arrays in every call.
    """
    (a_values, a_columns, a_starts), (b_values, b_columns, b_starts) = a, b
    p, p_end, q, q_end = a_starts[i], a_starts[i + 1], b_starts[j], b_starts[j + 1]
    while p < p_end or q < q_end:
        in_a = p < p_end and (q == q_end or a_columns[p] <= b_columns[q])
        in_b = q < q_end and (p == p_end or b_columns[q] <= a_columns[p])
        total = add(total, a_values[p] if in_a else 0.0, b_values[q] if in_b else 0.0)
        p, q = p + in_a, q + in_b
    return total


@inline
def sparse_square_between(a: CsrParts, i: int, b: CsrParts, j: int) -> float:
    """Return the squared distance from the CSR row ``a[i]`` to ``b[j]``."""
    return fold_columns(a, i, b, j, _add_square, 0.0)


@inline
def _add_square(square: float, a: float, b: float) -> float:
    return square + (a - b) * (a - b)


def squares_between(a: Matrix, i: np.ndarray, b: Matrix, j: np.ndarray) -> np.ndarray:
    """Return the squared distance of each pair of rows ``a[i]`` and ``b[j]``."""
    if is_dense(a):
        return _dense_squares(a, i, b, j)
    return _sparse_squares(csr_parts(a), i, csr_parts(b), j)


def csr_parts(x: Matrix) -> CsrParts:
    """Return a CSR matrix's arrays in fixed types, so that a kernel is compiled once.

    Each row's columns must be sorted.
    """
    indices, indptr = (part.astype(np.int64, copy=False) for part in (x.indices, x.indptr))
    return x.data.astype(float, copy=False), indices, indptr


@strict_kernel
def _dense_squares(a: Float_2D, i: I64_1D, b: Float_2D, j: I64_1D) -> np.ndarray:
    squares = np.empty(len(i))
    for pair in range(len(i)):
        squares[pair] = square_between(a, i[pair], b, j[pair])
    return squares


@strict_kernel
def _sparse_squares(a: CsrParts, i: I64_1D, b: CsrParts, j: I64_1D) -> np.ndarray:
    squares = np.empty(len(i))
    for pair in range(len(i)):
        squares[pair] = sparse_square_between(a, i[pair], b, j[pair])
    return squares
