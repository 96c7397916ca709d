"""DBSCAN in three passes: count neighbors, link the core rows, and attach the others.

Each pass asks a rank's own index first, and then sends only the rows that need more to other ranks.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flintml.comm.base import Communicator
from flintml.comm.shuffle import Shuffle
from flintml.compute.block import Block, Matrix, is_dense
from flintml.compute.cuda import Cuda
from flintml.compute.cuda.pairs import CudaPairFilter
from flintml.compute.dbscan.index import NOISE, RadiusIndex
from flintml.compute.dbscan.kdtree import KDTreeIndex
from flintml.compute.dbscan.pair_filters import DensePairFilter, PairFilter, SparsePairFilter
from flintml.compute.dbscan.tiles import TiledIndex
from flintml.compute.device import Device
from flintml.compute.matrices import stored_as, unit_rows
from flintml.compute.neighbors.gain import if_few_pairs, if_sparse
from flintml.compute.neighbors.rows import MAX_SPARSE_DENSITY, join_blocks
from flintml.errors import InvalidDataError, InvalidParamError
from flintml.solvers.base import Progress
from flintml.solvers.dbscan import passes
from flintml.solvers.dbscan.partition import choose_ranks
from flintml.solvers.neighbors.ids import require_unique

_MAX_TREE_WIDTH = 10
_DEFAULT_MEGABYTES = 1024
_BATCH_ROWS = 1 << 17
# Rows at a cosine distance of exactly eps stay neighbors, however their directions are rounded.
_COSINE_MARGIN = 1 + 2.0**-40


@dataclass(frozen=True)
class DbscanSettings:
    """DBSCAN's params, as the ranks get them."""

    eps: float
    min_samples: int
    metric: str = "euclidean"
    algorithm: str = "auto"
    max_megabytes: int | None = None
    id_column: str | None = None  # None for ids that are known to be unique


def solve_dbscan(
    inputs: dict[str, list[Block]],
    comm: Communicator,
    device: Device,
    settings: DbscanSettings,
    progress: Progress,
) -> list[pa.RecordBatch]:
    """Cluster all ranks' rows. Return batches of this rank's ids and labels."""
    (blocks,) = inputs.values()
    ids = pa.concat_arrays([block.ids for block in blocks])
    if settings.id_column is not None:
        require_unique(comm, ids, settings.id_column)
    labels = pa.array(cluster(blocks, comm, device, settings), pa.int32())
    table = pa.table([ids, labels], names=["id", "label"])
    return table.to_batches(max_chunksize=_BATCH_ROWS)


def prefers_cpu(inputs: dict[str, list[Block]], settings: DbscanSettings) -> str | None:
    """Why CPUs suit these rows better, or None to ask for the GPU."""
    (blocks,) = inputs.values()
    if _takes_tree(settings.algorithm, blocks[0].num_features):
        return "DBSCAN's kd-tree, which suits few features, runs on CPUs."
    return if_sparse(blocks) or if_few_pairs(blocks)


def cluster(
    blocks: list[Block], comm: Communicator, device: Device, settings: DbscanSettings
) -> np.ndarray:
    """Return each row's cluster, or -1 for noise.

    It empties ``blocks``, and lets go of each copy of the rows early.
    """
    x = _in_common_form(comm, join_blocks(blocks).x)
    labels = np.full(x.shape[0], NOISE, np.int32)
    limit = settings.eps**2
    taking_part: slice | np.ndarray = slice(None)
    if settings.metric == "cosine":
        x, lengths = unit_rows(x)
        directed = lengths > 0
        limit = 2 * settings.eps * _COSINE_MARGIN
        # A row of zeros is at a distance of 1 from all rows: near none of them, or near all.
        zeros, rows = comm.allreduce(np.array([np.count_nonzero(~directed), len(directed)]))
        if zeros and settings.eps >= 1:
            return np.full_like(labels, 0 if rows >= settings.min_samples else NOISE)
        if zeros:
            x = x[directed]
            taking_part = directed

    budget = (settings.max_megabytes or _DEFAULT_MEGABYTES) * 10**6
    build = _index_builder(x, limit, device, settings.algorithm, budget)
    shuffle = Shuffle(comm, choose_ranks(comm, x)) if comm.size > 1 else None
    x = shuffle.send_rows(x) if shuffle else x
    index = build(x)
    del x
    counts = passes.count(comm, index, settings.min_samples, budget)

    is_core = counts >= settings.min_samples
    may_attach = ~is_core & (counts > 1)
    order = index.order
    core_rows = index.x[is_core]
    loose = index.x[may_attach]
    del index
    cores = build(core_rows)
    del core_rows
    found = np.full(len(order), NOISE, np.int32)
    core_labels, clusters = passes.link(comm, cores, budget)
    if clusters > np.iinfo(np.int32).max:
        raise InvalidDataError(
            f"There are {clusters:,} clusters, too many for an int. Raise min_samples or eps."
        )
    found[order[is_core][cores.order]] = core_labels
    found[order[may_attach]] = passes.attach(comm, cores, core_labels, loose, budget)
    labels[taking_part] = shuffle.reply(found) if shuffle else found
    return labels


def _in_common_form(comm: Communicator, x: Matrix) -> Matrix:
    stored, rows = comm.allreduce(np.array([x.size, x.shape[0]])).tolist()
    num_features = x.shape[1]
    is_sparse = num_features > _MAX_TREE_WIDTH and stored < MAX_SPARSE_DENSITY * rows * num_features
    return stored_as(x, dense=not is_sparse)


def _takes_tree(algorithm: str, num_features: int) -> bool:
    return algorithm == "rbc" or (algorithm == "auto" and num_features <= _MAX_TREE_WIDTH)


def _index_builder(
    x: Matrix, limit: float, device: Device, algorithm: str, budget: int
) -> Callable[[Matrix], RadiusIndex]:
    if algorithm == "rbc" and not is_dense(x):
        raise InvalidParamError(
            "DBSCAN: algorithm 'rbc' asks for a spatial index, but these rows are sparse. "
            "Leave algorithm unset, or set it to 'brute'."
        )
    if _takes_tree(algorithm, x.shape[1]):
        return functools.partial(KDTreeIndex, limit=limit, threads=device.threads)
    pair_filter: PairFilter = (DensePairFilter if is_dense(x) else SparsePairFilter)(device.threads)
    if isinstance(device, Cuda):
        pair_filter = CudaPairFilter(device.kernels)
    return functools.partial(TiledIndex, limit=limit, pair_filter=pair_filter, budget=budget)
