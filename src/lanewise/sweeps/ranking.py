"""Validates and ranks the records of a sweep."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.grid import CallbackResolver, PointCondition
from lanewise.sweeps.jobs import LaunchSpec, PointRecord
from lanewise.sweeps.planning import PlannedPoint
from lanewise.sweeps.points import Point, find_varying_axes, format_label, format_problem, group_by_problem
from lanewise.sweeps.validation import OutputDigests, OutputValidator, RunOutputs, ValidationResult


@dataclass(frozen=True)
class CorrectnessCriteria:
    """The options that define correct outputs."""

    compare: Collection[str] | None
    expect: Mapping[str, Any]
    reference: PointCondition | None
    resolver: CallbackResolver

    def validate_options(self, planned: Sequence[PlannedPoint], arguments: Collection[str]) -> None:
        """Raise SweepError for invalid criteria, before any point runs."""
        for name in (*(self.compare or ()), *self.expect):
            if name not in arguments:
                raise SweepError(f"there is no argument {name!r} to compare")
        has_reference: dict[str, bool] = {}
        for grid_point, _, _ in planned:
            problem = format_problem(grid_point.problem)
            for expected in self.expect.values():
                self.resolver(expected, grid_point.problem)
            has_reference[problem] = has_reference.get(problem) or (
                self.reference is None or self.resolver.evaluate_condition(self.reference, grid_point.variables)
            )
        for problem in (problem for problem, has_one in has_reference.items() if not has_one):
            raise SweepError(f"no point meets the reference's condition {problem}".strip())

    def select_outputs(self, record: PointRecord) -> OutputDigests:
        kept = {*(self.compare or record["outputs"]), *self.expect}
        return frozenset(pair for pair in record["outputs"].items() if pair[0] in kept)


def _validate_group(
    group: Sequence[tuple[PlannedPoint, Point, OutputDigests]],
    criteria: CorrectnessCriteria,
    validator: OutputValidator,
) -> dict[OutputDigests, ValidationResult]:
    launch_axes = [n for n in find_varying_axes([row[1] for row in group]) if n in group[0][0].grid_point.launch_values]
    runs_by_launch: dict[str, RunOutputs] = {}
    reference = None
    for (grid_point, _, launch), point, outputs in group:
        assert isinstance(launch, LaunchSpec)
        if launch.key not in runs_by_launch:  # a launch has one vote, whatever its number of sheets
            runs_by_launch[launch.key] = RunOutputs(format_label(point.values, launch_axes), outputs)
        if not reference and criteria.reference is not None:
            is_chosen = criteria.resolver.evaluate_condition(criteria.reference, grid_point.variables)
            reference = runs_by_launch[launch.key] if is_chosen else None
    runs, problem, failures = list(runs_by_launch.values()), group[0][0].grid_point.problem, {}
    if criteria.expect:
        arrays = {name: np.asarray(criteria.resolver(value, problem)) for name, value in criteria.expect.items()}
        failures = validator.validate_against_expected(runs, arrays)
        runs = [run for run in runs if run.outputs not in failures]
    if criteria.reference is not None:
        return validator.validate_against_reference(runs, reference) | failures
    has_unchecked_outputs = any(name not in criteria.expect for run in runs for name, _ in run.outputs)
    return validator.validate_by_plurality(runs) | failures if has_unchecked_outputs else failures


def rank_points(
    planned: Sequence[PlannedPoint],
    records: Mapping[str, PointRecord],
    criteria: CorrectnessCriteria,
    validator: OutputValidator,
) -> list[Point]:
    points = []
    groups: dict[str, list[tuple[PlannedPoint, Point, OutputDigests]]] = {}
    for planned_point in planned:
        record, grid_point = records[planned_point.key], planned_point.grid_point
        point = Point(grid_point.values, grid_point.problem, record["status"], record["message"])
        point.seconds, point.details = record.get("seconds"), record["details"]
        points.append(point)
        if "outputs" in record:
            row = planned_point, point, criteria.select_outputs(record)
            groups.setdefault(format_problem(grid_point.problem), []).append(row)
    for group in groups.values():
        failures = _validate_group(group, criteria, validator)
        for _, point, outputs in group:
            if outputs in failures and point.status == "ok":
                point.status, point.message = failures[outputs]
    ordered = []
    for candidates in group_by_problem(points).values():
        candidates.sort(key=lambda point: (point.status != "ok", point.seconds or math.inf))
        for rank, point in enumerate(candidates, 1):
            point.rank = rank if point.status == "ok" and point.seconds else None
        ordered += candidates
    return ordered


def warn_unverified(
    planned: Sequence[PlannedPoint], records: Mapping[str, PointRecord], criteria: CorrectnessCriteria
) -> list[str]:
    """Return a warning for each problem size in which wrong outputs could not be detected."""
    outputs_by_problem: dict[str, dict[str, OutputDigests | None]] = {}
    for grid_point, key, launch in planned:
        outputs = criteria.select_outputs(records[key]) if "outputs" in records[key] else None
        launches = outputs_by_problem.setdefault(format_problem(grid_point.problem), {})
        launches[launch.key if isinstance(launch, LaunchSpec) else key] = outputs
    warnings = []
    for problem, launches in outputs_by_problem.items():
        completed = [outputs for outputs in launches.values() if outputs is not None]
        location = f" at {problem}" if problem else ""
        if completed and not any(completed):
            warnings.append(f"No point{location} wrote a buffer that is compared.")
        elif len(completed) == 1 < len(launches) and not (criteria.expect or criteria.reference):
            warnings.append(f"Only one variant{location} ran to its end, so it was compared with none.")
    return warnings


def collect_notes(points: Sequence[Point]) -> list[str]:
    messages = []
    if any(point.status == "disputed" for point in points):
        messages.append(
            "The outputs disagree, and the sweep cannot tell which are right. Say so with "
            "--reference or --expect, or allow for rounding with --rtol and --atol."
        )
    hardware: dict[str, set[str]] = {}
    for point in (point for point in points if "hardware" in point.details):
        hardware.setdefault(point.values["device"], set()).add(point.details["hardware"])
    return messages + [
        f"The times on {device} come from unlike machines: {'; '.join(sorted(kinds))}."
        for device, kinds in hardware.items()
        if len(kinds) > 1
    ]
