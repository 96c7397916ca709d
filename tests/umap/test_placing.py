"""A row's place depends on that row and the model alone."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.compute.matrices import stored_as
from flintml.predictors.umap import UMAPPredictor
from flintml.predictors.umap.metric import Metric
from tests.umap.fitting import agreement, blobs, layout_settings, place_with

X, LABELS = blobs(4, 60, num_features=20)
X[np.abs(X) < 10] = 0
NEW = np.arange(len(X)) % 3 == 0
EMBEDDING = (np.c_[LABELS % 2, LABELS // 2] * 20 + blobs(1, 240, 2, 0)[0])[~NEW].astype(np.float32)


def placer(metric="euclidean", dense=True, threads=1, **changes):
    fitted = UMAPPredictor(stored_as(X[~NEW], dense), EMBEDDING)
    return place_with(fitted, Metric(metric), layout_settings(**changes), threads)


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "manhattan"])
def test_batch_order_storage_and_threads_change_no_bit(metric, dense):
    place, x = placer(metric, dense), X[NEW]
    places = place(x)
    assert agreement(EMBEDDING, LABELS[~NEW], places, LABELS[NEW]) == 1
    np.testing.assert_array_equal(np.vstack([place(row[None]) for row in x]), places)
    np.testing.assert_array_equal(placer(metric, dense, 3)(csr_array(x[::-1]))[::-1], places)
    np.testing.assert_array_equal(place(X[~NEW]), EMBEDDING)


@pytest.mark.parametrize(
    "change",
    [
        {"random_state": 1},
        {"n_neighbors": 5},
        {"n_epochs": 30},
        {"learning_rate": 0.1},
        {"local_connectivity": 2.5},
        {"repulsion_strength": 3.0},
        {"negative_sample_rate": 2},
        {"a": 1.0},
        {"b": 1.0},
    ],
    ids=str,
)
def test_each_param_counts(change):
    assert (placer(**change)(X[NEW]) != placer()(X[NEW])).any(axis=1).mean() > 0.9


@pytest.mark.parametrize("connectivity", [0.0, 1.0, 99.0])
def test_extremes_get_a_finite_place(connectivity):
    x = np.vstack([X[0] * 1e130, X[1] + 1e-130, np.zeros(20)])
    assert np.isfinite(placer(local_connectivity=connectivity, n_neighbors=999)(x)).all()
