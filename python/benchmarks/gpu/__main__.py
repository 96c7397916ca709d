"""Times the GPU's passes and fits. It exits with 1 if one fails, or an H100 misses a target."""

import argparse
import functools
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.data import Dataset
from benchmarks.gpu.fits import FITS
from benchmarks.gpu.passes import PASSES, Measurement, peak_bandwidth
from flintml.compute.block import Block
from flintml.compute.cuda import Cuda

_BLOCK_BYTES = 1 << 20  # as they come from Spark
_CORES = len(os.sched_getaffinity(0))
_MOST_ROWS = 4_000_000
_TARGET_GPUS = "H100", "H200"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rows", type=int, help="by default up to 4,000,000, as fit in the GPU")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3, help="of each fit; 0 leaves fits out")
    parser.add_argument("--report", default=os.devnull, help="a file for each line, as JSON")
    options = parser.parse_args()

    def say(name: str, result: str, detail: str) -> None:
        print(f"{name:<28}{result:<10}{detail}", flush=True)
        with open(options.report, "a") as report:
            print(json.dumps([name, result, detail]), file=report)

    with Cuda(0) as cuda:
        gpu, free, bandwidth = cuda.gpu.name, cuda.gpu.memory()[0], peak_bandwidth()
    data = Dataset(options.rows or min(_MOST_ROWS, free // 5 // (8 * options.width)), options.width)
    say("Machine", "", f"{gpu} ({bandwidth / 1e9:,.0f} GB/s), {_CORES} cores, {data} values")
    has_targets, results = any(name in gpu for name in _TARGET_GPUS), set()
    for name, measure in _measurements(_blocks(data), options.repeats):
        try:
            detail, met = measure()
            result = "measured" if met is None or not has_targets else "met" if met else "MISSED"
        except Exception as error:
            traceback.print_exc()
            detail, result = repr(error)[:200], "FAILED"
        say(name, result, detail)
        results.add(result)
    return int(bool(results & {"FAILED", "MISSED"}))


def _blocks(dataset: Dataset) -> list[Block]:
    step = max(256, _BLOCK_BYTES // (8 * dataset.num_features))
    with ThreadPoolExecutor(_CORES) as pool:
        chunks = [Block(chunk.x, chunk.label) for chunk in dataset.chunks(pool.map)]
    return [chunk[i : i + step] for chunk in chunks for i in range(0, len(chunk), step)]


def _measurements(
    blocks: list[Block], repeats: int
) -> Iterator[tuple[str, Callable[[], Measurement]]]:
    for dtype in (np.float64, np.float32):
        with Cuda(0) as cuda:
            shard = cuda.hold(Block(rows.x.astype(dtype, copy=False), rows.y) for rows in blocks)
            for name, measure in PASSES.items():
                yield (
                    f"{name}, {dtype.__name__}",
                    functools.partial(measure, cuda, shard, blocks[0]),
                )
            del shard
    for fit in FITS if repeats else []:
        yield fit.name, functools.partial(fit.compare, blocks, _CORES, repeats)


if __name__ == "__main__":
    sys.exit(main())
