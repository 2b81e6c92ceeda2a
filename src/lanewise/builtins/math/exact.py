"""Math functions that decompose and recompose floats, with at most one rounding."""

import math

from lanewise.builtins.integers import clamp_int
from lanewise.builtins.math.floats import (
    const_like,
    copysign,
    fabs,
    from_bits,
    get_float_format,
    int_to_float_like,
    make_power_of_two,
    select,
    to_bits,
    xor_sign,
)
from lanewise.ir import I32, Op, Value

_INT_MIN, _INT_MAX = -(2**31), 2**31 - 1


def is_finite_nonzero(x: Value) -> Value:
    return (fabs(x) > 0) & (fabs(x) < math.inf)


def emit_fdim(x: Value, y: Value) -> Value:
    return select(x <= y, 0, x - y)


def emit_maxmag(x: Value, y: Value) -> Value:
    return select(fabs(x) > fabs(y), x, select(fabs(y) > fabs(x), y, x.builder.emit_arithmetic(Op.FMAX, x, y)))


def emit_minmag(x: Value, y: Value) -> Value:
    return select(fabs(x) < fabs(y), x, select(fabs(y) < fabs(x), y, x.builder.emit_arithmetic(Op.FMIN, x, y)))


def emit_round(x: Value) -> Value:
    # Adding exactly 0.5 would round up the largest float below a tie.
    almost_half = const_like(x, 0.5 - 2.0 ** -(get_float_format(x).fraction_bits + 2))
    return x.builder.emit_arithmetic(Op.FTRUNC, x + copysign(almost_half, x))


def emit_modf(x: Value) -> tuple[Value, Value]:
    integral = x.builder.emit_arithmetic(Op.FTRUNC, x)
    return copysign(select(fabs(x).eq(math.inf), 0, x - integral), x), integral


def emit_fract(x: Value, below_one: float) -> tuple[Value, Value]:
    integral = x.builder.emit_arithmetic(Op.FLOOR, x)
    fraction = select(x - integral > below_one, below_one, x - integral)
    zero = x.eq(0) | fabs(x).eq(math.inf)
    return select(zero, copysign(const_like(x, 0), x), fraction), integral


def _normalize_float(x: Value) -> tuple[Value, Value]:
    """Return finite nonzero `x` scaled to a normal number, and its original exponent as an int."""
    fraction, bias = get_float_format(x)
    subnormal = fabs(x) < get_float_format(x).smallest_normal
    x = select(subnormal, x * 2.0**64, x)
    field = x.builder.resize_int(to_bits(fabs(x)) >> fraction, I32)
    return x, field - select(subnormal, const_like(field, bias + 64), bias)


def emit_frexp(x: Value) -> tuple[Value, Value]:
    normal, exponent = _normalize_float(x)
    significand = to_bits(normal) & ~to_bits(const_like(x, math.inf)) | to_bits(const_like(x, 0.5))
    finite_nonzero = is_finite_nonzero(x)
    fraction = select(finite_nonzero, from_bits(significand, x), x)
    return fraction, select(finite_nonzero, exponent + 1, 0)


def emit_ilogb(x: Value) -> Value:
    exponent = select(x.eq(0), _INT_MIN, _normalize_float(x)[1])
    return select(fabs(x) < math.inf, exponent, _INT_MAX)


def emit_logb(x: Value) -> Value:
    finite_nonzero, exponent = is_finite_nonzero(x), int_to_float_like(_normalize_float(x)[1], x)
    return select(finite_nonzero, exponent, select(x.eq(0), -math.inf, fabs(x)))


def scale_by_power_of_two(x: Value, n: Value) -> Value:
    """Return `x * 2^n`, where the int `n` is in the exponent range of normal numbers."""
    biased = x.builder.resize_int(n + get_float_format(x).bias, x.type.as_int)
    return x * make_power_of_two(biased, x)


def emit_ldexp(x: Value, n: Value) -> Value:
    """Return `x * 2^n`. The largest factor is applied last, to avoid double rounding."""
    bias, steps = get_float_format(x).bias, []
    for _ in range(3):
        steps.append(clamp_int(n, 1 - bias, bias))
        n -= steps[-1]
    for step in reversed(steps):
        x = x if step.is_constant_equal(0) else scale_by_power_of_two(x, step)
    return x


def emit_nextafter(x: Value, wide_x: Value, wide_y: Value) -> Value:
    """Step `x`, which may be a half, toward y. `wide_x` and `wide_y` are the promoted values."""
    x_bits = to_bits(x)
    sign = 1 << x.type.bits - 1
    down = wide_y < wide_x
    stepped = select(down ^ (wide_x < 0), x_bits - 1, x_bits + 1)
    stepped = select(wide_x.eq(0), select(down, const_like(x_bits, sign | 1), 1), stepped)
    # Equal numbers give y, which differs from x only as the other zero.
    same = select(to_bits(wide_x).eq(to_bits(wide_y)), x_bits, x_bits ^ sign)
    result = select(wide_x.eq(wide_y), same, to_bits(const_like(x, math.nan)))
    return from_bits(select(down | (wide_y > wide_x), stepped, result), x)


def _emit_short_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Return the integral quotient and exact remainder of x >= 0 by y > 0, for small quotients."""
    builder = x.builder
    quotient = builder.emit_arithmetic(Op.FTRUNC, x / y)
    remainder = select(x < y, x, builder.emit_arithmetic(Op.FMA, -quotient, y, x))
    overshot = remainder < 0
    return select(overshot, quotient - 1, quotient), select(overshot, remainder + y, remainder)


def _emit_long_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Like `_emit_short_divmod` for any |x| and |y|; the quotient's low 7 bits are exact."""
    builder, step_bits = x.builder, get_float_format(x).fraction_bits - 2
    remainder, y = builder.create_variable(fabs(x)), fabs(y)
    bound = y * 2.0 ** (step_bits + 1)
    with builder.if_then(remainder.value > bound), builder.block() as done:
        builder.jump_if(y.eq(0) | remainder.value.eq(math.inf), done)
        y_exponent = _normalize_float(y)[1]
        with builder.loop(remainder):
            exponent_gap = _normalize_float(remainder.value)[1] - y_exponent
            divisor = emit_ldexp(y, builder.emit_arithmetic(Op.SMAX, exponent_gap - step_bits, 7))
            builder.set_variable(remainder, _emit_short_divmod(remainder.value, divisor)[1])
            builder.jump_if(remainder.value <= bound, done)
    return _emit_short_divmod(remainder.value, y)


def emit_fmod(x: Value, y: Value) -> Value:
    return copysign(_emit_long_divmod(x, y)[1], x)


def emit_remquo(x: Value, y: Value) -> tuple[Value, Value]:
    builder = x.builder
    quotient, remainder = _emit_long_divmod(x, y)
    count = builder.resize_int(to_bits(quotient + get_float_format(x).rounding_bias), I32)
    complement = fabs(y) - remainder
    up = (remainder > complement) | (remainder.eq(complement) & (count & 1).eq(1))
    count = select(remainder.eq(remainder), select(up, count + 1, count) & 127, 0)
    signed_count = select((to_bits(x) ^ to_bits(y)) < 0, -count, count)
    return xor_sign(select(up, -complement, remainder), to_bits(x)), signed_count


def emit_remainder(x: Value, y: Value) -> Value:
    return emit_remquo(x, y)[0]


def emit_half_fma(x: Value, y: Value, z: Value) -> Value:
    """Emit fma of halves promoted to float, rounded to odd to avoid double rounding."""
    product = x * y  # exact
    total = product + z
    z_rounded = total - product
    error = (product - (total - z_rounded)) + (z - z_rounded)
    overshot = (to_bits(error) ^ to_bits(total)) >> 31
    return select(fabs(error) > 0, from_bits((to_bits(total) - overshot) | 1, x), total)
