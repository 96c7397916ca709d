"""The model that ``load_local`` returns."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from flintml.compute.block import is_dense
from flintml.compute.matrices import stored_as
from flintml.errors import FlintError, InvalidDataError
from flintml.serving.cells import as_column, is_frame, is_vector, objects
from flintml.serving.column_types import key_of
from flintml.serving.stages.base import Stage
from flintml.serving.stages.categories import StringIndexer
from flintml.serving.stages.models import ModelStage
from flintml.serving.strings import StringColumn
from flintml.serving.table import AddedColumn, Rows


class LocalModel:
    """A saved model or pipeline that scores rows in this process. Threads may share it.

    Rows are a pandas DataFrame, a dict of columns, or a list of dicts. A 2-D array, dense or
    sparse, stands for ``input_columns``: the only one, or each in turn.
    """

    def __init__(self, stages: list[Stage], types: Mapping[str, str]) -> None:
        self._stages = stages
        self._inputs = _input_columns(stages)
        read = {key_of(name) for stage in stages for name in stage.inputs}
        self._types = {key: kind for key, kind in types.items() if key in read}

    @property
    def input_columns(self) -> list[str]:
        """The columns that rows must have. A label is left out, even if a stage would index it."""
        return list(self._inputs)

    def transform(self, rows: Any) -> Any:
        """The rows with each column that Spark would add, less those that a stage skips.

        A DataFrame gives one, with its index and an array in each cell of a vector column.
        Anything else gives a dict of arrays, with a matrix for a vector column.
        """
        found = self._read(rows)
        with np.errstate(all="ignore"):
            for stage in self._stages:
                stage.apply(found)
        # A new column takes the place of one whose name is the same in any case.
        replaced = {name: found.added.get(key_of(name)) for name in found.given}
        names = [made.name if made else name for name, made in replaced.items()]
        if not is_frame(rows):
            given = zip(names, map(found.remaining, found.given.values()), strict=True)
            return dict(given) | {made.name: _plain(made) for made in found.added.values()}
        scored = found.remaining(rows).copy(deep=False)
        if any(replaced.values()):
            scored.columns = names
        for made in found.added.values():
            scored[made.name] = _plain(made) if made.values.ndim == 1 else _cells(made)
        return scored

    def predict(self, rows: Any) -> np.ndarray:
        """The last model's prediction for each row, or NaN where a stage skips the row."""
        return self._score(rows, "predictionCol", "predictions")

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Rows × classes: the last classifier's probabilities, or NaN where a stage skips."""
        return self._score(rows, "probabilityCol", "probabilities")

    def __repr__(self) -> str:
        return f"LocalModel({', '.join(stage.name for stage in self._stages)})"

    def _score(self, rows: Any, param: str, what: str) -> np.ndarray:
        able = [s for s in self._stages if isinstance(s, ModelStage) and param in s.makes]
        if not able:
            raise FlintError(f"{self!r} gives no {what}. Use transform.")
        found = self._read(rows)
        count, before = len(found), self._stages[: self._stages.index(able[-1])]
        # Not the other columns, so that a label that is unseen or missing costs no prediction.
        needed = {name: found.column(name) for name in _input_columns([*before, able[-1]])}
        found = Rows(needed, count, self._types)
        with np.errstate(all="ignore"):
            for stage in before:
                stage.apply(found)
        scores = able[-1].scores(found)[param]
        if len(found) == count:
            return scores
        aligned = np.full((count, *scores.shape[1:]), np.nan)
        aligned[found.kept] = scores
        return aligned

    def _read(self, rows: Any) -> Rows:
        if is_frame(rows):
            if len(twice := rows.columns[rows.columns.duplicated()]):
                raise InvalidDataError(f"The rows have two columns {twice[0]!r}. Drop one.")
            found = Rows(rows, len(rows), self._types)
        else:
            columns = {name: as_column(values) for name, values in self._named(rows).items()}
            shapes = {name: column.shape for name, column in columns.items()}
            counts = {shape[0] if len(shape) in (1, 2) else -1 for shape in shapes.values()}
            if len(counts) > 1 or -1 in counts:
                raise InvalidDataError(
                    f"Each column needs a value or a vector for each row, but the shapes are "
                    f"{shapes}. Put a single row in a list."
                )
            found = Rows(columns, max(counts, default=0), self._types)
        for name in self._inputs:
            found.column(name)
        return found

    def _named(self, rows: Any) -> Mapping[str, Any]:
        if isinstance(rows, Mapping):
            return rows
        if hasattr(rows, "columns"):  # As an array, it would lose its names.
            raise InvalidDataError(
                f"Got a {type(rows).__module__}.{type(rows).__name__}. Convert it to a pandas "
                "DataFrame or a dict of columns."
            )
        if getattr(getattr(rows, "dtype", None), "names", None):  # a structured array
            return {name: rows[name] for name in rows.dtype.names}
        if listed := isinstance(rows, list | tuple):
            rows = list(map(_with_names, rows))
        if listed and all(isinstance(row, Mapping) for row in rows):
            names = dict.fromkeys([name for row in rows for name in row] if rows else self._inputs)
            keys = Counter(map(key_of, names))
            if twice := [name for name in self._inputs if keys[key_of(name)] > 1]:
                raise InvalidDataError(f"The rows spell column {twice[0]!r} in two ways. Use one.")
            return {name: [row.get(name) for row in rows] for name in names}
        lone_values = listed and all(isinstance(r, list | tuple) and len(r) == 1 for r in rows)
        if listed and len(self._inputs) == 1 and not np.isscalar(rows[0]) and not lone_values:
            return {self._inputs[0]: rows}
        x = _table(rows) if listed else as_column(rows)
        if x.ndim != 2:
            raise InvalidDataError(
                f"Got {type(rows).__name__} of the shape {x.shape}. Give a pandas DataFrame, a "
                "dict of columns, a list of dicts or a 2-D array, even for a single row."
            )
        holds_cells = x.dtype == object and x.shape[1] == 1 and any(map(is_vector, x.flat))
        if len(self._inputs) == 1 and not holds_cells:
            return {self._inputs[0]: x}
        if x.shape[1] != len(self._inputs):
            raise InvalidDataError(
                f"The model reads the {len(self._inputs)} columns {self._inputs}, but the array "
                f"has {x.shape[1]}. Give one for each, or name them in a DataFrame or a dict."
            )
        return dict(zip(self._inputs, stored_as(x, dense=True).T, strict=True))


def _with_names(row: Any) -> Any:
    """A pyspark Row, named tuple, NumPy record or Series as a dict, so that order cannot matter."""
    if isinstance(row, tuple):
        names = getattr(row, "__fields__", None) or getattr(row, "_fields", None)
        return dict(zip(names, row, strict=True)) if names else row
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    if hasattr(row, "iloc") and row.ndim == 1 and all(isinstance(n, str) for n in row.index):
        return row.to_dict()
    return row


def _table(rows: list[Any]) -> np.ndarray:
    """Rows × columns. NumPy alone would make a third axis of cells that are vectors."""
    if all(isinstance(row, list | tuple) for row in rows) and len(set(map(len, rows))) == 1:
        return np.stack(list(map(objects, rows)))
    return np.array(rows, object)


def _input_columns(stages: list[Stage]) -> list[str]:
    """The columns that stages read and none makes, in the order in which they are first read."""
    needed: dict[str, None] = {}
    made: set[str] = set()
    for place, stage in enumerate(stages):
        inputs = stage.inputs
        later = stages[place + 1 :]
        if isinstance(stage, StringIndexer) and any(isinstance(s, ModelStage) for s in later):
            read = {name.lower() for other in later for name in other.inputs}
            pairs = zip(inputs, stage.outputs, strict=True)
            inputs = [name for name, output in pairs if output.lower() in read]
        needed |= {name: None for name in inputs if name.strip("`").lower() not in made}
        made.update(name.lower() for name in stage.outputs)
    return list(needed)


def _plain(made: AddedColumn) -> Any:
    return np.asarray(made.values) if isinstance(made.values, StringColumn) else made.values


def _cells(made: AddedColumn) -> np.ndarray:
    x = made.values
    cells = objects(x if is_dense(x) else [x[row : row + 1] for row in range(x.shape[0])])
    if made.nulls is not None:
        cells[made.nulls] = None
    return cells
