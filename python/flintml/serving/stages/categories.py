"""The stages that turn categories into indices and back."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from flintml.compute.block import Matrix, is_dense
from flintml.errors import InvalidDataError
from flintml.serving.cells import objects
from flintml.serving.stages.base import (
    ColumnStage,
    StageSource,
    always_sparse,
    handle,
    same_storage,
    vectors_of,
    with_nan_rows,
)
from flintml.serving.stages.labels import Labels
from flintml.serving.strings import StringColumn, encoded
from flintml.serving.table import Rows

_MAX_DENSE = 64  # One-hot vectors of more categories are sparse.


class StringIndexer(ColumnStage):
    """Maps labels to their indices."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        self._keep = self._policy == "keep"
        if saved.saved_before(3, 0):  # It had only one column.
            labels = list(saved.row(labels=pa.list_(pa.string())))
        else:
            (labels,) = saved.row(labelsArray=pa.list_(pa.list_(pa.string())))
        self._labels = list(map(Labels, self.inputs, self._match(labels, "list of labels")))

    def apply(self, rows: Rows) -> None:
        for name, output, labels in zip(self.inputs, self.outputs, self._labels, strict=True):
            source = rows.text_column(name)
            if not rows.has(source):  # As in MLlib, so that rows need no label to be scored.
                continue
            indices = self._indices(rows, source, labels, rows.type_of(name))
            bad = indices < 0
            indices[bad] = len(labels.texts)
            rows.add(output, indices, labels=labels.with_unknown if self._keep else labels.texts)
            if not self._keep and bad.any():
                value = rows.values(source)[bad.argmax()] if self._policy == "error" else None
                shown = repr(str(value)) if isinstance(value, str) else value
                missing = value is None or value != value
                fault = "has no value" if missing else f"holds the unseen label {shown}"
                handle(self._policy, rows, bad, name, fault)

    def _indices(self, rows: Rows, name: str, labels: Labels, kind: str | None) -> np.ndarray:
        """-1 for an invalid row. To Spark a null is not the label NaN, and skip drops both."""
        if isinstance(rows.column(name), StringColumn):
            terms, places = encoded(rows.texts(name))
            found = np.append(labels.index.find(terms), -1.0)
            if self._policy == "skip" and kind in ("float", "double"):
                found[found == labels.index.by_term.get("NaN")] = -1
            return found.take(places)
        values = rows.values(name)
        indices = labels.indices(values, kind)
        if "NaN" in labels:
            nans = np.asarray(values != values)
            indices[nans if self._policy == "skip" else rows.nulls(name, nans)] = -1
        return indices


class IndexToString(ColumnStage):
    """Maps indices back to their labels."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._labels = saved.get("labels", list) if "labels" in saved.params else []

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        values = np.trunc(rows.numbers(name))
        if not (labels := self._labels or rows.labels(name)):
            raise InvalidDataError(
                f"IndexToString has no labels for column {name!r}, which no StringIndexer made "
                "here. Save it with its labels param set."
            )
        bad = ~((values >= 0) & (values < len(labels)))
        rows.refuse(bad, name, "holds an index without a label", f"Give 0 to {len(labels) - 1}")
        rows.add(output, objects(labels)[values.astype(int)], "string")


class OneHotEncoder(ColumnStage):
    """Maps category indices to one-hot vectors."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._keep = saved.handle_invalid() == "keep"
        self._drop_last = saved.get("dropLast", bool)
        self._sizes = self._match(saved.row(categorySizes=pa.list_(pa.int32()))[0], "size")

    def apply(self, rows: Rows) -> None:
        for name, output, size in zip(self.inputs, self.outputs, self._sizes, strict=True):
            values = rows.numbers(name)
            known = (values >= 0) & (values < size)
            nulls = rows.nulls(name, np.isnan(values), matters=self._keep)
            if not self._keep:
                remedy = 'Filter out those rows, or give the stage handleInvalid="keep"'
                rows.refuse(~known & ~nulls, name, f"holds no index from 0 to {size - 1}", remedy)
            indices = np.where(known, values, size).astype(np.int32)
            width = size + self._keep - self._drop_last
            x = _one_hot(
                indices, width, nulls, dense=width <= _MAX_DENSE and not rows.prefers_sparse
            )
            rows.add(output, x, nulls=nulls, storage=always_sparse)


def _one_hot(indices: np.ndarray, width: int, nulls: np.ndarray, dense: bool) -> Matrix:
    if dense:
        x = 1.0 * (indices[:, None] == np.arange(width))
        x[nulls] = np.nan
        return x
    hot = indices < width
    starts = np.append(0, hot.cumsum()).astype(np.int32)
    x = csr_array((np.ones(hot.sum()), indices[hot], starts), (len(hot), width))
    return with_nan_rows(x, nulls) if nulls.any() else x


class VectorIndexer(ColumnStage):
    """Maps the values of a vector's categorical features to indices."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._policy = saved.handle_invalid()
        kind = pa.map_(pa.int32(), pa.map_(pa.float64(), pa.int32()))
        self._width, maps = saved.row(numFeatures=pa.int32(), categoryMaps=kind)
        # By feature: its values in rising order, and their indices.
        self._maps = {feature: np.array(sorted(pairs)).T for feature, pairs in sorted(maps)}
        self._lacks_zero = any(0 not in known for known, _ in self._maps.values())

    def apply(self, rows: Rows) -> None:
        (name,), (output,) = self.inputs, self.outputs
        x = vectors_of(rows, name, self._width)
        dense, bad, fault = is_dense(x), np.zeros(len(rows), bool), ""
        x = x.copy() if dense else x.tocsc()
        # Spark looks at every 0 of a dense vector, and at none that a sparse one leaves out.
        sparse = rows.sparse_in_spark(name) if self._lacks_zero else bad.copy()
        zeros = []
        for feature, (known, indices) in self._maps.items():
            stored = slice(None) if dense else slice(*x.indptr[feature : feature + 2])
            values = x[:, feature] if dense else x.data[stored]
            places = np.searchsorted(known, values).clip(max=len(known) - 1)
            left_out = sparse & (values == 0) if dense else np.zeros(len(values), bool)
            if (unseen := (known[places] != values) & ~left_out).any():
                fault = f"holds an unseen category, such as {values[unseen][0]:g} at {feature},"
                bad[unseen if dense else x.indices[stored][unseen]] = True
            values[:] = np.where(unseen, len(known), np.where(left_out, 0, indices[places]))
            if not dense and 0 not in known:
                unseen = ~sparse
                unseen[x.indices[stored]] = False
                if len(at := np.flatnonzero(unseen)):
                    fault = f"holds an unseen category, such as 0 at {feature},"
                    bad[at] = True
                    zeros.append((np.full(len(at), len(known)), at, np.full(len(at), feature)))
        if zeros:
            values, *places = map(np.concatenate, zip(*zeros, strict=True))
            x = x + csr_array((values, tuple(places)), x.shape)
        rows.add(output, x if dense else x.tocsr(), storage=same_storage(name))
        handle(self._policy, rows, bad, name, fault)
