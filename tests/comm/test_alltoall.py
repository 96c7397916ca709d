import numpy as np
import pytest

from flintml.comm.alltoall import alltoall
from flintml.comm.hypercube import SMALL_BYTES
from tests.support.ranks import run_ranks


def part(source, dest, large):
    """Arrays of several types and shapes, some of them empty."""
    rng = np.random.default_rng([source, dest])
    rows = SMALL_BYTES if (source, dest) in large else rng.integers(3)
    return [rng.random((rows, 2)), rng.random(rng.integers(4)) < 0.5, np.int32([source, dest])]


@pytest.mark.parametrize("size", [1, 3, 5, 8])
@pytest.mark.parametrize("large", [[], [(1, 0)], [(2, 4)]], ids=["none", "last", "early"])
def test_each_rank_gets_its_parts_in_rank_order_by_either_route(size, large):
    def work(comm):
        asked = []
        got = alltoall(comm, lambda rank: asked.append(rank) or part(comm.rank, rank, large))
        assert sorted(asked) == list(range(size))
        return got

    for dest, got in enumerate(run_ranks(size, work)):
        parts = (part(source, dest, large) for source in range(size))
        for array, expected in zip(got, zip(*parts, strict=True), strict=True):
            np.testing.assert_array_equal(array, np.concatenate(expected), strict=True)
