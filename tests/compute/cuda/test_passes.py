"""Every pass gives the CPU's result, at the shapes where its kernels change their ways."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from flintml.compute.block import Block
from flintml.compute.losses import BinomialLoss, MultinomialLoss, SquaredLoss
from flintml.compute.matrices import stored_as
from tests.compute.cuda.devices import REAL_GPU, open_gpu
from tests.compute.cuda.rows import (
    CPU,
    assert_close,
    assert_same_derivatives,
    assert_same_passes,
    assert_same_residual_sums,
    assert_same_samples,
    assert_same_sums,
    make_blocks,
)
from tests.compute.strategies import both_storages, counts, quick, rngs, widths

FORMS = {
    "dense": {},
    "sparse": {"store": "sparse"},
    "dense float32": {"dtype": "f4", "weighted": False},
    "sparse float32": {"store": "sparse", "dtype": "f4", "weighted": False},
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def rows_for(num_features):
    """A real GPU gets enough to fill it, so that a race between threads would show."""
    return (4_000_000 if REAL_GPU else 12_000) // (num_features + 16) | 1


def both(cuda, num_features, rows=None, **form):
    blocks = make_blocks(rows or rows_for(num_features), num_features, **form)
    return cuda.hold(blocks), CPU.hold(blocks)


@every_form
@pytest.mark.parametrize("covariance", [False, True])
@pytest.mark.parametrize("num_features", [1, 32, 64, 65, 200])
def test_column_sums(cuda, form, covariance, num_features):
    blocks = make_blocks(rows_for(num_features), num_features, **form)
    assert_same_sums(cuda.sum_columns(blocks, covariance), CPU.sum_columns(blocks, covariance))


@pytest.mark.parametrize("loss", [BinomialLoss(), SquaredLoss(0.3, 2)], ids=["binomial", "squared"])
@pytest.mark.parametrize("num_features", [1, 32, 33, 100, 256, 257, 1000, 2048, 4096, 4097])
def test_dense_gradient_at_each_size_of_team(cuda, loss, num_features):
    assert_same_derivatives(*both(cuda, num_features, rows_for(num_features) + 20), loss)


@every_form
@pytest.mark.parametrize("which", ["gradient", "hessian"])
@pytest.mark.parametrize("classes", [1, 2, 5])
def test_derivatives(cuda, form, which, classes):
    loss = MultinomialLoss(classes) if classes > 1 else BinomialLoss()
    shards = both(cuda, 33, rows_for(200), classes=max(2, classes), **form)
    assert_same_derivatives(*shards, loss, which)


@every_form
def test_a_sampled_hessian_stands_for_all_rows_even_if_they_are_periodic(cuda, form):
    x = np.eye(4, dtype=form.get("dtype"))[np.arange(2001) % 4]
    weights = 1 + x[:, 0].astype(float) if form.get("weighted", True) else None
    block = Block(stored_as(x, dense="store" not in form), np.ones(len(x)), weights)
    passes = cuda.hold([block]).linear_passes(BinomialLoss(), np.zeros(4))
    exact, sampled = (passes.hessian(np.ones((1, 4)), np.ones(1), n).get() for n in (1, 4))
    assert np.allclose(sampled, exact, rtol=0.15) and not np.allclose(sampled, exact)


def test_a_sure_rows_tiny_derivatives_keep_their_precision(cuda):
    block, loss = Block(np.array([[1e12]]), np.zeros(1)), MultinomialLoss(2)
    model, p = (np.array([[50e-12], [0.0]]), np.zeros(2)), np.exp(-50)
    for device, read in ((cuda, lambda sums: sums.get()), (CPU, np.asarray)):
        passes = device.hold([block]).linear_passes(loss, np.zeros(1))
        assert np.allclose(read(passes.gradient(*model))[1:3] / (1e12 * p), [-1, 1])
        assert np.allclose(read(passes.hessian(*model))[:, 0, 0] / (1e24 * p), [1, -1, 1])


@every_form
def test_huge_margins_give_finite_losses(cuda, form):
    shards, model = both(cuda, 33, 50, **form), (np.ones((2, 33)) * [[1], [-1]], np.zeros(2))
    for loss in (BinomialLoss(), MultinomialLoss(2)):
        own = [part[: loss.outputs] for part in model]
        assert_close(*(s.linear_passes(loss, np.zeros(33)).gradient(*own) for s in shards))


@every_form
@pytest.mark.parametrize(("num_features", "k"), [(1, 3), (2, 100), (9, 1), (40, 33), (300, 7)])
def test_lloyds_pass(cuda, form, num_features, k):
    assert_same_residual_sums(*both(cuda, num_features, rows_for(num_features // 4), **form), k)


@every_form
def test_races_of_several_laps(cuda, form):
    assert_same_samples(*both(cuda, 3, 3 * rows_for(1) + 1000, **form))


@pytest.mark.parametrize("store", ["dense", "sparse", "mixed"])
@pytest.mark.parametrize("rows", [1, 2, 300])
def test_few_rows_and_mixed_blocks(cuda, store, rows):
    assert_same_passes(*both(cuda, 33, rows, store=store, parts=7))


@both_storages
def test_rows_of_zeros(cuda, store):
    blocks = [Block(store(np.zeros((5, 33))), np.ones(5))]
    ours, host = cuda.hold(blocks), CPU.hold(blocks)
    assert_same_passes(ours, host)
    assert_same_sums(ours.sum_columns(), host.sum_columns())


@every_form
def test_scoring(cuda, form):
    matrix = np.random.default_rng(0).normal(size=(20, 7))
    centers = matrix.T + 1e4 * (np.arange(20) == 0)
    products, nearest = cuda.products(matrix), cuda.nearest_centers(centers)
    for block in make_blocks(rows_for(20), 20, **form):
        x = block.x.toarray() if "store" in form else block.x
        assert_close(products(block.x), x @ matrix)
        assert np.array_equal(nearest(block.x), cdist(x, centers).argmin(axis=1))


def awkward_scale(rng, num_features, k):
    scale, offset = rng.choice([1e-100, 1e-30, 1, 1e30, 1e100]), rng.choice([0, 1e3, 1e9])
    return [(rng.normal(size=(rows, num_features)) + offset) * scale for rows in (50, k)]


def near_ties(rng, num_features, k):
    centers, first = rng.normal(size=(k + 1, num_features)), rng.integers(k, size=50)
    halfway = (centers[first] + centers[first + 1]) / 2
    return halfway + rng.choice([1e-3, 1e-5, 1e-11]) * rng.normal(size=halfway.shape), centers


def tight_groups_far_apart(rng, num_features, k):
    far = rng.choice([1e2, 1e4, 1e9])
    return [
        rng.normal(size=(n, num_features)) + far * (np.arange(n) % 3 - 1)[:, None] for n in (50, k)
    ]


def unlike_columns(rng, num_features, k):
    scales = 10.0 ** rng.integers(-9, 3, num_features)
    return [rng.normal(size=(rows, num_features)) * scales for rows in (50, k)]


def near_ties_among_far_centers(rng, num_features, k):
    """Their lengths differ by less than float32 can tell."""
    centers = rng.normal(size=(k, num_features))
    centers *= 1e8 / np.linalg.norm(centers, axis=1, keepdims=True)
    return rng.normal(size=(50, num_features)), centers * (1 + 1e-7 * rng.normal(size=(k, 1)))


def beyond_float32(rng, num_features, k):
    """The centers, and some rows, are far larger or smaller than most rows."""
    x, centers = rng.normal(size=(25, num_features)), rng.normal(size=(k, num_features))
    scale = 10.0 ** rng.choice([-60, -38, -22, -19, 18, 19, 60])
    x[:10] *= scale
    return np.r_[x, -x], centers * scale * rng.choice([0.1, 1, 10], (k, 1))


@both_storages
@pytest.mark.parametrize(
    "make",
    [
        awkward_scale,
        near_ties,
        tight_groups_far_apart,
        unlike_columns,
        near_ties_among_far_centers,
        beyond_float32,
    ],
)
@quick
@given(rngs, widths, counts)
def test_the_nearest_center_is_exact(store, make, rng, num_features, k):
    x, centers = make(rng, num_features, k)
    with open_gpu() as cuda:
        labels = cuda.nearest_centers(centers)(store(x))
    squares = cdist(x, centers, "sqeuclidean")
    # Only float64's own rounding may choose another center.
    assert_allclose(squares[np.arange(len(x)), labels], squares.min(axis=1), rtol=1e-14)


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([0, 2**30]))
def test_exact_ties_go_to_the_first_center(store, rng, num_features, k, offset):
    x, centers = (rng.integers(-1, 2, (rows, num_features)) + float(offset) for rows in (50, k))
    with open_gpu() as cuda:
        labels = cuda.nearest_centers(centers)(store(x))
    assert np.array_equal(labels, cdist(x, centers, "sqeuclidean").argmin(axis=1))
