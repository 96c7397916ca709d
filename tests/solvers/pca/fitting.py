"""PCA without Spark, and a comparison with an SVD."""

import numpy as np
from numpy.testing import assert_allclose

from flintml.solvers.pca import PCASettings, fit_pca, load_pca
from tests.solvers.layouts import (
    PLAIN,
)


def fit(x, k, layout=PLAIN):
    settings = PCASettings(k)

    def work(blocks, comm, device):
        return fit_pca(load_pca(blocks, device, settings), comm, settings)

    return layout.run(work, x)[0]


def assert_matches_svd(model, x, k, atol=1e-9):
    _, singular, rows = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    signs = np.sign(np.sum(model.predictor.components[:, :k] * rows[:k].T, axis=0))
    assert_allclose(model.predictor.components[:, :k], rows[:k].T * signs, atol=atol)
    assert_allclose(model.predictor.explained_variance[:k], singular[:k] ** 2 / np.sum(singular**2))
