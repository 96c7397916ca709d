"""Fits the stages that change columns of numbers."""

import numpy as np

from flintml.comm.base import Communicator
from flintml.errors import InvalidDataError
from flintml.preprocessing.counts import Counts, KeyCounter, ordering
from flintml.preprocessing.plan import Step
from flintml.preprocessing.quantiles import SortedColumns, as_ordered, from_ordered
from flintml.preprocessing.table import Table
from flintml.serving.stages.base import FittedStage
from flintml.serving.table import Rows

_SIGN = np.int64(-(2**63))


def fit_imputer(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each column's mean, median or mode, among the values that are not missing."""
    strategy = {"mean": _means, "median": _medians, "mode": _modes}[step.params["strategy"]]
    surrogates = strategy(step, table, comm)
    for name in np.array(step.inputs)[np.isnan(surrogates)]:
        raise InvalidDataError(
            f"Column {str(name)!r} has no {step.params['strategy']}, as all its values are null, "
            "NaN or missingValue. Leave it out."
        )
    return FittedStage(
        "ImputerModel", step.params, dict(zip(step.inputs, surrogates.tolist(), strict=True))
    )


def fit_quantile_discretizer(step: Step, table: Table, comm: Communicator) -> FittedStage:
    """Find each column's distinct quantiles. The model is a ``Bucketizer``."""
    params = step.params
    buckets = params.get("numBucketsArray") or [params["numBuckets"]] * len(step.inputs)
    columns = np.repeat(np.arange(len(buckets)), np.subtract(buckets, 1))
    shares = np.concatenate([np.arange(1, count) / count for count in buckets])
    found = _sorted(step, table).quantiles(comm, columns, shares, params["relativeError"])
    for column in columns[np.isnan(found)]:
        raise InvalidDataError(f"Column {step.inputs[column]!r} has only nulls and NaN.")
    splits = [np.unique([-np.inf, *found[columns == n], np.inf]) for n in range(len(buckets))]
    if min(map(len, splits)) < 3:
        raise InvalidDataError(f"A column of {step.inputs} has no finite quantile.")
    own = {"handleInvalid": params["handleInvalid"]}
    if "inputCols" in params:
        own |= {"inputCols": step.inputs, "outputCols": step.outputs}
        return FittedStage("Bucketizer", own | {"splitsArray": [s.tolist() for s in splits]}, {})
    own |= {"inputCol": step.inputs[0], "outputCol": step.outputs[0]}
    return FittedStage("Bucketizer", own | {"splits": splits[0].tolist()}, {})


def _values(step: Step, rows: Rows) -> np.ndarray:
    """Columns × rows, with NaN for what is missing."""
    values = np.array([rows.numbers(name) for name in step.inputs])
    values[values == step.params.get("missingValue", np.nan)] = np.nan
    return values


def _sorted(step: Step, table: Table) -> SortedColumns:
    columns = SortedColumns(len(step.inputs), table.memory)
    for rows in table.scan():
        columns.add(_values(step, rows).T)
    return columns


def _means(step: Step, table: Table, comm: Communicator) -> np.ndarray:
    sums = np.zeros((2, len(step.inputs)))
    with np.errstate(all="ignore"):
        for rows in table.scan():
            values = _values(step, rows)
            sums += np.nansum(values, axis=1), (values == values).sum(axis=1)
        return np.divide(*comm.allreduce(sums))


def _medians(step: Step, table: Table, comm: Communicator) -> np.ndarray:
    columns = np.arange(len(step.inputs))
    halves = np.full(len(columns), 0.5)
    return _sorted(step, table).quantiles(comm, columns, halves, step.params["relativeError"])


def _modes(step: Step, table: Table, comm: Communicator) -> np.ndarray:
    """The least of each column's most frequent values."""
    counters = [KeyCounter(table.memory, share=1 / len(step.inputs)) for _ in step.inputs]
    for rows in table.scan():
        for counter, values in zip(counters, _values(step, rows), strict=True):
            distinct, counts = np.unique(as_ordered(values[values == values]), return_counts=True)
            # Bytes that sort as the numbers do.
            data = (distinct ^ _SIGN).astype(">i8").view(np.uint8)
            counter.add(Counts.of([np.full(len(counts), 8), data, counts]).keys, counts)
    modes = np.full(len(counters), np.nan)
    for place, counter in enumerate(counters):
        _, data, _ = counter.first(comm, ordering("descending"), 1).arrays()
        if len(data):
            (modes[place],) = from_ordered(data.view(">i8") ^ _SIGN)
    return modes
