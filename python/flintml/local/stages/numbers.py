"""The stages that change a column of numbers."""

import numpy as np
import pyarrow as pa

from flintml.compute.block import is_dense
from flintml.compute.matrices import stored_as
from flintml.local.rows import Rows
from flintml.local.stages.base import ColumnStage, Saved, handle


class Imputer(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._missing = saved.number("missingValue")
        kinds = dict.fromkeys(self.inputs, pa.float64())
        self._surrogates = dict(zip(kinds, saved.data(**kinds), strict=True))

    def apply(self, rows: Rows) -> None:
        for name, output in zip(self.inputs, self.outputs, strict=True):
            values, kind = rows.numbers(name), rows.column(name).dtype
            missing = np.isnan(values) | (values == self._missing)
            filled = np.where(missing, self._surrogates[name], values)
            # Spark casts back to the column's type, which cuts an integer's fraction off.
            kind = getattr(kind, "numpy_dtype", kind)
            rows.add(output, filled.astype(kind) if kind.kind in "iuf" else filled)


class Bucketizer(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        splits = self._match(saved.each("splits", "splitsArray", list), "list of splits")
        self._splits = [np.array(list(map(float, each))) for each in splits]
        if not all(len(each) > 2 and (each[1:] > each[:-1]).all() for each in self._splits):
            raise ValueError("it needs three or more splits, in rising order")

    def apply(self, rows: Rows) -> None:
        for name in self.inputs:
            handle(self._policy, rows, np.isnan(rows.numbers(name)), name, "has no value")
        for name, output, splits in zip(self.inputs, self.outputs, self._splits, strict=True):
            values = rows.numbers(name)
            outside = (values < splits[0]) | (values > splits[-1])
            fault = f"is outside {splits[0]:g} to {splits[-1]:g}"
            rows.refuse(outside, name, fault, "Clip those values, or make the end splits infinite")
            buckets = np.searchsorted(splits[1:-1], values, side="right")
            if 0 in splits[1:-1]:  # To Java's search, -0 is below 0.
                buckets -= (values == 0) & np.signbit(values)
            rows.add(output, np.where(np.isnan(values), len(splits) - 1.0, buckets))


class Binarizer(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        thresholds = saved.params.get("thresholds") or [saved.params["threshold"]] * len(
            self.inputs
        )
        self._thresholds = self._match(list(map(float, thresholds)), "threshold")

    def apply(self, rows: Rows) -> None:
        for name, output, limit in zip(self.inputs, self.outputs, self._thresholds, strict=True):
            x = rows.vectors(name) if rows.holds_vectors(name) else rows.numbers(name)
            x = x if is_dense(x) or limit >= 0 else stored_as(x, dense=True)
            rows.add(output, (x > limit).astype(float))
