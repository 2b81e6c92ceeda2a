"""The `convert_TYPE` built-ins, with every rounding mode and saturation.

IR conversions round to nearest. Directed rounding converts the result back, compares it with the
exact value, and steps to the adjacent float if it lies on the wrong side.
"""

from lanewise.builtins.integers import convert_saturating, emit_int_op, get_int_range
from lanewise.builtins.registry import BuiltinCall, promote_half, register_elementwise
from lanewise.ir import F16, F32, F64, I16, I32, Op, Type, Value

ROUNDING_SUFFIX = "(_rt[ezpn])?"
_ROUNDING_OPS = {"rte": Op.RINT, "rtp": Op.CEIL, "rtn": Op.FLOOR}
_PRECISION_BITS = {F32: 24, F64: 53}


def parse_rounding_mode(name: str, default: str = "rte") -> str:
    return name[-3:] if name[-4:-1] == "_rt" else default


def apply_directed_rounding(nearest: Value, above: Value, below: Value, rounding: str) -> Value:
    """Adjust `nearest`, which is `above` or `below` the exact value, to honor `rounding`."""
    builder, bits_type = nearest.builder, nearest.type.as_int
    bits = builder.bitcast(nearest, bits_type)
    negative = bits < 0
    if rounding == "rtz":
        bits += builder.resize_int(builder.select(negative, below, above), bits_type, signed=True)
    else:
        step_up = builder.select(negative, builder.const(bits_type, -1), 1)
        is_wrong, step = (below, step_up) if rounding == "rtp" else (above, -step_up)
        bits += builder.select(is_wrong, step, 0)
    return builder.bitcast(bits, nearest.type)


def convert_float(x: Value, target_type: Type, rounding: str = "rte") -> Value:
    """Convert the float or double `x` to the floating-point type `target_type`."""
    builder = x.builder
    if x.type is F64 and target_type is F16:
        # Round to odd first, to avoid double rounding.
        truncated = convert_float(x, F32, "rtz")
        is_inexact = builder.emit_conversion(Op.FCONVERT, truncated, F64).ne(x)
        sticky_bit = builder.resize_int(is_inexact, I32)
        x = builder.bitcast(builder.bitcast(truncated, I32) | sticky_bit, F32)
    nearest = builder.emit_conversion(Op.FCONVERT, x, target_type)
    if rounding == "rte" or target_type.bits >= x.type.bits:
        return nearest
    round_trip = builder.emit_conversion(Op.FCONVERT, nearest, x.type)
    return apply_directed_rounding(nearest, round_trip > x, round_trip < x, rounding)


def unpack_half(word: Value) -> Value:
    """Return the half in the low 16 bits of the integer `word`, as a float."""
    return promote_half(word.builder.bitcast(word.builder.resize_int(word, I16), F16))


def pack_half(x: Value) -> Value:
    """Round the float `x` to a half, and return its bits as an I32."""
    return x.builder.resize_int(x.builder.bitcast(convert_float(x, F16), I16), I32)


def int_to_float(x: Value, signed: bool, target_type: Type, rounding: str = "rte") -> Value:
    if target_type is F16:  # an integer that a float cannot hold is far past the largest half
        return convert_float(int_to_float(x, signed, F32), F16, rounding)
    builder = x.builder
    nearest = builder.emit_conversion(Op.SITOFP if signed else Op.UITOFP, x, target_type)
    if rounding == "rte" or x.type.bits <= _PRECISION_BITS[target_type]:
        return nearest
    round_trip = float_to_int(nearest, x.type, signed)
    overflows = nearest >= get_int_range(x.type, signed)[1] + 1
    above = emit_int_op(Op.SLT, signed, x, round_trip) | overflows
    below = emit_int_op(Op.SLT, signed, round_trip, x)
    return apply_directed_rounding(nearest, above, below, rounding)


def float_to_int(x: Value, target_type: Type, signed: bool, rounding: str = "rtz") -> Value:
    """Convert `x` to the integer type `target_type`, saturating. NaN converts to 0."""
    builder, x = x.builder, promote_half(x)
    if rounding != "rtz":
        x = builder.emit_arithmetic(_ROUNDING_OPS[rounding], x)
    return builder.emit_conversion(Op.FPTOSI if signed else Op.FPTOUI, x, target_type)


@register_elementwise(rf"convert_u?(char|short|int|long)\d*(_sat)?{ROUNDING_SUFFIX}")
def emit_convert_to_integer(call: BuiltinCall, x: Value) -> Value:
    signed, to_signed = call.argument_types[0].signed, not call.name.startswith("convert_u")
    if x.type.is_float:
        return float_to_int(x, call.result_type, to_signed, parse_rounding_mode(call.name, "rtz"))
    if "_sat" in call.name:
        return convert_saturating(x, signed, call.result_type, to_signed)
    return call.builder.resize_int(x, call.result_type, signed)


@register_elementwise(rf"convert_(half|float|double)\d*{ROUNDING_SUFFIX}")
def emit_convert_to_float(call: BuiltinCall, x: Value) -> Value:
    rounding = parse_rounding_mode(call.name)
    if x.type.is_float:
        return convert_float(x, call.result_type, rounding)
    return int_to_float(x, call.argument_types[0].signed, call.result_type, rounding)
