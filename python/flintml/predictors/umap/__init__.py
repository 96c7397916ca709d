"""UMAP: the fitted rows and their embedding, in which a new row finds its place."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.compute.cpu import Cpu
from flintml.compute.cpu.hashing import RowHasher, mix
from flintml.compute.cpu.umap_transform import place_rows
from flintml.compute.device import Device
from flintml.compute.matrices import stored_as
from flintml.compute.neighbors.index import Index
from flintml.formats.batches import read_array, read_rows, to_batches, with_type
from flintml.predictors.base import Describe, Kernel, Outputs, OutputSpec, Predictor
from flintml.predictors.umap.metric import Metric
from flintml.predictors.umap.settings import LayoutSettings

PIECE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class UMAPPredictor(Predictor):
    """Places rows in the embedding. They must be finite in the type of the fitted rows.

    A row's place depends on its values and the model, and not on the rows that come with it.
    """

    rows: Matrix
    embedding: np.ndarray
    # A model fills these in from its params, some of which may change after the fit.
    metric: Metric = field(default_factory=Metric)
    settings: LayoutSettings | None = None

    @classmethod
    def from_pieces(cls, pieces: list[pa.RecordBatch]) -> "UMAPPredictor":
        return cls(read_rows(pieces), read_array(pieces, "embedding"))

    def pieces(self) -> Iterator[pa.RecordBatch]:
        """The rows and the embedding, in batches that each suit one file or one broadcast."""
        return to_batches(self.rows, PIECE_BYTES, embedding=self.embedding)

    @property
    def num_features(self) -> int:
        return self.rows.shape[1]

    @property
    def outputs(self) -> dict[str, OutputSpec]:
        return {"outputCol": OutputSpec(size=self.embedding.shape[1], sql_type="float")}

    def kernel(self, device: Device) -> Kernel:
        """Index the fitted rows on any device."""
        keys = np.arange(len(self.embedding))
        index = self.metric.index(self.metric.prepare(self.rows), keys, device)
        return functools.partial(self._place, index)

    def gpu_kernel(self, cuda: Device) -> Kernel:
        return self.kernel(cuda)

    def _prepare(self, x: Matrix, describe: Describe) -> Matrix:
        self.metric.check(x, describe(-1))
        return x

    def _predict(self, x: Matrix) -> Outputs:
        return self._cpu_kernel(x)

    @functools.cached_property
    def _cpu_kernel(self) -> Kernel:
        return self.kernel(Cpu())

    def _place(self, index: Index, x: Matrix) -> Outputs:
        settings = self.settings
        assert settings is not None
        k = min(settings.n_neighbors - 1, len(self.embedding))  # A fitted row was its own first.
        x = with_type(x, self.rows.dtype)
        dense = is_dense(self.rows)
        # Sparse rows become dense a few at a time.
        widened = x.shape[1] // 8 if dense and not is_dense(x) else 0
        parts = (stored_as(x[rows], dense) for rows in small_slices(x.shape[0], k + widened))
        places = [self._place_part(part, index, k, settings) for part in parts]
        return {"outputCol": np.concatenate(places)}

    def _place_part(self, x: Matrix, index: Index, k: int, settings: LayoutSettings) -> np.ndarray:
        # As in both libraries: few epochs, and short steps, as a row starts near its place.
        usual = 100 if len(self.embedding) <= 10_000 else 30
        epochs = usual if settings.n_epochs is None else settings.n_epochs // 3
        found = index.search(self.metric.prepare(x), k)
        places = np.empty((x.shape[0], self.embedding.shape[1]), np.float32)
        place_rows(
            np.ascontiguousarray(found.rows, np.int64),
            self.metric.distances(found.scores),
            mix(RowHasher()(x) + np.uint64(settings.random_state or 0)),
            self.embedding,
            float(settings.local_connectivity),
            settings.a,
            settings.b,
            float(settings.repulsion_strength),
            settings.negative_sample_rate,
            settings.learning_rate / 4,
            epochs,
            places,
        )
        return places
