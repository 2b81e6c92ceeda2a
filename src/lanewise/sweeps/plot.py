"""Plots a sweep as SVG: its ranking, then the time against each axis."""

import itertools
import math
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from lanewise.support.formatting import truncate_text
from lanewise.sweeps.points import (
    Point,
    find_varying_axes,
    format_label,
    format_time,
    format_value,
    group_by_problem,
    sanitize_text,
)
from lanewise.sweeps.tables import select_top_points

_WIDTH, _MARGIN, _ROW_HEIGHT, _CHARACTER_WIDTH = 960, 20, 20, 7
_PANEL_WIDTH, _PANEL_HEIGHT, _SCALE_WIDTH, _PANELS_PER_ROW = 306, 230, 58, 3
_MAX_BARS, _MAX_PROBLEMS, _TARGET_TICK_COUNT = 10, 6, 6
# Okabe and Ito's colorblind-safe palette.
_SERIES_COLORS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000")
_ERROR_COLOR, _GRID_COLOR = "#d55e00", "#dddddd"


def _choose_time_ticks(low: float, high: float) -> list[float]:
    """Return round tick values that span `low` to `high` on a logarithmic scale."""
    decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    for steps in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
        candidates = [step * 10.0**decade for decade in decades for step in steps]
        first, last = max(t for t in candidates if t < low), min(t for t in candidates if t > high)
        ticks = [tick for tick in candidates if first <= tick <= last]
        if len(ticks) <= _TARGET_TICK_COUNT + 2:
            break
    return ticks


class _SvgPlot:
    def __init__(self, title: str) -> None:
        self.root = ElementTree.Element("svg", xmlns="http://www.w3.org/2000/svg")
        self.add_element("title").text = sanitize_text(title)
        self.background = self.add_element("rect", width=_WIDTH, fill="white")
        self.y = 2.0 * _MARGIN
        self.add_text(_MARGIN, self.y - 8, truncate_text(title, 100), font_size=16, font_weight="bold")

    def add_element(self, tag: str, **attributes: Any) -> ElementTree.Element:
        named = {
            name.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(self.root, tag, named)

    def add_text(self, x: float, y: float, text: str, **attributes: Any) -> None:
        self.add_element("text", x=x, y=y, **attributes).text = sanitize_text(text)

    def add_heading(self, text: str, color: str = "black") -> None:
        self.y += 1.2 * _ROW_HEIGHT
        self.add_text(_MARGIN, self.y, truncate_text(text, 120), font_weight="bold", fill=color)
        self.y += 6

    def draw_ranking(self, points: Sequence[Point], color: str) -> None:
        names, rows = find_varying_axes(points), select_top_points(points, _MAX_BARS)
        labels = [truncate_text(format_label(point.values, names), 64) for point in rows]
        left = _MARGIN + _CHARACTER_WIDTH * max(map(len, labels)) + 10
        longest = max(point.seconds or 0 for point in rows) or 1
        for point, text in zip(rows, labels, strict=True):
            is_ok, baseline = point.status == "ok", self.y + 14
            length = (_WIDTH - left - 150) * (point.seconds or 0) / longest
            self.add_text(left - 8, baseline, text, text_anchor="end")
            if length:
                paint = {"fill": color} if is_ok else {"fill": "white", "stroke": _ERROR_COLOR}
                self.add_element("rect", x=left, y=self.y + 3, width=length, height=_ROW_HEIGHT - 6, **paint)
            caption = f"{format_time(point.seconds)} {'' if point.rank else point.status}".strip()
            self.add_text(left + length + 6, baseline, caption, fill="black" if is_ok else _ERROR_COLOR)
            self.y += _ROW_HEIGHT

    def draw_axis_panel(self, left: float, name: str, values: list[str], series: list[tuple[str, list[Point]]]) -> None:
        times = [point.seconds or 0 for _, points in series for point in points]
        ticks = _choose_time_ticks(min(times), max(times))
        left, width = left + _SCALE_WIDTH, _PANEL_WIDTH - _SCALE_WIDTH - 12
        top, height = self.y + 12, _PANEL_HEIGHT - 60
        x_positions = {value: left + width * (k + 0.5) / len(values) for k, value in enumerate(values)}

        def compute_y(seconds: float) -> float:
            return top + height * math.log(ticks[-1] / seconds, ticks[-1] / ticks[0])

        for tick in ticks:
            y = compute_y(tick)
            self.add_element("line", x1=left, x2=left + width, y1=y, y2=y, stroke=_GRID_COLOR)
            self.add_text(left - 6, y + 4, format_time(tick), text_anchor="end", font_size=11)
        label_width = _CHARACTER_WIDTH * min(max(map(len, values)), 11) + 4
        for value in values[:: math.ceil(len(values) * label_width / width)]:
            position = x_positions[value], top + height + 16
            self.add_text(*position, truncate_text(value, 11), text_anchor="middle", font_size=11)
        self.add_text(left + width / 2, top + height + 34, truncate_text(name, 32), text_anchor="middle")
        for color, points in series:
            positions = ((format_value(p.values[name]), p.seconds or 0) for p in points)
            markers = sorted({(x_positions[x], round(compute_y(y))) for x, y in positions})
            for x, y in markers:
                self.add_element("circle", cx=x, cy=y, r=2.5, fill=color, fill_opacity="0.35")
            for start, end in itertools.pairwise(dict(markers).items()):  # the lowest at each value
                ends = dict(zip(("x1", "y1", "x2", "y2"), (*start, *end), strict=True))
                self.add_element("line", **ends, stroke=color, stroke_width=2)

    def to_svg(self) -> str:
        height = str(math.ceil(self.y + _MARGIN))
        self.background.set("height", height)
        self.root.attrib |= {"width": str(_WIDTH), "height": height, "font-size": "12"}
        self.root.attrib |= {"viewBox": f"0 0 {_WIDTH} {height}", "font-family": "sans-serif"}
        return ElementTree.tostring(self.root, "unicode")


def render_svg(title: str, points: Sequence[Point], axes: dict[str, list[Any]]) -> str:
    svg_plot, problems = _SvgPlot(title), group_by_problem(points)
    series = list(zip(itertools.cycle(_SERIES_COLORS), problems.values()))
    for problem, (color, group) in zip(list(problems)[:_MAX_PROBLEMS], series, strict=False):
        count = len(select_top_points(group, _MAX_BARS))
        part = f"the first {count} of {len(group):,} points" if count < len(group) else ""
        svg_plot.add_heading(": ".join(filter(None, (problem, part))), color)
        svg_plot.draw_ranking(group, color)
    if len(problems) > _MAX_PROBLEMS:
        svg_plot.add_heading(f"and {len(problems) - _MAX_PROBLEMS:,} more problem sizes")
    series = [(color, [p for p in group if p.rank and p.seconds]) for color, group in series]
    names = find_varying_axes(points) if any(ranked for _, ranked in series) else []
    if names:
        svg_plot.add_heading("Time against each axis. Dots are ranked points, and lines join the best.")
    for row in itertools.batched(names, _PANELS_PER_ROW):
        for k, name in enumerate(row):
            svg_plot.draw_axis_panel(_MARGIN + k * _PANEL_WIDTH, name, [*map(format_value, axes[name])], series)
        svg_plot.y += _PANEL_HEIGHT
    return svg_plot.to_svg()
