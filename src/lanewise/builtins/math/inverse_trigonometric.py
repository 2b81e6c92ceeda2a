"""Inverse trigonometric functions. `straight_angle` is pi, or 1 for the *pi variants."""

import math

from lanewise.builtins.math.floats import (
    const_like,
    evaluate_polynomial,
    fabs,
    fdiv_approx,
    mad,
    select,
    sqrt,
    to_bits,
    xor_sign,
)
from lanewise.ir import Value


def _evaluate_odd_series(name: str, x: Value, square: Value, straight_angle: float) -> Value:
    if straight_angle == math.pi:
        return mad(x * square, evaluate_polynomial(name, square), x)
    return x * mad(square, evaluate_polynomial(name, square, 1 / math.pi), 1 / math.pi)


def _emit_reduced_asin(x: Value, straight_angle: float) -> tuple[Value, Value]:
    """Return whether |x| > 1/2, and acos(|x|) / 2 if so, otherwise asin(|x|)."""
    magnitude = fabs(x)
    is_large = magnitude > 0.5
    square = select(is_large, mad(magnitude, -0.5, 0.5), magnitude * magnitude)
    sine = select(is_large, sqrt(square), magnitude)
    return is_large, _evaluate_odd_series("asin", sine, square, straight_angle)


def emit_asin(x: Value, straight_angle: float = math.pi) -> Value:
    is_large, angle = _emit_reduced_asin(x, straight_angle)
    return xor_sign(select(is_large, mad(angle, -2, straight_angle / 2), angle), to_bits(x))


def emit_acos(x: Value, straight_angle: float = math.pi) -> Value:
    is_large, angle = _emit_reduced_asin(x, straight_angle)
    angle = xor_sign(angle, to_bits(x))
    start = select(x < 0, straight_angle, const_like(x, 0))
    return select(is_large, mad(angle, 2, start), straight_angle / 2 - angle)


def _emit_first_quadrant_atan(ratio: Value, is_inverted: Value, straight_angle: float) -> Value:
    angle = _evaluate_odd_series("atan", ratio, ratio * ratio, straight_angle)
    return select(is_inverted, straight_angle / 2 - angle, angle)


def emit_atan(x: Value, straight_angle: float = math.pi) -> Value:
    magnitude = fabs(x)
    is_inverted = magnitude > 1
    ratio = select(is_inverted, fdiv_approx(1, magnitude), magnitude)
    return xor_sign(_emit_first_quadrant_atan(ratio, is_inverted, straight_angle), to_bits(x))


def emit_atan2(y: Value, x: Value, straight_angle: float = math.pi) -> Value:
    abs_y, abs_x = fabs(y), fabs(x)
    is_inverted = abs_y > abs_x
    ratio = select(is_inverted, abs_x, abs_y) / select(is_inverted, abs_y, abs_x)
    angle = _emit_first_quadrant_atan(ratio, is_inverted, straight_angle)
    # Two zeros or two infinities have no ratio.
    angle = select(abs_y.eq(abs_x), select(abs_y.eq(0), abs_y, straight_angle / 4), angle)
    return xor_sign(select(to_bits(x) < 0, straight_angle - angle, angle), to_bits(y))
