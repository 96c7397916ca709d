"""The stages that turn categories into indices and back."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from flintml.compute.block import is_dense
from flintml.errors import InvalidDataError
from flintml.local.files.header import saved_before
from flintml.local.rows import Rows, objects
from flintml.local.stages.base import ColumnStage, Saved, handle, vectors_of

_JAVA_DOUBLE = re.compile(r"-?(\d+\.\d+(E-?\d+)?|Infinity)")
_MAX_DENSE = 64  # One-hot vectors of more categories are sparse.


class StringIndexer(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        if saved_before(saved.metadata, 3, 0):  # It had only one column.
            labels = list(saved.data(labels=pa.list_(pa.string())))
        else:
            (labels,) = saved.data(labelsArray=pa.list_(pa.list_(pa.string())))
        self._labels = list(map(_Labels, self._match(labels, "list of labels")))

    def apply(self, rows: Rows) -> None:
        for name, output, labels in zip(self.inputs, self.outputs, self._labels, strict=True):
            if not rows.has(name):  # As in MLlib, so that rows need no label to be scored.
                continue
            values = rows.values(name)
            indices = labels.indices(values, name)
            if self._policy == "skip":  # Which drops NaN even where it is a label.
                indices[values != values] = -1
            rows.add(output, np.where(indices < 0, len(labels.texts), indices))
            rows.labels[output] = labels.texts + ["__unknown"] * (self._policy == "keep")
            if (bad := indices < 0).any():
                value = values[bad][:1].tolist()[0]
                missing = value is None or value != value
                fault = "has no value" if missing else f"holds the unseen label {value!r}"
                handle(self._policy, rows, bad, name, fault)


class _Labels:
    """Spark indexes a value by its text. 3 and 3.0 both find "3" or "3.0", since pandas makes
    floats of a column of integers as soon as one is missing."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        # pyspark's from_arrays_of_labels pads the shorter lists with nulls.
        self._by_text = {text: index for index, text in enumerate(texts) if text is not None}
        numbers = filter(_JAVA_DOUBLE.fullmatch, self._by_text)
        self._by_number = {float(text): self._by_text[text] for text in numbers}

    def indices(self, values: np.ndarray, name: str) -> np.ndarray:
        """-1 for a value that is missing or unseen."""
        if values.dtype != object:
            distinct, which = np.unique(values, return_inverse=True)
            nan = self._by_text.get("NaN", -1) if values.dtype.kind == "f" else -1
            return np.array([self._index(v) if v == v else nan for v in distinct], float)[which]
        known: Callable = self._by_text.get
        try:
            indices = np.array([known(value, -1) for value in values], float)
        except TypeError:
            raise InvalidDataError(f"Column {name!r} holds vectors. Give labels.") from None
        for row in np.flatnonzero(indices < 0):
            indices[row] = self._index(values[row])
        return indices

    def _index(self, value: Any) -> int:
        if value is None or value != value:
            return -1
        if isinstance(value, bool | np.bool_):
            return self._by_text.get(str(value).lower(), -1)
        if isinstance(value, np.datetime64):  # A date, or a timestamp to the second.
            text = str(value.astype("datetime64[s]")).replace("T", " ")
            exact = value == np.datetime64(text)
            day = self._by_text.get(text.removesuffix(" 00:00:00"), -1)
            return self._by_text.get(text, day) if exact else -1
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if text in self._by_text or not isinstance(value, int | float | np.number | Decimal):
            return self._by_text.get(text, -1)
        number = float(text)  # By its text, so that a float32 0.1 is 0.1.
        if not isinstance(value, int | np.integer) and number.is_integer():
            return self._by_number.get(number, self._by_text.get(str(int(number)), -1))
        return self._by_number.get(number, -1)


class IndexToString(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._labels = saved.get("labels", list) if "labels" in saved.params else []

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        values = np.trunc(rows.numbers(name))
        if not (labels := self._labels or rows.labels.get(name)):
            raise InvalidDataError(
                f"IndexToString has no labels for column {name!r}, which no StringIndexer made "
                "here. Save it with its labels param set."
            )
        bad = ~((values >= 0) & (values < len(labels)))
        rows.refuse(bad, name, "holds an index without a label", f"Give 0 to {len(labels) - 1}")
        rows.add(output, objects(labels)[values.astype(int)])


class OneHotEncoder(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._keep = saved.handle_invalid() == "keep"
        self._drop_last = saved.get("dropLast", bool)
        self._sizes = self._match(saved.data(categorySizes=pa.list_(pa.int32()))[0], "size")

    def apply(self, rows: Rows) -> None:
        for name, output, size in zip(self.inputs, self.outputs, self._sizes, strict=True):
            values = rows.numbers(name)
            known = (values >= 0) & (values < size)
            if not self._keep:
                remedy = 'Filter out those rows, or save the stage with handleInvalid="keep"'
                rows.refuse(~known, name, f"holds no index from 0 to {size - 1}", remedy)
            indices = np.where(known, values, size).astype(np.int32)
            width = size + self._keep - self._drop_last
            if width <= _MAX_DENSE:
                rows.add(output, 1.0 * (indices[:, None] == np.arange(width)))
                continue
            hot = indices < width
            starts = np.append(0, hot.cumsum()).astype(np.int32)
            rows.add(
                output, csr_array((np.ones(hot.sum()), indices[hot], starts), (len(hot), width))
            )


class VectorIndexer(ColumnStage):
    def __init__(self, saved: Saved) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        kind = pa.map_(pa.int32(), pa.map_(pa.float64(), pa.int32()))
        self._width, maps = saved.data(numFeatures=pa.int32(), categoryMaps=kind)
        # By feature: its values in rising order, and their indices.
        self._maps = {feature: np.array(sorted(pairs)).T for feature, pairs in sorted(maps)}

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        x = vectors_of(rows, name, self._width)
        dense, bad, fault = is_dense(x), np.zeros(len(rows), bool), ""
        x = x.copy() if dense else x.tocsc()
        for feature, (known, indices) in self._maps.items():
            stored = slice(None) if dense else slice(*x.indptr[feature : feature + 2])
            values = x[:, feature] if dense else x.data[stored]
            places = np.searchsorted(known, values).clip(max=len(known) - 1)
            if (unseen := known[places] != values).any():
                fault = f"holds an unseen category, such as {values[unseen][0]:g} at {feature},"
                bad[unseen if dense else x.indices[stored][unseen]] = True
            values[:] = np.where(unseen, len(known), indices[places])
        rows.add(output, x if dense else x.tocsr())
        handle(self._policy, rows, bad, name, fault)
