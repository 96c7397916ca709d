"""A rank's rows as one matrix."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from flintml.comm.liveness import long_running
from flintml.compute.block import Block
from flintml.compute.matrices import stored_as

MAX_SPARSE_DENSITY = 0.1  # Above this, dense products are the faster.


def is_mostly_zeros(blocks: list[Block]) -> bool:
    stored = sum(block.x.size for block in blocks)
    return stored < MAX_SPARSE_DENSITY * sum(map(len, blocks)) * blocks[0].num_features


@long_running
def join_blocks(blocks: list[Block]) -> Block:
    """Join blocks into one, emptying the list so that dense rows are never held twice."""
    first = blocks[0]
    y = None if first.y is None else np.concatenate([block.labels for block in blocks])
    ids = None if first.ids is None else pa.concat_arrays([block.ids for block in blocks])
    shape = sum(map(len, blocks)), first.num_features
    if is_mostly_zeros(blocks):
        x = csr_array(vstack([csr_array(block.x) for block in blocks], format="csr"))
        blocks.clear()
        return Block(x, y, ids=ids)
    x, end = np.empty(shape, first.x.dtype), shape[0]
    while blocks:
        block = blocks.pop()
        x[end - len(block) : end] = stored_as(block.x, dense=True)
        end -= len(block)
    return Block(x, y, ids=ids)
