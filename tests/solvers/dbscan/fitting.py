"""Rows to cluster, DBSCAN without Spark, and a comparison with scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN

from flintml.solvers.dbscan import DbscanSettings, cluster
from tests.solvers.layouts import PLAIN, Layout, widen

THREE = Layout(cuts=(0.1, 0.35))
SPARSE_RANKS = Layout(cuts=(0.1, 0.35), storage=("sparse",))
# The same rows reach the tree, dense tiles or sparse tiles: by algorithm, and by empty columns.
ROUTES = {"tree": ("rbc", 0), "dense": ("brute", 0), "sparse": ("auto", 200)}
every_route = pytest.mark.parametrize("route", ROUTES)


def fit(x, eps, min_samples, layout=PLAIN, route="tree", megabytes=1, metric="euclidean"):
    """One megabyte makes tiles of some 70 rows, so that small inputs have many."""
    algorithm, num_features = ROUTES[route]
    if num_features:
        x = widen(x, num_features)
        layout = Layout(**vars(layout) | {"storage": ("sparse",)})
    settings = DbscanSettings(eps, min_samples, metric, algorithm, megabytes)
    work = lambda blocks, comm, device: cluster(list(blocks), comm, device, settings)  # noqa: E731
    return np.concatenate(layout.run(work, x))


def blobs(rows=1200, num_features=2, seed=0):
    """Clusters of unlike spreads, some of which touch, in noise. float32 holds the values."""
    rng = np.random.default_rng(seed)
    centers, spreads = rng.uniform(-10, 10, (12, num_features)), rng.uniform(0.3, 1, (12, 1))
    which = rng.integers(12, size=rows)
    x = centers[which] + spreads[which] * rng.normal(size=(rows, num_features))
    x[::6] = rng.uniform(-12, 12, x[::6].shape)
    return x.astype(np.float32).astype(float)


def assert_as_scikit_learn(labels, x, eps, min_samples, metric="euclidean"):
    """The same core clusters and noise. A border row goes with a nearest core row."""
    tree = {"algorithm": "kd_tree"} if metric == "euclidean" else {}  # The other one cancels.
    reference = DBSCAN(eps, min_samples=min_samples, metric=metric, **tree).fit(x)
    expected, cores = reference.labels_, reference.core_sample_indices_
    np.testing.assert_array_equal(labels == -1, expected == -1)
    count = expected.max() + 1
    assert set(labels[cores]) == set(range(count))
    assert len(set(zip(labels[cores], expected[cores], strict=True))) == count
    for row in np.setdiff1d(np.flatnonzero(expected >= 0), cores):
        distances = cdist(x[[row]], x[cores], metric)[0]
        assert labels[row] in labels[cores][distances <= distances.min() * (1 + 1e-12)]
    return count
