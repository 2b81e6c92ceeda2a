"""Helper instructions for correctly rounded division and trigonometric range reduction."""

import math

from lanewise.builtins.math.coefficients import INVERSE_PI
from lanewise.builtins.math.exact import emit_frexp, emit_ldexp
from lanewise.builtins.math.floats import (
    const_like,
    copysign,
    fabs,
    get_float_format,
    select,
    select_by_width,
    to_bits,
    xor_sign,
)
from lanewise.frontend.tahiti.float_mode import is_finite, is_nan, quiet_nan
from lanewise.ir import F64, I32, I64, Allocation, MemoryFlags, Op, Value

_TABLE_BITS, _SEGMENT_BITS = 1280, 53
_TWO_OVER_PI_TABLE = Allocation(
    "%two_over_pi", "constant", _TABLE_BITS // 8 + 16, 8,
    b"".join((2 * INVERSE_PI << 128 >> shift & I64.mask).to_bytes(8, "little")
             for shift in range(_TABLE_BITS + 64, -1, -64)),
)  # fmt: skip


def _get_biased_exponent(x: Value) -> Value:
    return x.builder.resize_int(to_bits(fabs(x)) >> get_float_format(x).fraction_bits, I32)


def _get_scale_factor(x: Value) -> float:
    return select_by_width(x, 2.0**64, 2.0**128)


def emit_div_scale(x: Value, denominator: Value, numerator: Value) -> tuple[Value, Value]:
    """Scale `x`, the numerator or the denominator, away from overflow and underflow.

    Also return whether the quotient is scaled, which `emit_div_fmas` must undo.
    """
    scale = _get_scale_factor(x)
    exponent_limit = int(select_by_width(x, 96, 768))
    (fraction, bias) = get_float_format(x)
    numerator_exponent = _get_biased_exponent(numerator)
    denominator_exponent = _get_biased_exponent(denominator)
    large = numerator_exponent - denominator_exponent >= exponent_limit
    small = numerator_exponent - denominator_exponent <= -exponent_limit
    huge = denominator_exponent >= 2 * bias - 1
    is_denominator, one = fabs(x).eq(fabs(denominator)), const_like(x, 1)
    up, down = const_like(x, scale), const_like(x, 1 / scale)
    common_factor = select(huge, down, select(denominator_exponent.eq(0) | (numerator_exponent <= fraction), up, one))
    separate_factor = select(huge, select(is_denominator, down, one), select(is_denominator, one, up))
    factor = select(large, select(is_denominator, up, one), select(small, separate_factor, common_factor))
    return select(numerator.eq(0) | denominator.eq(0), math.nan, x * factor), large | small


def emit_div_fmas(x: Value, y: Value, z: Value, is_scaled: Value) -> Value:
    """Compute `x * y + z` with one rounding, undoing `emit_div_scale` where `is_scaled`."""
    builder, scale, float_format = x.builder, _get_scale_factor(x), get_float_format(x)
    total = builder.emit_arithmetic(Op.FMA, x, y, z)
    if is_scaled.is_constant_equal(0):
        return total
    # Scaling down to a denormal rounds again; the first rounding's error breaks a tie.
    scaled_down = total * (1 / scale)
    min_denormal = float_format.smallest_normal * 2.0**-float_format.fraction_bits
    scaling_error = total - scaled_down * scale
    fma_error = builder.emit_arithmetic(Op.FMA, x, y, z - total)
    breaks_tie = (
        fabs(scaling_error).eq(min_denormal * scale / 2)
        & fma_error.ne(0)
        & ((to_bits(fma_error) ^ to_bits(scaling_error)) >= 0)
    )
    scaled_down = select(breaks_tie, scaled_down + copysign(const_like(x, min_denormal), fma_error), scaled_down)
    return select(is_scaled, select(fabs(z) >= 2, total * scale, scaled_down), total)


def emit_div_fixup(quotient: Value, denominator: Value, numerator: Value) -> Value:
    """Apply the sign to `quotient`, and handle zero, infinite and NaN operands."""
    fraction, bias = get_float_format(quotient)
    underflows = emit_frexp(numerator)[1] - emit_frexp(denominator)[1] < -(bias + fraction)
    infinite = denominator.eq(0) | ~is_finite(numerator)
    zero = numerator.eq(0) | ~is_finite(denominator)
    magnitude = select(is_finite(quotient), fabs(quotient), math.inf)
    magnitude = select(infinite, math.inf, select(zero | underflows, 0.0, magnitude))
    result = select(infinite & zero, -math.nan, xor_sign(magnitude, to_bits(numerator) ^ to_bits(denominator)))
    result = select(is_nan(denominator), quiet_nan(denominator), result)
    return select(is_nan(numerator), quiet_nan(numerator), result)


def emit_trig_preop(x: Value, segment: Value) -> Value:
    """Return the 53-bit `segment` of 2/pi, counted from the first bit that matters for `x`."""
    builder, exponent = x.builder, _get_biased_exponent(x)
    start = (segment & 31) * _SEGMENT_BITS + builder.emit_arithmetic(Op.SMAX, exponent - 1077, 0)
    bit_offset = builder.resize_int(builder.emit_arithmetic(Op.UMIN, start, _TABLE_BITS), I64)
    pointer = builder.ptradd(builder.buffer(_TWO_OVER_PI_TABLE), (bit_offset >> 6) * 8)
    high, low = builder.load_elements(I64, 2, pointer, MemoryFlags(8))
    significand = (high << bit_offset | low >> 1 >> ~bit_offset) >> 64 - _SEGMENT_BITS
    power = select(exponent >= 1968, builder.const(I32, 128), 0) - _SEGMENT_BITS - start
    return emit_ldexp(builder.emit_conversion(Op.UITOFP, significand, F64), power)
