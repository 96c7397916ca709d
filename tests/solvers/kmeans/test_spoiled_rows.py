"""KMeans of spoiled rows in distant groups finds the groups, and their means."""

import numpy as np
import pytest

from tests.solvers.kmeans.fitting import fit
from tests.solvers.layouts import MIXED, PLAIN, SPARSE
from tests.solvers.spoiling import KEEPING_DISTANCES, OVERWRITING, SPOILERS, spoil

ROWS = 240


def fit_spoiled(name, seed):
    """Gives each row's group, and its cluster. Overwritten rows form groups of their own."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(3, size=ROWS)
    x = np.linalg.qr(rng.normal(size=(5, 5)))[0][groups] + 1e-3 * rng.normal(size=(ROWS, 5))
    spoiled = spoil(x, SPOILERS[name], seed)
    groups[spoiled.rows] += 3
    layout, k = [PLAIN, SPARSE, MIXED][seed % 3], len(set(groups))
    model = fit(spoiled.x, k, layout=layout, seed=seed, init_steps=5, tol=0.0, max_iter=100)
    distances = np.square(spoiled.x[:, None] - model.predictor.centers).sum(axis=2)
    return model, spoiled.x, groups, distances.argmin(axis=1)


@pytest.mark.parametrize("name", KEEPING_DISTANCES | OVERWRITING)
def test_the_clusters_are_the_groups(name, seeds):
    for seed in seeds(3):
        model, _, groups, clusters = fit_spoiled(name, seed)
        assert model.convergence.converged, seed
        assert len(set(zip(groups, clusters, strict=True))) == len(set(clusters)), seed
        assert len(set(clusters)) == len(set(groups)), seed


@pytest.mark.parametrize("name", SPOILERS)
def test_each_center_is_the_mean_of_its_nearest_rows(name, seeds):
    for seed in seeds(3):
        model, x, _, clusters = fit_spoiled(name, seed)
        assert model.convergence.converged, seed
        for cluster, center in enumerate(model.predictor.centers):
            rows = x[clusters == cluster]
            allowed = 1e-9 * rows.std(axis=0) + 1e-14 * np.abs(center)
            assert np.all(np.abs((rows - center).mean(axis=0)) <= allowed), seed
