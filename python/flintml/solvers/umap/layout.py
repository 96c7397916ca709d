"""Lays a neighbor graph out in one process: with umap-learn on CPUs, or cuML on a GPU."""

import dataclasses
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from flintml.comm import gil
from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix
from flintml.compute.device import Device
from flintml.compute.extras import import_extra
from flintml.errors import FlintError
from flintml.formats.batches import read_array, read_rows, to_batches
from flintml.predictors.umap.settings import LayoutSettings
from flintml.solvers.base import Progress
from flintml.solvers.umap.spectral import count_parts, spectral_start

_BATCH_BYTES = 16 << 20
_UNKNOWN = -1  # the label of a row that has none
_MAX_PARTS = 1000  # of a graph, for a spectral start, which compares every part with every other
_FEW_ROWS = 1000  # For these, umap-learn's own spectral start takes no time.
_USUAL_EPOCHS = 200
_MAX_CLASSIC_ROWS = 10_000
_FARTHEST = 1e15  # times the typical distance: its square must fit in float32

# Numba's fallback thread pool ends the process if two threads use it at once.
_umap_learn_turn = threading.Lock()


@dataclass(frozen=True, eq=False)
class Graph:
    """A neighbor graph (rows × k), as umap-learn and cuML take it.

    They see only a sketch of the rows, so the number of features costs them nothing.
    """

    neighbors: np.ndarray
    distances: np.ndarray
    sketch: np.ndarray
    labels: np.ndarray | None


Library = Callable[[Graph, dict[str, Any]], np.ndarray]


def fitted_rows(batches: list[pa.RecordBatch]) -> Matrix:
    """The rows in what ``find_graph`` returned on all ranks, by their numbers."""
    return read_rows(batches)[_order(batches)]


def read_graph(batches: list[pa.RecordBatch]) -> Graph:
    """Assemble the graph from what ``find_graph`` returned on all ranks."""
    order = _order(batches)

    def column(name: str) -> np.ndarray:
        return read_array(batches, name)[order]

    sketch = column("sketch")
    labels = None
    sketch -= np.median(sketch, axis=0)
    if "label" in batches[0].schema.names:  # As small numbers, which cuML's float32 keeps apart.
        given = column("label")
        labels = np.where(given == _UNKNOWN, _UNKNOWN, np.unique(given, return_inverse=True)[1])
    distances = _untied(_rescaled(column("distances")))
    return Graph(column("neighbors"), distances, _rescaled(sketch) / 4, labels)


def lay_out(graph: Graph, settings: LayoutSettings, library: Library) -> np.ndarray:
    """Embed a graph with ``library``, as rows × components."""
    count = len(graph.neighbors)
    if count <= 2:  # Neither library takes so few.
        return np.eye(count, settings.n_components, -1, np.float32)
    options = dataclasses.asdict(settings)
    options["n_neighbors"] = k = min(settings.n_neighbors, count - 1)
    too_few_eigenvectors = count <= settings.n_components + 1
    if too_few_eigenvectors or count_parts(_edges(graph.neighbors)) > _MAX_PARTS:
        options["init"] = "random"
    graph = dataclasses.replace(
        graph, neighbors=graph.neighbors[:, :k].copy(), distances=graph.distances[:, :k].copy()
    )
    return _fill_gaps(np.array(library(graph, options), np.float32, order="C"), graph.neighbors)


def with_umap_learn(graph: Graph, options: dict[str, Any]) -> np.ndarray:
    """Embed a graph with umap-learn, on the CPU."""
    umap = import_extra("umap").UMAP
    if "compatibility_layout" in inspect.signature(umap).parameters:
        # From 0.6 on it has Adam too: several times as fast, and a little less faithful.
        options = {**options, "compatibility_layout": len(graph.sketch) <= _MAX_CLASSIC_ROWS}

    def fit(**changes: Any) -> Any:
        return umap(
            **options | changes,
            precomputed_knn=(graph.neighbors, graph.distances),
            force_approximation_algorithm=True,  # or it might search a small input again
        ).fit(graph.sketch, graph.labels)

    with _umap_learn_turn, warnings.catch_warnings():
        # Those are about its own transform and params, or about what lay_out mends.
        warnings.filterwarnings("ignore", module=r"(umap|sklearn|scipy)\.")
        if options["init"] == "spectral" and len(graph.sketch) > _FEW_ROWS:
            memberships = fit(transform_mode="graph").graph_
            epochs = options["n_epochs"] or _USUAL_EPOCHS
            if (start := spectral_start(memberships, options["n_components"], epochs)) is not None:
                return fit(init=start).embedding_
        return fit().embedding_


@long_running
@gil.held()
def with_cuml(graph: Graph, options: dict[str, Any]) -> np.ndarray:
    """Embed a graph with cuML, on a GPU."""
    umap = import_extra("cuml.manifold").UMAP
    model = umap(**options, build_algo="brute_force_knn", output_type="numpy")
    knn_graph = graph.neighbors.astype(np.int64), graph.distances
    return model.fit(graph.sketch, graph.labels, knn_graph=knn_graph).embedding_


def lay_out_on_gpu(
    inputs: dict[str, list[pa.RecordBatch]],
    comm: Communicator,
    device: Device,
    settings: LayoutSettings,
    progress: Progress,
) -> Iterator[pa.RecordBatch]:
    """Embed a graph with cuML, as a job for one rank.

    As a generator, it runs once the communicator and the device have closed. cuML needs that: its
    import replaces CuPy's allocator, and it works on the default stream.
    """
    yield from to_batches(lay_out(read_graph(inputs["graph"]), settings, with_cuml), _BATCH_BYTES)


def _order(batches: list[pa.RecordBatch]) -> np.ndarray:
    return read_array(batches, "number").argsort()


def _edges(neighbors: np.ndarray) -> Matrix:
    count, k = neighbors.shape
    edges = np.ones(count * k), neighbors.ravel(), np.arange(count + 1) * k
    return csr_array(edges, shape=(count, count))


def _rescaled(values: np.ndarray) -> np.ndarray:
    """Scale to a typical size of 1 in float32. UMAP has no scale, but the libraries have."""
    sizes = np.abs(values[values != 0])
    typical = np.median(sizes, overwrite_input=True) if len(sizes) else 1.0
    with np.errstate(over="ignore"):
        return np.clip(values / typical, -_FARTHEST, _FARTHEST).astype(np.float32)


def _untied(distances: np.ndarray) -> np.ndarray:
    """Stretch distances by a hair. On a symmetric graph, ARPACK draws numbers that have no seed."""
    distances[distances[:, -1] == 0, 1:] = 1  # Both give all of a row's edges the full weight.
    hairs = np.sort(np.random.default_rng(0).random(distances.shape, np.float32), axis=1)
    return distances * (1 + np.float32(1e-5) * hairs)


def _fill_gaps(embedding: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """umap-learn gives NaN to a row that lost all its edges. It joins its nearest placed one."""
    placed = np.isfinite(embedding).all(axis=1)
    if not placed.any():
        raise FlintError(
            "The layout gave no row a finite place. Raise set_op_mix_ratio or n_neighbors, or "
            "leave learning_rate, a and b at their defaults."
        )
    while len(rows := np.flatnonzero(~placed & placed[neighbors].any(axis=1))):
        embedding[rows] = embedding[neighbors[rows, placed[neighbors[rows]].argmax(axis=1)]]
        placed[rows] = True
    embedding[~placed] = embedding[placed].mean(axis=0)
    return embedding
