"""Relational built-ins: float predicates, `any`, `all`, `select` and `bitselect`."""

import math
from collections.abc import Callable
from functools import reduce

from lanewise.builtins.math.floats import FLOAT_FORMATS, fabs
from lanewise.builtins.registry import BuiltinCall, register_builtin, register_elementwise
from lanewise.ir import I32, Value

_PREDICATE_EMITTERS: dict[str, Callable[..., Value]] = {
    "isequal": Value.eq,
    "isnotequal": Value.ne,
    "isgreater": Value.__gt__,
    "isgreaterequal": Value.__ge__,
    "isless": Value.__lt__,
    "islessequal": Value.__le__,
    "islessgreater": lambda x, y: (x < y) | (x > y),
    "isordered": lambda x, y: x.eq(x) & y.eq(y),
    "isunordered": lambda x, y: x.ne(x) | y.ne(y),
    "isfinite": lambda x: fabs(x) < math.inf,
    "isinf": lambda x: fabs(x).eq(math.inf),
    "isnan": lambda x: x.ne(x),
}


def _convert_condition(call: BuiltinCall, condition: Value) -> Value:
    """Convert `condition` to OpenCL's result, in which true is 1 for scalars, -1 for vectors."""
    return call.builder.resize_int(condition, call.result_type, signed=call.result_width > 1)


@register_elementwise(*_PREDICATE_EMITTERS)
def emit_predicate(call: BuiltinCall, *operands: Value) -> Value:
    return _convert_condition(call, _PREDICATE_EMITTERS[call.name](*operands))


@register_elementwise("isnormal")
def emit_isnormal(call: BuiltinCall, x: Value) -> Value:
    smallest = FLOAT_FORMATS[call.argument_types[0].element.bits].smallest_normal
    return _convert_condition(call, (fabs(x) >= smallest) & (fabs(x) < math.inf))


@register_elementwise("signbit", widen_half=False)
def emit_signbit(call: BuiltinCall, x: Value) -> Value:
    return _convert_condition(call, call.builder.bitcast(x, x.type.as_int) < 0)


@register_builtin("any", "all")
def emit_any_or_all(call: BuiltinCall, elements: list[Value]) -> list[Value]:
    combine = Value.__or__ if call.name == "any" else Value.__and__
    return [call.builder.resize_int(reduce(combine, [x < 0 for x in elements]), I32)]


@register_elementwise("select", widen_half=False)
def emit_select(call: BuiltinCall, otherwise: Value, then: Value, condition: Value) -> Value:
    return call.builder.select(condition < 0 if call.result_width > 1 else condition.ne(0), then, otherwise)


@register_elementwise("bitselect", widen_half=False)
def emit_bitselect(call: BuiltinCall, *operands: Value) -> Value:
    if_clear, if_set, mask = (call.builder.bitcast(x, call.result_type.as_int) for x in operands)
    return call.builder.bitcast(if_clear ^ (mask & (if_clear ^ if_set)), call.result_type)
