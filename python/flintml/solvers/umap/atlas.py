"""What a fit leaves, and how a new row finds its place in that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.compute.cpu.hashing import RowHasher, mix
from flintml.compute.cpu.umap_transform import place_rows
from flintml.compute.device import Device
from flintml.compute.matrices import stored_as
from flintml.solvers.umap.metric import Metric
from flintml.solvers.umap.settings import LayoutSettings
from flintml.solvers.umap.tables import read_array, read_rows, to_batches, with_type

PIECE_BYTES = 256 << 20


@dataclass(frozen=True, eq=False)
class Atlas:
    rows: Matrix
    embedding: np.ndarray

    def pieces(self) -> Iterator[pa.RecordBatch]:
        """Each is small enough for one file, or one broadcast."""
        return to_batches(self.rows, PIECE_BYTES, embedding=self.embedding)

    @classmethod
    def of(cls, pieces: list[pa.RecordBatch]) -> "Atlas":
        return cls(read_rows(pieces), read_array(pieces, "embedding"))


class Placer:
    """A row's place depends on its values and the model, and not on the rows that come with it."""

    def __init__(
        self, atlas: Atlas, metric: Metric, settings: LayoutSettings, device: Device
    ) -> None:
        self._atlas, self._metric, self._settings = atlas, metric, settings
        count = len(atlas.embedding)
        self._index = metric.index(metric.prepare(atlas.rows), np.arange(count), device)
        self._k = min(settings.n_neighbors - 1, count)  # A fitted row was its own first.
        # As in both libraries: few epochs, and short steps, as a row starts near its place.
        usual = 100 if count <= 10_000 else 30
        self._epochs = usual if settings.n_epochs is None else settings.n_epochs // 3
        self._rate = settings.learning_rate / 4

    def __call__(self, x: Matrix) -> np.ndarray:
        """``x`` is finite in the type of the model's rows."""
        x, dense = with_type(x, self._atlas.rows.dtype), is_dense(self._atlas.rows)
        # Sparse rows become dense a few at a time.
        widened = x.shape[1] // 8 if dense and not is_dense(x) else 0
        slices = small_slices(x.shape[0], self._k + widened)
        return np.concatenate([self._place(stored_as(x[rows], dense)) for rows in slices])

    def _place(self, x: Matrix) -> np.ndarray:
        metric, settings, embedding = self._metric, self._settings, self._atlas.embedding
        found = self._index.search(metric.prepare(x), self._k)
        places = np.empty((x.shape[0], embedding.shape[1]), np.float32)
        place_rows(
            np.ascontiguousarray(found.rows, np.int64),
            metric.distances(found.scores),
            mix(RowHasher()(x) + np.uint64(settings.random_state or 0)),
            embedding,
            float(settings.local_connectivity),
            settings.a,
            settings.b,
            float(settings.repulsion_strength),
            settings.negative_sample_rate,
            self._rate,
            self._epochs,
            places,
        )
        return places
