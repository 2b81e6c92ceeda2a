"""The common functions, with the integer forms of `min`, `max` and `clamp`."""

import math

from lanewise.builtins import integers
from lanewise.builtins.registry import BuiltinCall, register_elementwise
from lanewise.ir import Op, Operand, Value


def _clamp_float(x: Value, low: Operand, high: Operand) -> Value:
    return x.builder.emit_arithmetic(Op.FMIN, x.builder.emit_arithmetic(Op.FMAX, x, low), high)


@register_elementwise("min", "max")
def emit_min_max(call: BuiltinCall, x: Value, y: Value) -> Value:
    if x.type.is_int:
        op = Op.SMIN if call.name == "min" else Op.SMAX
        return integers.emit_int_op(op, call.argument_types[0].signed, x, y)
    return call.builder.select(y < x if call.name == "min" else x < y, y, x)


@register_elementwise("clamp")
def emit_clamp(call: BuiltinCall, x: Value, low: Value, high: Value) -> Value:
    if x.type.is_int:
        return integers.clamp_int(x, low, high, call.argument_types[0].signed)
    return _clamp_float(x, low, high)


@register_elementwise("degrees")
def emit_degrees(call: BuiltinCall, x: Value) -> Value:
    return x * math.degrees(1)


@register_elementwise("radians")
def emit_radians(call: BuiltinCall, x: Value) -> Value:
    return x * math.radians(1)


@register_elementwise("mix")
def emit_mix(call: BuiltinCall, x: Value, y: Value, weight: Value) -> Value:
    return call.builder.emit_arithmetic(Op.MAD, y - x, weight, x)


@register_elementwise("step")
def emit_step(call: BuiltinCall, edge: Value, x: Value) -> Value:
    return call.builder.select(x < edge, call.builder.const(x.type, 0), 1)


@register_elementwise("smoothstep")
def emit_smoothstep(call: BuiltinCall, start: Value, end: Value, x: Value) -> Value:
    t = _clamp_float((x - start) / (end - start), 0, 1)
    return t * t * call.builder.emit_arithmetic(Op.MAD, t, -2, 3)


@register_elementwise("sign")
def emit_sign(call: BuiltinCall, x: Value) -> Value:
    builder = call.builder
    return builder.select(x > 0, 1, builder.select(x < 0, -1, builder.select(x.eq(0), x, 0)))
