"""Products with the rows' scatter matrix, which is never formed."""

from collections.abc import Iterator

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, Float_2D, Out
from flintml.compute.block import Block, is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import add_transposed_product, doubles
from flintml.compute.shift import Shifter

_FEW = 12  # For so many vectors, BLAS spends longer repacking the rows than multiplying.


def scatter_times(blocks: Iterator[Block], origin: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return xᵀ·x·vectors for the rows x about ``origin``. ``vectors`` is features × any."""
    shift = Shifter(origin)
    total = np.zeros(vectors.shape)
    count = vectors.shape[1]
    paired = sums = None
    for whole in blocks:
        if is_dense(whole.x) and count <= _FEW:
            if paired is None or sums is None:
                paired, sums = np.zeros((2, count + count % 2, len(vectors)))
                paired[:count] = vectors.T
            _add_few(sums, np.ascontiguousarray(whole.x), doubles(origin), paired)
            continue
        for block in whole.pieces(count):
            x = shift(block.x)
            products = x @ vectors
            if is_dense(x):  # In place, since a block may be smaller than the total.
                from scipy.linalg.blas import dgemm

                dgemm(1.0, products.T, x.T, 1.0, total.T, trans_b=True, overwrite_c=True)
            else:
                add_transposed_product(total, x, products)
    if sums is not None:
        total += sums[:count].T
    return total


@kernel
def _add_few(sums: Out[F64_2D], x: Float_2D, origin: F64_1D, vectors: F64_2D) -> None:
    """Four rows by two vectors at a time, which fills the registers. Vectors and sums are rows."""
    rows, num_features = x.shape
    last = rows - 1
    for i in range(0, rows, 4):
        a, b, c, d = x[i], x[min(i + 1, last)], x[min(i + 2, last)], x[min(i + 3, last)]
        for k in range(0, len(vectors), 2):
            u, v, to_u, to_v = vectors[k], vectors[k + 1], sums[k], sums[k + 1]
            au = av = bu = bv = cu = cv = du = dv = 0.0
            for j in range(num_features):
                p, q, r, s = a[j] - origin[j], b[j] - origin[j], c[j] - origin[j], d[j] - origin[j]
                au, bu, cu, du = au + p * u[j], bu + q * u[j], cu + r * u[j], du + s * u[j]
                av, bv, cv, dv = av + p * v[j], bv + q * v[j], cv + r * v[j], dv + s * v[j]
            if i + 1 > last:
                bu = bv = 0.0
            if i + 2 > last:
                cu = cv = 0.0
            if i + 3 > last:
                du = dv = 0.0
            for j in range(num_features):
                p, q, r, s = a[j] - origin[j], b[j] - origin[j], c[j] - origin[j], d[j] - origin[j]
                to_u[j] += p * au + q * bu + r * cu + s * du
                to_v[j] += p * av + q * bv + r * cv + s * dv
