"""The halo exchange: rows visit the ranks that may have neighbors for them, a batch at a time.

A rank keeps no visiting row. So where every row is near every rank, time grows and memory does not.
"""

from collections.abc import Callable, Iterator

import numpy as np

from flintml.comm.alltoall import peers_at
from flintml.comm.base import Communicator
from flintml.comm.liveness import long_running
from flintml.comm.shuffle import pack, sizes_by_rank, unpack
from flintml.compute.block import Matrix, is_dense, small_slices
from flintml.compute.dbscan.index import RadiusIndex

_BATCH_BYTES = 32 << 20
_COPIES = 4  # A batch leaves and one arrives, and each has buffers and numbers beside it.
_MARGIN = 1 + 1e-9  # for the rounding of bounds

# From visiting rows and their notes to the answers, if any, which have an entry for each row.
Serve = Callable[..., list[np.ndarray]]


class Halo:
    """Sends rows to the ranks whose bounding boxes they are near, and collects the answers."""

    def __init__(self, comm: Communicator, index: RadiusIndex, budget: int) -> None:
        self._comm = comm
        self._limit = index.limit * _MARGIN
        self._bytes = min(_BATCH_BYTES, budget // _COPIES)
        self._sizes = sizes_by_rank(comm, len(index))
        self._boxes = comm.allgather(_box(index.x)) if is_dense(index.x) else None

    def visit(
        self, x: Matrix, notes: list[np.ndarray], serve: Serve, pending: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield each batch's rows with their answers. A row stays if its ``pending`` is zero."""
        comm = self._comm
        own_box = _box(x) if is_dense(x) and self._comm.size > 1 else None
        for shift in range(1, comm.size):
            dest, source = peers_at(comm, shift)
            rows = np.arange(x.shape[0]) if pending is None else np.flatnonzero(pending)
            batches = self._split(x, self._near(x, own_box, rows, dest))
            for turn in range(comm.allreduce(np.array([len(batches)]), "max")[0]):
                sent = batches[turn] if turn < len(batches) else rows[:0]
                visitors = unpack([comm.sendrecv(part, dest, source) for part in pack(x[sent])], x)
                answers = serve(visitors, *(comm.sendrecv(n[sent], dest, source) for n in notes))
                yield sent, [comm.sendrecv(answer, source, dest) for answer in answers]

    @long_running
    def _near(self, x: Matrix, box: np.ndarray | None, rows: np.ndarray, rank: int) -> np.ndarray:
        if not (self._sizes[rank] and len(rows)):
            return rows[:0]
        if self._boxes is None or box is None:
            return rows
        if _squares_to(self._boxes[rank], box[:1], box[1:]) > self._limit:
            return rows[:0]
        near = []
        for piece in small_slices(len(rows), 4 * x.shape[1]):
            points = x[rows[piece]]
            near.append(rows[piece][_squares_to(self._boxes[rank], points, points) <= self._limit])
        return np.concatenate(near)

    def _split(self, x: Matrix, rows: np.ndarray) -> list[np.ndarray]:
        if not len(rows):
            return []
        values = np.full(len(rows), x.shape[1]) if is_dense(x) else 2 * np.diff(x.indptr)[rows]
        turns = np.cumsum(8 * (values + 4), dtype=np.int64) // self._bytes
        # Never all at once, or the host of a small frame would hold the whole of it.
        turns += np.arange(len(rows)) > x.shape[0] // 2
        return np.split(rows, np.flatnonzero(np.diff(turns)) + 1)


def _box(x: np.ndarray) -> np.ndarray:
    return np.array([x.min(axis=0, initial=np.inf), x.max(axis=0, initial=-np.inf)], float)


def _squares_to(box: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        gaps = np.maximum(np.maximum(box[0] - highs, lows - box[1]), 0)
        return np.einsum("ij,ij->i", gaps, gaps)
