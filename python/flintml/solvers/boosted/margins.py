"""Each row's margins while boosting runs, and the passes that read them.

They lie on the host, beside the parts of the binned shard, and so spill as those do.
"""

import itertools
import math
from collections.abc import Callable, Iterator, MutableMapping
from typing import NamedTuple

import numpy as np

from flintml.compute.binned_shard import InMemoryBinnedShard
from flintml.compute.cpu.trees import gradients
from flintml.compute.memory.arrays import slices_of
from flintml.errors import InvalidDataError
from flintml.predictors.boosted import LINKS, apply_link
from flintml.solvers.boosted.metrics import Metric
from flintml.solvers.boosted.objectives import OBJECTIVES
from flintml.solvers.boosted.rows import BoostedRows
from flintml.solvers.boosted.settings import BoostedSettings

Host = MutableMapping[str, np.ndarray]

_RUN_VALUES = 1 << 15  # NumPy's temporaries of this size stay in the cache.
_LEAST_SHARE = 1e-6  # of a class, or of a mean, whose logarithm starts the margins
_QUANTILE_BYTES = 5  # of a residual's eight. They hold more digits than a float32.


class Units(NamedTuple):
    """What one stands for in the sums of a tree's histograms."""

    hessian: float
    gradient: float


class Margins:
    """All ranks' margins, from their start. Every method but ``add`` is collective."""

    def __init__(self, rows: BoostedRows, settings: BoostedSettings, metrics: list[Metric]) -> None:
        assert settings.objective is not None
        self.count = rows.count_margins(settings.objective)
        self._binned = rows.binned
        self._shard, self._comm = rows.binned.shard, rows.binned.comm
        self._settings = settings
        self._metrics = metrics
        self._objective, self._link = OBJECTIVES[settings.objective], LINKS[settings.objective]
        self._alpha = settings.quantile_alpha if settings.objective == "reg:quantileerror" else 0.5
        self._weight_unit = self._unit(self._largest(self._weigh))
        self.base = np.zeros(self.count)
        self._start(rows)
        if not rows.given_margins:
            self.base = self._best_constant(max(map(abs, rows.label_range)))
            self._start(rows)

    def differentiate(self) -> np.ndarray:
        """Take the loss's derivatives, and return the metrics (training, validation × metrics)."""
        peaks, sums = zip(*self._shard.map_parts(self._differentiate), strict=True)
        self._peaks = self._comm.allreduce(np.nan_to_num(np.max(peaks, axis=0), nan=np.inf), "max")
        if not self._peaks.max() < 1e150:
            raise InvalidDataError(
                f"The gradients of {self._settings.objective} have overflowed. Lower "
                "learning_rate, set max_delta_step, or scale down the labels or base margins."
            )
        weights = self._binned.weight, self._binned.held_out_weight
        ends = np.cumsum([metric.size for metric in self._metrics])
        values = []
        with np.errstate(all="ignore"):  # An area is NaN if a class has no row.
            for own, weight in zip(
                self._comm.allreduce(np.sum(sums, axis=0)), weights, strict=False
            ):
                pairs = zip(self._metrics, ends, strict=True)
                values.append([m.value(own[end - m.size : end], weight) for m, end in pairs])
        return np.array(values)

    def prepare_tree(self, margin: int) -> tuple[Units, int]:
        """Give the shard one margin's derivatives, as whole numbers.

        Return their units, and this rank's sum of squared gradients in the square of
        ``gradient_step``.
        """
        units = Units(*map(self._unit, self._peaks[:, margin]))
        scales = 1 / units.hessian, 1 / units.gradient, 1 / self.gradient_step(margin)

        def prepare(number: int, part: InMemoryBinnedShard) -> int:
            derivatives = part.host[f"hessians {margin}"], part.host[f"gradients {margin}"]
            pairs = np.empty((2, len(derivatives[0])), np.int64)
            squares = gradients.to_pairs(*derivatives, scales, pairs)
            part.set_pairs(*pairs)
            return squares

        return units, sum(self._shard.map_parts(prepare))

    def gradient_step(self, margin: int) -> float:
        """A unit in which no sum of squared gradients can overflow."""
        bits = (61 - self._binned.count.bit_length()) // 2
        return math.ldexp(1, max(math.frexp(self._peaks[1, margin])[1], -900) - bits)

    def add(
        self, margin: int, rules: np.ndarray, right: np.ndarray, steps: np.ndarray | None
    ) -> None:
        """Send each row down a tree, and add its leaf's step. Without steps, note the leaf."""

        def add(number: int, part: InMemoryBinnedShard) -> None:
            leaves = part.leaves_of(rules, right)
            if steps is None:
                part.host["leaves"] = leaves
            else:
                margins = part.host[f"margins {margin}"]
                gradients.add_steps(leaves, steps, margins)
                part.host[f"margins {margin}"] = margins

        self._shard.map_parts(add)

    def leaf_quantiles(self, nodes: int) -> np.ndarray:
        """The weighted quantile of the residuals in each noted leaf, found a byte at a time.

        It is the mean of the least and the greatest value that minimize the loss.
        """
        prefixes, wanted = np.zeros((nodes, 2), np.uint64), np.zeros((nodes, 2, 1), np.int64)
        shifts = range(56, 56 - 8 * _QUANTILE_BYTES, -8)
        for shift in shifts:
            weights = self._weigh_digits(prefixes, shift)
            reached = weights.cumsum(axis=2)
            if shift == shifts[0]:
                exact = self._alpha * reached[:, 0, -1:]
                wanted[:, 0], wanted[:, 1] = np.ceil(exact), np.floor(exact).astype(np.int64) + 1
                wanted = np.clip(wanted, 1, reached[:, :, -1:])
            digits = (reached >= wanted).argmax(axis=2, keepdims=True)
            wanted -= np.take_along_axis(reached - weights, digits, axis=2)
            prefixes |= digits[:, :, 0].astype(np.uint64) << np.uint64(shift)
        bits = np.where(prefixes >> np.uint64(63), prefixes ^ np.uint64(1 << 63), ~prefixes)
        found = (bits >> np.uint64(shifts[-1]) << np.uint64(shifts[-1])).view(float)
        return np.where(wanted[:, :, 0] > 0, found, 0).mean(axis=1)

    def _weigh_digits(self, prefixes: np.ndarray, shift: int) -> np.ndarray:
        def weigh(number: int, part: InMemoryBinnedShard) -> np.ndarray:
            host = part.host
            rows = host["leaves"], host["labels"], host["margins 0"], host["training"]
            return gradients.weigh_digits(*rows, 1 / self._weight_unit, prefixes, shift)

        return self._sum(weigh)

    def _sum(self, work: Callable[[int, InMemoryBinnedShard], np.ndarray]) -> np.ndarray:
        return self._comm.allreduce(np.sum(self._shard.map_parts(work), axis=0))

    def _weigh(self, number: int, part: InMemoryBinnedShard) -> float:
        """Keep the weights of the derivatives, which are empty if all are 1."""
        host, scale = part.host, self._settings.scale_pos_weight
        weights = host["weights"]
        if self._settings.validates or scale != 1:
            weights = np.where(host["labels"] == 1, scale, 1.0) * ~host["held_out"]
            weights *= host["weights"] if len(host["weights"]) else 1
        host["training"] = weights
        return float(weights.max(initial=0) if len(weights) else len(host["labels"]) > 0)

    def _start(self, rows: BoostedRows) -> None:
        ends = np.cumsum([0, *self._shard.map_parts(lambda _, part: len(part.host["labels"]))])

        def start(number: int, part: InMemoryBinnedShard) -> None:
            own = slice(*ends[number : number + 2])
            part.host["leaves"] = np.zeros(own.stop - own.start, np.uint32)
            for margin, base in enumerate(self.base):
                margins = np.full(own.stop - own.start, base)
                margins += rows.given_margins[margin].read(own) if rows.given_margins else 0
                part.host[f"margins {margin}"] = margins

        self._shard.map_parts(start)

    def _best_constant(self, largest_label: float) -> np.ndarray:
        given = self._settings.base_score
        if given is None and self._objective.starts_at_quantile:
            return self.leaf_quantiles(1)
        if self._link == "softmax":
            if given is not None:
                return np.full(self.count, given)
            logs = np.log(np.maximum(self._mean_label(1, self.count), _LEAST_SHARE))
            return logs - logs.mean()
        mean = self._mean_label(largest_label, 0) if given is None else np.array([given])
        if self._link == "sum":
            return mean
        if self._link == "exp":
            return np.log(mean if mean > 0 else mean + _LEAST_SHARE)
        mean = np.clip(mean, _LEAST_SHARE, 1 - _LEAST_SHARE)
        return np.log(mean / (1 - mean))

    def _mean_label(self, largest: float, classes: int) -> np.ndarray:
        """The weighted mean label, or each class's share, with the same bits in any layout."""
        scale = math.ldexp(1, -max(math.frexp(largest)[1], -900))

        def add_up(number: int, part: InMemoryBinnedShard) -> np.ndarray:
            labels, weights = part.host["labels"], part.host["training"]
            weights = (weights if len(weights) else np.ones(len(labels))) / self._weight_unit
            targets = (labels == k for k in range(classes)) if classes else [labels]
            sums = [np.rint(weights * (own * scale)).astype(np.int64).sum() for own in targets]
            return np.array([np.rint(weights).astype(np.int64).sum(), *sums])

        sums = self._sum(add_up)
        return sums[1:] / sums[0] / scale

    def _differentiate(self, number: int, part: InMemoryBinnedShard) -> tuple:
        host, count = part.host, self.count
        labels, training = host["labels"], host["training"]
        margins = [host[f"margins {margin}"] for margin in range(count)]
        derivatives, peaks = np.empty((2, count, len(labels))), np.zeros((2, count))
        sums = np.zeros(
            (1 + bool(self._binned.held_out_weight), sum(m.size for m in self._metrics))
        )
        with np.errstate(all="ignore"):
            for rows in slices_of(len(labels), max(_RUN_VALUES // count, 256)):
                own = margins[0][None, rows] if count == 1 else np.stack([m[rows] for m in margins])
                predicted, y = apply_link(self._link, own), labels[rows]
                found = self._objective.derivatives(predicted, y, self._settings)
                for order, margin in itertools.product(range(2), range(count)):
                    kept = derivatives[order, margin, rows]
                    peak = gradients.keep_weighted(found[order][margin], training[rows], kept)
                    peaks[order, margin] = np.maximum(peaks[order, margin], peak)
                for total, (chosen, weights) in zip(sums, self._sides(host, rows), strict=False):
                    side = own[0, chosen], self.base[0], predicted[:, chosen], y[chosen], weights
                    total += np.concatenate([metric.sums(*side) for metric in self._metrics])
        for margin in range(count):
            host[f"hessians {margin}"], host[f"gradients {margin}"] = derivatives[:, margin]
        return peaks, sums

    def _sides(self, host: Host, rows: slice) -> Iterator[tuple]:
        """Which of these rows train, and then which validate, each with their weights."""
        held_out, weights = host["held_out"][rows], host["weights"][rows]
        both = self._binned.held_out_weight
        for chosen in map(np.flatnonzero, (~held_out, held_out)) if both else [slice(None)]:
            yield chosen, weights[chosen] if len(weights) else None

    def _largest(self, work: Callable[[int, InMemoryBinnedShard], float]) -> float:
        return float(self._comm.allreduce(np.array(max(self._shard.map_parts(work))), "max"))

    def _unit(self, largest: float) -> float:
        """The finest power of two in which no sum of such values, one a row, can overflow."""
        exponent = max(math.frexp(largest)[1], -900)
        return math.ldexp(1, exponent + self._binned.count.bit_length() - 62)
