"""The top eigenpairs of a matrix that is known only by its products: block Lanczos, restarted."""

from collections.abc import Callable

import numpy as np

from flintml.comm.liveness import long_running
from flintml.solvers.deflation import Eigenpairs

MAX_PASSES = 1000
# A residual may be this share of its eigenvalue. The value's error follows its square.
_TOLERANCE = 1e-8
_ROUNDING = 1e-15  # of the largest eigenvalue
_MIN_BASIS = 48


def top_eigenpairs(
    times: Callable[[np.ndarray], np.ndarray],
    size: int,
    k: int,
    report: Callable[[float], None],
    max_passes: int | None = None,
) -> Eigenpairs:
    """Find the top ``k`` eigenpairs of a size × size matrix, by restarted block Lanczos.

    ``times`` multiplies columns by a positive semi-definite matrix whose trace is about 1, or 0.
    After each pass, ``report`` is given the sum of the top ``k`` eigenvalues so far.
    """
    block = k + 1  # At least k, to find every copy of a repeated eigenvalue.
    capacity = max(_MIN_BASIS, 4 * block)
    if size <= 2 * capacity:
        return _from_whole_matrix(times, size, k)
    krylov = _KrylovBasis(size, k, block, capacity)
    for _ in range(max_passes or MAX_PASSES):
        converged, explained = krylov.extend(times(krylov.next))
        report(explained)
        if converged:
            break
    return Eigenpairs(*krylov.best(), converged)


def _from_whole_matrix(times: Callable[[np.ndarray], np.ndarray], size: int, k: int) -> Eigenpairs:
    firsts = range(0, size, step := max(k, 8))
    parts = [times(np.eye(size, min(step, size - first), -first)) for first in firsts]
    values, vectors = long_running(np.linalg.eigh)(np.hstack(parts))
    top = np.argsort(-values, kind="stable")[:k]
    return Eigenpairs(values[top], vectors[:, top])


class _KrylovBasis:
    """An orthonormal basis, one vector to a row, and the matrix as that basis sees it."""

    def __init__(self, size: int, k: int, block: int, capacity: int) -> None:
        self._k = k
        self._used = 0
        self._rng = np.random.default_rng(0)
        self._basis = np.empty((capacity, size))
        self._projected = np.zeros((capacity, capacity))
        self.next = np.ascontiguousarray(_orthonormal(self._rng.normal(size=(block, size)))[0].T)

    @long_running
    def extend(self, products: np.ndarray) -> tuple[bool, float]:
        """Take the products with ``next``. Give whether that was enough, and the values' sum."""
        k, block = self._k, products.shape[1]
        if self._used + block > len(self._basis):
            self._restart()
        new = slice(self._used, self._used + block)
        self._basis[new], self._used = self.next.T, new.stop
        basis = self._basis[: new.stop]
        overlaps = self._projected[new, : new.stop] = products.T @ basis.T
        values, vectors = np.linalg.eigh(self._projected[: new.stop, : new.stop], "L")
        self._values, self._vectors = values[::-1], vectors[:, ::-1]

        rest = products.T - overlaps @ basis
        directions, sizes = _orthonormal(rest)
        rounding = _ROUNDING * self._values[0]
        residuals = np.linalg.norm(sizes @ self._vectors[new, :k], axis=0)
        converged = (residuals <= np.maximum(_TOLERANCE * self._values[:k], 10 * rounding)).all()
        if np.abs(sizes.diagonal()).min() < 10 * rounding:
            # The products span too little. Noise of the size of rounding leads somewhere new.
            noise = self._rng.normal(scale=rounding / np.sqrt(rest.shape[1]), size=rest.shape)
            directions, _ = _orthonormal(rest + noise)
        directions, _ = _orthonormal(directions - (directions @ basis.T) @ basis)
        self.next = np.ascontiguousarray(directions.T)
        return bool(converged), float(self._values[:k].sum())

    @long_running
    def best(self) -> tuple[np.ndarray, np.ndarray]:
        return self._values[: self._k], self._basis[: self._used].T @ self._vectors[:, : self._k]

    def _restart(self) -> None:
        """Keep the better half of the approximate eigenvectors."""
        kept = len(self._basis) // 2
        mixture = np.ascontiguousarray(self._vectors[:, :kept].T)
        for first in range(0, self._basis.shape[1], 1 << 14):  # In place.
            part = self._basis[: self._used, first : first + (1 << 14)]
            part[:kept] = mixture @ part
        self._projected[:kept, :kept], self._used = np.diag(self._values[:kept]), kept


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import qr

    q, r = qr(rows.T, mode="economic", check_finite=False)
    return q.T, r
