"""Gets a large value to the executors as a file. A plan is one message, and is sent often."""

import hashlib
import pickle
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import cloudpickle
from pyspark.sql import SparkSession

from flintml.comm.locks import WatchedLock

_INLINE_BYTES = 1 << 20
_PROTOCOL = 4  # NumPy 1.26 cannot read the arrays that NumPy 2 pickles with protocol 5.

_lock = WatchedLock("a model's upload")
_sent: weakref.WeakKeyDictionary[SparkSession, set[str]] = weakref.WeakKeyDictionary()


def portable(spark: SparkSession, value: Any) -> Any:
    """What a worker unpickles as ``value``. The server keeps a file until the session ends."""
    data = cloudpickle.dumps(value, _PROTOCOL)
    if len(data) <= _INLINE_BYTES:
        return value
    name = f"flintml-{hashlib.sha256(data).hexdigest()}"
    with _lock:
        if name not in _sent.setdefault(spark, set()):
            with tempfile.TemporaryDirectory(prefix="flintml-") as staging:
                Path(staging, name).write_bytes(data)
                spark.addArtifacts(str(Path(staging, name)), file=True)
            _sent[spark].add(name)
    return _Artifact(name)


@dataclass(frozen=True)
class _Artifact:
    name: str

    def __reduce__(self) -> tuple:
        return _load, (self.name,)


def _load(name: str) -> Any:
    """Unpickle an uploaded file, which came by the same channel as the function that names it."""
    from pyspark import SparkFiles  # Only workers have it.

    with open(SparkFiles.get(name), "rb") as file:
        return pickle.load(file)
