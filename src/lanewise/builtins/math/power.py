"""Powers and roots."""

import math
from collections.abc import Callable

from lanewise.builtins.math.exact import emit_frexp, is_finite_nonzero, scale_by_power_of_two
from lanewise.builtins.math.exponential import emit_exp2_of_sum
from lanewise.builtins.math.floats import (
    clamp_float,
    const_like,
    emit_slow_path,
    evaluate_polynomial,
    fabs,
    fdiv_approx,
    int_to_float_like,
    keep_leading_bits,
    mad,
    select,
    select_by_width,
    sqrt,
    to_bits,
    xor_sign,
)
from lanewise.builtins.math.logarithm import emit_extended_log2, is_not_positive_normal
from lanewise.ir import F32, I32, Op, Value

_EXPANDED_EXPONENTS = range(9)  # constant exponents for which repeated products are accurate enough


def emit_extended_product(y: Value, high: Value, low: Value) -> tuple[Value, Value]:
    """Return `y * (high + low)` as a head and a tail. `high` has only leading bits."""
    return keep_leading_bits(y) * high, mad(y - keep_leading_bits(y), high, y * low)


def _emit_positive_pow(x: Value, y: Value, y_tail: Value | None = None) -> Value:
    """Return `x^(y + y_tail)`, for finite x > 0."""
    log_high, log_low = emit_extended_log2(x)
    # So large an exponent takes any base but 1 out of range, and keeps the products finite.
    high, low = emit_extended_product(clamp_float(y, -(2.0**70), 2.0**70), log_high, log_low)
    return emit_exp2_of_sum(high, mad(y_tail, log_high, low) if y_tail else low)


def _handle_special_cases(
    x: Value, fast_result: Value, compute_special: Callable[[], Value], is_special: Value
) -> Value:
    return emit_slow_path(is_not_positive_normal(x) | is_special, [fast_result], lambda: [compute_special()])[0]


def _apply_sign_and_limits(x: Value, y: Value, magnitude: Value, odd: Value, has_real_result: Value) -> Value:
    """Derive x^y from `magnitude`, |x|^y, which must be valid for finite nonzero x and y != 0.

    For negative `x`, `has_real_result` says whether the result is real, and `odd` whether it is
    negative.
    """
    extreme = select(x.eq(0) ^ (y < 0), 0, const_like(x, math.inf))
    abs_result = select(is_finite_nonzero(x), magnitude, extreme)
    invalid = x.ne(x) | y.ne(y) | ((x < 0) & ~has_real_result)
    return select(invalid, math.nan, select(odd, xor_sign(abs_result, to_bits(x)), abs_result))


def _emit_integer_power(x: Value, count: int) -> Value:
    if count < 2:
        return x if count else const_like(x, 1)
    root = _emit_integer_power(x, count // 2)
    return root * root * x if count % 2 else root * root


def expand_constant_power(x: Value, exponent: Value) -> Value | None:
    """Emit `x^exponent` as products if `exponent` is a small integral constant."""
    if not exponent.is_const:
        return None
    count = exponent.float_value if exponent.type.is_float else exponent.signed_value
    return _emit_integer_power(x, int(count)) if count in _EXPANDED_EXPONENTS else None


def emit_pow(x: Value, y: Value, magnitude: Callable[[Value, Value], Value] = _emit_positive_pow) -> Value:
    fast_result = magnitude(fabs(x), y)

    def emit_special_cases() -> Value:
        is_integral = x.builder.emit_arithmetic(Op.RINT, y).eq(y)
        odd = is_integral & x.builder.emit_arithmetic(Op.RINT, y * 0.5).ne(y * 0.5)
        result = _apply_sign_and_limits(x, y, fast_result, odd, is_integral | x.eq(-math.inf))
        return select(y.eq(0) | x.eq(1), 1, result)

    return _handle_special_cases(x, fast_result, emit_special_cases, y.ne(y))


def emit_powr(x: Value, y: Value) -> Value:
    builder, fast_result = x.builder, _emit_positive_pow(x, y)

    def emit_special_cases() -> Value:
        undefined = select(x.eq(1), fabs(y).eq(math.inf), y.eq(0) & ~is_finite_nonzero(x))
        result = _apply_sign_and_limits(x, y, fast_result, builder.false, builder.false)
        return select(undefined, math.nan, result)

    return _handle_special_cases(x, fast_result, emit_special_cases, x.eq(1))


def emit_pown(x: Value, n: Value) -> Value:
    builder, y = x.builder, int_to_float_like(n, x)
    y_tail = None
    if x.type is F32:
        y_tail = int_to_float_like(n - builder.emit_conversion(Op.FPTOSI, y, I32), x)
    fast_result = _emit_positive_pow(fabs(x), y, y_tail)

    def emit_special_cases() -> Value:
        return select(n.eq(0), 1, _apply_sign_and_limits(x, y, fast_result, (n & 1).eq(1), builder.true))

    return _handle_special_cases(x, fast_result, emit_special_cases, builder.false)


def emit_rootn(x: Value, n: Value) -> Value:
    degree = int_to_float_like(n, x)
    y = 1 / degree
    fast_result = _emit_positive_pow(fabs(x), y, x.builder.emit_arithmetic(Op.FMA, -y, degree, 1) * y)

    def emit_special_cases() -> Value:
        odd = (n & 1).eq(1)
        return select(n.eq(0), math.nan, _apply_sign_and_limits(x, y, fast_result, odd, odd))

    return _handle_special_cases(x, fast_result, emit_special_cases, n.eq(0))


def emit_cbrt(x: Value) -> Value:
    """Compute the cube root with one Newton iteration from a polynomial estimate."""
    significand, exponent = emit_frexp(fabs(x))
    shifted = exponent + (3 * 400 - 1)  # positive, and the exponent for 2 * significand
    third = shifted * 21846 >> 16
    residue = shifted - third * 3
    significand *= 2
    residue_root = select(residue.eq(2), 4 ** (1 / 3), select(residue.eq(1), 2 ** (1 / 3), const_like(x, 1)))
    guess = evaluate_polynomial("cbrt", significand) * residue_root
    quotient = fdiv_approx(scale_by_power_of_two(significand, residue), guess * guess)
    root = mad(quotient - guess, 1 / 3, guess)
    return select(is_finite_nonzero(x), xor_sign(scale_by_power_of_two(root, third - 400), to_bits(x)), x)


def emit_hypot(x: Value, y: Value) -> Value:
    square = mad(x, x, y * y)

    def emit_rescaled() -> list[Value]:
        big = select_by_width(x, 2.0**100, 2.0**600)
        scale = select(square < 1, big, const_like(x, 1 / big))
        u, v = x * scale, y * scale
        infinite = fabs(x).eq(math.inf) | fabs(y).eq(math.inf)
        return [select(infinite, math.inf, sqrt(mad(u, u, v * v)) / scale)]

    in_range = (square > select_by_width(x, 2.0**-100, 2.0**-900)) & (square < math.inf)
    return emit_slow_path(~in_range, [sqrt(square)], emit_rescaled)[0]
