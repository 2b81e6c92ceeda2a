"""The error and gamma functions."""

import math

from lanewise.builtins.math.exponential import LOG2_E, emit_exp2_of_sum, emit_exp_of_sum, emit_scaled_expm1
from lanewise.builtins.math.floats import (
    clamp_above,
    copysign,
    emit_slow_path,
    evaluate_polynomial,
    fabs,
    get_split_constant,
    keep_leading_bits,
    mad,
    select,
    select_by_width,
)
from lanewise.builtins.math.logarithm import emit_extended_log2, emit_log
from lanewise.builtins.math.power import emit_extended_product
from lanewise.builtins.math.trigonometric import emit_sinpi
from lanewise.ir import I32, Value

_STIRLING_THRESHOLD = 2.5  # Stirling's formula above, a polynomial about 2 below


def emit_erf(x: Value) -> Value:
    """Compute 1 - e^(log erfc x), which needs no separate case for small arguments."""
    magnitude = clamp_above(fabs(x), select_by_width(x, 4, 6))
    return copysign(emit_scaled_expm1(magnitude * evaluate_polynomial("erf", magnitude)), x)


def emit_erfc(x: Value) -> Value:
    magnitude = clamp_above(fabs(x), select_by_width(x, 10.5, 27.5))
    inverse, leading = 1 / (magnitude + 3), keep_leading_bits(magnitude)
    factor = evaluate_polynomial("erfc", (magnitude - 3) * inverse) * inverse
    tail = emit_exp_of_sum(-leading * leading, (leading - magnitude) * (leading + magnitude), factor)
    return select(magnitude < 2.0**-60, 1, select(x < 0, 2 - tail, tail))


def _emit_small_gamma(x: Value) -> tuple[Value, Value]:
    """Return g and d such that gamma(x) = e^g / d, for -1/2 <= x < 5/2."""
    t = select(x < 0.5, x, select(x < 1.5, x - 1, x - 2))
    divisor = select(x < 0.5, mad(x, x, x), select(x < 1.5, x, 1))
    return t * evaluate_polynomial("lgamma", t), select(x.eq(0), x, divisor)


def _reflect_argument(x: Value) -> tuple[Value, Value]:
    """Return whether to use gamma(x) gamma(-x) = -pi / (x sinpi x), and the new argument."""
    return x < -0.5, select(x < -0.5, -x, x)


def emit_tgamma(x: Value) -> Value:
    reflected, argument = _reflect_argument(x)
    argument = clamp_above(argument, 200)
    is_small = argument < _STIRLING_THRESHOLD
    near_log, divisor = _emit_small_gamma(argument)

    log_high, log_low = emit_extended_log2(select(is_small, _STIRLING_THRESHOLD, argument))
    e_high, e_low = get_split_constant("log2_e", x)
    difference, log_low = log_high - e_high, log_low - e_low
    leading = keep_leading_bits(difference + log_low)
    high, low = emit_extended_product(argument - 0.5, leading, difference - leading + log_low)
    low = mad(evaluate_polynomial("stirling", 1 / argument), LOG2_E, low)
    high, low = select(is_small, 0, high), select(is_small, near_log * LOG2_E, low)
    divisor = select(is_small, divisor, 1)

    def emit_reflection() -> list[Value]:
        sine = emit_sinpi(x)
        return [-high, -low, select(sine.eq(0), math.nan, argument * sine / (divisor * math.pi))]

    high, low, divisor = emit_slow_path(reflected, [high, low, divisor], emit_reflection)
    # Near zero the reciprocal alone may overflow, so there the division comes last.
    result = emit_exp2_of_sum(high, low, select(reflected, 1 / divisor, 1))
    return result / select(reflected, 1, divisor)


def emit_lgamma_r(x: Value) -> tuple[Value, Value]:
    reflected, argument = _reflect_argument(x)
    is_small = argument < _STIRLING_THRESHOLD
    near_log, divisor = _emit_small_gamma(argument)
    logarithm = emit_log(select(is_small, fabs(divisor), argument))
    stirling = mad(argument - 0.5, logarithm - 1, evaluate_polynomial("stirling", 1 / argument))
    result = select(is_small, near_log - logarithm, stirling)

    def emit_reflection() -> list[Value]:
        sine = select(x.eq(-math.inf), 0, emit_sinpi(x))
        value = -emit_log(fabs(sine) * argument * (1 / math.pi)) - result
        return [select(sine.eq(0), math.inf, value), sine]

    result, sign = emit_slow_path(reflected, [result, x], emit_reflection)
    one = x.builder.const(I32, 1)
    return result, select(sign.eq(0), 0, select(sign < 0, -1, one))


def emit_lgamma(x: Value) -> Value:
    return emit_lgamma_r(x)[0]
