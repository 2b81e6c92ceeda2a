"""Logarithms and inverse hyperbolic functions.

Each reduces x = 2^e (1 + f), with 1 + f between sqrt(1/2) and sqrt(2). Special arguments only
change e, to an infinity or a NaN, so they take the same code path.
"""

import math

from lanewise.builtins.math.floats import (
    const_like,
    evaluate_polynomial,
    fabs,
    fdiv_approx,
    from_bits,
    get_float_format,
    get_split_constant,
    int_to_float_like,
    keep_leading_bits,
    mad,
    select,
    sqrt,
    to_bits,
    xor_sign,
)
from lanewise.ir import F32, I32, Op, Operand, Value


def decompose_normal(x: Value) -> tuple[Value, Value, Value]:
    """Return e, f, and e shifted to the position of the exponent field, for a normal `x`."""
    builder, fraction = x.builder, get_float_format(x).fraction_bits
    field = (to_bits(x) - to_bits(const_like(x, math.sqrt(0.5)))) & (-1 << fraction)
    # Before AVX-512, x86 can neither shift nor convert signed 64-bit lanes.
    extra_bits = x.type.bits - 32
    exponent = builder.emit_arithmetic(Op.ASHR, builder.resize_int(field >> extra_bits, I32), fraction - extra_bits)
    return int_to_float_like(exponent, x), from_bits(to_bits(x) - field, x) - 1, field


def is_not_positive_normal(x: Value) -> Value:
    low = to_bits(const_like(x, get_float_format(x).smallest_normal))
    high = to_bits(const_like(x, math.inf))
    return x.builder.emit_arithmetic(Op.ULE, high - low, to_bits(x) - low)


def _is_special_argument(x: Value) -> Value:
    return x.builder.emit_arithmetic(Op.UNLIKELY, is_not_positive_normal(x))


def _emit_special_log(x: Value, small: Operand = -math.inf) -> Value:
    """Return the logarithm of a negative, infinite or NaN `x`; `small` for 0 or a subnormal."""
    return select(x < 0, math.nan, select(x < 1, small, x))


def _decompose_float(x: Value) -> tuple[Value, Value]:
    is_special = _is_special_argument(x)
    scaled = x * 2.0**64
    special_exponent = _emit_special_log(x, select(x > 0, -64, const_like(x, -math.inf)))
    normal, adjustment = select(is_special, scaled, x), select(is_special, special_exponent, 0)
    e, f, _ = decompose_normal(normal)
    return e + adjustment, f


def _compute_log_correction(f: Value, scale: float = 1) -> tuple[Value, Value]:
    """Return two factors of `scale * (log(1 + f) - f)`. A division saves doubles 12 terms."""
    if f.type is F32:
        return f * f, evaluate_polynomial("log", f, scale)
    s = f / (f + 2)
    rest = mad(s * s, evaluate_polynomial("atanh", s * s, 2), -f)
    return s if scale == 1 else s * scale, rest


def emit_log(x: Value) -> Value:
    e, f = _decompose_float(x)
    return mad(e, math.log(2), mad(*_compute_log_correction(f), f))


def _emit_log_base(x: Value, base: int) -> Value:
    e, f = _decompose_float(x)
    scale = math.log2(math.e) if base == 2 else math.log10(math.e)
    first, second = _compute_log_correction(f, scale)
    fraction = mad(f, scale, first * second)
    return e + fraction if base == 2 else mad(e, math.log10(2), fraction)


def emit_log2(x: Value) -> Value:
    return _emit_log_base(x, 2)


def emit_log10(x: Value) -> Value:
    return _emit_log_base(x, 10)


def _compute_log1p(x: Value, doubled: Value | None = None) -> Value:
    """Return log(1 + x), plus log 2 where `doubled` holds. The sign of a zero is lost."""
    one_plus_x = x + 1
    e, f, field = decompose_normal(one_plus_x)
    unscale = from_bits(x.builder.emit_arithmetic(Op.SMAX, to_bits(const_like(x, 1)) - field, 0), x)
    f = mad(x - (one_plus_x - 1), unscale, f)  # restores the rounding error of 1 + x
    if doubled:
        e = select(doubled, e + 1, e)
    high, low = get_split_constant("ln2", x)
    result = mad(e, high, f) + mad(*_compute_log_correction(f), e * low)
    return select(_is_special_argument(one_plus_x), _emit_special_log(one_plus_x), result)


def emit_log1p(x: Value) -> Value:
    return select(x.eq(0), x, _compute_log1p(x))


_ASYMPTOTIC_THRESHOLD = 2.0**60  # above it asinh x = acosh x = log 2x; below it x^2 is finite


def emit_asinh(x: Value) -> Value:
    magnitude = fabs(x)
    square, huge = magnitude * magnitude, magnitude > _ASYMPTOTIC_THRESHOLD
    argument = select(huge, magnitude, magnitude + square / (sqrt(square + 1) + 1))
    return xor_sign(_compute_log1p(argument, huge), to_bits(x))


def emit_acosh(x: Value) -> Value:
    t, huge = select(x < 1, math.nan, x - 1), x > _ASYMPTOTIC_THRESHOLD
    return _compute_log1p(select(huge, x, t + sqrt(mad(t, t, t + t))), huge)


def emit_atanh(x: Value) -> Value:
    magnitude = fabs(x)
    return xor_sign(_compute_log1p((magnitude + magnitude) / (1 - magnitude)) * 0.5, to_bits(x))


def emit_extended_log2(x: Value) -> tuple[Value, Value]:
    """Return log2(x) for finite x > 0 as a head and a tail, in the precision that pow needs.

    log(1 + f) is 2 atanh s, with s = f / (2 + f). Its leading terms are exact products of truncated
    values, so no fused multiply-add is required.
    """
    subnormal = x < get_float_format(x).smallest_normal
    e, f, _ = decompose_normal(select(subnormal, x * 2.0**64, x))
    e = select(subnormal, e - 64, e)
    inverse = fdiv_approx(1, f + 2)
    s_head, f_head = keep_leading_bits(f * inverse, 12), keep_leading_bits(f)
    s_tail = mad(-s_head, f - f_head, mad(-s_head, f_head, mad(s_head, -2, f))) * inverse
    s = s_head + s_tail
    square = s * s
    high, low = (2 * term for term in get_split_constant("log2_e", x))
    exact = [s_head * high]
    small = mad(s_tail, high + low, s_head * low)
    if x.type is F32:
        small = mad(s * square, evaluate_polynomial("atanh", square, high + low), small)
    else:
        small = mad(s * square * square, evaluate_polynomial("atanh_far", square, high + low), small)
        cube = s_head * s_head * s_head
        cube_tail = s_tail * mad(s_head, s + s_head, square)
        high, low = (2 * term for term in get_split_constant("third_log2_e", x))
        exact.append(cube * high)
        small = mad(cube_tail, high + low, mad(cube, low, small))
    leading = keep_leading_bits(sum(exact, e) + small)
    return leading, sum(exact, e - leading) + small
