"""PCA on rows too wide for a covariance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.solvers import lanczos
from tests.solvers.kmeans.documents import WIDTH, documents
from tests.solvers.layouts import (
    LAYOUTS,
    MIXED,
    PLAIN,
    SPARSE,
    every_layout,
    random_rows,
    widen,
)
from tests.solvers.pca.fitting import assert_matches_svd, fit
from tests.support.allocations import traced

SPARSE_RANKS = LAYOUTS["sparse-ranks"]
CPU_RANKS = replace(SPARSE_RANKS, cuda=False)  # for a test of the host's memory


def peak_bytes(work):
    work()  # Compiling is not counted.
    return traced(work)


@every_layout
def test_pca_by_passes_matches_an_svd(layout):
    x = widen(random_rows(40, 130, density=0.3), WIDTH)
    model = fit(x, 3, layout)
    assert model.convergence.converged and model.convergence.iterations > 1
    assert_matches_svd(model, x, 3, atol=1e-7)


def test_pca_on_70000_sparse_columns():
    x = documents(200, 70_000, topics=200, words=100)  # No component stands out.
    model, peak = peak_bytes(lambda: fit(x, 3, CPU_RANKS))
    assert peak < 50e6
    centering = np.eye(200) - 1 / 200
    values = np.linalg.eigvalsh(centering @ (x @ x.T).toarray() @ centering)[::-1]
    assert_allclose(model.predictor.explained_variance, values[:3] / values.sum(), rtol=1e-10)


@pytest.mark.parametrize("layout", [PLAIN, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_pca_by_passes_at_any_scale_and_offset(layout, scale, offset):
    x = random_rows(30, 130)
    model = fit(widen(x * scale + offset, WIDTH), 2, layout)
    assert_matches_svd(model, widen(x + offset - offset, WIDTH), 2, atol=1e-7)


@pytest.mark.parametrize("columns", [4, 200])
def test_pca_by_passes_with_more_components_than_the_rows_span(columns):
    x = widen(random_rows(4, columns, density=1), WIDTH)
    model = fit(x, 10, MIXED)
    assert_matches_svd(model, x, 3)
    assert_allclose(
        model.predictor.components.T @ model.predictor.components, np.eye(10), atol=1e-9
    )
    assert (model.predictor.explained_variance[3:] < 1e-12).all()


def test_pca_by_passes_finds_repeated_eigenvalues():
    x = np.eye(200).repeat(np.r_[np.full(8, 5), np.arange(192) % 3 + 1], axis=0)
    values = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    model = fit(widen(x, WIDTH), 8, SPARSE)
    assert_allclose(model.predictor.explained_variance, values[:8] / values.sum())


def test_pca_by_passes_says_when_it_stopped_short(monkeypatch):
    monkeypatch.setattr(lanczos, "MAX_PASSES", 2)
    convergence = fit(documents(200, WIDTH), 3, SPARSE_RANKS).convergence
    assert (convergence.iterations, convergence.converged) == (2, False)
