"""The spectral start of a connected graph, several times sooner than umap-learn finds it.

That seeks the Laplacian's eigenvalues near 0, where ARPACK's relative tolerance is very strict. The
normalised adjacency matrix has the same eigenvectors, with eigenvalues near 1.
"""

import numpy as np
from scipy.sparse import csgraph, csr_array, csr_matrix, linalg
from threadpoolctl import threadpool_limits

from flintml.compute.block import Matrix

_TOLERANCE = 1e-5
_NOISE = 1e-5  # of the range, to part rows that coincide


def count_parts(edges: Matrix) -> int:
    """Count a graph's connected components."""
    # SciPy 1.11 miscounts with int64 indices, and this constructor narrows them.
    narrow = csr_matrix((edges.data, edges.indices, edges.indptr), edges.shape)
    return csgraph.connected_components(narrow)[0]


def spectral_start(memberships: Matrix, components: int, epochs: int) -> np.ndarray | None:
    """Return a graph's spectral embedding (rows × components), for UMAP to start from.

    None if the graph has separate parts, or the solver fails.
    """
    edges = csr_array(memberships, dtype=np.float64, copy=True)
    edges.data[edges.data < edges.data.max(initial=0) / epochs] = 0  # No epoch would draw these.
    edges.eliminate_zeros()
    count, rng = edges.shape[0], np.random.default_rng(0)
    if components > count // 4 or count_parts(edges) > 1:
        return None
    scales = 1 / np.sqrt(edges.sum(axis=1))
    edges.data *= scales.repeat(np.diff(edges.indptr)) * scales[edges.indices]
    options = {"v0": rng.random(count), "ncv": min(count, 2 * components + 40), "maxiter": 1000}
    try:
        with threadpool_limits(1, "blas"):  # So that the bits do not follow the core count.
            values, vectors = linalg.eigsh(
                edges, components + 1, which="LA", tol=_TOLERANCE, **options
            )
    except linalg.ArpackError:
        return None
    start = vectors[:, values.argsort()[-2::-1]]  # The first says only how many edges a row has.
    return (start / np.abs(start).max() + _NOISE * rng.normal(size=start.shape)).astype(np.float32)
