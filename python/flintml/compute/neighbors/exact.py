"""Indexes that miss nothing. Their scores are squared distances, or negated products."""

import numpy as np
from threadpoolctl import threadpool_limits

from flintml.comm.liveness import long_running
from flintml.compute.block import Matrix, is_dense
from flintml.compute.cpu.threads import on_threads
from flintml.compute.cuda import Cuda
from flintml.compute.device import Device
from flintml.compute.neighbors.cuvs import CuvsExactIndex
from flintml.compute.neighbors.dense import DenseScan
from flintml.compute.neighbors.index import Found, Index, in_order, nothing_found
from flintml.compute.neighbors.products import ProductScan
from flintml.compute.neighbors.sparse import SparseScan

_MAX_QUERY_VALUES = 1 << 22  # at once, since sparse queries of dense items are made dense


def exact_index(items: Matrix, keys: np.ndarray, device: Device) -> Index:
    """Build an exact index. Sparse items are searched on the host, on any device."""
    cpu = CpuIndex(items, keys, device.threads)
    if isinstance(device, Cuda) and is_dense(items):
        return CuvsExactIndex(items, cpu, device.gpu, device.threads)
    return cpu


class CpuIndex:
    """An exact ``Index`` on the CPU, which scans all items for each query."""

    def __init__(
        self, items: Matrix, keys: np.ndarray, threads: int = 1, by_product: bool = False
    ) -> None:
        self.keys = np.array(keys, np.int64)
        self._threads = threads
        scan = ProductScan if by_product else DenseScan if is_dense(items) else SparseScan
        self._scan = scan(items, self.keys)
        self._step = max(64, _MAX_QUERY_VALUES // (items.shape[1] if is_dense(items) else 1))

    @long_running
    def search(self, queries: Matrix, k: int) -> Found:
        count = queries.shape[0]
        heaps = nothing_found(count, k)

        def scan_share(thread: int) -> None:
            first, end = (count * part // self._threads for part in (thread, thread + 1))
            for start in range(first, end, self._step):
                some = slice(start, min(start + self._step, end))
                self._scan(queries[some], Found(heaps.scores[some], heaps.rows[some]))

        if self._threads == 1:
            scan_share(0)
        else:
            with threadpool_limits(1):
                on_threads(scan_share, self._threads)
        return in_order(k, heaps, self.keys)
