import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from flintml.compute.cpu.nearest import Assignment
from flintml.compute.cpu.nearest.bounds import Drift, RowBounds
from tests.compute.strategies import both_storages, counts, quick, rngs, widths


def assert_exact(x, centers, store):
    labels, _ = Assignment(centers).add(store(x), np.ones(len(x)))
    squares = cdist(x.astype(float), centers, "sqeuclidean")
    # Only float64's own rounding may choose another center.
    assert_allclose(squares[np.arange(len(x)), labels], squares.min(axis=1), rtol=1e-14)


@both_storages
@quick
@given(
    rngs,
    widths,
    counts,
    st.sampled_from([1e-100, 1e-30, 1, 1e30, 1e100]),
    st.sampled_from([0, 1e3, 1e9]),
)
def test_any_scale_and_offset(store, rng, num_features, k, scale, offset):
    x, centers = ((rng.normal(size=(rows, num_features)) + offset) * scale for rows in (50, k))
    assert_exact(x, centers, store)


@both_storages
@quick
@given(rngs, widths, counts)
def test_float32_rows(store, rng, num_features, k):
    assert_exact(
        rng.normal(size=(50, num_features)).astype("f4"), rng.normal(size=(k, num_features)), store
    )


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([1e-6, 1e-8, 1e-11]))
def test_near_ties(store, rng, num_features, k, gap):
    centers = rng.normal(size=(k + 1, num_features))
    first = rng.integers(k, size=50)
    halfway = (centers[first] + centers[first + 1]) / 2
    assert_exact(halfway + gap * rng.normal(size=halfway.shape), centers, store)


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([0, 2**30]))
def test_exact_ties_go_to_the_lowest_center(store, rng, num_features, k, offset):
    x, centers = (rng.integers(-1, 2, (rows, num_features)) + float(offset) for rows in (50, k))
    labels, _ = Assignment(centers).add(store(x), np.ones(50))
    assert np.array_equal(labels, cdist(x, centers, "sqeuclidean").argmin(axis=1))


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([1e4, 1e9]))
def test_tight_groups_far_apart(store, rng, num_features, k, distance):
    x, centers = (
        rng.normal(size=(rows, num_features)) + distance * (np.arange(rows) % 3 - 1)[:, None]
        for rows in (50, k)
    )
    assert_exact(x, centers, store)


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([1e-60, 1e-8, 1e8, 1e60]))
def test_rows_on_another_scale_than_the_centers(store, rng, num_features, k, scale):
    assert_exact(
        rng.normal(size=(50, num_features)) * scale, rng.normal(size=(k, num_features)), store
    )


@both_storages
@quick
@given(rngs, widths, counts, st.sampled_from([0, 1e-6]))
def test_distances_of_rows_at_a_center(store, rng, num_features, k, gap):
    centers = rng.normal(size=(k, num_features))
    x = centers + gap * rng.normal(size=centers.shape)
    _, distances = Assignment(centers).add(store(x), np.ones(k))
    # Sparse rows are measured one value at a time only once half the digits have cancelled.
    tolerance = 1e-12 if store is np.asarray else 1e-7
    assert_allclose(distances, cdist(x, centers, "sqeuclidean").min(axis=1), rtol=tolerance)


@pytest.mark.parametrize("group_size", [1, 3, 40])
@quick
@given(rngs, widths, st.sampled_from([1e-100, 1, 1e100]), st.sampled_from([0, 1e6]), st.booleans())
def test_bounds_change_no_label_as_centers_wander(
    group_size, rng, num_features, scale, offset, ties
):
    def snap(values):
        return (np.round(values) if ties else values) * 2.0 ** round(np.log2(scale))

    x, places = (3 * rng.normal(size=(rows, num_features)) + offset for rows in (200, 40))
    x[0] *= 1e40
    x, drift = snap(x), Drift(snap(places))
    bounds = RowBounds(drift, 200, 40, group_size)
    for step in (0, 1e-9, 0.01, 0.1, 0.3, 5, 0, 0.03, 0.1):
        places = places + step * rng.normal(size=places.shape) * rng.integers(2, size=(40, 1))
        drift.advance(centers := snap(places))
        labels, _ = Assignment(centers).add(x, np.ones(200), bounds)
        assert np.array_equal(labels[1:], cdist(x[1:], centers, "sqeuclidean").argmin(axis=1))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_sums_run_over_dense_and_sparse_blocks(offset):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(90, 4)) * (rng.random((90, 4)) < 0.4) + offset, rng.uniform(1, 2, 90)
    centers = np.vstack([rng.normal(size=(3, 4)), np.full(4, 50.0)]) + offset
    assignment = Assignment(centers)
    for part, store in enumerate([np.ascontiguousarray, csr_array] * 2):
        _, distances = assignment.add(store(x[part::4]), w[part::4].copy())
        assert_allclose(distances, cdist(x[part::4], centers, "sqeuclidean").min(axis=1), 1e-12)

    members = cdist(x, centers).argmin(axis=1) == np.arange(4)[:, None]
    residual_sums = [(w * own) @ (x - center) for own, center in zip(members, centers, strict=True)]
    assert_allclose(assignment.weights, members @ w)
    assert_allclose(assignment.residual_sums(), residual_sums, atol=1e-11)
