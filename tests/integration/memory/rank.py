"""A process that fits as a worker does, and prints its peak of resident memory.

Its arguments are a name in FITS, the data's MiB, its width, and the budget's MiB.
"""

import json
import sys
from pathlib import Path

import numpy as np

import flintml.spark.worker.task  # noqa: F401
from flintml.compute.block import Block
from flintml.compute.cpu import Cpu
from flintml.compute.memory import Limit, Memory
from tests.integration.memory.fits import FITS, digest
from tests.support.ranks import run_ranks


def fit_rows(fit, size, num_features, budget):
    def blocks():
        rng = np.random.default_rng(0)
        for _ in range(size):
            x = rng.random(((1 << 17) // num_features, num_features))
            yield Block(x, fit.labels_from(np.sin(6 * x[:, :3]).sum(axis=1) + x[:, -1] - 0.5))

    with Cpu(1, Memory(Limit(budget << 20))) as device:
        (model,) = run_ranks(1, lambda comm: fit.run(blocks(), comm, device))
    return device.memory.spilled, digest(model)


if __name__ == "__main__":
    results = fit_rows(FITS[sys.argv[1]], *map(int, sys.argv[2:]))
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    print(json.dumps([1024 * int(peak), *results]))
