"""Expand conversions between half and float into integer ops, for CPUs that lack them."""

from lanewise.ir import F16, F32, I16, I32, Op, Value

_EXPONENT_BIAS_DELTA = (127 - 15) << 23
_INFINITY_BITS = 0xFF << 23


def expand_half_conversion(old: Value, x: Value) -> Value | None:
    if x.type is F16:
        return _emit_half_to_float(x)
    return _emit_float_to_half(x) if old.type is F16 else None


def _emit_half_to_float(x: Value) -> Value:
    builder = x.builder
    bits = builder.resize_int(builder.bitcast(x, I16), I32)
    magnitude = bits & 0x7FFF
    subnormal = builder.bitcast(builder.emit_conversion(Op.SITOFP, magnitude, F32) * 2.0**-24, I32)
    normal = builder.select(
        magnitude >= 0x7C00, magnitude << 13 | _INFINITY_BITS, (magnitude << 13) + _EXPONENT_BIAS_DELTA
    )
    unsigned = builder.select(magnitude < 0x400, subnormal, normal)
    return builder.bitcast(unsigned | (bits & 0x8000) << 16, F32)


def _emit_float_to_half(x: Value) -> Value:
    builder = x.builder
    bits = builder.bitcast(x, I32)
    magnitude = bits & 0x7FFFFFFF
    # Adding 0.5 rounds to a multiple of 2**-24, the spacing of subnormal halves.
    subnormal = builder.bitcast(builder.emit_arithmetic(Op.FABS, x) + 0.5, I32) - (126 << 23)
    rounded = magnitude - _EXPONENT_BIAS_DELTA + 0xFFF + (magnitude >> 13 & 1)
    normal = builder.emit_arithmetic(Op.UMIN, rounded >> 13, 0x7C00)
    half = builder.select(magnitude < _EXPONENT_BIAS_DELTA + (1 << 23), subnormal, normal)
    half = builder.select(magnitude > _INFINITY_BITS, magnitude >> 13 & 0x3FF | 0x7E00, half)
    return builder.bitcast(builder.resize_int(half | bits >> 16 & 0x8000, I16), F16)
