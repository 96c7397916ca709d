"""Fits the stages that scale or project vectors."""

import itertools
from collections.abc import Iterator

import numpy as np

from flintml.comm.base import Communicator
from flintml.compute.block import Block, Matrix, is_dense, small_slices
from flintml.compute.columns import ColumnSums
from flintml.compute.cpu import Cpu
from flintml.errors import InvalidDataError
from flintml.predictors.base import MAX_MAGNITUDE
from flintml.preprocessing.plan import Step
from flintml.preprocessing.quantiles import SortedColumns
from flintml.preprocessing.table import Table
from flintml.serving.stages.base import FittedStage
from flintml.solvers.moments import merge_moments
from flintml.solvers.pca import PCASettings, fit_pca, load_pca, pca_size


def fit_standard_scaler(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each feature's mean and sample deviation."""
    width, blocks, with_rows = _scan_blocks(step, table, comm)
    has_rows = comm.rank in with_rows
    own = Cpu().sum_columns(blocks, False) if has_rows else ColumnSums.empty(width, False)
    moments = merge_moments(own, comm, root=with_rows[0])
    deviations = np.sqrt(moments.variance[:-1] * moments.sample_correction)
    return step.fitted(std=deviations, mean=moments.mean[:-1])


def fit_min_max_scaler(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each feature's least and largest value."""
    lowest, highest = _ranges(step, table, comm)
    return step.fitted(originalMin=lowest, originalMax=highest)


def fit_max_abs_scaler(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each feature's largest absolute value."""
    return step.fitted(maxAbs=np.abs(_ranges(step, table, comm)).max(axis=0))


def fit_robust_scaler(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each feature's median, and the range between two of its quantiles."""
    params = step.params
    width, matrices = table.scan_vectors(step.inputs[0], comm)
    columns = SortedColumns(width, table.memory)
    for x in matrices:
        columns.add(x)
    shares = np.repeat([params["lower"], 0.5, params["upper"]], width)
    found = columns.quantiles(comm, np.tile(np.arange(width), 3), shares, params["relativeError"])
    lower, median, upper = _finite(step, found).reshape(3, width)
    return step.fitted(range=upper - lower, median=median)


def fit_idf(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Count the documents that hold each term."""
    width, matrices = table.scan_vectors(step.inputs[0], comm)
    counts = np.zeros(width + 1, np.int64)  # and last, of all documents
    for x in matrices:
        held = np.nonzero(x > 0)[1] if is_dense(x) else x.indices[x.data > 0]
        counts[:-1] += np.bincount(held, minlength=width)
        counts[-1] += x.shape[0]
    counts, (documents,) = np.split(comm.allreduce(counts), [width])
    enough = counts >= step.params["minDocFreq"]
    return step.fitted(
        idf=np.where(enough, np.log((documents + 1) / (counts + 1)), 0.0),
        docFreq=np.where(enough, counts, 0).tolist(),
        numDocs=int(documents),
    )


def fit_components(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Run flintml's PCA on the CPU, and give every rank the result."""
    settings = PCASettings(step.params["k"])
    width, blocks, with_rows = _scan_blocks(step, table, comm)
    if len(with_rows) < comm.size:
        raise NotImplementedError("An earlier stage has skipped all the rows of a rank.")
    table.memory.require_model(pca_size(settings, width))
    fit = fit_pca(load_pca(blocks, Cpu(memory=table.memory), settings), comm, settings)
    data: dict = {
        "pc": np.empty((width, settings.k)),
        "explainedVariance": np.empty(settings.k),
        "mean": np.empty(width),
        "singularValues": np.empty(settings.k),
        "convergence": np.empty(2, int),
    }
    if fit is not None:
        own, end = fit.predictor, fit.convergence
        arrays = own.components, own.explained_variance, own.mean, own.singular_values
        data = dict(zip(data, [*arrays, np.array([end.iterations, end.converged])], strict=True))
    return step.fitted(**{name: comm.broadcast(array) for name, array in data.items()})


def _scan_blocks(
    step: Step, table: Table, comm: Communicator
) -> tuple[int, Iterator[Block], list[int]]:
    """The vectors' size, this rank's as blocks for a solver, and the ranks that have any."""
    width, matrices = table.scan_vectors(step.inputs[0], comm)
    blocks = (block for x in matrices for block in _blocks_of(step, x))
    first = list(itertools.islice(blocks, 1))
    has_rows = comm.allreduce((np.arange(comm.size) == comm.rank) * len(first))
    return width, itertools.chain(first, blocks), np.flatnonzero(has_rows).tolist()


def _blocks_of(step: Step, x: Matrix) -> Iterator[Block]:
    _finite(step, x if is_dense(x) else x.data)
    for rows in small_slices(x.shape[0], x.size // x.shape[0] + 1):
        yield Block(np.ascontiguousarray(x[rows]) if is_dense(x) else x[rows])


def _ranges(step: Step, table: Table, comm: Communicator) -> np.ndarray:
    """The features' least and largest values, without NaN."""
    width, matrices = table.scan_vectors(step.inputs[0], comm)
    peaks = np.full((2, width), -np.inf)  # of the negated values, and of the values
    for x in matrices:
        for peak, sign in zip(peaks, (-1, 1), strict=True):
            if is_dense(x):
                np.fmax(peak, np.fmax.reduce(sign * x), out=peak)
            else:
                np.fmax.at(peak, x.indices, sign * x.data)
                has_zeros = np.bincount(x.indices, minlength=width) < x.shape[0]
                np.fmax(peak, 0, out=peak, where=has_zeros)
    return _finite(step, comm.allreduce(peaks, "max")) * [[-1], [1]] + 0.0


def _finite(step: Step, values: np.ndarray) -> np.ndarray:
    if values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        raise InvalidDataError(
            f"Column {step.inputs[0]!r} holds NaN, or a value that is infinite or too large to "
            "square. Filter out or impute those rows."
        )
    return values
