"""The result at one point, and the formatting of its values."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_TIME_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))


@dataclass
class Point:
    values: dict[str, Any]  # of every axis
    problem: dict[str, Any]  # the values that define its problem size
    status: str
    message: str = ""
    seconds: float | None = None
    rank: int | None = None  # within its problem size; None unless it is correct and timed
    details: dict[str, Any] = field(default_factory=dict)


def sanitize_text(text: object) -> str:
    """Replace control characters, and those invalid in XML or UTF-8, with spaces."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", str(text))


def format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(str, value))
    return "auto" if value is None else sanitize_text(value)


def format_label(values: Mapping[str, Any], names: Iterable[str]) -> str:
    return " ".join(f"{sanitize_text(name)}={format_value(values[name])}" for name in names)


def format_problem(problem: Mapping[str, Any]) -> str:
    return format_label(problem, problem)


def format_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    rounded = float(f"{seconds:.3g}")
    unit, scale = next((pair for pair in _TIME_UNITS if rounded >= pair[1]), _TIME_UNITS[-1])
    return f"{rounded / scale:g} {unit}"


def find_varying_axes(points: Sequence[Point]) -> list[str]:
    return [name for name in points[0].values if len({repr(p.values[name]) for p in points}) > 1]


def group_by_problem(points: Iterable[Point]) -> dict[str, list[Point]]:
    groups: dict[str, list[Point]] = {}
    for point in points:
        groups.setdefault(format_problem(point.problem), []).append(point)
    return groups
