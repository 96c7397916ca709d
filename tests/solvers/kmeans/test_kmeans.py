import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits, make_blobs

from flintml.errors import InvalidDataError
from tests.solvers.kmeans.fitting import both_inits, cost, fit, fit_on_all_ranks, lloyd
from tests.solvers.layouts import (
    MIXED,
    dense_and_sparse,
    every_layout,
    random_rows,
    random_weights,
    weighted_or_not,
)

X = random_rows(300, 5)


@every_layout
@both_inits
@weighted_or_not
def test_any_split_or_order_gives_the_same_centers(layout, init_mode, weighted):
    x, w = np.vstack([X, X[:50]]), random_weights(350, weighted)
    expected = fit(x, 7, w, init_mode=init_mode).predictor.centers
    order = np.random.default_rng(0).permutation(350)
    shuffled = w[order] if weighted else None
    for model in fit_on_all_ranks(x[order], 7, shuffled, layout, init_mode=init_mode):
        assert_allclose(model.predictor.centers, expected, atol=1e-10)


@both_inits
def test_the_seed_chooses_the_start(init_mode):
    starts = [fit(X, 7, init_mode=init_mode, seed=seed, max_iter=0) for seed in (0, 1, -1)]
    assert len({start.predictor.centers.tobytes() for start in starts}) == 3


def test_a_random_start_is_distinct_rows():
    start = fit(X, 20, layout=MIXED, init_mode="random", max_iter=0)
    assert len(np.unique(start.predictor.centers, axis=0)) == 20
    assert cost(start.predictor.centers, X) == 0
    assert start.convergence.iterations == 0


def test_a_random_start_counts_every_copy_of_a_row():
    x = np.vstack([X[:100], np.full((900, 5), 7.0)])
    firsts = [
        fit(x, 1, init_mode="random", max_iter=0, seed=seed).predictor.centers for seed in range(20)
    ]
    assert sum((first == 7).all() for first in firsts) >= 14


@dense_and_sparse
@both_inits
@pytest.mark.parametrize("distinct", [1, 4, 6])
def test_no_more_distinct_rows_than_k(layout, init_mode, distinct):
    rows = np.vstack([np.zeros(5), X[: distinct - 1]])
    model = fit(np.tile(rows, (10, 1)), 6, layout=layout, init_mode=init_mode)
    assert len(model.predictor.centers) == distinct
    assert cost(rows, model.predictor.centers) == pytest.approx(0)


@every_layout
@weighted_or_not
def test_a_step_is_lloyds_and_reports_the_cost_before_it(layout, weighted):
    w = random_weights(300, weighted)
    start, moved = (fit(X, 7, w, layout, max_iter=steps) for steps in (0, 1))
    assert_allclose(moved.predictor.centers, lloyd(X, start.predictor.centers, w), atol=1e-12)
    expected = cost(X, start.predictor.centers, w if weighted else 1)
    assert moved.convergence.objective == pytest.approx(expected)


def test_one_cluster_is_the_weighted_mean():
    w = random_weights(300)
    assert_allclose(fit(X, 1, w, MIXED).predictor.centers, [np.average(X, axis=0, weights=w)])


@pytest.mark.parametrize(("tol", "max_iter"), [(0.3, 100), (1e-9, 100), (1e-9, 2)])
def test_stops_when_no_center_moves_more_than_tol(tol, max_iter):
    centers, costs, move = fit(X, 7, init_mode="random", max_iter=0).predictor.centers, [], np.inf
    while move > tol and len(costs) < max_iter:
        costs.append(cost(X, centers))
        before, centers = centers, lloyd(X, centers)
        move = np.linalg.norm(centers - before, axis=1).max()

    reports = {}
    options = {"init_mode": "random", "tol": tol, "max_iter": max_iter}
    model = fit(X, 7, progress=lambda i, cost, _: reports.update({i: cost}), **options)
    assert_allclose(model.predictor.centers, centers, atol=1e-12)
    assert (model.convergence.iterations, model.convergence.converged) == (len(costs), move <= tol)
    assert reports == pytest.approx(dict(enumerate(costs, start=1)))


@dense_and_sparse
def test_zero_tol_ends_once_no_row_changes_cluster(layout):
    exact, loose = (fit(X, 7, layout=layout, tol=tol, max_iter=100) for tol in (0, 1e-9))
    assert exact.convergence.converged
    assert exact.convergence.iterations <= loose.convergence.iterations + 2


@dense_and_sparse
def test_clusters_far_from_the_origin(layout):
    x = make_blobs(300, 4, centers=5, cluster_std=0.3, random_state=0)[0] + 1e9
    best = KMeans(5, n_init=5, random_state=0).fit(x - 1e9).inertia_
    assert fit(x, 5, layout=layout).convergence.objective == pytest.approx(best)


@pytest.mark.parametrize("name", ["blobs", "digits"])
def test_cost_is_as_low_as_scikit_learns(name):
    x, k = {
        "blobs": (make_blobs(1500, 8, centers=25, random_state=0)[0], 25),
        "digits": (load_digits().data, 10),
    }[name]
    ours = [cost(x, fit(x, k, seed=seed).predictor.centers) for seed in range(8)]
    theirs = [KMeans(k, n_init=1, max_iter=20, random_state=s).fit(x).inertia_ for s in range(8)]
    assert np.mean(ours) <= 1.01 * np.mean(theirs)


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@every_layout
def test_a_cosine_step_is_mllibs_in_any_layout(layout):
    x = X[X.any(axis=1)]
    w, start = (
        random_weights(len(x)),
        fit(x, 7, cosine=True, init_mode="random", max_iter=0).predictor.centers,
    )
    moved = fit(x[::-1], 7, w[::-1], layout, cosine=True, init_mode="random", max_iter=1)
    assert_allclose(moved.predictor.centers, unit(lloyd(unit(x), start, w)), atol=1e-12)
    expected = w @ cdist(x, start, "cosine").min(axis=1)
    assert moved.convergence.objective == pytest.approx(expected, rel=1e-10)


@every_layout
def test_rows_at_right_angles_to_all_centers_go_the_same_way_in_any_layout(layout):
    x = random_rows(200, 150, density=0.02)
    x = x[x.any(axis=1)]
    expected = fit(x, 6, cosine=True, init_mode="random", max_iter=3).predictor.centers
    found = fit(
        x[::-1], 6, None, layout, cosine=True, init_mode="random", max_iter=3
    ).predictor.centers
    assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("tol", [1e-2, 1e-4])
def test_a_cosine_tol_limits_one_less_the_cosine(tol):
    x, options = X[X.any(axis=1)], {"cosine": True, "init_mode": "random"}
    centers, steps, move = fit(x, 7, max_iter=0, **options).predictor.centers, 0, np.inf
    while move > tol:
        before, centers, steps = centers, unit(lloyd(unit(x), centers)), steps + 1
        move = (1 - (before * centers).sum(axis=1)).max()
    assert fit(x, 7, tol=tol, max_iter=100, **options).convergence.iterations == steps


@dense_and_sparse
def test_cosine_ignores_each_rows_length(layout):
    x = X[X.any(axis=1)]
    lengths = 2.0 ** np.random.default_rng(0).integers(-900, 400, (len(x), 1))
    expected = fit(x, 7, cosine=True).predictor.centers
    assert_allclose(
        fit(x * lengths, 7, None, layout, cosine=True).predictor.centers, expected, atol=1e-12
    )


def test_a_cosine_center_stays_if_its_rows_cancel_out():
    model = fit(np.array([[2.0, 0], [-3, 0]]), 1, cosine=True)
    assert np.abs(model.predictor.centers).tolist() == [[1, 0]]


@dense_and_sparse
def test_cosine_refuses_a_row_of_zeros(layout):
    with pytest.raises(InvalidDataError, match="row of zeros"):
        fit(np.vstack([X[X.any(axis=1)], np.zeros(5)]), 3, layout=layout, cosine=True)
