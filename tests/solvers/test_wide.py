"""KMeans and PCA on rows too wide for a dense model or a covariance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.compute.matrices import stored_as
from flintml.solvers import lanczos
from flintml.solvers.base import Checkpoint
from tests.solvers import test_kmeans, test_pca
from tests.solvers.kmeans.documents import WIDTH, documents
from tests.solvers.layouts import (
    LAYOUTS,
    MIXED,
    PLAIN,
    SPARSE,
    every_layout,
    random_rows,
    random_weights,
    widen,
)
from tests.support.allocations import traced

SPARSE_RANKS = LAYOUTS["sparse-ranks"]
# For tests of the host's memory, and of sparse centers, which a GPU makes dense.
CPU_SPARSE, CPU_RANKS = (replace(layout, cuda=False) for layout in (SPARSE, SPARSE_RANKS))
both_measures = pytest.mark.parametrize("cosine", [False, True], ids=["euclidean", "cosine"])


def centers(*args, **options):
    return stored_as(test_kmeans.fit(*args, **options).predictor.centers, dense=True)


def peak_bytes(work):
    work()  # Compiling is not counted.
    return traced(work)


@both_measures
@test_kmeans.both_inits
def test_sparse_centers_are_the_dense_ones(cosine, init_mode):
    x, w = documents(120, WIDTH).toarray(), random_weights(120)
    options = {"cosine": cosine, "init_mode": init_mode}
    expected = centers(x, 6, w, PLAIN, **options)
    for layout in (SPARSE_RANKS, MIXED, *[LAYOUTS["cuda"]] * cosine):
        assert_allclose(centers(x[::-1], 6, w[::-1], layout, **options), expected, atol=1e-12)


def test_sparse_centers_resume_as_dense_ones_and_back():
    x, reports = documents(200, WIDTH, topics=40).toarray(), []
    for before, after in ((CPU_SPARSE, PLAIN), (PLAIN, SPARSE_RANKS), (CPU_SPARSE, SPARSE_RANKS)):
        reports.clear()
        options = {"init_mode": "random", "cosine": True, "tol": 0}
        expected = centers(x, 5, None, before, lambda *report: reports.append(report), **options)
        start = Checkpoint(*reports[0])
        assert start.state.ndim == (1 if before is CPU_SPARSE else 2)
        resumed = centers(x, 5, None, after, start=start, **options | {"seed": 1})
        assert_allclose(resumed, expected, atol=1e-12)


def test_sparse_centers_with_a_column_far_from_zero():
    x = documents(120, WIDTH).toarray()
    x[:, 0] = 2.0**30
    start, moved = (centers(x, 6, layout=SPARSE, max_iter=steps) for steps in (0, 1))
    assert_allclose(moved, test_kmeans.lloyd(x, start), rtol=0, atol=1e-12)
    assert test_kmeans.fit(x, 6, layout=SPARSE, max_iter=1).convergence.objective == pytest.approx(
        test_kmeans.cost(x, start), rel=1e-12
    )


def test_fewer_distinct_sparse_rows_than_k():
    x = documents(3, WIDTH).toarray()
    found = centers(np.tile(x, (5, 1)), 6, layout=SPARSE_RANKS)
    assert len(found) == 3 and test_kmeans.cost(x, found) < 1e-20


@both_measures
def test_kmeans_on_hashed_features_needs_less_than_its_dense_centers(cosine):
    k, x = 40, documents(1200, 1 << 20, topics=40)
    model, peak = peak_bytes(lambda: test_kmeans.fit(x, k, layout=CPU_SPARSE, cosine=cosine))
    assert peak < k * x.shape[1]  # an eighth of them
    topics = (x @ model.predictor.centers.T).toarray().argmax(axis=1).reshape(-1, k)
    assert len(set(topics[0])) >= 0.8 * k and (topics == topics[0]).mean() > 0.9


@every_layout
def test_pca_by_passes_matches_an_svd(layout):
    x = widen(random_rows(40, 130, density=0.3), WIDTH)
    model = test_pca.fit(x, 3, layout)
    assert model.convergence.converged and model.convergence.iterations > 1
    test_pca.assert_matches_svd(model, x, 3, atol=1e-7)


def test_pca_on_70000_sparse_columns():
    x = documents(200, 70_000, topics=200, words=100)  # No component stands out.
    model, peak = peak_bytes(lambda: test_pca.fit(x, 3, CPU_RANKS))
    assert peak < 50e6
    centering = np.eye(200) - 1 / 200
    values = np.linalg.eigvalsh(centering @ (x @ x.T).toarray() @ centering)[::-1]
    assert_allclose(model.predictor.explained_variance, values[:3] / values.sum(), rtol=1e-10)


@pytest.mark.parametrize("layout", [PLAIN, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-100, 0), (1e100, 0), (1, 1e9)])
def test_pca_by_passes_at_any_scale_and_offset(layout, scale, offset):
    x = random_rows(30, 130)
    model = test_pca.fit(widen(x * scale + offset, WIDTH), 2, layout)
    test_pca.assert_matches_svd(model, widen(x + offset - offset, WIDTH), 2, atol=1e-7)


@pytest.mark.parametrize("columns", [4, 200])
def test_pca_by_passes_with_more_components_than_the_rows_span(columns):
    x = widen(random_rows(4, columns, density=1), WIDTH)
    model = test_pca.fit(x, 10, MIXED)
    test_pca.assert_matches_svd(model, x, 3)
    assert_allclose(
        model.predictor.components.T @ model.predictor.components, np.eye(10), atol=1e-9
    )
    assert (model.predictor.explained_variance[3:] < 1e-12).all()


def test_pca_by_passes_finds_repeated_eigenvalues():
    x = np.eye(200).repeat(np.r_[np.full(8, 5), np.arange(192) % 3 + 1], axis=0)
    values = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    model = test_pca.fit(widen(x, WIDTH), 8, SPARSE)
    assert_allclose(model.predictor.explained_variance, values[:8] / values.sum())


def test_pca_by_passes_says_when_it_stopped_short(monkeypatch):
    monkeypatch.setattr(lanczos, "MAX_PASSES", 2)
    convergence = test_pca.fit(documents(200, WIDTH), 3, SPARSE_RANKS).convergence
    assert (convergence.iterations, convergence.converged) == (2, False)
