"""KMeans without Spark, and a plain version of its cost and its step."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from flintml.solvers.base import no_progress
from flintml.solvers.kmeans import KMeansSettings, fit_kmeans, load_kmeans
from tests.solvers.layouts import (
    PLAIN,
)

both_inits = pytest.mark.parametrize("init_mode", ["k-means||", "random"])


def fit_on_all_ranks(x, k, w=None, layout=PLAIN, progress=no_progress, start=None, **options):
    settings = KMeansSettings(k, **options)

    def work(blocks, comm, device):
        return fit_kmeans(load_kmeans(blocks, device, settings), comm, settings, progress, start)

    return layout.run(work, x, None, w)


def fit(*args, **options):
    return fit_on_all_ranks(*args, **options)[0]


def cost(x, centers, w=1.0):
    return np.sum(w * cdist(x, centers, "sqeuclidean").min(axis=1))


def lloyd(x, centers, w=None):
    labels, w = cdist(x, centers).argmin(axis=1), np.ones(len(x)) if w is None else w
    moved = centers.copy()
    for label in set(labels):
        moved[label] = np.average(x[labels == label], axis=0, weights=w[labels == label])
    return moved
