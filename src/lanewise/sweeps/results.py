"""The results of a sweep, and their file formats."""

import html
import json
import os
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from lanewise.support.files import parse_versioned_json, read_with_limit, write_atomic
from lanewise.support.formatting import format_count
from lanewise.sweeps import plot, tables
from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.points import Point, format_value, group_by_problem, sanitize_text

# Fields may be added within a version. Every later release reads every earlier version.
FORMAT, VERSION = "lanewise-sweep", 1
SUFFIXES = (".json", ".csv", ".svg", ".html")
DEFAULT_TOP_COUNT = 20
_VERB_BY_MODE = {"run": "timed", "check": "checked", "explain": "predicted"}
_PAGE_CSS = (
    "body{font:14px sans-serif;margin:20px}svg{max-width:100%;height:auto}"
    "table{border-collapse:collapse;margin:20px 0}caption{font-weight:bold;text-align:left}"
    "td,th{padding:2px 12px;text-align:left;border-bottom:1px solid #ddd}"
)


@dataclass(frozen=True, repr=False)
class Sweep:
    """A sweep's results.

    `points` are ordered by problem size, then rank, with the unranked last.
    """

    program: str
    mode: str
    axes: dict[str, list[Any]]
    points: list[Point]
    notes: list[str]
    resumed: int  # points that were taken from the store
    release: str

    @property
    def winners(self) -> list[Point]:
        """The fastest correct point of each problem size that has one."""
        return [point for point in self.points if point.rank == 1]

    @property
    def best(self) -> Point | None:
        """The winner of the last problem size, if it has one."""
        point = list(group_by_problem(self.points).values())[-1][0]
        return point if point.rank else None

    @property
    def title(self) -> str:
        counts = Counter(point.status for point in self.points)
        statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        total = format_count(len(self.points), "point")
        return sanitize_text(f"{self.program}: {total} {_VERB_BY_MODE[self.mode]}: {statuses}")

    def table(self, top: int | None = DEFAULT_TOP_COUNT) -> str:
        """Format the first `top` points of each status, for each problem size."""
        return "\n\n".join([self.title, tables.format_text(self.points, top), *map(sanitize_text, self.notes)])

    def __repr__(self) -> str:
        return self.table()

    def _render_html_body(self, top: int | None) -> str:
        notes = (f"<p>{html.escape(sanitize_text(note))}</p>" for note in self.notes)
        return "\n".join([self.to_svg(), *notes, tables.format_html(self.points, top)])

    def _repr_html_(self) -> str:
        return self._render_html_body(DEFAULT_TOP_COUNT)

    def to_json(self) -> dict[str, Any]:
        points = [dict(vars(point)) for point in self.points]
        return {"format": FORMAT, "version": VERSION, **vars(self), "points": points}

    def to_csv(self) -> str:
        return tables.format_csv(self.points)

    def to_svg(self) -> str:
        return plot.render_svg(self.title, self.points, self.axes)

    def to_html(self) -> str:
        head = f'<meta charset="utf-8"><title>{html.escape(self.title)}</title>'
        return f"<!doctype html>\n{head}<style>{_PAGE_CSS}</style>\n{self._render_html_body(None)}\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON, CSV, SVG or HTML to `path`, according to its suffix."""
        suffix = Path(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise SweepError(f"the name {path} must end in one of {', '.join(SUFFIXES)}")
        content = getattr(self, f"to_{suffix[1:]}")()
        text = json.dumps(content, indent=2) + "\n" if suffix == ".json" else content
        write_atomic(Path(path), text.encode())


def _select_fields(record_type: Any, data: dict[str, Any]) -> dict[str, Any]:
    return {field.name: data[field.name] for field in fields(record_type)}


def _is_valid_point(point: Point, axes: dict[str, set[str]]) -> bool:
    return (
        isinstance(point.status, str)
        and isinstance(point.message, str)
        and all(isinstance(part, dict) for part in (point.values, point.problem, point.details))
        and point.values.keys() == axes.keys()
        and all(format_value(value) in axes[name] for name, value in point.values.items())
        and (point.seconds is None or 1e-30 < point.seconds < 1e30)
        and (point.rank is None or isinstance(point.rank, int | float))
        and isinstance(point.details.get("bound", ""), str)
    )


def load(path: str | os.PathLike[str]) -> Sweep:
    """Load results from the JSON file `path`, saved by this release or an earlier one."""
    try:
        data = parse_versioned_json(read_with_limit(Path(path)), FORMAT)
        if data["version"] > VERSION:
            raise SweepError(f"{path} was saved by a later release of Lanewise")
        points = [Point(**_select_fields(Point, point)) for point in data["points"]]
        sweep = Sweep(**_select_fields(Sweep, data | {"points": points, "notes": list(data["notes"])}))
        if not points or sweep.mode not in _VERB_BY_MODE:
            raise ValueError("it has no points or no mode")
        axes = {name: set(map(format_value, axis)) for name, axis in sweep.axes.items()}
        if not all(_is_valid_point(point, axes) for point in points):
            raise ValueError("a point is damaged")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise SweepError(f"{path} is not a sweep's results: {reason}") from None
    return sweep
