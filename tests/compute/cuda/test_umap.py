"""The layout by cuML: the real one with FLINTML_TEST_GPU=1, and otherwise its stand-in."""

import importlib

import numpy as np
import pytest

from flintml.formats.batches import read_rows
from flintml.solvers.base import no_progress
from flintml.solvers.umap.layout import fitted_rows, lay_out_on_gpu
from tests.compute.cuda.devices import REAL_GPU, open_gpu
from tests.compute.cuda.libraries import use_library
from tests.umap.fitting import agreement, blobs, graph_batches, layout_settings


@pytest.fixture(autouse=True)
def manifold(monkeypatch):
    use_library(monkeypatch, "cuml.manifold")
    return importlib.import_module("cuml.manifold")


def embed(x, y=None, **changes):
    """The places, in the order of ``x``. As in a task, they are read once the device has closed."""
    settings = layout_settings(**changes)
    batches = graph_batches(x, y, [len(x) // 3], settings.n_neighbors)
    with open_gpu() as cuda:
        job = lay_out_on_gpu({"graph": batches[::-1]}, None, cuda, settings, no_progress)
    places = read_rows(list(job))
    assert places.shape == (len(x), settings.n_components) and np.isfinite(places).all()
    return places[fitted_rows(batches)[:, 0].argsort()][x[:, 0].argsort().argsort()]


def test_clusters_stay_together():
    x, labels = blobs(3, 100, num_features=40)
    assert agreement(embed(x), labels) > 0.99


def test_labels_part_rows_that_are_mixed():
    x, labels = blobs(2, 150, apart=0)
    assert agreement(embed(x), labels) < 0.7
    assert agreement(embed(x, labels + 2.0**40), labels) > 0.9


def test_every_setting_reaches_cuml(manifold, monkeypatch):
    fitted, fit = [], manifold.UMAP.fit
    monkeypatch.setattr(
        manifold.UMAP, "fit", lambda model, *a, **k: fitted.append(model) or fit(model, *a, **k)
    )
    whole = {"n_neighbors": 7, "n_components": 3, "n_epochs": 20, "negative_sample_rate": 3}
    real = {"learning_rate": 0.5, "set_op_mix_ratio": 0.9, "local_connectivity": 2.0, "a": 1.0}
    changes = {**whole, **real, "repulsion_strength": 2.0, "b": 0.8, "init": "random"}
    embed(blobs(1, 50)[0], random_state=4, **changes)
    assert {name: getattr(fitted[0], name) for name in changes} == changes
    assert fitted[0].random_state == 4


def test_copies_and_tiny_inputs():
    embed(blobs(2, 2)[0].repeat(30, axis=0))
    embed(blobs(1, 3)[0])
    embed(blobs(1, 9)[0])


@pytest.mark.skipif(REAL_GPU, reason="it tests the stand-in")
def test_cuml_cannot_be_used_inside_an_open_device(cuda, manifold):
    with pytest.raises(ValueError, match="allocator"):
        importlib.reload(manifold)
    with pytest.raises(AssertionError, match="stream"):
        embed(blobs(1, 9)[0])
