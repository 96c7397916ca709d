"""Indexes as Arrow batches, which Spark keeps from one query to the next.

Each batch is a piece of one named array, as a single list. An index starts with "start".
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from flintml.compute.device import Device
from flintml.compute.neighbors.approximate import ApproximateIndex
from flintml.compute.neighbors.ids import keys_of
from flintml.compute.neighbors.index_params import IndexParams

_PIECE_BYTES = 8 << 20


def write(ids: pa.Array, arrays: dict[str, np.ndarray]) -> Iterator[pa.RecordBatch]:
    """The batches that hold one index's arrays and its items' ids."""
    flat = {name: pa.array(array.reshape(-1)) for name, array in arrays.items()}
    for name, array in {"start": pa.array([0]), "ids": ids, **flat}.items():
        step = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            piece = array[start : start + step]
            yield pa.record_batch([pa.ListArray.from_arrays([0, len(piece)], piece)], [name])


def read(
    batches: list[pa.RecordBatch], params: IndexParams, device: Device
) -> list[tuple[pa.Array, ApproximateIndex]]:
    """Each index with its items' ids. It empties the list."""
    indexes: list[dict[str, list[pa.Array]]] = []
    while batches:
        batch = batches.pop(0)
        if batch.schema.names == ["start"]:
            indexes.append(defaultdict(list))
        indexes[-1][batch.schema.names[0]].append(batch.column(0).flatten())
    return [_restore(pieces, params, device) for pieces in indexes]


def _restore(
    pieces: dict[str, list[pa.Array]], params: IndexParams, device: Device
) -> tuple[pa.Array, ApproximateIndex]:
    ids = pa.concat_arrays(pieces.pop("ids"))
    index = ApproximateIndex(keys_of(ids), params, device)
    index.restore({name: np.concatenate(pieces.pop(name)) for name in list(pieces)})
    return ids, index
