"""The ranks' part of a fit: each row's neighbors among the rows of all ranks.

Rows are numbered in the order of a hash of their content, so the graph does not depend on how they
were split or sorted.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import sparse

from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.compute.block import Block, Matrix, is_dense, small_slices
from flintml.compute.cpu.hashing import RowHasher, mix
from flintml.compute.device import Device
from flintml.compute.extras import import_extra
from flintml.compute.matrices import count_nonzero, stored_as
from flintml.compute.memory import Memory, ModelSize
from flintml.compute.memory.arrays import InMemory
from flintml.compute.neighbors.approximate import build_index
from flintml.compute.neighbors.index import Index
from flintml.compute.neighbors.index_params import IndexParams
from flintml.compute.neighbors.rows import join_blocks
from flintml.errors import FlintError, InvalidDataError, InvalidParamError
from flintml.formats.batches import to_batches
from flintml.predictors.umap.metric import EUCLIDEAN
from flintml.solvers.base import Progress
from flintml.solvers.neighbors.search import search, size_of_result
from flintml.solvers.trees.row_ids import make_ids
from flintml.solvers.umap.settings import GraphSettings

_BATCH_BYTES = 16 << 20
_MAX_EXACT_ROWS = 50_000  # as in cuML
_MAX_SPARSE_DENSITY = 0.2
_MIN_TUNED = 8
_SKETCH_WIDTH = 16


def find_graph(
    inputs: dict[str, list[Block]],
    comm: Communicator,
    device: Device,
    settings: GraphSettings,
    progress: Progress,
) -> Iterator[pa.RecordBatch]:
    """Build the k-nearest-neighbor graph of a sample of all ranks' rows.

    Return each own sampled row with its number, neighbors, their distances, its sketch and its
    label.
    """
    rows, keys = _sample(inputs["rows"], comm, device.memory, settings)
    keys_by_rank = comm.allgather(keys)
    numbers = np.concatenate(keys_by_rank).argsort(kind="stable").argsort().astype(np.int32)
    if not len(numbers):
        raise InvalidDataError(
            f"sample_fraction={settings.sample_fraction:g} left no rows. Raise it."
        )

    k, metric = min(settings.n_neighbors, len(numbers)), settings.metric
    device.memory.require_model(size_of_result(len(rows), k, "n_neighbors or sample_fraction"))
    what = f"An embedding of {len(numbers):,} rows and {settings.n_components:,} components"
    size = 4 * len(numbers) * settings.n_components
    device.memory.require_model(ModelSize(size, what, "Lower n_components or sample_fraction"))
    approximate = _approximates(len(numbers), is_dense(rows.x), comm, device, settings)
    # A row is sure to find itself, which would flatter the tuning of a short list.
    searched = min(max(k, _MIN_TUNED), len(numbers)) if approximate else k
    if not len(rows):
        search(comm, [], None, searched, progress)
        return iter([])
    prepared = long_running(metric.prepare)(rows.x)
    index: Index
    if approximate:
        index = build_index(prepared, keys, IndexParams("ivfflat", "sqeuclidean"), device)
    else:
        index = metric.index(prepared, keys, device)
    scores, found = (part[:, :k] for part in search(comm, [index], prepared, searched, progress))

    own = sum(map(len, keys_by_rank[: comm.rank])) + np.arange(len(rows))
    neighbors, distances = itself_first(own, found, metric.distances(scores))
    return to_batches(
        rows.x,
        _BATCH_BYTES,
        number=numbers[own],
        neighbors=numbers[neighbors],
        distances=distances,
        sketch=_sketch(prepared),
        **({} if rows.y is None else {"label": rows.y}),
    )


def itself_first(
    own: np.ndarray, found: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lists that start with the row itself, which its copies or an approximate search may displace.

    Where too few were found, a list ends with the row again: an edge that weighs nothing.
    """
    useless = (found < 0) | (found == own[:, None])
    order = useless.argsort(axis=1, kind="stable")[:, :-1]
    others, lengths = (
        np.take_along_axis(np.where(useless, filler, values), order, axis=1)
        for filler, values in ((own[:, None], found), (0.0, distances))
    )
    return np.c_[own, others], np.maximum.accumulate(np.c_[np.zeros(len(own)), lengths], axis=1)


@long_running
def _sample(
    blocks: list[Block], comm: Communicator, memory: Memory, settings: GraphSettings
) -> tuple[Block, np.ndarray]:
    """This rank's share of the sample, in the form that all ranks use, and its keys."""
    for block in blocks:
        settings.metric.check(block.x, settings.where)
    dense = not _stays_sparse(blocks, comm) if settings.sparse is None else not settings.sparse
    if dense and any(not is_dense(block.x) for block in blocks):
        count = math.ceil(sum(map(len, blocks)) * settings.sample_fraction)
        num_features = blocks[0].num_features
        what = f"A dense copy of {count:,} rows and {num_features:,} features"
        remedy = "Set enable_sparse_data_optim=True, or lower sample_fraction"
        memory.require_model(
            ModelSize(blocks[0].x.dtype.itemsize * count * num_features, what, remedy)
        )
    ids = np.concatenate(list(map(RowHasher().with_scalars, blocks)))
    make_ids(InMemory(ids), comm, Memory())  # Each copy of a row gets its own, and its own draw.
    draws = mix(ids ^ mix(np.array([settings.seed + 1], np.uint64))) >> np.uint64(11)
    kept = draws < settings.sample_fraction * 2.0**53
    if settings.sample_fraction < 1:
        shares = np.split(kept, np.cumsum([len(block) for block in blocks[:-1]], dtype=int))
        for i, share in enumerate(shares):
            blocks[i] = blocks[i][share]
    rows = join_blocks(blocks)
    return Block(stored_as(rows.x, dense), rows.y), ids[kept].view(np.int64)


def _stays_sparse(blocks: list[Block], comm: Communicator) -> bool:
    """Whether any row came sparse, and few values are not 0."""
    if not comm.allreduce(np.array([sum(not is_dense(block.x) for block in blocks)]))[0]:
        return False
    filled = sum(count_nonzero(block.x) for block in blocks)
    filled, count = comm.allreduce(np.array([filled, sum(map(len, blocks))]))
    return int(filled) < _MAX_SPARSE_DENSITY * int(count) * blocks[0].num_features


def _approximates(
    count: int, dense: bool, comm: Communicator, device: Device, settings: GraphSettings
) -> bool:
    if settings.approximate and not dense:
        raise InvalidParamError(
            f'{settings.where} is sparse, but build_algo="nn_descent" needs dense rows. Use '
            '"brute_force_knn", or set enable_sparse_data_optim=False if they fit in memory.'
        )
    if settings.approximate is not None:
        return settings.approximate
    if count <= _MAX_EXACT_ROWS or not dense or settings.metric.name not in EUCLIDEAN:
        return False
    try:
        import_extra("cuvs" if device.name == "cuda" else "faiss")
        missing = 0
    except FlintError:
        missing = 1
    return not comm.allreduce(np.array([missing]))[0]


@long_running
def _sketch(x: Matrix) -> np.ndarray:
    """Signed sums of columns, which keep distances roughly. They place a graph's separate parts."""
    if x.shape[1] <= _SKETCH_WIDTH:
        return stored_as(x, dense=True).astype(np.float64)
    sketch = np.empty((x.shape[0], _SKETCH_WIDTH))
    for rows in small_slices(x.shape[0], 1 + x.size // x.shape[0]):
        part = stored_as(x[rows], dense=False)
        hashes = mix(part.indices.astype(np.uint64) + np.uint64(1)).view(np.int64)
        signed = part.data * np.where(hashes < 0, -1.0, 1.0), hashes % _SKETCH_WIDTH, part.indptr
        sketch[rows] = sparse.csr_array(signed, shape=sketch[rows].shape).toarray()
    return sketch
