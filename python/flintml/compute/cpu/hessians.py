"""The Hessians of linear models: weighted Gram matrices of the rows and a column of ones."""

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, F64_3D, I64_1D, Out
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.products import DENSE_GRAM_SHARE, Csr, add_gram, csr_arrays, doubles
from flintml.compute.cpu.sampling import GOLDEN

_LANES = 8  # A dense kernel's loops run to a multiple of this, which leaves them no scalar end.


class MarginHessian:
    """The running Hessian of a loss that has one output."""

    def __init__(self, num_features: int) -> None:
        self._gram = np.zeros((1, num_features + 1, num_features + 1))

    def add(self, x: Matrix, curvature: np.ndarray, weights: np.ndarray) -> None:
        weights = weights * curvature[:, 0]
        curved = np.flatnonzero(weights)
        if _stays_sparse(x):
            ends = np.array([0, len(curved)])
            _add_sparse(self._gram, csr_arrays(x), ends, curved, weights[curved])
        elif len(curved):
            if 2 * len(curved) < len(weights):  # The loss is straight at most rows.
                x, weights = x[curved], weights[curved]
            add_gram(self._gram[0], _scaled_with_ones(_dense(x), weights), None)

    def triangles(self) -> np.ndarray:
        return np.tril(self._gram)


class SoftmaxHessian:
    """The running Hessian of the softmax loss.

    A row adds a term for each pair of classes, weighted by the product of their probabilities.
    Most are tiny. So one that is ``sampled`` keeps about one term per row, each with a chance in
    proportion to its weight, and as many for a class of little curvature as for any other.
    """

    def __init__(self, num_features: int, outputs: int, sampled: bool) -> None:
        self._size, self._outputs, self._sampled = num_features + 1, outputs, sampled
        pairs, width = outputs * (outputs - 1) // 2, self._size + -self._size % _LANES
        self._grams = np.zeros((pairs, self._size, width))
        self._credits = np.arange(pairs) * GOLDEN % 1  # toward each pair's next term
        self._ends = np.zeros(pairs + 1, np.int64)

    def add(self, x: Matrix, probabilities: np.ndarray, weights: np.ndarray) -> None:
        """Add rows. They must be few enough for a temporary with a value for each term."""
        by_class, floors = np.ascontiguousarray(probabilities.T), np.zeros(self._outputs)
        if self._sampled:
            floors = (by_class * (1 - by_class)) @ weights * (self._outputs / 2 / len(weights))
        most = len(self._grams) * len(weights)
        terms = self._ends, np.empty(most, np.int64), np.empty(most)
        _choose_terms(by_class, doubles(weights), floors, self._credits, *terms)
        if _stays_sparse(x):
            _add_sparse(self._grams, csr_arrays(x), *terms)
        else:
            _add_dense(self._grams, doubles(_dense(x)), *terms)

    def triangles(self) -> np.ndarray:
        first, second = np.tril_indices(self._outputs)
        result = np.empty((len(first), self._size, self._size))
        result[first != second] = -np.tril(self._grams[..., : self._size])
        # p·(1 - p) is the sum of p's products with the others. As p - p² it would be rounded away.
        for output, own in enumerate(np.flatnonzero(first == second)):
            result[own] = -result[(first == output) != (second == output)].sum(axis=0)
        return result


def _stays_sparse(x: Matrix) -> bool:
    return not is_dense(x) and x.nnz <= DENSE_GRAM_SHARE * x.shape[0] * x.shape[1]


def _dense(x: Matrix) -> np.ndarray:
    return x if is_dense(x) else x.toarray()


def _scaled_with_ones(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Append ones and scale by the weights' roots, so that its Gram matrix is the weighted one."""
    scaled, roots = np.empty((len(x), x.shape[1] + 1)), np.sqrt(weights)
    np.multiply(x, roots[:, None], out=scaled[:, :-1])
    scaled[:, -1] = roots
    return scaled


# A term is a row and its factor. Those of Gram matrix g lie from ends[g] to ends[g + 1].


@kernel
def _choose_terms(
    probabilities: F64_2D,
    weights: F64_1D,
    floors: F64_1D,
    credits: Out[F64_1D],
    ends: Out[I64_1D],
    rows: Out[I64_1D],
    factors: Out[F64_1D],
) -> None:
    """Systematic sampling: terms under a pair's floor add up, until one can stand for them."""
    pair, count = 0, 0
    for first in range(len(floors)):
        for second in range(first):
            p, q = probabilities[first], probabilities[second]
            floor = min(floors[first], floors[second])
            credit = credits[pair] * floor
            for row in range(len(weights)):
                factor = weights[row] * p[row] * q[row]
                if factor > floor:
                    rows[count], factors[count] = row, factor
                    count += 1
                else:
                    credit += factor
                    if credit > floor:
                        rows[count], factors[count] = row, floor
                        credit -= floor
                        count += 1
            if floor > 0:
                credits[pair] = credit / floor
            pair += 1
            ends[pair] = count


@kernel
def _add_dense(grams: Out[F64_3D], x: F64_2D, ends: I64_1D, rows: I64_1D, factors: F64_1D) -> None:
    """Four terms at a time."""
    num_features, batch = x.shape[1], np.zeros((4, grams.shape[2]))
    a, b, c, d = batch[0], batch[1], batch[2], batch[3]
    for number in range(len(grams)):
        end = ends[number + 1]
        for first in range(ends[number], end, 4):
            for k in range(4):
                root = np.sqrt(factors[first + k]) if first + k < end else 0.0
                row, copy = x[rows[min(first + k, end - 1)]], batch[k]
                for j in range(num_features):
                    copy[j] = root * row[j]
                copy[num_features] = root
            for i in range(num_features + 1):
                sums, p, q, r, s = grams[number, i], a[i], b[i], c[i], d[i]
                for j in range(i + _LANES - i % _LANES):
                    sums[j] += p * a[j] + q * b[j] + r * c[j] + s * d[j]


@kernel
def _add_sparse(grams: Out[F64_3D], x: Csr, ends: I64_1D, rows: I64_1D, factors: F64_1D) -> None:
    starts, columns, values = x
    last, one = grams.shape[1] - 1, np.uintp(1)
    for number in range(len(grams)):
        with_ones = grams[number, last]
        for term in range(ends[number], ends[number + 1]):
            start, factor = np.uintp(starts[rows[term]]), factors[term]
            for entry in range(start, np.uintp(starts[rows[term] + 1])):
                column, scaled = np.uint32(columns[entry]), factor * values[entry]
                sums = grams[number, column]
                for earlier in range(start, entry + one):
                    sums[np.uint32(columns[earlier])] += scaled * values[earlier]
                with_ones[column] += scaled
            with_ones[last] += factor
