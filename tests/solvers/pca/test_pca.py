import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from flintml.compute.memory import Limit, Memory
from flintml.errors import InvalidDataError
from flintml.solvers.pca import MAX_WIDTH, PCASettings, fit_pca, load_pca
from tests.solvers.layouts import (
    MIXED,
    PLAIN,
    SPARSE,
    Layout,
    dense_and_sparse,
    every_layout,
    random_rows,
)
from tests.solvers.pca.fitting import assert_matches_svd, fit

LANCZOS_WIDTH = 1001  # From here on, a few components are found without the others.


@every_layout
@pytest.mark.parametrize("k", [1, 4, 10])
def test_matches_an_svd_with_the_same_signs_in_any_layout(layout, k):
    x = random_rows(120, 10)
    model = fit(x, k, layout)
    assert_matches_svd(model, x, k)
    assert_allclose(model.predictor.components, fit(x[::-1], k).predictor.components, atol=1e-9)


@pytest.mark.parametrize("layout", [PLAIN, MIXED], ids=["dense", "mixed-ranks"])
def test_both_eigen_routes_agree_with_an_svd(layout):
    x = random_rows(80, LANCZOS_WIDTH, density=0.1)
    few, many = fit(x, 5, layout), fit(x, 60, layout)
    assert_matches_svd(few, x, 5)
    assert_matches_svd(many, x, 60)
    assert_allclose(few.predictor.components, many.predictor.components[:, :5], atol=1e-9)


@pytest.mark.parametrize("num_features", [12, LANCZOS_WIDTH])
def test_more_components_than_the_rows_span(num_features):
    x = random_rows(4, num_features)
    model = fit(x, 10)
    assert_matches_svd(model, x, 3)
    assert_allclose(
        model.predictor.components.T @ model.predictor.components, np.eye(10), atol=1e-9
    )
    assert np.all(
        (model.predictor.explained_variance[3:] >= 0)
        & (model.predictor.explained_variance[3:] < 1e-12)
    )


@pytest.mark.parametrize("layout", [Layout(cuts=(0.3,), dtype=np.float32, threads=2), MIXED])
@pytest.mark.parametrize("k", [2, 3])
def test_a_few_components_of_wide_rows_in_any_storage(layout, k):
    x = _few_factors()
    model = fit(x, k, layout)
    assert_matches_svd(model, x, k, atol=1e-7)
    assert bool(model.convergence.iterations) == (layout is not MIXED and not layout.cuda)


def test_components_that_passes_find_slowly_come_from_the_covariance():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(1100, 300)))[0].T * np.linspace(1, 0.99, 300)[:, None] ** 9
    x = np.r_[axes, -axes]
    model = fit(x, 4, Layout(cuts=(0.5,)))
    assert_matches_svd(model, x, 4)
    assert model.convergence.converged and not model.convergence.iterations


def test_wide_rows_are_summed_rather_than_spilled():
    x, settings = _few_factors(), PCASettings(2)

    def work(blocks, comm, device):
        device.memory = Memory(Limit(400_000))  # Only the first rank's rows fit.
        return fit_pca(load_pca(blocks, device, settings), comm, settings), device.memory.spilled

    models, spilled = zip(*Layout(cuts=(0.2,)).run(work, x), strict=True)
    assert_matches_svd(models[0], x, 2)
    assert not any(spilled)


def _few_factors():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(103, 5)) @ rng.normal(size=(5, 1100)) + rng.normal(size=(103, 1100))
    return (x + np.arange(1100) % 2 * 1e4).astype(np.float32).astype(float)


def test_one_huge_column_does_not_blur_the_other_components():
    x = _few_factors()
    x[:, 8] *= 1e9  # such as a timestamp beside an embedding
    assert_matches_svd(fit(x, 3), x, 3, atol=1e-6)


def test_repeated_eigenvalues_are_all_found():
    counts = np.r_[np.full(8, 5), np.arange(LANCZOS_WIDTH - 8) % 3 + 1]
    x = np.eye(LANCZOS_WIDTH).repeat(counts, axis=0)  # one-hot rows, with tied categories
    values = np.linalg.eigvalsh(np.cov(x.T))[::-1]
    assert_allclose(fit(x, 8, SPARSE).predictor.explained_variance, values[:8] / values.sum())


@pytest.mark.parametrize("num_features", [12, LANCZOS_WIDTH])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_any_scale(num_features, scale):
    x = random_rows(80, num_features) * scale
    assert_matches_svd(fit(x, 5), x, 5)


@dense_and_sparse
def test_huge_means(layout):
    x = random_rows(120, 10) + 1e9
    assert_matches_svd(fit(x, 4, layout), x - 1e9, 4)


@pytest.mark.parametrize("num_features", [3, LANCZOS_WIDTH, MAX_WIDTH + 1])
def test_constant_rows_explain_nan(num_features):
    model = fit(np.full((10, num_features), 0.1), 2, MIXED)
    assert np.isnan(model.predictor.explained_variance).all()
    assert_allclose(model.predictor.components.T @ model.predictor.components, np.eye(2))


@pytest.mark.parametrize(
    ("shape", "k", "message"),
    [((5, 3), 4, "Lower k"), ((1, 3), 1, "at least 2 rows"), ((1, MAX_WIDTH + 1), 1, "2 rows")],
)
def test_refusals(shape, k, message):
    with pytest.raises(InvalidDataError, match=message):
        fit(csr_array(np.ones(shape)), k, SPARSE)
