"""What the ranks do for the two search estimators."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flintml.comm.base import Communicator
from flintml.compute.block import Block, small_slices
from flintml.compute.device import Device
from flintml.compute.neighbors.approximate import build_index
from flintml.compute.neighbors.exact import exact_index
from flintml.compute.neighbors.gain import if_few_pairs, if_sparse
from flintml.compute.neighbors.ids import keys_of
from flintml.compute.neighbors.index import Index
from flintml.compute.neighbors.index_params import IndexParams
from flintml.compute.neighbors.rows import join_blocks
from flintml.errors import InvalidDataError
from flintml.solvers.base import Progress
from flintml.solvers.neighbors import index_io
from flintml.solvers.neighbors.ids import look_up, require_unique
from flintml.solvers.neighbors.search import search, size_of_result

Batches = Iterator[pa.RecordBatch]

_DISTANCES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "sqeuclidean": np.positive,
    "inner_product": np.negative,
    "cosine": lambda scores: scores / 2,
}


@dataclass(frozen=True)
class SearchSettings:
    """A search's params, as the ranks get them."""

    k: int
    id_column: str
    text_item_ids: bool
    text_query_ids: bool = False
    index_params: IndexParams | None = None  # None for exact search


def search_exactly(
    inputs: dict[str, list],
    comm: Communicator,
    device: Device,
    settings: SearchSettings,
    progress: Progress,
) -> Batches:
    """Find each query's k nearest items. Return batches of (query, items, distances)."""
    items, ids = _hold(inputs["items"], comm, settings.id_column, settings.text_item_ids, "items")
    indexes = [exact_index(items.x, keys_of(ids), device)] if items else []
    return _answer(inputs["queries"], indexes, ids, comm, device, settings, progress)


def build_indexes(
    inputs: dict[str, list],
    comm: Communicator,
    device: Device,
    settings: SearchSettings,
    progress: Progress,
) -> Batches:
    """Build an index of this rank's items, and return it as batches."""
    assert settings.index_params is not None
    items, ids = _hold(inputs["items"], comm, settings.id_column, settings.text_item_ids, "items")
    if items is None:
        return iter(())
    return index_io.write(
        ids, build_index(items.x, keys_of(ids), settings.index_params, device).dump()
    )


def search_indexes(
    inputs: dict[str, list],
    comm: Communicator,
    device: Device,
    settings: SearchSettings,
    progress: Progress,
) -> Batches:
    """Search the indexes from ``build_indexes``. Return batches of (query, items, distances)."""
    assert settings.index_params is not None
    restored = index_io.read(inputs["indexes"], settings.index_params, device)
    ids = pa.concat_arrays([_no_ids(settings.text_item_ids), *(ids for ids, _ in restored)])
    own_features = restored[0][1].num_features if restored else 0
    num_features = int(comm.allreduce(np.array(own_features), "max"))
    if (queries := inputs["queries"]) and queries[0].num_features != num_features:
        raise InvalidDataError(
            f"The items have {num_features} features, but the queries have "
            f"{queries[0].num_features}. Prepare the queries as the items were prepared."
        )
    indexes: list[Index] = [index for _, index in restored]
    return _answer(queries, indexes, ids, comm, device, settings, progress)


def exact_prefers_cpu(inputs: dict[str, list], settings: SearchSettings) -> str | None:
    """Why CPUs suit this exact search better, or None to ask for the GPU."""
    items = inputs["items"]
    queries = inputs["queries"]
    return if_sparse(items or queries) or if_few_pairs(items + queries)


def index_prefers_cpu(inputs: dict[str, list], settings: SearchSettings) -> str | None:
    """Why CPUs suit this index better, or None. It is searched on the device that built it."""
    assert settings.index_params is not None
    if importlib.util.find_spec("faiss") is None:  # Then only the GPU can build one.
        return None
    return settings.index_params.gpu_error or if_few_pairs(inputs["items"])


def _no_ids(text: bool) -> pa.Array:
    return pa.array([], pa.large_binary() if text else pa.int64())


def _hold(
    blocks: list[Block], comm: Communicator, column: str, text: bool, name: str
) -> tuple[Block | None, pa.Array]:
    rows = join_blocks(blocks) if blocks else None
    ids = rows.ids if rows else _no_ids(text)
    require_unique(comm, ids, column, name)
    return rows, ids


def _answer(
    blocks: list[Block],
    indexes: list[Index],
    item_ids: pa.Array,
    comm: Communicator,
    device: Device,
    settings: SearchSettings,
    progress: Progress,
) -> Batches:
    """Batches of (query's id, items' ids, distances)."""
    queries, ids = _hold(blocks, comm, settings.id_column, settings.text_query_ids, "queries")
    k = min(settings.k, int(comm.allreduce(np.array(len(item_ids)))))
    device.memory.require_model(size_of_result(len(ids), k, "k"))
    scores, rows = search(comm, indexes, queries and queries.x, k, progress)
    found = rows >= 0
    neighbors = look_up(comm, item_ids, rows[found])
    metric = settings.index_params.metric if settings.index_params else "euclidean"
    distances = pa.array(_DISTANCES.get(metric, np.sqrt)(scores[found]))
    starts = np.append(0, found.sum(axis=1).cumsum())

    def batch(some: slice) -> pa.RecordBatch:
        bounds = starts[some.start : some.stop + 1]
        lists = (
            pa.ListArray.from_arrays(bounds - bounds[0], _for_spark(flat[bounds[0] : bounds[-1]]))
            for flat in (neighbors, distances)
        )
        return pa.record_batch([_for_spark(ids[some]), *lists], ["query", "items", "distances"])

    return map(batch, small_slices(len(ids), k))


def _for_spark(array: pa.Array) -> pa.Array:
    if pa.types.is_large_binary(array.type):
        return pa.concat_arrays([array]).cast(pa.binary())  # The copy's offsets start at 0.
    return array
