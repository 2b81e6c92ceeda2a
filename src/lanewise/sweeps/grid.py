"""The axes of a sweep, and their Cartesian product."""

import inspect
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise import gpus
from lanewise.gpus.spec import parse_parameter
from lanewise.sweeps.errors import SweepError
from lanewise.sweeps.expressions import MAX_POINTS, evaluate_expression

PointValues = dict[str, Any]
PointCondition = str | Callable[..., Any]
_RESERVED_NAMES = ("local", "device", "gpu")


class CallbackResolver:
    """Calls a user's function with the point values that it names, and memoizes the results."""

    def __init__(self) -> None:
        self._parameter_names: dict[Any, list[str] | None] = {}
        self._results: dict[Any, Any] = {}

    def __call__(self, value_or_function: Any, values: PointValues) -> Any:
        if not callable(value_or_function):
            return value_or_function
        if value_or_function not in self._parameter_names:
            self._parameter_names[value_or_function] = _get_parameter_names(value_or_function, values)
        names = self._parameter_names[value_or_function]
        arguments = values if names is None else {name: values[name] for name in names}
        key = value_or_function, repr(arguments)
        if key not in self._results:
            self._results[key] = value_or_function(**arguments)
        return self._results[key]

    def evaluate_condition(self, condition: PointCondition, values: PointValues) -> bool:
        return bool(evaluate_expression(condition, values) if isinstance(condition, str) else self(condition, values))


def _get_parameter_names(function: Callable[..., Any], values: PointValues) -> list[str] | None:
    if sys.version_info >= (3, 14):  # deferred annotations may use names that are undefined
        from annotationlib import Format

        signature = inspect.signature(function, annotation_format=Format.STRING)
    else:
        signature = inspect.signature(function)
    parameters = signature.parameters.values()
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        return None
    if missing := [p.name for p in parameters if p.name not in values and p.default is p.empty]:
        known = ", ".join(values) or "none"
        raise SweepError(f"a function asks for {missing[0]}; the names known to it are: {known}")
    return [p.name for p in parameters if p.name in values]


def to_size_tuple(value: Any, description: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if isinstance(value, Iterable) else [value]))
    except TypeError:
        raise SweepError(f"{description} takes whole numbers, not {value!r:.60}") from None


def _to_axis_values(name: str, values: Any) -> list[Any]:
    is_scalar = isinstance(values, str) or not isinstance(values, Iterable)
    items = [values] if is_scalar else list(itertools.islice(values, MAX_POINTS + 1))
    if not items:
        raise SweepError(f"{name} has no values")
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def _to_json_scalar(value: Any) -> int | float | str:
    if isinstance(value, int):
        return int(value)  # C has no True
    return value if isinstance(value, float) and math.isfinite(value) else str(value)


@dataclass(frozen=True)
class GridPoint:
    """One point of the grid, before execution."""

    problem: PointValues
    launch_values: PointValues  # the problem, the macros, the local size and the device
    macros: PointValues
    sheet: gpus.Sheet | None
    settings: PointValues  # as the user wrote them
    parsed_settings: PointValues  # the same, as numbers in base units

    @property
    def values(self) -> PointValues:
        """The axis values, as they are stored in JSON."""
        local = {"local": self.launch_values["local"] and list(self.launch_values["local"])}
        settings = {name: _to_json_scalar(value) for name, value in self.settings.items()}
        return self.launch_values | local | ({"gpu": self.sheet.name} if self.sheet else {}) | settings

    @property
    def variables(self) -> PointValues:
        """The variables that are visible to conditions."""
        return self.values | self.launch_values | self.parsed_settings


class ParameterGrid:
    def __init__(
        self,
        sizes: Mapping[str, Any],
        defines: Mapping[str, Any],
        local_sizes: Any,
        devices: Any,
        sheets: Sequence[gpus.Sheet],
        settings: Mapping[str, Any],
    ) -> None:
        for name in (*sizes, *defines):
            if not str(name).isidentifier() or name in (*_RESERVED_NAMES, *settings):
                raise SweepError(f"{name!r} cannot be the name of a size or macro")
        self._sizes, self._defines, self._settings = (
            {name: _to_axis_values(name, axis) for name, axis in axes.items()} for axes in (sizes, defines, settings)
        )
        # A tuple is one size of several dimensions, as it is in a launch.
        is_single_size = isinstance(local_sizes, tuple) and all(np.isscalar(n) for n in local_sizes)
        self._local_sizes = _to_axis_values("local_sizes", [local_sizes] if is_single_size else local_sizes)
        self._devices = [str(name).lower() for name in _to_axis_values("devices", devices)]
        self._sheets: Sequence[gpus.Sheet | None] = sheets or [None]
        named = (*self._sizes.values(), *self._defines.values(), *self._settings.values())
        count = math.prod(map(len, (*named, self._local_sizes, self._devices, self._sheets)))
        if count > MAX_POINTS:
            raise SweepError(f"the grid has {count:,} points, over the limit of {MAX_POINTS:,}")
        parameters = [parse_parameter(name, axis[0])[0] for name, axis in self._settings.items()]
        if len(set(parameters)) < len(parameters):
            raise SweepError(f"a figure is set twice among {', '.join(settings)}")

    def _enumerate_launches(self, resolver: CallbackResolver) -> Iterator[tuple[PointValues, PointValues, PointValues]]:
        for sizes, defines in itertools.product(_expand_axes(self._sizes), _expand_axes(self._defines)):
            problem = {name: _to_json_scalar(value) for name, value in sizes.items()}
            macros: PointValues = {}
            for name, value_or_function in defines.items():
                macros[name] = _to_json_scalar(resolver(value_or_function, problem | macros))
            for value_or_function, device in itertools.product(self._local_sizes, self._devices):
                local = resolver(value_or_function, problem | macros)
                local = None if local is None else to_size_tuple(local, "a local size")
                yield problem, problem | macros | {"local": local, "device": device}, macros

    def enumerate_points(self, where: Sequence[PointCondition], resolver: CallbackResolver) -> list[GridPoint]:
        """Return the distinct points that satisfy `where`, in the order of the axes' values."""
        setting_combinations = [
            (settings, {name: parse_parameter(name, value)[1] for name, value in settings.items()})
            for settings in _expand_axes(self._settings)
        ]
        points: dict[str, GridPoint] = {}
        for problem, launch, macros in self._enumerate_launches(resolver):
            for sheet, (settings, parameters) in itertools.product(self._sheets, setting_combinations):
                point = GridPoint(problem, launch, macros, sheet, settings, parameters)
                if all(resolver.evaluate_condition(condition, point.variables) for condition in where):
                    points.setdefault(repr((problem, point.variables)), point)
        if not points:
            raise SweepError("no point of the grid meets the conditions")
        return list(points.values())


def _expand_axes(axes: Mapping[str, list[Any]]) -> list[PointValues]:
    return [dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values())]
