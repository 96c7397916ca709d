"""Draws a fit's report as HTML with inline SVG.

Text and axes take the page's colour, and the fills show on white and on black.
"""

import math
import statistics
from html import escape
from typing import NamedTuple

_WIDTH, _LEFT, _RIGHT = 720, 76, 596  # The plots lie between the last two.
_CURVE_HEIGHT = 130
_LANES_HEIGHT = 320  # at most, however many ranks share it
_LANE_HEIGHT = 20  # at most
_TEXT_HEIGHT = 12

_BLUE, _GREEN, _VIOLET, _ORANGE = "#3584d8", "#1fa187", "#a078d0", "#e8833a"
_PARTS = {
    "load": f'fill="{_GREEN}"',
    "wait for others' load": 'fill="#888" fill-opacity=".35"',
    "connect": f'fill="{_VIOLET}"',
    "compute": f'fill="{_BLUE}"',
    "wait in collectives": f'fill="{_ORANGE}" fill-opacity=".6"',
}


class RankTimelines(NamedTuple):
    """The fields of a ``FitReport`` that describe its ranks."""

    seconds: dict[str, list[float]]
    rows_per_rank: list[int]
    busiest_host: str


def draw_report(
    text: str,
    curve: list[list[float]],
    timelines: RankTimelines,
    metrics: dict[str, dict[str, list[float]]],
) -> str:
    """The HTML of a report: its text, its loss curve or its metrics, and its ranks' timelines."""
    summary = "<br>".join(map(escape, text.splitlines()))
    charts = [_curve("Loss by iteration", [curve])] if len(curve) > 1 and not metrics else []
    for name in metrics.get("training", ()):
        lines = [_finite_points(side[name]) for side in metrics.values()]
        colors = ", training in blue and validation in orange" if len(lines) > 1 else ""
        charts += [_curve(f"{name} by round{colors}", lines)] if min(map(len, lines)) > 1 else []
    if timelines.seconds:  # Older saved models have none.
        charts += [_timelines(timelines), f"<div>{escape(_describe_busiest(timelines))}</div>"]
    return f'<div style="font:13px/1.5 sans-serif"><div>{summary}</div>{"".join(charts)}</div>'


def _finite_points(values: list[float]) -> list[list[float]]:
    return [[number, value] for number, value in enumerate(values, 1) if math.isfinite(value)]


def _curve(title: str, lines: list[list[list[float]]]) -> str:
    iterations, losses = zip(*(point for points in lines for point in points), strict=True)
    first, last, low, high = min(iterations), max(iterations), min(losses), max(losses)
    top, bottom = 34, 34 + _CURVE_HEIGHT
    logarithmic = low > 0 and high > 100 * low
    scale = math.log10 if logarithmic else lambda loss: loss / 2  # Their span must not overflow.

    def x(iteration: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (iteration - first) / (last - first or 1)

    def y(loss: float) -> float:
        share = (scale(loss) - scale(low)) / (scale(high) - scale(low) or 1)
        return bottom - _CURVE_HEIGHT * share

    shapes = [
        _title(f"{title}, on a log scale" if logarithmic else title),
        *(_tick(x(i), top, bottom, f"{i:.0f}") for i in _round_values(first, last, least=1)),
    ]
    for points, color in zip(lines, (_BLUE, _ORANGE), strict=False):
        places = [(f"{x(i):.1f}", f"{y(loss):.1f}") for i, loss in points]
        line, end = " ".join(map(",".join, places)), points[-1][1]
        shapes.append(f'<polyline points="{line}" fill="none" stroke="{color}" stroke-width="2"/>')
        shapes.append(_text(_RIGHT + 8, y(end) + 4, f"{end:.7g}"))
        if len(points) <= 40:
            shapes += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{color}"/>' for x, y in places]
    shapes += [_text(_LEFT - 8, y(loss) + 4, f"{loss:.4g}", "end") for loss in sorted({low, high})]
    return _svg(bottom + 24, title, shapes)


def _timelines(timelines: RankTimelines) -> str:
    starts, lanes = timelines.seconds["start"], _lanes(timelines)
    pitch = min(_LANE_HEIGHT, _LANES_HEIGHT / len(lanes))
    thickness = 0.8 * pitch if pitch >= 4 else pitch
    top, bottom = 54, 54 + pitch * len(lanes)
    span = max(start + sum(lane) for start, lane in zip(starts, lanes, strict=True)) or 1
    unit = (_RIGHT - _LEFT) / span
    shapes = [
        _title("Each rank's seconds. The solve's computing and waiting are totals"),
        _legend(),
    ]
    shapes += [_tick(_LEFT + unit * t, top, bottom, f"{t:g} s") for t in _round_values(0, span)]

    def lane(rank: int, height: float) -> list[str]:
        x = _LEFT + unit * starts[rank]
        y = top + pitch * (rank + 0.5) - height / 2
        parts = []
        for seconds in lanes[rank]:
            width = unit * seconds
            outline = f"M{x:.1f} {y:.2f}h{width:.1f}v{height:.2f}h{-width:.1f}z"
            parts.append(outline if width > 0 else "")
            x += width
        return parts

    def paths(ranks: list[list[str]]) -> list[str]:
        parts = zip(zip(*ranks, strict=True), _PARTS.values(), strict=True)
        return [f'<path d="{"".join(outlines)}" {fill}/>' for outlines, fill in parts]

    shapes += paths([lane(rank, thickness) for rank in range(len(lanes))])
    work = _work(timelines)
    busiest = work.index(max(work))
    if thickness < 2:  # One lane among hundreds would be lost.
        shapes += paths([lane(busiest, 2)])
    step = math.ceil(_TEXT_HEIGHT / pitch) if pitch >= 4 else 5 * math.ceil(6 / pitch)
    spaced = range(0, len(lanes), step)
    for rank in [busiest, *(r for r in spaced if abs(r - busiest) * pitch >= _TEXT_HEIGHT)]:
        y = top + pitch * (rank + 0.5) + 4
        bold = rank == busiest and len(lanes) > 1
        shapes.append(_text(_LEFT - 8, y, f"rank {rank}", "end", bold))
        shapes.append(
            _text(_RIGHT + 8, y, f"{timelines.rows_per_rank[rank]:,} rows", "start", bold)
        )
    return _svg(bottom + 24, "Each rank's timeline", shapes)


def _lanes(timelines: RankTimelines) -> list[tuple[float, ...]]:
    """Each rank's seconds in each of ``_PARTS``."""
    columns = [timelines.seconds[name] for name in ("load", "meet", "join", "solve", "waited")]
    return [
        (load, meet, join, max(0.0, solve - waited), waited)
        for load, meet, join, solve, waited in zip(*columns, strict=True)
    ]


def _work(timelines: RankTimelines) -> list[float]:
    return [load + compute for load, _, _, compute, _ in _lanes(timelines)]


def _describe_busiest(timelines: RankTimelines) -> str:
    work = _work(timelines)
    rows = timelines.rows_per_rank
    busiest = work.index(max(work))
    others = [rank for rank, count in enumerate(rows) if count and rank != busiest]
    if not others:
        return ""
    usual_work, usual_rows = (statistics.median(of[r] for r in others) for of in (work, rows))
    return (
        f"Rank {busiest} on {timelines.busiest_host} worked longest: {work[busiest]:.2f} s on "
        f"{rows[busiest]:,} rows. The others' median is {usual_work:.2f} s on {usual_rows:,.0f}."
    )


def _round_values(low: float, high: float, least: float = 0.0) -> list[float]:
    """Up to nine round values between the two, for an axis."""
    rough = max((high - low) / 8, least)
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _legend() -> str:
    x = float(_LEFT)
    shapes = []
    for name, fill in _PARTS.items():
        shapes.append(f'<rect x="{x:.0f}" y="32" width="11" height="11" {fill}/>')
        shapes.append(_text(x + 15, 42, name))
        x += 32 + 6 * len(name)
    return "".join(shapes)


def _title(text: str) -> str:
    return _text(_LEFT, 22, text, bold=True)


def _tick(x: float, top: float, bottom: float, label: str) -> str:
    rule = f'<path d="M{x:.1f} {top}V{bottom + 4:.1f}" stroke="currentColor" opacity=".2"/>'
    return rule + _text(x, bottom + 17, label, "middle")


def _text(x: float, y: float, text: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{weight}>{escape(text)}</text>'


def _svg(height: float, label: str, shapes: list[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="{escape(label)}" '
        f'viewBox="0 0 {_WIDTH} {height:.0f}" width="{_WIDTH}" fill="currentColor" font-size="11" '
        f'style="display:block;max-width:100%;height:auto">{"".join(shapes)}</svg>'
    )
