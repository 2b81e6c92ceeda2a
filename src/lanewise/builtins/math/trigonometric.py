"""Sine, cosine and tangent.

Each reduces x = n pi/2 + r, evaluates both the sine and the cosine of r, and selects by the
quadrant n.
"""

import math
from functools import cache

from lanewise.builtins.math.coefficients import INVERSE_PI, QUARTER_PI
from lanewise.builtins.math.floats import (
    emit_slow_path,
    evaluate_polynomial,
    fabs,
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
from lanewise.ir import I64, AccessRole, Allocation, MemoryFlags, Op, Value

_LEADING_ZEROS = 64  # bits before the point in the table, for arguments that are only fairly large


@cache
def _get_inverse_pi_table(width: int, bias: int) -> Allocation:
    """Return the bits of 1/pi as words, most significant first, enough for any exponent."""
    starts = range(width - _LEADING_ZEROS, bias + 4 * width, width)
    words = [(INVERSE_PI >> 1280 - start) % 2**width for start in starts]
    data = b"".join(word.to_bytes(width // 8, "little") for word in words)
    return Allocation(f"inverse_pi#f{width}", "constant", len(data), width // 8, data)


def _reduce_payne_hanek(x: Value) -> tuple[Value, Value]:
    """Reduce a large `x` by multiplying its significand by the three relevant words of 1/pi."""
    builder, word_type, width = x.builder, x.type.as_int, x.type.bits
    fraction, bias = get_float_format(x)
    significand = (to_bits(x) & (1 << fraction) - 1) | 1 << fraction
    # Earlier bits of 1/pi only add multiples of 2 pi. The bound keeps inactive lanes inside the
    # table.
    field = to_bits(fabs(x)) >> fraction
    start = builder.emit_arithmetic(Op.SMAX, field - (bias + fraction + 1 - _LEADING_ZEROS), 0)
    offset = builder.resize_int(start >> width.bit_length() - 1, I64) * word_type.size
    table = builder.buffer(_get_inverse_pi_table(width, bias))
    flags = MemoryFlags(word_type.size, role=AccessRole.BUILTIN)
    loaded = builder.load_elements(word_type, 4, builder.ptradd(table, offset), flags)

    def funnel_shift_left(high: Value, low: Value, count: Value) -> Value:
        return high << count | low >> 1 >> ~count  # shift counts wrap at the width

    first, second, third = (funnel_shift_left(loaded[k], loaded[k + 1], start) for k in range(3))
    middle = significand * second
    low = middle + builder.emit_arithmetic(Op.UMULH, significand, third)
    carry = builder.resize_int(builder.emit_arithmetic(Op.ULT, low, middle), word_type)
    high = significand * first + builder.emit_arithmetic(Op.UMULH, significand, second) + carry

    # high:low is the angle in revolutions. Its top two bits, rounded, are the quadrant.
    quadrant = (high + (1 << width - 3)) >> width - 2
    high, low = high << 2 | low >> width - 2, low << 2
    negative = builder.emit_arithmetic(Op.ASHR, high, width - 1)
    high, low = high ^ negative, low ^ negative
    zeros = builder.emit_arithmetic(Op.CLZ, high | 1)
    mantissa = builder.emit_arithmetic(Op.UMULH, funnel_shift_left(high, low, zeros), QUARTER_PI >> 64 - width)
    r = builder.emit_conversion(Op.SITOFP, mantissa >> 1, x.type)
    r *= make_power_of_two(bias + 2 - width - zeros, x)
    r = xor_sign(r, negative ^ to_bits(x)) + (x - x)  # which is NaN for an infinity
    return r, select(x < 0, -quadrant, quadrant)


def _emit_reduced_sincos(x: Value) -> tuple[Value, Value, Value]:
    """Return sin r, cos r, and a word with the quadrant n in its low bits."""
    n, quadrant = round_to_integer(x, 2 / math.pi)
    r = subtract_multiple(x, n, "half_pi")
    large = fabs(x) > select_by_width(x, 8192, 2.0**22)
    r, quadrant = emit_slow_path(large, [r, quadrant], lambda: _reduce_payne_hanek(x))
    square = r * r
    sine = mad(evaluate_polynomial("sin", square), square, 1) * r
    return sine, mad(evaluate_polynomial("cos", square), square, 1), quadrant


def _is_odd(quadrant: Value) -> Value:
    return quadrant << quadrant.type.bits - 1 < 0


def _select_by_quadrant(sine: Value, cosine: Value, quadrant: Value) -> Value:
    """Return sin(r + `quadrant` * pi/2), given the `sine` and `cosine` of r."""
    return xor_sign(select(_is_odd(quadrant), cosine, sine), quadrant << quadrant.type.bits - 2)


def emit_sincos(x: Value) -> tuple[Value, Value]:
    sine, cosine, quadrant = _emit_reduced_sincos(x)
    sine_of_x = _select_by_quadrant(sine, cosine, quadrant)
    return sine_of_x, _select_by_quadrant(sine, cosine, quadrant + 1)


def emit_sin(x: Value) -> Value:
    return _select_by_quadrant(*_emit_reduced_sincos(x))


def emit_cos(x: Value) -> Value:
    sine, cosine, quadrant = _emit_reduced_sincos(x)
    return _select_by_quadrant(sine, cosine, quadrant + 1)


def emit_tan(x: Value) -> Value:
    sine, cosine, quadrant = _emit_reduced_sincos(x)
    odd = _is_odd(quadrant)
    return select(odd, -cosine, sine) / select(odd, sine, cosine)


def _emit_shifted_sinpi(x: Value, quadrant_offset: int) -> Value:
    """Return sin(|x| pi + `quadrant_offset` * pi/2). A zero result is always positive."""
    x = fabs(x)
    x = mad(x.builder.emit_arithmetic(Op.RINT, x * 0.5), -2, x)  # exact
    n, quadrant = round_to_integer(x, 2)
    r = mad(n, -0.5, x)
    square = r * r
    sine = evaluate_polynomial("sinpi", square) * r
    cosine = mad(evaluate_polynomial("cospi", square), square, 1)
    return _select_by_quadrant(sine, cosine, quadrant + quadrant_offset) + 0.0


def emit_sinpi(x: Value) -> Value:
    return xor_sign(_emit_shifted_sinpi(x, 0), to_bits(x))


def emit_cospi(x: Value) -> Value:
    return _emit_shifted_sinpi(x, 1)


def emit_tanpi(x: Value) -> Value:
    return emit_sinpi(x) / emit_cospi(x)
