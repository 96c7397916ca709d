"""All the neighbours' comparisons, and their table."""

from collections.abc import Callable

from pyspark.sql import SparkSession

from benchmarks.comparison import Comparison
from benchmarks.neighbours import dbscan, search, umap
from benchmarks.report import markdown

# Each takes the session, the share of its full size to run at, and the number of repeats.
COMPARISONS: dict[str, Callable[[SparkSession, float, int], list[Comparison]]] = {
    "NearestNeighbors": search.compare_exact,
    "ApproximateNearestNeighbors": search.compare_approximate,
    "DBSCAN": dbscan.compare,
    "UMAP": umap.compare,
}


def table(comparisons: list[Comparison]) -> str:
    headings = "Work", "Peer", "Seconds", "Speed-up (target)", "Quality", "Peak, MB"
    return markdown(headings, list(map(_row, comparisons)))


def _row(comparison: Comparison) -> tuple[str, ...]:
    seconds, quality, peak = comparison.seconds, comparison.quality, comparison.peak_bytes
    target = f"{comparison.speedup:.2g}×" if comparison.speedup else "none"
    return (
        comparison.work,
        comparison.peer,
        f"{seconds.ours:.2f} / {seconds.theirs:.2f}",
        f"{seconds.theirs / seconds.ours:.2f}× ({target})",
        f"{comparison.measure} {quality.ours:.4f} / {quality.theirs:.4f}",
        f"{peak.ours / 1e6:.0f} / {peak.theirs / 1e6:.0f}" if peak else "",
    )
