"""Ways to hold the same rows, none of which may change a model."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.sparse import csr_array

from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from tests.compute.cuda.devices import GPU_BY_DEFAULT, open_gpu
from tests.support.ranks import run_ranks


@dataclass(frozen=True)
class Layout:
    cuts: tuple[float, ...] = ()  # where ranks part, as shares of the rows. 0 gives one row.
    storage: tuple[str, ...] = ("dense",)  # blocks take these in turn
    dtype: type = np.float64
    threads: int = 1
    blocks_per_rank: int = 3
    cuda: bool = GPU_BY_DEFAULT

    def run(self, work, x, y=None, w=None, held_out=None):
        """Call ``work(blocks, comm, device)`` on every rank, and return all ranks' results."""
        ranks = np.split(np.arange(x.shape[0]), [max(1, int(c * x.shape[0])) for c in self.cuts])

        def blocks(rank):
            parts = np.array_split(ranks[rank], min(self.blocks_per_rank, len(ranks[rank])))
            for number, rows in enumerate(parts, start=rank):
                columns = (None if column is None else column[rows] for column in (y, w, held_out))
                yield Block(self._store(x[rows], number), *columns)

        def rank(comm):
            with open_gpu() if self.cuda else Cpu(self.threads) as device:
                return work(blocks(comm.rank), comm, device)

        return run_ranks(len(ranks), rank)

    def _store(self, x, number):
        x = x.astype(self.dtype)
        return csr_array(x) if self.storage[number % len(self.storage)] == "sparse" else x


PLAIN = Layout(blocks_per_rank=1)
SPARSE = Layout(storage=("sparse",), blocks_per_rank=1)
MIXED = Layout(cuts=(0, 0.7), storage=("dense", "sparse"))
LAYOUTS = {
    "plain": PLAIN,
    "threads": Layout(threads=2),
    "ranks": Layout(cuts=(0.1, 0.35)),
    "sparse-ranks": Layout(cuts=(0.8,), storage=("sparse",), threads=2),
    "mixed-ranks": MIXED,
    "float32": Layout(cuts=(0.3,), storage=("sparse", "dense"), dtype=np.float32),
    "cuda": Layout(cuts=(0.4,), storage=("dense", "sparse"), cuda=True),
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
dense_and_sparse = pytest.mark.parametrize(
    "layout", [PLAIN, SPARSE, MIXED], ids=["dense", "sparse", "mixed-ranks"]
)
weighted_or_not = pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])


def random_rows(rows, num_features, density=0.6, seed=0):
    """Uncentered columns of unlike scales, with zeros, in values that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(rows, num_features)) + rng.normal(size=(rows, 1)) + 1) * rng.uniform(
        0.3, 3, num_features
    )
    return (x * (rng.random(x.shape) < density)).astype(np.float32).astype(float)


def random_weights(rows, weighted=True):
    return np.random.default_rng(1).uniform(0.2, 3, rows) if weighted else None


def widen(x, num_features):
    """Add empty columns, which change a solver's route and not its optimum."""
    return np.pad(x, [(0, 0), (0, num_features - x.shape[1])])
