"""Exact SHAP values of trees, where a feature that is left out follows the training rows' shares.

These are the values of TreeSHAP (Lundberg et al., Nature Machine Intelligence 2, 2020). For a
leaf, let z be the share of the training rows that passes a feature's splits on the way there, and
o be 1 if this row does, or else 0. Then feature i gets

    value * (o_i - z_i) * integral over t from 0 to 1 of the product over j != i of f_j(t),

where f_j(t) = z_j * (1 - t) + o_j * t. That is a polynomial, so a few Gauss-Legendre points give
the integral exactly. One walk carries the product down, and sums the leaves on its way back.
"""

from collections.abc import Callable

import numpy as np

from flintml.compute.array_types import F64_1D, F64_2D, F64_3D, I32_1D, Out
from flintml.compute.block import Matrix, small_slices
from flintml.compute.cpu.jit import kernel
from flintml.compute.cpu.tree_scores import is_listed
from flintml.compute.matrices import stored_as
from flintml.compute.tree import Forest, Tree

_LANES = 64  # rows that walk a tree together, in SIMD lanes
_LEAST_SHARE = 1e-30  # so that a child without weight leads to no division by zero


def tree_contributions(
    trees: list[Tree], values: list[np.ndarray], covers: list[np.ndarray], sums: int
) -> Callable[[Matrix], np.ndarray]:
    """A function from rows to rows × sums × (features + 1), where the last is the expected sum.

    ``values`` and ``sums`` are as for ``tree_scores``, and ``covers`` weigh each node's rows.
    """
    forest = Forest.of(trees, values)
    depths, earlier, shares, reach = _trace_paths(forest, np.concatenate(covers).astype(float))
    width, leaves = forest.values.shape[1], forest.feature < 0
    by_tree = np.add.reduceat(forest.values * (reach * leaves)[:, None], forest.roots)
    expected = by_tree.reshape(-1, sums // width, width).sum(axis=0).ravel()
    points, weights = np.polynomial.legendre.leggauss(max(1, (int(depths.max()) + 1) // 2))
    paths, rule = (depths, earlier, shares), ((points + 1) / 2, weights / 2)

    def explain(x: Matrix) -> np.ndarray:
        found = np.empty((x.shape[0], sums, x.shape[1] + 1))
        found[:, :, -1] = expected
        for rows in small_slices(*x.shape):
            dense = np.ascontiguousarray(stored_as(x[rows], dense=True), float)
            _explain(dense, forest, paths, *rule, found[rows])
        return found

    return explain


@kernel
def _trace_paths(
    forest: Forest, covers: F64_1D
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Describe the edge into each node.

    Return its depth, that of the last edge above it with the same feature (or 0), z for that
    feature from here on, and the share of all rows that reaches the node.
    """
    features, right, count = forest.feature, forest.right, len(covers)
    depths, earlier = np.zeros(count, np.int32), np.zeros(count, np.int32)
    shares, reach, parents = np.ones(count), np.ones(count), np.full(count, -1)
    for node in range(count):
        if features[node] < 0:
            continue
        edge = node
        while parents[edge] >= 0 and features[parents[edge]] != features[node]:
            edge = parents[edge]
        whole = covers[node + 1] + covers[right[node]]
        for child in (node + 1, np.int64(right[node])):
            share = covers[child] / whole if whole > 0 else 0.5
            parents[child], depths[child], earlier[child] = node, depths[node] + 1, depths[edge]
            shares[child] = max(shares[edge] * share, _LEAST_SHARE)
            reach[child] = reach[node] * share
    return depths, earlier, shares, reach


@kernel
def _explain(
    x: F64_2D,
    forest: Forest,
    paths: tuple[I32_1D, I32_1D, F64_1D],
    points: F64_1D,
    weights: F64_1D,
    found: Out[F64_3D],
) -> None:
    _, features, right, thresholds, arities, default_left, mask_starts, masks, values = forest
    depths, earlier, shares = paths
    levels, count, width = depths.max() + 1, len(points), values.shape[1]
    # By depth, for the path to the node at hand:
    path = np.zeros(levels, np.int64)
    goes_left, passes = np.empty((levels, _LANES)), np.ones((levels, _LANES))  # The last is o.
    products = np.ones((levels, count, _LANES))
    credits = np.empty((levels, count, _LANES))  # what the edge's feature gets of the sums below
    below = np.empty((levels, width, count, _LANES))
    columns = np.zeros((x.shape[1], _LANES))
    totals = np.empty((found.shape[1], x.shape[1], _LANES))

    for top in range(0, len(x), _LANES):
        size, first = min(_LANES, len(x) - top), -width
        for lane in range(size):
            for feature in range(x.shape[1]):
                columns[feature, lane] = x[top + lane, feature]
        totals[:] = 0
        for node in range(len(features)):
            depth, above = depths[node], earlier[node]
            path[depth] = node
            if depth == 0:
                first = (first + width) % found.shape[1]
            else:
                side = 1.0 * (node == path[depth - 1] + 1)
                for lane in range(_LANES):
                    passes[depth, lane] = passes[above, lane] * (goes_left[depth - 1, lane] == side)
                z, z_above = shares[node], shares[path[above]]
                for q in range(count):
                    t = points[q]
                    f, f_above = z * (1 - t) + t, z_above * (1 - t) + t
                    # The edge takes the place of the one above, whose factor and credit it undoes.
                    undone = (1 - z_above) / f_above
                    staying, leaving, gone = f / f_above, (f - t) / f_above, z / z_above
                    to_stay = weights[q] * ((1 - z) / f - undone)
                    to_leave = weights[q] * (-1 / (1 - t) - undone)
                    for lane in range(_LANES):
                        stays, came = passes[depth, lane] > 0, passes[above, lane] > 0
                        factor = staying if stays else (leaving if came else gone)
                        products[depth, q, lane] = products[depth - 1, q, lane] * factor
                        credits[depth, q, lane] = to_stay if stays else (to_leave if came else 0.0)

            feature = features[node]
            if feature >= 0:
                below[depth] = 0
                cut, default = thresholds[node], default_left[node]
                for lane in range(_LANES):
                    value = columns[feature, lane]
                    goes_left[depth, lane] = (value <= cut) | (np.isnan(value) & default)
                for lane in range(_LANES if arities[node] else 0):
                    value, left = columns[feature, lane], default
                    if 0 <= value < arities[node] and value == np.floor(value):
                        left = is_listed(
                            masks, mask_starts[node], mask_starts[node + 1], int(value)
                        )
                    goes_left[depth, lane] = left
                continue

            for output in range(width):
                value = values[node, output]
                for q in range(count):
                    for lane in range(_LANES):
                        below[depth, output, q, lane] = value * products[depth, q, lane]
            while depth > 0:  # Leave each subtree that this leaf ends.
                parent = path[depth - 1]
                feature = features[parent]
                for output in range(width):
                    for q in range(count):
                        for lane in range(_LANES):
                            own = below[depth, output, q, lane]
                            totals[first + output, feature, lane] += own * credits[depth, q, lane]
                            below[depth - 1, output, q, lane] += own
                depth = depth - 1 if path[depth] == right[parent] else 0
        for lane in range(size):
            for output in range(found.shape[1]):
                for feature in range(x.shape[1]):
                    found[top + lane, output, feature] = totals[output, feature, lane]
