"""The top eigenpairs of a covariance whose columns differ in scale by any factor.

An eigensolver rounds by the largest eigenvalue, so beside a timestamp all other components are
noise. So the large ones are found first and taken out, and the solver runs again on what is left.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flintml.comm.liveness import long_running

# An eigenvalue below this share of the largest is left to a later stage.
_LEAST_SHARE = 1e-7
# Below this share of a column's variance, the rounding of that column's sums blurs a component.
_RESOLUTION = 1e-12


@dataclass(frozen=True)
class Eigenpairs:
    """The top k eigenvalues of a matrix, and their vectors (size × k)."""

    values: np.ndarray  # falling
    vectors: np.ndarray  # one to a column
    converged: bool = True


class Complement:
    """An orthonormal basis of all that is orthogonal to the vectors that were removed.

    It is a product of block reflectors, each of which drops the coordinates in which its vectors
    are largest. Unlike a projection, that leaves no rounding of a large column in the others.
    """

    def __init__(self, variances: np.ndarray) -> None:
        self.variances = variances  # of the columns whose coordinates are left
        self._reflectors: list[tuple[np.ndarray, ...]] = []

    @long_running
    def remove(self, vectors: np.ndarray) -> None:
        """Take orthonormal columns, given in this basis, out of it."""
        from scipy.linalg import qr

        order = qr(vectors.T, mode="r", pivoting=True)[1]
        pivots, others = order[: vectors.shape[1]], np.sort(order[vectors.shape[1] :])
        left, cosines, right = np.linalg.svd(vectors[pivots])
        self._reflectors.append((pivots, others, left, cosines, vectors[others] @ right.T))
        self.variances = self.variances[others]

    @long_running
    def expand(self, vectors: np.ndarray) -> np.ndarray:
        """Map vectors from this basis to the original columns."""
        for pivots, others, left, cosines, tail in reversed(self._reflectors):
            overlaps = tail.T @ vectors
            whole = np.empty((len(pivots) + len(others), vectors.shape[1]))
            whole[pivots] = -left @ overlaps
            whole[others] = vectors - tail @ (overlaps / (1 + cosines[:, None]))
            vectors = whole
        return vectors

    @long_running
    def restrict(self, vectors: np.ndarray) -> np.ndarray:
        """The transpose of ``expand``."""
        for pivots, others, left, cosines, tail in self._reflectors:
            overlaps = tail.T @ vectors[others] / (1 + cosines[:, None])
            vectors = vectors[others] - tail @ (left.T @ vectors[pivots] + overlaps)
        return vectors


def solve_in_stages(
    times: Callable[[np.ndarray], np.ndarray],
    solve: Callable[[Complement, int], Eigenpairs],
    variances: np.ndarray,
    k: int,
    rank: int,
) -> Eigenpairs:
    """Find the top ``k`` eigenpairs of a covariance by deflation, the largest scale first.

    ``times`` multiplies by the covariance, and ``solve`` gives its top pairs within a basis. It has
    not converged if rounding hides one of the first ``rank`` pairs.
    """
    basis = Complement(variances)
    values = np.empty(0)
    vectors = []
    while True:
        found = solve(basis, k - len(values))
        sharp = np.count_nonzero(found.values >= _LEAST_SHARE * found.values[0])
        resolved = np.count_nonzero(found.values > _RESOLUTION * basis.variances.max())
        if not found.converged or not 0 < sharp <= resolved or len(values) + sharp == k:
            converged = found.converged and len(values) + resolved >= min(k, rank)
            vectors.append(basis.expand(found.vectors))
            return Eigenpairs(np.r_[values, found.values], np.hstack(vectors), bool(converged))
        # After a product, each entry is as precise as its column is small.
        large = basis.restrict(times(basis.expand(found.vectors[:, :sharp])))
        large = _orthonormal(large / found.values[:sharp])
        values = np.r_[values, found.values[:sharp]]
        vectors.append(basis.expand(large))
        basis.remove(large)


@long_running
def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Make nearly orthonormal columns exactly so, and keep small entries' precision.

    That holds because it mixes only columns.
    """
    return vectors @ np.linalg.inv(np.linalg.cholesky(vectors.T @ vectors)).T
