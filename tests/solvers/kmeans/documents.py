"""Sparse rows that are too wide for a dense model, like the word counts of documents."""

import numpy as np
from scipy.sparse import csr_array

from flintml.compute.matrices import NARROW
from flintml.solvers.pca import NARROW_WIDTH

WIDTH = max(NARROW, NARROW_WIDTH) + 1


def documents(rows, num_features, topics=4, words=20, seed=0):
    """Half of a row's words are its topic's, and the rest are any."""
    rng = np.random.default_rng(seed)
    own = rng.integers(num_features, size=(topics, words))[np.arange(rows) % topics]
    columns = np.where(rng.random(own.shape) < 0.5, own, rng.integers(num_features, size=own.shape))
    places = np.arange(rows, dtype=np.int32).repeat(words), columns.ravel().astype(np.int32)
    return csr_array((rng.uniform(1, 2, own.size), places), (rows, num_features))
