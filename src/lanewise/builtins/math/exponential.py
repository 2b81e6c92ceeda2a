"""Exponential and hyperbolic functions.

Each reduces x = n log 2 + r, evaluates a polynomial in r, and scales the result by 2^n.
"""

import math

from lanewise.builtins.math.floats import (
    clamp_above,
    clamp_float,
    evaluate_polynomial,
    fabs,
    from_bits,
    get_float_format,
    mad,
    make_power_of_two,
    round_to_integer,
    select,
    select_by_width,
    subtract_multiple,
    to_bits,
    xor_sign,
)
from lanewise.ir import Op, Value

LOG2_E, LOG2_10 = math.log2(math.e), math.log2(10)


def _reduce_argument(x: Value, log2_base: float) -> tuple[Value, Value, Value]:
    """Return `x` clamped beyond overflow and underflow, and n as a float and as biased bits."""
    bias = get_float_format(x).bias
    limit = 2 * (bias - 8) / log2_base
    x = clamp_float(x, -limit, limit)
    return x, *round_to_integer(x, log2_base, 2 * bias)


def _apply_exponent(x: Value, twice_biased: Value) -> Value:
    """Scale `x` in two steps, which cover the whole range and round a subnormal only once."""
    first = make_power_of_two(twice_biased >> 1, x)
    second = to_bits(make_power_of_two(twice_biased, x)) - to_bits(first)
    return x * first * from_bits(second, x)


def _evaluate_reduced_exp(name: str, r: Value) -> Value:
    return mad(evaluate_polynomial(name, r), r, 1)


def emit_exp(x: Value) -> Value:
    x, n, exponent = _reduce_argument(x, LOG2_E)
    return _apply_exponent(_evaluate_reduced_exp("exp", subtract_multiple(x, n, "ln2")), exponent)


def emit_exp2(x: Value) -> Value:
    x, n, exponent = _reduce_argument(x, 1)
    return _apply_exponent(_evaluate_reduced_exp("exp2", x - n), exponent)


def emit_exp10(x: Value) -> Value:
    x, n, exponent = _reduce_argument(x, LOG2_10)
    r = subtract_multiple(x, n, "log10_2")
    return _apply_exponent(_evaluate_reduced_exp("exp10", r), exponent)


def emit_exp_of_sum(high: Value, low: Value, factor: Value) -> Value:
    """Return `factor * e^(high + low)`, for a sum that is within range."""
    _, n, exponent = _reduce_argument(high + low, LOG2_E)
    r = subtract_multiple(high, n, "ln2") + low
    return _apply_exponent(_evaluate_reduced_exp("exp", r) * factor, exponent)


def emit_exp2_of_sum(high: Value, low: Value, factor: Value | None = None) -> Value:
    """Return `factor * 2^(high + low)`, for any finite sum."""
    _, n, exponent = _reduce_argument(high + low, 1)
    result = _evaluate_reduced_exp("exp2", clamp_float(high - n + low, -1, 1))
    return _apply_exponent(result * factor if factor else result, exponent)


def emit_scaled_expm1(x: Value, halvings: int = 0) -> Value:
    """Return `(e^x - 1) / 2^halvings`, provided that `e^x / 2^halvings` is normal."""
    n, exponent = round_to_integer(x, LOG2_E, get_float_format(x).bias - halvings)
    r, scale = subtract_multiple(x, n, "ln2"), make_power_of_two(exponent, x)
    return mad(mad(r * r, evaluate_polynomial("expm1", r), r), scale, scale - 0.5**halvings)


def _select_x_if_tiny(x: Value, result: Value) -> Value:
    """Return `x` instead of `result` if it is tiny, since halving a subnormal loses a bit."""
    return select(fabs(x) < 2.0**-60, x, result)


def emit_expm1(x: Value) -> Value:
    clamped = clamp_float(x, -40, select_by_width(x, 89, 710))
    return _select_x_if_tiny(x, emit_scaled_expm1(clamped, 1) * 2)


def _emit_sinh_or_cosh(x: Value, is_sine: bool) -> Value:
    """Compute sinh or cosh of |x| by the addition formula for r + n log 2, without division."""
    bias = get_float_format(x).bias
    x = clamp_above(fabs(x), select_by_width(x, 89.5, 710.6))
    n, exponent = round_to_integer(x, LOG2_E, bias - 2)
    r = subtract_multiple(x, n, "ln2")
    square = r * r
    sinh_r = mad(r * square, evaluate_polynomial("sinh", square), r)
    cosh_r_minus_one = square * evaluate_polynomial("cosh", square)
    # These are a quarter of 2^n and 2^-n, which keeps the largest finite.
    up = make_power_of_two(exponent, x)
    down_bits = (2 * (bias - 2) << get_float_format(x).fraction_bits) - to_bits(up)
    down = from_bits(x.builder.emit_arithmetic(Op.SMAX, down_bits, 0), x)
    same, other = (up - down, up + down) if is_sine else (up + down, up - down)
    return (mad(other, sinh_r, same * cosh_r_minus_one) + same) * 2


def emit_sinh(x: Value) -> Value:
    return _select_x_if_tiny(x, xor_sign(_emit_sinh_or_cosh(x, is_sine=True), to_bits(x)))


def emit_cosh(x: Value) -> Value:
    return _emit_sinh_or_cosh(x, is_sine=False)


def emit_tanh(x: Value) -> Value:
    expm1_2x = emit_scaled_expm1(clamp_above(fabs(x), 20) * 2)
    return xor_sign(expm1_2x / (expm1_2x + 2), to_bits(x))
