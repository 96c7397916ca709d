"""The stages that change a column of numbers."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from flintml.compute.block import is_dense
from flintml.compute.matrices import stored_as
from flintml.serving import column_types
from flintml.serving.stages.base import ColumnStage, StageSource, handle, smaller_storage
from flintml.serving.table import AddedColumn, Rows


class Imputer(ColumnStage):
    """Replaces missing values with the fitted ones."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._missing = saved.number("missingValue")
        self._is_mean = saved.params["strategy"] == "mean"  # Any other is one of the values.
        kinds = dict.fromkeys(self.inputs, pa.float64())
        self._surrogates = dict(zip(kinds, saved.row(**kinds), strict=True))

    def apply(self, rows: Rows) -> None:
        # All are read before any is written, since an output may have an input's name.
        pairs = zip(self.inputs, self.outputs, strict=True)
        for column, kind in [self._filled(rows, *pair) for pair in pairs]:
            rows.put(column, kind)

    def _filled(self, rows: Rows, name: str, output: str) -> tuple[AddedColumn, str | None]:
        values, kind = rows.numbers(name), rows.type_of(name)
        missing = np.isnan(values)
        if not np.isnan(self._missing):  # Then Spark fills a null, but passes a NaN on.
            if rows.tells_null_from_nan(name):
                missing = rows.nulls(name, missing, matters=True)
            missing = missing | (values == self._missing)
        surrogate = self._surrogates[name]
        if missing.any():  # Spark casts it to the column's type.
            if kind is not None and column_types.is_number(kind):
                surrogate = column_types.cast(surrogate, kind)
            elif self._is_mean:
                surrogate = _cast_to_unknown(surrogate, rows, name, missing)
        filled = np.where(missing, surrogate, values)
        given = rows.column(name).dtype
        dtype = np.dtype(column_types.DTYPES.get(kind, float) if kind else _numpy_type(given))
        narrowed = filled.astype(dtype, copy=False)
        if narrowed is not filled and ((narrowed == filled) | (narrowed != narrowed)).all():
            filled = narrowed
        return AddedColumn(output, filled), kind


def _numpy_type(given: Any) -> Any:
    given = getattr(given, "numpy_dtype", given)
    return given if isinstance(given, np.dtype) and given.kind in "iuf" else float


def _cast_to_unknown(mean: float, rows: Rows, name: str, missing: np.ndarray) -> float:
    """The mean in the column's type, where the values leave no doubt of what that makes of it."""
    dtype, single = rows.column(name).dtype, column_types.cast(mean, "float")
    if _numpy_type(dtype) == np.float32:
        return single
    possible = {mean}
    if rows.may_be_integers(name):
        possible.add(column_types.cast(mean, "bigint"))
    if dtype.kind == "O" and not mean.is_integer():
        present = rows.numbers(name)[~missing]
        if any(isinstance(value, Decimal) for value in rows.values(name)):
            possible.add(np.nan)  # Its scale is not known.
        elif (present == present.astype(np.float32)).all():  # Python makes doubles of floats.
            possible.add(single)
    if len(possible) > 1:
        remedy = (
            f"Spark fills it with {mean} cast to the column's type, which may round it. "
            + column_types.how_to_give(name, "double")
        )
        rows.refuse(missing, name, "has no value", remedy)
    return mean


class Bucketizer(ColumnStage):
    """Maps numbers to the indices of their buckets."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        splits = self._match(saved.each("splits", "splitsArray", list), "list of splits")
        self._splits = [np.array(list(map(float, each))) for each in splits]
        if not all(len(each) > 2 and (each[1:] > each[:-1]).all() for each in self._splits):
            raise ValueError("it needs three or more splits, in rising order")

    def apply(self, rows: Rows) -> None:
        for name in self.inputs:
            bad = np.isnan(rows.numbers(name))
            if self._policy == "error":  # Spark passes a null on.
                bad = bad & ~rows.nulls(name, bad)
            handle(self._policy, rows, bad, name, "has no value")
        for name, output, splits in zip(self.inputs, self.outputs, self._splits, strict=True):
            values = rows.numbers(name)
            outside = (values < splits[0]) | (values > splits[-1])
            fault = f"is outside {splits[0]:g} to {splits[-1]:g}"
            rows.refuse(outside, name, fault, "Clip those values, or make the end splits infinite")
            buckets = np.searchsorted(splits[1:-1], values, side="right")
            if 0 in splits[1:-1]:  # To Java's search, -0 is below 0.
                buckets -= (values == 0) & np.signbit(values)
            nulls = rows.nulls(name, nans := np.isnan(values), matters=True)
            buckets = np.where(nans, len(splits) - 1.0, buckets)
            buckets[nulls] = np.nan
            rows.add(output, buckets, nulls=nulls)


class Binarizer(ColumnStage):
    """Maps values above a threshold to 1, and others to 0."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        thresholds = saved.params.get("thresholds") or [saved.params["threshold"]] * len(
            self.inputs
        )
        self._thresholds = self._match(list(map(float, thresholds)), "threshold")

    def apply(self, rows: Rows) -> None:
        for name, output, limit in zip(self.inputs, self.outputs, self._thresholds, strict=True):
            x = rows.vectors(name) if rows.holds_vectors(name) else rows.numbers(name)
            x = x if is_dense(x) or limit >= 0 else stored_as(x, dense=True)
            rows.add(
                output, (x > limit).astype(float), storage=smaller_storage(output, self.before_4_1)
            )
