"""Hands fitted models to all ranks, as plain numbers."""

from typing import TypeAlias

import numpy as np
from scipy.sparse import csr_array

from flintml.comm.base import Communicator
from flintml.compute.block import Matrix, is_dense
from flintml.solvers.base import Convergence
from flintml.solvers.linear.least_squares import LeastSquaresFit
from flintml.solvers.linear.logistic import LogisticFit

Fit: TypeAlias = LeastSquaresFit | LogisticFit


def share_fits(own: dict[int, Fit], comm: Communicator) -> list[Fit]:
    """All ranks' fits, in the order of their keys."""
    flat = _join([_join([[key], *_parts(fit)]) for key, fit in own.items()])
    records = [_split(record) for rank in comm.allgather(flat) for record in _split(rank)]
    return [_fit(*record[1:]) for record in sorted(records, key=lambda record: record[0][0])]


def _parts(fit: Fit) -> list:
    end = fit.convergence
    matrix: Matrix = fit.coefficients
    ending = [end.iterations, end.converged, *([] if end.objective is None else [end.objective])]
    if isinstance(fit, LeastSquaresFit):
        return [ending, end.history, [fit.intercept], [fit.scale], matrix]
    arrays = [matrix.ravel()] if is_dense(matrix) else [matrix.data, matrix.indices, matrix.indptr]
    facts = [fit.num_classes, fit.multinomial, *matrix.shape]
    return [ending, end.history, fit.intercepts, facts, *arrays]


def _fit(*parts: np.ndarray) -> Fit:
    ending, history, intercepts, facts, values, *structure = parts
    objective = float(ending[2]) if len(ending) > 2 else None
    end = Convergence(int(ending[0]), bool(ending[1]), objective, history.tolist())
    if len(facts) == 1:
        return LeastSquaresFit(values, float(intercepts[0]), end, float(facts[0]))
    classes, multinomial, *shape = map(int, facts)
    if structure:
        matrix = csr_array((values, *(part.astype(int) for part in structure)), tuple(shape))
    else:
        matrix = values.reshape(shape)
    return LogisticFit(matrix, intercepts, classes, bool(multinomial), end)


def _join(parts: list) -> np.ndarray:
    return np.concatenate([[len(parts)], [len(part) for part in parts], *parts], dtype=float)


def _split(flat: np.ndarray) -> list[np.ndarray]:
    count = int(flat[0])
    ends = np.cumsum(flat[1 : 1 + count]).astype(int)
    return np.split(flat[1 + count :], ends)[:count]
