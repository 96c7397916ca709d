"""The table, the verdict and the plot."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import (
    MAX_CHECKPOINT_SHARE,
    MAX_FLOOR_RATIO,
    MAX_WATCHDOG_SHARE,
    memory_limit,
)
from benchmarks.comparison import MAX_LOSS_RATIO, Comparison
from benchmarks.measure import Result

_HEADINGS = (
    "Estimator",
    "Fit, s",
    "Speed-up (target)",
    "Over the floor",
    "Loss",
    "Transform, s",
    "Rank peak (limit), MB",
    "Watchdog, checkpoints",
)


def table(results: list[Result]) -> str:
    """Markdown. Each pair of figures is flintml / MLlib."""
    return markdown(_HEADINGS, list(map(_row, results)))


def comparison_table(comparisons: list[Comparison]) -> str:
    headings = "Work", "Peer", "Seconds", "Speed-up (target)", "Quality", "Peak, MB"
    return markdown(headings, list(map(_comparison_row, comparisons)))


def markdown(headings: tuple[str, ...], body: list[tuple[str, ...]]) -> str:
    rows = [headings, tuple("---" for _ in headings), *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def rivals(results: list[Result]) -> str:
    return "".join(
        f"{result.case.name}: xgboost.spark takes {rival[0]:.2f} s, with loss {rival[1]:.6g}\n"
        for result in results
        if (rival := result.rival)
    )


def _row(result: Result) -> tuple[str, ...]:
    ours, stock = result.ours, result.stock
    return (
        result.case.name,
        f"{ours.fit:.2f} / {stock.fit:.2f}",
        f"{stock.fit / ours.fit:.1f}× ({result.case.speedup:g}×)",
        f"{ours.fit / result.floor:.2f}× of {result.floor:.2f} s" if result.floor else "",
        f"{result.case.measure} {ours.loss:.6g} / {stock.loss:.6g}",
        f"{ours.transform:.2f} / {stock.transform:.2f}",
        f"{result.rank_peak_bytes / 1e6:.0f} ({memory_limit(result.rank_data_bytes) / 1e6:.0f})",
        f"{result.watchdog_share:.2%}, {result.checkpoint_share:.2%}",
    )


def _comparison_row(comparison: Comparison) -> tuple[str, ...]:
    seconds, quality, peak = comparison.seconds, comparison.quality, comparison.peak_bytes
    target = f"{comparison.speedup:.2g}×" if comparison.speedup else "none"
    return (
        comparison.work,
        comparison.peer,
        f"{seconds.ours:.2f} / {seconds.theirs:.2f}",
        f"{seconds.theirs / seconds.ours:.3g}× ({target})",
        f"{comparison.measure} {quality.ours:.5g} / {quality.theirs:.5g}",
        f"{peak.ours / 1e6:.0f} / {peak.theirs / 1e6:.0f}" if peak else "",
    )


def missed_targets(result: Result) -> list[str]:
    ours, stock = result.ours, result.stock
    near_floor = result.floor is not None and ours.fit <= MAX_FLOOR_RATIO * result.floor
    met = {
        "fit time": near_floor or stock.fit >= result.case.speedup * ours.fit,
        "the rival's fit time": result.rival is None or ours.fit <= result.rival[0],
        "model quality": ours.loss <= MAX_LOSS_RATIO * stock.loss,
        "transform time": ours.transform <= result.case.transform_ratio * stock.transform,
        "peak memory": result.rank_peak_bytes <= memory_limit(result.rank_data_bytes),
        "watchdog cost": result.watchdog_share < MAX_WATCHDOG_SHARE,
        "checkpoint cost": result.checkpoint_share < MAX_CHECKPOINT_SHARE,
    }
    return [f"{result.case.name}: {target}" for target, holds in met.items() if not holds]


def plot(results: list[Result], title: str, file: Path) -> None:
    figure = Figure(figsize=(8.5, 1 + 0.6 * len(results)), layout="constrained")
    axes = figure.subplots()
    places = range(len(results))
    stock = [result.stock.fit for result in results]
    ours = [result.ours.fit for result in results]
    bars = axes.barh([place - 0.2 for place in places], stock, 0.38, color="#a9adb4", label="MLlib")
    axes.bar_label(bars, [f"{seconds:.1f} s" for seconds in stock], padding=3)
    bars = axes.barh(
        [place + 0.2 for place in places], ours, 0.38, color="#d9541e", label="flintml"
    )
    labels = [f"{a:.1f} s, {b / a:.1f}× faster" for a, b in zip(ours, stock, strict=True)]
    axes.bar_label(bars, labels, padding=3)
    axes.set_yticks(places, [result.case.name for result in results])
    axes.invert_yaxis()
    axes.margins(x=0.12)
    axes.set(title=title, xlabel="seconds per fit")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="center right")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=130)
