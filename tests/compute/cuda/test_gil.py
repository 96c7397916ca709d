"""Whatever watches a rank is told of each call of cuVS and cuML, which may hold the GIL."""

import importlib

import pytest

from flintml.comm import gil
from flintml.solvers.base import no_progress
from flintml.solvers.umap.layout import lay_out_on_gpu
from tests.compute.cuda.devices import REAL_GPU, open_gpu
from tests.compute.cuda.libraries import use_library
from tests.solvers.neighbors.searching import approximately, exactly
from tests.umap.fitting import blobs, graph_batches, layout_settings

pytestmark = pytest.mark.skipif(REAL_GPU, reason="it spies on the stand-ins")
X = blobs(2, 1300, num_features=8)[0]  # Each of two ranks has enough for an index.


@pytest.fixture
def spy_on(monkeypatch):
    """Gives a set, which gets each call's name and whether it was announced."""
    news, calls = [False], set()

    def spy_on(owner, *names):
        for name in filter(lambda name: hasattr(owner, name), names):

            def call(*args, name=name, function=getattr(owner, name), **options):  # noqa: B008
                calls.add((name, news[-1]))
                return function(*args, **options)

            monkeypatch.setattr(owner, name, call)
        return calls

    with gil.watched_by(news.append):
        yield spy_on
    assert not news[-1]


@pytest.mark.parametrize("module", ["brute_force", "ivf_flat", "ivf_pq", "cagra"])
def test_cuvs(monkeypatch, spy_on, module):
    use_library(monkeypatch, name := f"cuvs.neighbors.{module}", "cuvs.neighbors.brute_force")
    functions = "build", "search", "save", "load", "from_graph"
    calls = spy_on(importlib.import_module(name), *functions)
    if module == "brute_force":
        exactly(X, X[:5], 3, device=open_gpu)
    else:
        approximately(X, X[:5], 3, open_gpu, module.replace("_", ""))
    assert {("build", True), ("search", True)} <= calls and all(told for _, told in calls)


def test_cuml(monkeypatch, spy_on):
    use_library(monkeypatch, "cuml.manifold")
    calls = spy_on(importlib.import_module("cuml.manifold").UMAP, "fit")
    list(
        lay_out_on_gpu(
            {"graph": graph_batches(X[:100])}, None, None, layout_settings(), no_progress
        )
    )
    assert calls == {("fit", True)}
