"""The clock that the scripts share."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

seconds: dict[str, float] = {}


@contextlib.contextmanager
def phase(name: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name] = time.perf_counter() - started


def write_result(folder: str, auc: float) -> None:
    Path(folder, "result.json").write_text(json.dumps({"seconds": seconds, "auc": auc}))
