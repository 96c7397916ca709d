"""cuML 26.10's UMAP by its signatures. It refuses what cuML would, or would have to convert.

Its embedding is the graph's leading eigenvectors, so it is good only if the graph is right.
"""

import importlib

import numpy as np
from scipy.sparse.csgraph import laplacian

cuda = importlib.import_module(__package__.replace("cuml", "cupy")).cuda
cuda.set_allocator(object())  # cuML's import makes CuPy use RMM's.


class UMAP:
    def __init__(
        self,
        *,
        n_neighbors=15,
        n_components=2,
        metric="euclidean",
        metric_kwds=None,
        n_epochs=None,
        learning_rate=1.0,
        min_dist=0.1,
        spread=1.0,
        set_op_mix_ratio=1.0,
        local_connectivity=1.0,
        repulsion_strength=1.0,
        negative_sample_rate=5,
        transform_queue_size=4.0,
        init="spectral",
        a=None,
        b=None,
        target_n_neighbors=-1,
        target_weight=0.5,
        target_metric="categorical",
        hash_input=False,
        random_state=None,
        force_serial_epochs=None,
        precomputed_knn=None,
        callback=None,
        build_algo="auto",
        build_kwds=None,
        device_ids=None,
        verbose=False,
        output_type=None,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X, y=None, *, knn_graph=None):
        self._check_params()
        assert cuda.get_current_stream() is None, "cuML's stream does not wait for another's copies"
        count = len(X)
        assert count >= 2 and X.ndim == 2 and X.dtype == np.float32
        assert y is None or (y.shape == (count,) and (y.astype(np.float32) == y).all())
        assert isinstance(knn_graph, tuple), "anything else is read as a matrix of distances"
        indices, distances = knn_graph
        assert indices.shape == distances.shape == (count, self.n_neighbors)
        assert (indices.dtype, distances.dtype) == (np.int64, np.float32)
        assert (indices[:, 0] == np.arange(count)).all(), "each row must be its own first"
        assert 0 <= indices.min() <= indices.max() < count
        assert np.isfinite(distances).all() and (np.diff(distances, prepend=0) >= 0).all()

        edges = np.zeros((count, count))
        np.put_along_axis(edges, indices, 1.0 if y is None else 1.0 * (y[indices] == y[:, None]), 1)
        vectors = np.linalg.eigh(laplacian(edges + edges.T + 1e-6))[1]
        places = np.resize(vectors.T[1:], (self.n_components, count)).T * np.sqrt(count) * 5
        self.embedding_ = places.astype(np.float32)
        return self

    def _check_params(self):
        counts = self.n_neighbors, self.n_components, self.negative_sample_rate
        assert all(type(value) is int and value >= 1 for value in counts)
        assert type(self.n_epochs or 0) is int
        assert self.random_state is None or 0 <= self.random_state < 2**32
        assert self.init in ("spectral", "random")
        assert self.build_algo in ("auto", "brute_force_knn", "nn_descent")
        assert (self.a is None) == (self.b is None), "cuML ignores one without the other"
        assert self.min_dist <= self.spread
        assert self.output_type == "numpy", "otherwise a global setting decides"
