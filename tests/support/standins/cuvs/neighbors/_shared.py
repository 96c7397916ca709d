import ctypes
import os

import numpy as np

METRICS = ("sqeuclidean", "inner_product")


class DeviceResult:
    def __init__(self, values):
        self._values = values

    def copy_to_host(self):
        return self._values.copy()


def read(array, dtype=np.float32):
    """Like cuVS, it keeps the GIL while it works: for STANDIN_CUVS_SECONDS."""
    ctypes.PyDLL(None).usleep(int(1e6 * float(os.environ.get("STANDIN_CUVS_SECONDS", 0))))
    assert hasattr(array, "__cuda_array_interface__"), "cuVS takes device arrays"
    assert array.dtype == dtype and array.ndim == 2
    return array.get()


def scores(queries, items, metric):
    assert metric in METRICS
    products = queries @ items.T
    if metric == "inner_product":
        return -products
    return (queries * queries).sum(axis=1)[:, None] + (items * items).sum(axis=1) - 2 * products


def best(found, k, metric, dtype=np.int64):
    """``found`` is inf for the items that a query never reached."""
    assert 0 < k <= found.shape[1]
    rows = found.argsort(axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(found, rows, 1)
    rows = np.where(np.isinf(values), np.iinfo(dtype).max, rows).astype(dtype)
    return DeviceResult(-values if metric == "inner_product" else values), DeviceResult(rows)


def deal(items, lists, metric):
    """Inverted lists, about centers that are simply some of the items."""
    assert 0 < lists <= len(items)
    centers = items[:: len(items) // lists][:lists]
    homes = scores(items, centers, metric).argmin(axis=1)
    return {"items": items, "centers": centers, "homes": homes, "metric": metric}


def probe(index, queries, probes, k):
    metric = str(index["metric"])
    assert 0 < probes <= len(index["centers"])
    places = scores(queries, index["centers"], metric).argsort(axis=1).argsort(axis=1)
    reached = places[:, index["homes"]] < probes
    return best(np.where(reached, scores(queries, index["items"], metric), np.inf), k, metric)


def save(filename, index, include_dataset=True, resources=None):
    with open(filename, "wb") as file:
        np.savez(file, **index)


def load(filename, resources=None):
    with np.load(filename) as saved:
        return dict(saved)
