"""Expansions of the integer ops that vector units lack: division and high multiplication."""

from collections.abc import Callable

from lanewise.ir import F64, I32, I64, Op, Value
from lanewise.ir.ops import DIVISION_OPS, REMAINDER_OPS, SIGNED_DIVISION_OPS


def _divide_in_doubles(x: Value, y: Value, is_signed: bool) -> Value:
    builder = x.builder

    def to_double(value: Value) -> Value:
        conversion = Op.SITOFP if is_signed else Op.UITOFP
        return builder.emit_conversion(conversion, builder.resize_int(value, I32, is_signed), F64)

    # Adding 1.5 * 2**52 puts an integer's low 32 bits in the mantissa, even if it overflows an int.
    biased = builder.emit_arithmetic(Op.FTRUNC, to_double(x) / to_double(y)) + float(3 << 51)
    return builder.resize_int(builder.bitcast(biased, F64.as_int), x.type)


def _divide_by_multiplication(x: Value, divisor: Value, is_signed: bool) -> Value:
    """Divide the 32-bit vector `x` by the scalar `divisor`, by Granlund and Montgomery's method."""
    builder, emit = x.builder, x.builder.emit_arithmetic

    def emit_splat(scalar: Value) -> Value:
        return builder.emit_op(Op.SPLAT, x.type, (scalar,))

    if is_signed:
        sign = emit(Op.ASHR, x ^ emit_splat(divisor), 31)
        magnitude = _divide_by_multiplication(emit(Op.SMAX, x, 0 - x), emit(Op.SMAX, divisor, 0 - divisor), False)
        return (magnitude ^ sign) - sign
    ceil_log2, wide_divisor = 32 - emit(Op.CLZ, divisor - 1), builder.resize_int(divisor, I64)
    excess = (1 << builder.resize_int(ceil_log2, I64)) - wide_divisor
    multiplier = builder.resize_int(emit(Op.UDIV, excess << 32, wide_divisor), I32) + 1
    high, first_shift = emit(Op.UMULH, x, emit_splat(multiplier)), emit(Op.UMIN, ceil_log2, 1)
    return (high + ((x - high) >> emit_splat(first_shift))) >> emit_splat(ceil_log2 - first_shift)


def _expand_division(op: Op, x: Value, y: Value) -> Value | None:
    """Divide integers of up to 32 bits exactly. Leave a constant divisor to LLVM."""
    if y.is_const or x.type.bits > 32:
        return None
    is_signed = op in SIGNED_DIVISION_OPS
    if x.type.bits == 32 and y.op is Op.SPLAT and y.scope.loop_depth < x.scope.loop_depth:
        quotient = _divide_by_multiplication(x, y.source, is_signed)  # the multiplier is loop-invariant
    else:
        quotient = _divide_in_doubles(x, y, is_signed)
    quotient = x.builder.select(y.eq(0), 0, quotient)
    return x - quotient * y if op in REMAINDER_OPS else quotient


def _expand_multiply_high(op: Op, x: Value, y: Value) -> Value | None:
    if x.type.bits < 64:
        return None
    builder, low_mask = x.builder, I32.mask
    middle = (x >> 32) * (y & low_mask) + ((x & low_mask) * (y & low_mask) >> 32)
    if y.is_const and y.bits <= low_mask:
        high = middle >> 32
    else:
        cross_term = (x & low_mask) * (y >> 32) + (middle & low_mask)
        high = (x >> 32) * (y >> 32) + (middle >> 32) + (cross_term >> 32)
    if op is Op.UMULH:
        return high
    return high - builder.select(x < 0, y, 0) - builder.select(y < 0, x, 0)


VECTOR_EXPANSIONS: dict[Op, Callable[[Op, Value, Value], Value | None]] = {
    **dict.fromkeys(DIVISION_OPS, _expand_division),
    **dict.fromkeys((Op.SMULH, Op.UMULH), _expand_multiply_high),
}
