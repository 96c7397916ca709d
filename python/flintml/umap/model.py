"""The UMAP model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from scipy.sparse import csr_matrix

from flintml.compute.block import Matrix, is_dense
from flintml.errors import InvalidParamError
from flintml.estimator import validation
from flintml.estimator.model import BaseModel
from flintml.formats.parquet import read_parts
from flintml.formats.parquet_writer import write_file
from flintml.predictors.umap import UMAPPredictor
from flintml.spark.backend import backend_for
from flintml.umap.params import RULES, UMAPParams
from flintml.umap.scoring import embed

_FIXED_PARAMS = "metric", "metric_kwds", "n_components", "min_dist", "spread", "a", "b"


class UMAPModel(BaseModel, UMAPParams):
    """The fitted rows and their embedding, in which new rows can be placed.

    ``UMAP.fit`` returns this model. ``transform`` adds each row's coordinates as ``outputCol``, an
    array of floats, and needs no UMAP library. The model contains every fitted row, also when it is
    saved.
    """

    _curve: tuple[float, float]  # the a and b of the fit
    _fixed_params: dict[str, Any]  # the params of the fit that transform cannot depart from

    def __init__(self, predictor: UMAPPredictor) -> None:
        super().__init__()
        self._predictor = predictor

    @property
    def embedding(self) -> np.ndarray:
        """The coordinates of each row of ``rawData``, as a read-only array."""
        return _read_only(self._predictor.embedding)

    @property
    def rawData(self) -> Matrix:
        """The fitted rows, as an array or a ``csr_matrix``, and not in the DataFrame's order."""
        x = self._predictor.rows
        if is_dense(x):
            return _read_only(x)
        return csr_matrix((_read_only(x.data), x.indices, x.indptr), shape=x.shape)

    @property
    def numFeatures(self) -> int:
        """The number of features that a row must have."""
        return self._predictor.rows.shape[1]

    @property
    def dtype(self) -> str:
        """The type of ``rawData``, to which ``transform`` rounds its rows."""
        return self._predictor.rows.dtype.name

    # spark-rapids-ml has these names too.
    embedding_, raw_data_, n_cols = embedding, rawData, numFeatures

    def __repr__(self) -> str:
        count, components = self._predictor.embedding.shape
        return f"UMAPModel: uid={self.uid}, rows={count}, n_components={components}"

    def _transform(self, dataset: DataFrame) -> DataFrame:
        backend_for(dataset)
        validation.enforce(self, RULES)
        self._refuse_changes()
        self._check_outputs(dataset.columns)
        settings, device = self._layout_settings(*self._curve), self._get("device")
        places = embed(dataset, self._features(), self._predictor, self._metric(), settings, device)
        return dataset.withColumn(self.getOutputCol(), places)

    def _record_fit(self, a: float, b: float) -> None:
        """Record the fit's curve, and the current params as those that cannot change."""
        self._curve = a, b
        self._fixed_params = {name: self._get(name) for name in _FIXED_PARAMS}

    def _refuse_changes(self) -> None:
        for name, fitted in self._fixed_params.items():
            if self._get(name) != fitted:
                raise InvalidParamError(
                    f"This embedding was fitted with {name}={fitted!r}. To change that, fit again."
                )

    def _extras(self) -> dict[str, Any]:
        self._refuse_changes()
        return {"curve": self._curve, "rows": len(self._predictor.embedding), **super()._extras()}

    def _restore_extras(self, extras: dict[str, Any]) -> None:
        super()._restore_extras(extras)
        self._record_fit(*extras["curve"])
        if (found := len(self._predictor.embedding)) != extras["rows"]:
            raise ValueError(f"its data folder holds {found:,} rows, and not {extras['rows']:,}.")

    def _write_data(self, folder: Path, spark_version: str) -> None:
        for number, piece in enumerate(self._predictor.pieces()):
            table = pa.Table.from_batches([piece])
            write_file(folder / f"data/part-{number:05}.parquet", piece.schema, [table])

    @classmethod
    def _read_data(cls, fetch: Callable[[str], Path], metadata: dict[str, Any]) -> "UMAPModel":
        pieces = [batch for table in read_parts(fetch("data")) for batch in table.to_batches()]
        return cls(UMAPPredictor.from_pieces(pieces))


def _read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written to, since executors' copies would not follow a change."""
    view = array.view()
    view.flags.writeable = False
    return view
