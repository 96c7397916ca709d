"""A kd-tree, for few columns. Its time hardly depends on how many neighbors a row has.

Node k has the children 2k and 2k + 1, and the root is 1. Rounding keeps the order of gaps, so the
bounds from a box are exact.
"""

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, I64_1D, I64_2D, Float_2D, Out
from flintml.compute.cpu.distances import square_between
from flintml.compute.cpu.jit import inline, strict_kernel
from flintml.compute.dbscan.index import RadiusIndex
from flintml.compute.dbscan.union_find import find, unite

_LEAF_ROWS = 32
_STACK = 64  # more than any tree's depth
# The rows; each node's first and last row plus one; and its box's lowest and highest corner.
Nodes = tuple[F64_2D, I64_2D, F64_2D, F64_2D]


class KDTreeIndex(RadiusIndex):
    """A ``RadiusIndex`` over a kd-tree, for dense rows with few features."""

    def __init__(self, x: np.ndarray, limit: float, threads: int) -> None:
        super().__init__(limit, threads)
        self.x = np.array(x, float, order="C")
        self.order = np.arange(len(x))
        size = 2 << (max(len(x) - 1, 0) // _LEAF_ROWS).bit_length()
        corners = np.full((size, x.shape[1]), np.inf), np.full((size, x.shape[1]), -np.inf)
        self._nodes = self.x, np.zeros((size, 2), np.int64), *corners
        _build(self._nodes, self.order)

    def _count(self, queries: np.ndarray, missing: np.ndarray) -> None:
        _count(self._nodes, self.limit, queries, missing)

    def _link(
        self, queries: np.ndarray, nodes: np.ndarray, reach: np.ndarray, parents: np.ndarray
    ) -> None:
        members = np.full(len(self._nodes[1]), -1)
        _link(self._nodes, self.limit, queries, nodes, reach, parents, members)

    def _nearest(self, queries: np.ndarray, *arrays: np.ndarray) -> None:
        _nearest(self._nodes, self.limit, queries, *arrays)


@strict_kernel
def _build(tree: Out[Nodes], order: Out[I64_1D]) -> None:
    x, spans, lows, highs = tree
    spans[1, 1] = len(x)
    for node in range(1, len(spans)):
        start, stop, axis = spans[node, 0], spans[node, 1], 0
        for column in range(x.shape[1]):
            low, high = np.inf, -np.inf
            for row in range(start, stop):
                low, high = min(low, x[row, column]), max(high, x[row, column])
            lows[node, column], highs[node, column] = low, high
            if high - low > highs[node, axis] - lows[node, axis]:
                axis = column
        if 2 * node < len(spans):
            middle = (start + stop) // 2
            _select(x, order, axis, start, stop - 1, middle)
            spans[2 * node, 0], spans[2 * node, 1] = start, middle
            spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, stop


@inline
def _select(x: np.ndarray, order: np.ndarray, axis: int, first: int, last: int, place: int) -> None:
    """Hoare's selection, which splits equal values evenly, with pivots drawn at random."""
    draw = last
    while first < last:
        draw = (draw * 48271 + 11) % 2147483647
        pivot, i, j = x[first + draw % (last - first + 1), axis], first, last
        while i <= j:
            while x[i, axis] < pivot:
                i += 1
            while x[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for column in range(x.shape[1]):
                    x[i, column], x[j, column] = x[j, column], x[i, column]
                i, j = i + 1, j - 1
        if j < place:
            first = i
        if place < i:
            last = j


@inline
def _bounds(
    lows: np.ndarray, highs: np.ndarray, node: int, queries: np.ndarray, i: int
) -> tuple[float, float]:
    """The squares to the nearest and the farthest point of a box."""
    least, most = 0.0, 0.0
    for column in range(queries.shape[1]):
        below = lows[node, column] - queries[i, column]
        above = queries[i, column] - highs[node, column]
        near, far = max(max(below, above), 0.0), min(below, above)
        least, most = least + near * near, most + far * far
    return least, most


@inline
def _nearer_child(lows: np.ndarray, node: int, queries: np.ndarray, i: int) -> int:
    """A guess: the right one, unless the query is below it where it starts later than the left."""
    right, axis = 2 * node + 1, 0
    for column in range(1, queries.shape[1]):
        if lows[right, column] - lows[node, column] > lows[right, axis] - lows[node, axis]:
            axis = column
    return right - (queries[i, axis] < lows[right, axis])


@strict_kernel
def _count(tree: Nodes, limit: float, queries: Float_2D, missing: Out[I64_1D]) -> None:
    x, spans, lows, highs = tree
    stack = np.empty(_STACK, np.int64)
    for i in range(len(queries)):
        stack[0], size, lacking = 1, 1, missing[i]
        while size and lacking > 0:
            size -= 1
            node = stack[size]
            least, most = _bounds(lows, highs, node, queries, i)
            if least > limit:
                continue
            if most <= limit:
                lacking -= spans[node, 1] - spans[node, 0]
            elif 2 * node < len(spans):
                child = _nearer_child(lows, node, queries, i)
                stack[size], stack[size + 1], size = child ^ 1, child, size + 2
            else:
                for j in range(spans[node, 0], spans[node, 1]):
                    lacking -= square_between(queries, i, x, j) <= limit
        missing[i] = lacking


@strict_kernel
def _link(
    tree: Nodes,
    limit: float,
    queries: Float_2D,
    nodes: I64_1D,
    reach: I64_1D,
    parents: Out[I64_1D],
    members: Out[I64_1D],
) -> None:
    """``members`` has a row of each node whose rows are known to be in one set, or else -1."""
    x, spans, lows, highs = tree
    stack = np.empty(_STACK, np.int64)
    for i in range(len(queries)):
        stack[0], size, root = 1, 1, find(parents, nodes[i])
        while size:
            size -= 1
            node = stack[size]
            start, stop, is_leaf = spans[node, 0], spans[node, 1], 2 * node >= len(spans)
            if start >= reach[i]:
                continue
            least, most = _bounds(lows, highs, node, queries, i)
            if least > limit:
                continue
            if members[node] < 0 and not is_leaf:
                left, right = members[2 * node], members[2 * node + 1]
                if min(left, right) >= 0 and find(parents, left) == find(parents, right):
                    members[node] = start
            whole = members[node] >= 0
            if whole and find(parents, start) == root:
                continue
            if most <= limit:
                for j in range(start, start + 1 if whole else stop):
                    root = unite(parents, root, j)
                members[node] = start
            elif not is_leaf:
                child = _nearer_child(lows, node, queries, i)
                stack[size], stack[size + 1], size = child ^ 1, child, size + 2
            else:
                apart = 0
                for j in range(start, stop):
                    if find(parents, j) != root:
                        if square_between(queries, i, x, j) <= limit:
                            root = unite(parents, root, j)
                        else:
                            apart += 1
                if not apart:
                    members[node] = start


@strict_kernel
def _nearest(
    tree: Nodes,
    limit: float,
    queries: Float_2D,
    mine: I64_1D,
    labels: I64_1D,
    squares: Out[F64_1D],
    found: Out[I64_1D],
) -> None:
    x, spans, lows, highs = tree
    stack = np.empty(_STACK, np.int64)
    for i in range(len(queries)):
        stack[0], size, best = 1, mine[i], limit
        while size:
            size -= 1
            node = stack[size]
            if _bounds(lows, highs, node, queries, i)[0] > best:
                continue
            if 2 * node < len(spans):
                child = _nearer_child(lows, node, queries, i)
                stack[size], stack[size + 1], size = child ^ 1, child, size + 2
                continue
            for j in range(spans[node, 0], spans[node, 1]):
                square = square_between(queries, i, x, j)
                if square <= best and (square < squares[i] or labels[j] < found[i]):
                    best, squares[i], found[i] = square, square, labels[j]
