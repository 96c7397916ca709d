"""Disjoint sets, as an array of parents. A set's root is its lowest member."""

import numpy as np

from flintml.compute.array_types import I64_1D, Out
from flintml.compute.cpu.jit import inline, kernel


@inline
def find(parents: np.ndarray, node: int) -> int:
    """Return a node's root, halving its path on the way."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inline
def unite(parents: np.ndarray, a: int, b: int) -> int:
    """Join the sets of two nodes, and return the root."""
    a, b = find(parents, a), find(parents, b)
    parents[max(a, b)] = min(a, b)
    return min(a, b)


@kernel
def roots_of(parents: Out[I64_1D], nodes: I64_1D) -> np.ndarray:
    roots = np.empty(len(nodes), np.int64)
    for i in range(len(nodes)):
        roots[i] = find(parents, nodes[i])
    return roots


@kernel
def unite_pairs(parents: Out[I64_1D], a: I64_1D, b: I64_1D) -> None:
    for i in range(len(a)):
        unite(parents, a[i], b[i])
