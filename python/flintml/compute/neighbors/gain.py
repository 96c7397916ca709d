"""Whether comparing rows with each other stands to gain from a GPU, for ``device="auto"``."""

from flintml.compute.block import Block
from flintml.compute.neighbors.rows import is_mostly_zeros

_MIN_PRODUCTS = 1 << 34  # A core does these in about the time that it takes to open a GPU.


def if_few_pairs(blocks: list[Block]) -> str | None:
    """Say why CPUs suit these rows if they make few pairs, or else return None."""
    if sum(map(len, blocks)) ** 2 * blocks[0].num_features >= _MIN_PRODUCTS:
        return None
    return "No rank has enough pairs of rows to repay opening a GPU."


def if_sparse(blocks: list[Block]) -> str | None:
    """Say why CPUs suit these rows if they are mostly zeros, or else return None."""
    if is_mostly_zeros(blocks):
        return "Sparse rows are compared through lists of each column's rows, which CPUs search."
    return None
