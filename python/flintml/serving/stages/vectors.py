"""The stages that put vectors together, scale them or pick from them."""

from abc import abstractmethod
from itertools import groupby

import numpy as np
import pyarrow as pa
from scipy import sparse

from flintml.compute.block import Matrix, is_dense
from flintml.compute.matrices import NARROW, scale_rows, stack, stored_as
from flintml.errors import InvalidDataError
from flintml.formats.parquet import as_row
from flintml.serving.column_types import key_of
from flintml.serving.stages.base import (
    Stage,
    StageSource,
    handle,
    same_storage,
    smaller_storage,
    vectors_of,
    with_nan_rows,
)
from flintml.serving.table import Rows, Storage


class VectorAssembler(Stage):
    """Joins numbers and vectors into one vector."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self.inputs, self.outputs = saved.get("inputCols", list), [saved.get("outputCol", str)]
        self._policy = saved.handle_invalid()

    def apply(self, rows: Rows) -> None:
        parts, skipped = [], np.zeros(len(rows), bool)
        for name in self.inputs:
            if rows.holds_vectors(name):
                part, missing = rows.vectors_or_nan(name)
                if self._policy == "keep" and not part.shape[1]:
                    remedy = "Its size is not known, so put a VectorSizeHint before the assembler"
                    rows.refuse(missing, name, "has no vector", remedy)
                if self._policy == "keep" and missing.any() and not is_dense(part):
                    part = with_nan_rows(part, missing)
            else:
                part = rows.numbers(name)[:, None]
                missing = np.isnan(part[:, 0])
            if self._policy == "error":
                handle("error", rows, missing, name, "has no value")
            parts.append(part)
            skipped |= missing
        rows.add(
            self.outputs[0],
            _joined(parts),
            storage=smaller_storage(self.outputs[0], self.before_4_1),
        )
        if self._policy == "skip":
            rows.skip(skipped)


def _joined(parts: list[Matrix]) -> Matrix:
    if all(map(is_dense, parts)):
        joined = np.hstack(parts)
        joined += 0.0  # Spark leaves out a -0, as it does a 0.
        return joined
    blocks = []
    for dense, group in groupby(parts, is_dense):
        run = list(group)
        blocks += [_storing_all(np.hstack(run))] if dense else run
    x = sparse.csr_array(sparse.hstack(blocks, "csr"), copy=len(blocks) == 1)
    x.eliminate_zeros()
    return x


def _storing_all(x: np.ndarray) -> sparse.csr_array:
    """Dense rows as CSR with explicit zeros, which is far quicker than to look for them."""
    count, width = x.shape
    indices = np.tile(np.arange(width, dtype=np.int32), count)
    starts = np.arange(count + 1, dtype=np.int32 if x.size < 2**31 else np.int64) * width
    return sparse.csr_array((x.ravel(), indices, starts), x.shape)


class VectorSizeHint(Stage):
    """Checks the size of a column's vectors."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self.inputs, self.outputs = [saved.get("inputCol", str)], []
        self._size, self._policy = saved.get("size", int), saved.handle_invalid("optimistic")

    def apply(self, rows: Rows) -> None:
        (name,) = self.inputs
        if self._policy != "optimistic":
            bad = rows.vector_sizes(name) != self._size
            handle(self._policy, rows, bad, name, f"has no vector of {self._size} values")
        rows.types[key_of(name)] = f"vector({self._size})"


class VectorMap(Stage):
    """Base class of the stages that make a vector from each vector."""

    _num_features: int | None = None  # if it takes only one

    def __init__(self, saved: StageSource, param: str = "inputCol") -> None:
        super().__init__(saved)
        self.inputs, self.outputs = [saved.get(param, str)], [saved.get("outputCol", str)]

    def apply(self, rows: Rows) -> None:
        name = self.inputs[0]
        x = (
            rows.vectors(name)
            if self._num_features is None
            else vectors_of(rows, name, self._num_features)
        )
        rows.add(self.outputs[0], self._map(self._prepare(x, rows)), storage=self._storage())

    def _prepare(self, x: Matrix, rows: Rows) -> Matrix:
        return x

    def _storage(self) -> Storage | None:
        return same_storage(self.inputs[0])

    @abstractmethod
    def _map(self, x: Matrix) -> Matrix: ...


class Scaler(VectorMap):
    """Shifts and scales features in MLlib's order, so that trees' thresholds get the same bits."""

    def __init__(
        self, saved: StageSource, factors: np.ndarray, shift: np.ndarray | None = None
    ) -> None:
        super().__init__(saved)
        self._factors, self._shift, self._num_features = factors, shift, len(factors)
        if shift is not None and len(shift) != len(factors):
            raise ValueError("its vectors differ in length")
        self._keeps_zeros = bool(np.isfinite(factors).all())

    def _prepare(self, x: Matrix, rows: Rows) -> Matrix:
        """Zero times NaN is NaN, so then just those zeros must be stored that Spark stores."""
        if self._keeps_zeros or self._shift is not None:
            return x
        if (dense := ~rows.sparse_in_spark(self.inputs[0])).all():
            return stored_as(x, dense=True)
        x = stored_as(x, dense=False)
        both = stack([_storing_all(x[dense].toarray()), x[~dense]])
        return both[np.argsort(np.argsort(~dense, kind="stable"))]

    def _storage(self) -> Storage | None:
        return super()._storage() if self._shift is None else None

    def _map(self, x: Matrix) -> Matrix:
        if self._shift is not None:
            return (stored_as(x, dense=True) - self._shift) * self._factors
        if is_dense(x):
            return x * self._factors
        return sparse.csr_array(
            (x.data * self._factors.take(x.indices), x.indices, x.indptr), x.shape
        )


def standard_scaler(saved: StageSource) -> Scaler:
    spread, center = saved.row(std="vector", mean="vector")
    return _centering(saved, spread, "withStd", center, "withMean")


def robust_scaler(saved: StageSource) -> Scaler:
    spread, center = saved.row(range="vector", median="vector")
    return _centering(saved, spread, "withScaling", center, "withCentering")


def max_abs_scaler(saved: StageSource) -> Scaler:
    (peaks,) = saved.row(maxAbs="vector")
    return Scaler(saved, 1 / np.where(peaks == 0, 1, peaks))


def idf(saved: StageSource) -> Scaler:
    return Scaler(saved, *saved.row(idf="vector"))


def elementwise_product(saved: StageSource) -> Scaler:
    factors = as_row(saved.get("scalingVec", dict).__getitem__)
    return Scaler(saved, stored_as(factors, dense=True)[0])


def _centering(
    saved: StageSource, spread: np.ndarray, by: str, center: np.ndarray, to: str
) -> Scaler:
    factors = _over(1, spread) if saved.get(by, bool) else np.ones(len(spread))
    return Scaler(saved, factors, center if saved.get(to, bool) else None)


def _over(top: float, spread: np.ndarray) -> np.ndarray:
    return np.divide(top, spread, out=np.zeros(len(spread)), where=spread != 0)


class MinMaxScaler(Scaler):
    """Scales each feature to a range."""

    def __init__(self, saved: StageSource) -> None:
        lowest, highest = saved.row(originalMin="vector", originalMax="vector")
        self._low, self._high = saved.number("min"), saved.number("max")
        super().__init__(saved, _over(self._high - self._low, highest - lowest), lowest)
        self._lowest = lowest
        with np.errstate(all="ignore"):
            at_zero = self._rescaled(np.zeros(len(lowest)), slice(None))
        self._filled = np.flatnonzero(at_zero).astype(np.int32)  # where a 0 does not stay one

    def _storage(self) -> Storage:
        return smaller_storage(self.outputs[0], self.before_4_1)

    def _prepare(self, x: Matrix, rows: Rows) -> Matrix:
        pays = (rows.prefers_sparse or x.shape[1] > NARROW) and 2 * len(self._filled) < x.shape[1]
        return x if pays else stored_as(x, dense=True)

    def _map(self, x: Matrix) -> Matrix:
        if is_dense(x):
            return self._rescaled(x, slice(None))
        filled = self._filled
        values = self._rescaled(x.data, x.indices)
        values[np.isin(x.indices, filled)] = 0
        rest = sparse.csr_array((values, x.indices, x.indptr), x.shape)
        full = _storing_all(self._rescaled(x[:, filled].toarray(), filled))
        return rest + sparse.csr_array((full.data, filled[full.indices], full.indptr), x.shape)

    def _rescaled(self, values: np.ndarray, features: np.ndarray | slice) -> np.ndarray:
        factors = self._factors[features]
        scaled = (values - self._lowest[features]) * factors + self._low
        return np.where((factors == 0) & ~np.isnan(values), (self._low + self._high) / 2, scaled)


class Normalizer(VectorMap):
    """Scales each vector to a norm of 1."""

    def __init__(self, saved: StageSource) -> None:
        super().__init__(saved)
        self._p = saved.number("p")

    def _map(self, x: Matrix) -> Matrix:
        if self._p == np.inf:
            norms = stored_as(abs(x).max(axis=1), dense=True).ravel() if x.shape[0] else np.ones(0)
        else:
            powers = abs(x) ** self._p if is_dense(x) else abs(x).power(self._p)
            # Added from the left, as in MLlib.
            sums = powers.cumsum(axis=1)[:, -1:] if is_dense(x) else powers @ np.ones(x.shape[1])
            norms = sums.ravel() ** (1 / self._p)
        return scale_rows(x, np.where(norms == 0, 1, norms), np.divide)


class FeatureSelector(VectorMap):
    """Keeps some features of each vector."""

    def __init__(self, saved: StageSource, param: str, indices: list[int]) -> None:
        super().__init__(saved, param)
        self._indices = np.array(indices, int)

    def _map(self, x: Matrix) -> Matrix:
        if not x.shape[0]:
            return np.empty((0, len(self._indices)))
        if (last := self._indices.max(initial=-1)) >= x.shape[1]:
            raise InvalidDataError(
                f"Column {self.inputs[0]!r} has {x.shape[1]} features, but {self.name} picks "
                f"number {last}. Prepare the rows as they were prepared for the fit."
            )
        return x[:, self._indices]


def vector_slicer(saved: StageSource) -> FeatureSelector:
    if saved.params.get("names"):
        raise NotImplementedError("a VectorSlicer that picks by names, which only Spark knows")
    return FeatureSelector(saved, "inputCol", saved.get("indices", list))


def selector(saved: StageSource) -> FeatureSelector:
    (indices,) = saved.row(selectedFeatures=pa.list_(pa.int32()))
    return FeatureSelector(saved, "featuresCol", sorted(indices))
