"""What a task does to score its rows: Arrow arrays in, Arrow arrays out."""

import dataclasses
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, identity

from flintml.compute.block import Matrix, is_dense
from flintml.compute.cuda import Cuda, GpuError
from flintml.compute.matrices import staggered, stored_as
from flintml.errors import InvalidDataError
from flintml.predictors.models import Centers, Linear, Logistic, check_num_features
from flintml.solvers.kmeans import directions_of
from flintml.spark.data.arrow import read_matrices
from flintml.spark.data.block_format import RowSpec
from flintml.spark.data.validation import describe_features
from flintml.spark.resources.devices import task_gpu

# Tasks that share a GPU take turns on it, so calls should be few. Its memory is shared too.
_BLOCK_VALUES = 1 << 22
_MAX_MAGNITUDE = 1e140  # Squared distances must stay finite.

Kernel = Callable[[Matrix], np.ndarray]
OnGpu = bool | Literal["auto"]  # "auto": for as long as the GPU works

_log = logging.getLogger("flintml")


class Scorer(ABC):
    """The costly part of a model. It goes to every executor, so it holds only arrays."""

    sql_type: ClassVar[str]

    @property
    @abstractmethod
    def num_features(self) -> int: ...

    def score(
        self, spec: RowSpec, batches: Iterator[pa.Array], on_gpu: OnGpu = True
    ) -> Iterator[pa.Array]:
        batch = next(batches, None)
        if batch is not None and on_gpu:
            try:
                with task_gpu() as cuda:
                    kernel = self._kernel(cuda)
                    try:
                        while batch is not None:
                            yield self._score_batch(kernel, spec, batch)
                            batch = next(batches, None)
                    finally:
                        del kernel  # Leaving frees only what nothing refers to.
            except GpuError as error:
                if on_gpu != "auto":
                    raise
                _log.warning("A GPU failed, so this task scores on the CPU. %s", error)
        if batch is not None:
            kernel = self._cpu_kernel()
            for remaining in itertools.chain([batch], batches):
                yield self._score_batch(kernel, spec, remaining)

    def _score_batch(self, kernel: Kernel, spec: RowSpec, batch: pa.Array) -> pa.Array:
        scores = self._empty(len(batch))
        for rows, x in read_matrices(batch, np.float64, _BLOCK_VALUES):
            self._check(x, spec)
            scores[rows] = kernel(self._prepare(x, spec))
        if scores.ndim == 1:
            return pa.array(scores)
        starts = np.arange(len(batch) + 1) * scores.shape[1]
        return pa.ListArray.from_arrays(starts, scores.reshape(-1))

    def _check(self, x: Matrix, spec: RowSpec) -> None:
        where, num_features = describe_features(spec), self.num_features
        check_num_features(x, num_features, where)
        if not is_dense(x) and x.nnz and not 0 <= x.indices.min() <= x.indices.max() < num_features:
            raise InvalidDataError(
                f"{where} holds a sparse vector with an index outside 0 to {num_features - 1}. "
                "Correct the code that made it."
            )

    def _prepare(self, x: Matrix, spec: RowSpec) -> Matrix:
        return x

    @abstractmethod
    def _kernel(self, cuda: Cuda) -> Kernel: ...

    @abstractmethod
    def _cpu_kernel(self) -> Kernel: ...

    @abstractmethod
    def _empty(self, rows: int) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class MatrixScorer(Scorer):
    matrix: Matrix  # a row per center or output, and a column per feature

    @property
    def num_features(self) -> int:
        return self.matrix.shape[1]


class Products(MatrixScorer):
    """Each row's products with the matrix's rows. As in the JVM, NaN gives NaN."""

    sql_type = "array<double>"

    def _kernel(self, cuda: Cuda) -> Kernel:
        return cuda.products(stored_as(self.matrix, dense=True).T)

    def _cpu_kernel(self) -> Kernel:
        return lambda x: stored_as(x @ self.matrix.T, dense=True)

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, self.matrix.shape[0]))


@dataclass(frozen=True, eq=False)
class LinearScores(Scorer):
    """A row's prediction, and then any raw predictions and probabilities."""

    predictor: Linear | Logistic

    sql_type = "array<double>"

    @property
    def num_features(self) -> int:
        return self.predictor.num_features

    def _kernel(self, cuda: Cuda) -> Kernel:
        coefficients = self.predictor.coefficients
        products = Products(coefficients.reshape(-1, self.num_features))
        # A model with the identity for coefficients reads the products.
        count = products.matrix.shape[0]
        unit = np.ones(1) if coefficients.ndim == 1 else csr_array(identity(count))
        link = LinearScores(dataclasses.replace(self.predictor, coefficients=unit))._cpu_kernel()
        multiply = products._kernel(cuda)
        return lambda x: link(multiply(x))

    def _cpu_kernel(self) -> Kernel:
        def scores(x: Matrix) -> np.ndarray:
            outputs = self.predictor.outputs(x)
            return np.column_stack([outputs.pop("predictionCol"), *outputs.values()])

        return scores

    def _empty(self, rows: int) -> np.ndarray:
        if isinstance(self.predictor, Linear):
            return np.empty((rows, 1))
        classes = len(self.predictor.intercepts) if self.predictor.multinomial else 2
        return np.empty((rows, 1 + 2 * classes))


class NearestCenters(MatrixScorer):
    """The index of each row's nearest center."""

    sql_type = "int"

    def _kernel(self, cuda: Cuda) -> Kernel:
        return cuda.nearest_centers(stored_as(self._ranked(), dense=True))

    def _cpu_kernel(self) -> Kernel:
        centers = Centers(self._ranked(), cosine=False)
        return lambda x: centers.outputs(x)["predictionCol"]

    def _ranked(self) -> Matrix:
        return self.matrix

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty(rows, np.int32)

    def _check(self, x: Matrix, spec: RowSpec) -> None:
        super()._check(x, spec)
        values = x.reshape(-1) if is_dense(x) else x.data
        if not (fine := np.abs(values) <= _MAX_MAGNITUDE).all():
            position = fine.argmin()
            element = position % x.shape[1] if is_dense(x) else x.indices[position]
            value = "NaN" if np.isnan(values[position]) else f"{values[position]:g}"
            raise InvalidDataError(
                f"{describe_features(spec, element)} holds {value}, so that row has no nearest "
                "center. Filter out or impute those rows."
            )


class NearestDirections(NearestCenters):
    """The same by cosine distance, for centers of length 1."""

    def _ranked(self) -> Matrix:
        return staggered(self.matrix)

    def _prepare(self, x: Matrix, spec: RowSpec) -> Matrix:
        return directions_of(x, describe_features(spec))
