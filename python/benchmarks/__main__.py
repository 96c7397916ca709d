"""Runs the benchmark, and exits with 1 if a target is missed."""

import argparse
import itertools
import os
import sys
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.data import Dataset
from benchmarks.measure import measure
from benchmarks.neighbours import suite

_STANDARD_ROWS = 400_000


def main() -> int:
    names = [case.name for case in CASES] + list(suite.COMPARISONS)
    parser = argparse.ArgumentParser(prog="./build.sh bench", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=int, default=_STANDARD_ROWS, help="scales every case")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path, default=Path("artifacts/benchmark.png"))
    options = parser.parse_args()

    spark = _start_spark()
    try:
        _require_native_blas(spark)
        standard = Dataset(options.rows, options.width)
        title = f"{standard.rows:,} × {standard.width} on 2 cores, Spark {spark.version}"
        results, comparisons = [], []
        cases = [case for case in CASES if case.name in options.only]
        for dataset, group in itertools.groupby(cases, lambda case: case.dataset(standard)):
            frame = dataset.frame(spark).cache()
            frame.count()
            for case in group:
                results.append(measure(case, dataset, frame, options.repeats))
                phases = ", ".join(f"{name} {s:.2f}" for name, s in results[-1].phases.items())
                print(report.table(results).splitlines()[-1], phases, file=sys.stderr, sep="\n")
            frame.unpersist(blocking=True)
        for name in filter(suite.COMPARISONS.__contains__, options.only):
            scale = options.rows / _STANDARD_ROWS
            comparisons += suite.COMPARISONS[name](spark, scale, options.repeats)
            print(suite.table(comparisons).splitlines()[-1], file=sys.stderr)
    finally:
        spark.stop()

    if results:
        print(f"\n{title}. Pairs are flintml / MLlib.\n\n{report.table(results)}\n")
        print(report.rivals(results))
        report.plot(results, title, options.plot)
    if comparisons:
        print(f"\nPairs are flintml / the peer.\n\n{suite.table(comparisons)}\n")
    missed = [target for result in results for target in report.missed_targets(result)]
    missed += [target for comparison in comparisons for target in comparison.missed_targets()]
    print("Missed: " + "; ".join(missed) if missed else "Every target is met.")
    return 1 if missed else 0


def _start_spark() -> SparkSession:
    # Each task has one core, so more BLAS threads would only slow MLlib down.
    os.environ.update(PYSPARK_PYTHON=sys.executable, OPENBLAS_NUM_THREADS="1")
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "8g")
    builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    spark = builder.getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def _require_native_blas(spark: SparkSession) -> None:
    assert spark._jvm is not None
    found = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if found != "JNIBLAS":
        sys.exit(
            f"MLlib would run on {found}, which is no fair match. Install native OpenBLAS: "
            "apt-get install libopenblas0-pthread libgfortran5"
        )


if __name__ == "__main__":
    sys.exit(main())
