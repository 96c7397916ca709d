import numpy as np
import pytest
from scipy.sparse import csr_array, issparse

from flintml.compute.block import Block
from flintml.compute.cpu.shard import CpuShard


def numbered(count):
    return [Block(np.full((1, 1), float(number))) for number in range(count)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocks_come_back_as_they_went_in(dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(3, size=(rows, 5)).astype(dtype) for rows in (1, 300, 7, 2, 41, 3)]
    given = [
        Block(store(x), rng.random(len(x)), rng.random(len(x)))
        for x, store in zip(arrays, [np.asarray, csr_array] * 3, strict=True)
    ]
    shard = CpuShard(iter(given))
    assert (shard.rows, shard.num_features) == (354, 5)
    for kept, block, x in zip(shard.blocks(), given, arrays, strict=True):
        assert issparse(kept.x) == issparse(block.x) and kept.x.dtype == dtype
        assert np.array_equal(kept.x.toarray() if issparse(kept.x) else kept.x, x)
        assert np.array_equal(kept.y, block.y) and np.array_equal(kept.w, block.w)


def test_sparse_rows_stay_sparse():
    huge = csr_array(([5.0], ([999], [10**9 - 1])), shape=(1000, 10**9))
    shard = CpuShard([Block(huge), Block(csr_array((3, 10**9)))])
    assert [block.x.nnz for block in shard.blocks()] == [1, 0]
    assert next(shard.blocks()).x[999, 10**9 - 1] == 5


def test_the_source_may_reuse_its_buffer():
    def blocks():
        buffer = np.empty((2, 2))
        for value in range(3):
            buffer[:] = value
            yield Block(buffer, buffer[0])

    assert [block.x.sum() + block.y.sum() for block in CpuShard(blocks()).blocks()] == [0, 6, 12]


@pytest.mark.parametrize("threads", [1, 2, 3, 8])
def test_threads_see_each_block_once(threads):
    shard = CpuShard(numbered(5), threads)
    shares = shard.map(lambda blocks: [block.x.item() for block in blocks])
    assert len(shares) == min(threads, 5)
    assert sorted(number for share in shares for number in share) == [0, 1, 2, 3, 4]
    assert shard.sum(lambda blocks: sum(block.x[0] for block in blocks)) == [10]


def test_a_threads_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        CpuShard(numbered(4), 2).map(lambda blocks: [1 / (block.x.item() - 3) for block in blocks])


@pytest.mark.parametrize("values_per_row", [1, 5000, 10**9])
def test_pieces_cover_a_block_in_order(values_per_row):
    rows = np.arange(500.0)
    pieces = list(Block(rows[:, None], rows, rows).pieces(values_per_row))
    assert (len(pieces) > 1) == (values_per_row > 1)
    table = np.vstack([np.c_[piece.x, piece.y, piece.w] for piece in pieces])
    assert np.array_equal(table, np.c_[rows, rows, rows])
