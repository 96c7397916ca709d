"""Grows one tree by second-order gain, with the batches and histograms of ``TreeGrower``."""

import heapq
from collections.abc import Iterator

import numpy as np

from flintml.compute.binned_shard import CUT, FEATURE, PAIRS
from flintml.solvers.boosted import splits
from flintml.solvers.boosted.settings import BoostedSettings
from flintml.solvers.boosted.splits import Penalties
from flintml.solvers.trees.binned import BinnedRows
from flintml.solvers.trees.binned_tree import BinnedTree, arrange
from flintml.solvers.trees.context import GrowContext
from flintml.solvers.trees.grower import TreeGrower
from flintml.solvers.trees.nodes import PATH, PATH_BITS, Nodes, Splits, children_of, depths_of
from flintml.solvers.trees.splits import draw_features

_FREE = np.array([-np.inf, np.inf])


def sample_features(keys: np.ndarray, salt: np.uint64, count: int, share: float) -> np.ndarray:
    """For each key, a ``share`` of the numbers below ``count``, but at least one."""
    if share == 1:
        return np.arange(count)[None].repeat(len(keys), axis=0)
    return draw_features(keys, salt, count, max(1, int(share * count)))


class NewtonGrower(TreeGrower):
    """Finds one tree's splits and values. The shard's entries and ``PAIRS`` must be set.

    Histograms have all the tree's features, so that siblings come by subtraction. A level's or a
    node's sample only limits the search.

    With ``max_leaves``, it still splits many nodes at once. It drops a split as soon as one split
    at a time would not have reached it, so the tree is the same.
    """

    _max_repeated_cells = 1 << 16

    def __init__(
        self,
        binned: BinnedRows,
        context: GrowContext,
        settings: BoostedSettings,
        features: np.ndarray,
        signs: np.ndarray,
        penalties: Penalties,
    ) -> None:
        super().__init__(binned.shard, binned.device, binned.comm, context, PAIRS)
        self._settings = settings
        self._features = features  # the tree's sample, of which the context has those that vary
        self._signs = signs
        self._penalties = penalties
        self._bounds: dict[int, tuple[float, float]] = {}  # on the values in a node, by its id
        self._gains: dict[int, float] = {}  # of the splits that may be made, by id

    def grow_tree(self, root: Nodes) -> BinnedTree:
        """Return the tree's nodes, with the ``cover`` and the unshrunk ``value`` of each."""
        found = self.grow(root)
        if self._settings.max_leaves:
            found = found[np.isin(found.ids, list(self._gains))]
        fields = [("cover", "f8"), ("value", "f8")]
        nodes, ids, totals = arrange(int(root.ids[0]), root.totals[0], found, fields)
        nodes["cover"] = totals[:, 0] * self._penalties.hessian_unit
        nodes["value"] = self._values(totals, self._bounds_of(ids))
        return nodes

    def _search(
        self, sums: np.ndarray, features: np.ndarray, slots: np.ndarray, best: Splits
    ) -> None:
        nodes = self._allowed(best.ids), best.totals, self._bounds_of(best.ids)
        rules = self._context.arities, self._signs, self._penalties
        splits.find_splits(
            sums, features, slots, *nodes, *rules, best.rules, best.gains, best.lefts
        )

    def _accept(self, best: Splits) -> np.ndarray:
        made = super()._accept(best)
        if self._settings.monotone:
            self._bound_children(best[made])
        if self._settings.max_leaves:
            self._gains.update(zip(best.ids[made].tolist(), best.gains[made].tolist(), strict=True))
            self._gains = {node: self._gains[node] for node in self._first_splits()}
            made &= np.isin(best.ids, list(self._gains))
        return made

    def _may_split(self, nodes: Nodes) -> np.ndarray:
        least = 2 * self._penalties.min_child_weight / self._penalties.hessian_unit
        shallow = nodes.ids & PATH < 1 << self._settings.max_depth
        return shallow & (nodes.totals[:, 0] >= max(least, 1))

    def _set_aside(self, nodes: Nodes, wanted: np.ndarray) -> np.ndarray:
        """No node moves to one rank, since hessians do not tell how many rows it has."""
        return np.zeros(len(nodes), bool)

    def _first_splits(self) -> Iterator[int]:
        """The known splits that growing one at a time would make, until it has ``max_leaves``."""
        gains, best_first = self._gains, self._settings.best_first
        waiting = [(0.0, min(gains))] if gains else []
        for _ in range(self._settings.max_leaves - 1):
            if not waiting:
                return
            yield (node := heapq.heappop(waiting)[1])
            for child in (node + (node & PATH), node + (node & PATH) + 1):
                if child in gains:
                    heapq.heappush(waiting, (-gains[child] * best_first, child))

    def _allowed(self, ids: np.ndarray) -> np.ndarray:
        """Whether each node may split on each feature of its histograms."""
        settings, usable = self._settings, self._context.usable
        if settings.colsample_bylevel == settings.colsample_bynode == 1:
            return np.ones((len(ids), len(usable)), np.uint8)
        salt, count = self._context.feature_salt, len(self._features)
        # No node has the path 0, and no key of a level or a tree is another's.
        levels = ~(ids >> PATH_BITS << PATH_BITS | depths_of(ids))
        by_level = sample_features(levels, salt, count, settings.colsample_bylevel)
        by_node = sample_features(ids, salt, by_level.shape[1], settings.colsample_bynode)
        allowed = np.zeros((len(ids), count), np.uint8)
        np.put_along_axis(allowed, np.take_along_axis(by_level, by_node, axis=1), 1, axis=1)
        return allowed.take(np.searchsorted(self._features, usable), axis=1)

    def _bound_children(self, made: Splits) -> None:
        """Under a split on a monotone feature, the children's values stay on either side."""
        bounds = self._bounds_of(made.ids).repeat(2, axis=0)
        middles = self._values(made.child_totals(), bounds).reshape(-1, 2).mean(axis=1)
        signs = self._signs[made.rules[:, FEATURE]] * (made.rules[:, CUT] != 0)
        pairs = bounds.reshape(-1, 2, 2)
        pairs[signs > 0, 0, 1] = pairs[signs > 0, 1, 0] = middles[signs > 0]
        pairs[signs < 0, 0, 0] = pairs[signs < 0, 1, 1] = middles[signs < 0]
        self._bounds.update(zip(children_of(made.ids).tolist(), bounds.tolist(), strict=True))

    def _bounds_of(self, ids: np.ndarray) -> np.ndarray:
        if not self._bounds:
            return _FREE[None].repeat(len(ids), axis=0)
        return np.array([self._bounds.get(node, _FREE) for node in ids.tolist()]).reshape(-1, 2)

    def _values(self, totals: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        sums = totals * self._penalties[:2]
        return splits.best_step(sums[:, 0], sums[:, 1], self._penalties, bounds[:, 0], bounds[:, 1])
