"""A grove on the host."""

from collections.abc import MutableMapping
from typing import Any

import numpy as np
from scipy.special import expit

from flintml.compute.cpu.threads import on_threads
from flintml.compute.cpu.trees import entries, histograms
from flintml.compute.grove import Bins, Draw, Table, Tally, WholeGrove
from flintml.compute.memory.arrays import Shelf

Arrays = tuple[np.ndarray, ...]

FIXED = {*Bins._fields, *Table._fields}  # the arrays that no pass changes
# The histograms that are filled in one sweep over a node's rows should fit the fastest cache.
_SWEEP_FEATURES = 64
# A node with few of the features and many of the rows is read from a copy that lies by columns.
_FEW_FEATURES, _LARGE_NODE = 0.3, 1 / 300


class HostGrove(WholeGrove):
    """With a ``shelf``, all that it has for each row lies there between passes."""

    def __init__(self, table: Table, threads: int, shelf: Shelf | None = None) -> None:
        self._threads, self._shelf = threads, shelf
        self._rows, self._zeros, self._sparse = (
            len(table.labels),
            table.bins.zeros,
            table.bins.sparse,
        )
        self._weighted = table.weights is not None
        self._own: MutableMapping[str, np.ndarray] = {} if shelf is None else shelf
        self._own.update(zip(Bins._fields[:-1], table.bins, strict=False))
        self._own.update(labels=table.labels, ids=table.ids, held_out=table.held_out)
        self._own["weights"] = np.ones(self._rows) if table.weights is None else table.weights
        self._boosted = False
        self._columns: np.ndarray | None = None
        self._words = np.empty(0, np.int64)

    def restart(self) -> None:
        self._boosted = False

    def aim(self, tally: Tally) -> None:
        self._tally, own, weights = tally, self._own, self._own["weights"]
        classes = self._targets() if tally.classes else np.zeros(self._rows, np.uint16)
        own["classes"] = classes.astype(np.uint16, copy=False)
        amounts = [] if tally.weight_unit is None else [weights / tally.weight_unit]
        if not tally.classes:
            targets = np.where(own["held_out"], 0, self._targets() - tally.centre)
            amounts.append(weights * targets / tally.target_unit)
        for part, amount in enumerate(amounts, start=1):
            own[f"part {part}"] = np.rint(amount).astype(np.int64)

    def draw(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        own = self._own
        drawn, bounds = entries.draw(own["ids"], own["held_out"], *draw)
        own["entries"], spans = drawn, np.column_stack([bounds[:-1], bounds[1:]])
        totals = np.zeros((len(spans), self._tally.channels), np.int64)
        histograms.add_totals(drawn, spans, own["classes"], self._parts(), totals)
        return spans, totals

    def place(self, entries: np.ndarray) -> None:
        self._own["entries"] = entries

    def snapshot(self) -> tuple[Table, np.ndarray]:
        own = self._own
        scalars = self._targets(), own["weights"] if self._weighted else None
        return Table(Bins(*self._bins()), *scalars, own["ids"], own["held_out"]), own["entries"]

    def histograms(self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray) -> np.ndarray:
        sums = np.zeros((slots[-1], self._tally.channels), np.int64)
        self.add_histograms(spans, features, slots, sums)
        return sums

    def add_histograms(
        self, spans: np.ndarray, features: np.ndarray, slots: np.ndarray, sums: np.ndarray
    ) -> None:
        threads, count = self._threads, features.shape[1]
        rest = features, slots, self._own["classes"], self._parts(), sums
        if self._sparse:
            shared = self._bins(), self._own["entries"], spans, *rest
            on_threads(lambda first: histograms.add_sparse(*shared, first, threads), threads)
            return
        large = spans[:, 1] - spans[:, 0] > _LARGE_NODE * self._rows
        if self._shelf is None and count <= _FEW_FEATURES * len(self._zeros) and large.any():
            self._add_by_column(np.flatnonzero(large), spans, *rest)
            spans = spans * ~large[:, None]
        shared = self._bins(), self._own["entries"], spans, *rest
        sweep = -(-count // max(-(-count // _SWEEP_FEATURES), threads // len(spans)))
        on_threads(lambda first: histograms.add_dense(*shared, sweep, first, threads), threads)

    def _add_by_column(self, nodes: np.ndarray, *arguments: Any) -> None:
        drawn = self._own["entries"]
        if self._columns is None:
            self._columns = histograms.transpose(self._own["values"].reshape(self._rows, -1))
        if len(self._words) < (size := len(drawn) * self._tally.parts):
            self._words = np.empty(size + size // 50, np.int64)
        shared: Any = self._columns, drawn, *arguments, self._words
        step = self._threads
        on_threads(lambda i: histograms.add_by_column(nodes[i::step].copy(), *shared), step)

    def partition(self, spans: np.ndarray, rules: np.ndarray) -> np.ndarray:
        middles, threads, drawn = (
            np.empty(len(spans), np.int64),
            self._threads,
            self._own["entries"],
        )
        bins, strides = self._bins(), (len(self._zeros), 1)
        if self._columns is not None:
            bins, strides = (self._columns.reshape(-1), *bins[1:]), (1, self._rows)
        shared = bins, strides, drawn, spans, rules, middles
        on_threads(lambda first: entries.partition(*shared, first, threads), threads)
        if self._shelf is not None:
            self._shelf.write("entries", int(spans.min()), drawn[spans.min() : spans.max()])
        return middles

    def sum_leaves(self, rules: np.ndarray, right: np.ndarray, draw: Draw) -> np.ndarray:
        sums = np.zeros((len(rules), 3))
        self.add_leaves(rules, right, draw, sums)
        return sums

    def add_leaves(
        self, rules: np.ndarray, right: np.ndarray, draw: Draw, sums: np.ndarray
    ) -> None:
        own, threads, leaves = self._own, self._threads, np.zeros(self._rows, np.uint32)
        shared = self._bins(), rules, right, leaves
        on_threads(lambda share: entries.find_leaves(*shared, share, threads), threads)
        own["leaves"] = leaves
        drawn, _ = entries.draw(own["ids"], own["held_out"], *draw)
        entries.add_to_leaves(
            drawn, leaves, own["weights"], self._targets(), self._tally.centre, sums
        )

    def boost(self, steps: np.ndarray, loss: str) -> np.ndarray:
        own, weights = self._own, self._own["weights"]
        predictions = own["predictions"] if self._boosted else np.zeros(self._rows)
        predictions += steps[own["leaves"]]
        losses, targets = _descend(loss, own["labels"], predictions)
        own["predictions"], own["targets"], self._boosted = predictions, targets, True
        held_out = weights * own["held_out"]
        training = weights - held_out
        return np.array([training @ losses, held_out @ losses, training @ np.abs(targets)])

    def _bins(self) -> Arrays:
        return *(self._own[name] for name in Bins._fields[:-1]), self._zeros

    def _targets(self) -> np.ndarray:
        return self._own["targets" if self._boosted else "labels"]

    def _parts(self) -> Arrays:
        """Kernels are compiled for the length of this tuple. The first stands for the count."""
        amounts = (self._own[f"part {part}"] for part in range(1, self._tally.parts))
        return np.empty(0, np.int64), *amounts


def _descend(
    loss: str, labels: np.ndarray, predictions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """MLlib's losses, and their negative gradients."""
    if loss == "logistic":
        wrongness = -2 * labels * predictions
        losses = np.maximum(wrongness, 0) + np.log1p(np.exp(-np.abs(wrongness)))
        return 2 * losses, 4 * labels * expit(wrongness)
    errors = labels - predictions
    if loss == "squared":
        return errors * errors, 2 * errors
    return np.abs(errors), np.where(errors < 0, -1.0, 1.0)
