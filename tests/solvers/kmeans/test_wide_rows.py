"""KMeans on rows too wide for a dense model."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from flintml.compute.matrices import stored_as
from flintml.solvers.base import Checkpoint
from tests.solvers.kmeans.documents import WIDTH, documents
from tests.solvers.kmeans.fitting import both_inits, cost, fit, lloyd
from tests.solvers.layouts import (
    LAYOUTS,
    MIXED,
    PLAIN,
    SPARSE,
    random_weights,
)
from tests.support.allocations import traced

SPARSE_RANKS = LAYOUTS["sparse-ranks"]
# For tests of the host's memory, and of sparse centers, which a GPU makes dense.
CPU_SPARSE, CPU_RANKS = (replace(layout, cuda=False) for layout in (SPARSE, SPARSE_RANKS))
both_measures = pytest.mark.parametrize("cosine", [False, True], ids=["euclidean", "cosine"])


def centers(*args, **options):
    return stored_as(fit(*args, **options).predictor.centers, dense=True)


def peak_bytes(work):
    work()  # Compiling is not counted.
    return traced(work)


@both_measures
@both_inits
def test_sparse_centers_are_the_dense_ones(cosine, init_mode):
    x, w = documents(120, WIDTH).toarray(), random_weights(120)
    options = {"cosine": cosine, "init_mode": init_mode}
    expected = centers(x, 6, w, PLAIN, **options)
    for layout in (SPARSE_RANKS, MIXED, *([LAYOUTS["cuda"]] if cosine else [])):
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
    assert_allclose(moved, lloyd(x, start), rtol=0, atol=1e-12)
    assert fit(x, 6, layout=SPARSE, max_iter=1).convergence.objective == pytest.approx(
        cost(x, start), rel=1e-12
    )


def test_fewer_distinct_sparse_rows_than_k():
    x = documents(3, WIDTH).toarray()
    found = centers(np.tile(x, (5, 1)), 6, layout=SPARSE_RANKS)
    assert len(found) == 3 and cost(x, found) < 1e-20


@both_measures
def test_kmeans_on_hashed_features_needs_less_than_its_dense_centers(cosine):
    k, x = 40, documents(1200, 1 << 20, topics=40)
    model, peak = peak_bytes(lambda: fit(x, k, layout=CPU_SPARSE, cosine=cosine))
    assert peak < k * x.shape[1]  # an eighth of them
    topics = (x @ model.predictor.centers.T).toarray().argmax(axis=1).reshape(-1, k)
    assert len(set(topics[0])) >= 0.8 * k and (topics == topics[0]).mean() > 0.9
