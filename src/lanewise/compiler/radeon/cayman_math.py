"""Legalize the ops that LLVM's Cayman backend lacks or miscompiles.

    fdiv x, y    ->    fdiv_approx, two refinement steps, and rounding in integers

The backend lowers x / y to x * (1 / y), so `fdiv_approx` means exactly that here.
"""

from lanewise.builtins.math.exact import emit_frexp, is_finite_nonzero
from lanewise.builtins.math.floats import fabs, from_bits, select, to_bits, xor_sign
from lanewise.ir import F32, I32, I64, Op, Value
from lanewise.transform.context import Expansion
from lanewise.transform.scalar import half_conversion


def _emit_fma(x: Value, y: Value, z: Value) -> Value:
    return x.builder.emit_arithmetic(Op.FMA, x, y, z)


def _expand_fdiv_approx(old: Value, x: Value, y: Value) -> Value | None:
    """Scale a very large or small divisor `y`, so that its reciprocal stays normal."""
    if x.type is not F32:
        return None
    builder = x.builder
    scale = select(fabs(y) > 2.0**96, 2.0**-32, select(fabs(y) < 2.0**-96, 2.0**32, builder.const(F32, 1)))
    return builder.emit_arithmetic(Op.FDIV_APPROX, x, y * scale) * scale


def _expand_fdiv(old: Value, x: Value, y: Value) -> Value | None:
    """Divide the significands exactly, and round in integers: the result may be subnormal."""
    if x.type is not F32:
        return None
    builder = x.builder
    (numerator, numerator_exponent), (denominator, denominator_exponent) = emit_frexp(fabs(x)), emit_frexp(fabs(y))
    inverse = builder.emit_arithmetic(Op.FDIV_APPROX, 1, denominator)
    quotient = numerator * inverse
    for _ in range(2):
        quotient = _emit_fma(_emit_fma(-denominator, quotient, numerator), inverse, quotient)
    remainder = _emit_fma(-denominator, quotient, numerator)
    exponent = (to_bits(quotient) >> 23) + numerator_exponent - denominator_exponent
    fraction = to_bits(quotient) & 0x7FFFFF
    # Two more bits say on which side the true quotient lies.
    remainder_sign = select(remainder > 0, builder.const(I32, 1), select(remainder < 0, builder.const(I32, -1), 0))
    digits = ((fraction | 1 << 23) << 2) + remainder_sign
    shift = builder.emit_arithmetic(Op.SMIN, 3 - exponent, 27)
    subnormal = (digits + (1 << shift - 1) - 1 + (digits >> shift & 1)) >> shift
    normal = select(exponent > 254, 0xFF << 23, exponent << 23 | fraction)
    magnitude = from_bits(select(exponent > 0, normal, subnormal), x)
    are_finite_nonzero = is_finite_nonzero(x) & is_finite_nonzero(y)
    special = builder.emit_arithmetic(Op.FDIV_APPROX, fabs(x), denominator)
    return xor_sign(select(are_finite_nonzero, magnitude, special), to_bits(x) ^ to_bits(y))


def _expand_sqrt(old: Value, x: Value) -> Value | None:
    """Correct the estimate by one ulp at a time, by the sign of the exact residual."""
    if x.type is not F32:
        return None
    builder, is_tiny = x.builder, x < 2.0**-64
    scaled = select(is_tiny, x * 2.0**64, x)
    root = estimate = builder.emit_arithmetic(Op.SQRT_APPROX, scaled)
    for _ in range(2):
        below, above = (from_bits(to_bits(root) + step, x) for step in (-1, 1))
        nearer = select(_emit_fma(-below, root, scaled) <= 0, below, root)
        root = select(_emit_fma(-above, root, scaled) > 0, above, nearer)
    return select(is_finite_nonzero(estimate), select(is_tiny, root * 2.0**-32, root), estimate)


def _expand_sitofp(old: Value, x: Value) -> Value | None:
    """Convert through the magnitude, since LLVM miscompiles negative 64-bit integers."""
    if x.type is not I64 or old.type is not F32:
        return None
    builder = x.builder
    magnitude = builder.emit_conversion(Op.UITOFP, select(x < 0, -x, x), F32)
    return xor_sign(magnitude, builder.resize_int(x >> 32, I32))


def _expand_fconvert(old: Value, x: Value) -> Value | None:
    return half_conversion.expand_half_conversion(old, x) if F32 in (old.type, x.type) else None


CAYMAN_LEGALIZATIONS: dict[Op, Expansion] = {
    Op.FDIV_APPROX: _expand_fdiv_approx,
    Op.FDIV: _expand_fdiv,
    Op.SQRT: _expand_sqrt,
    Op.SITOFP: _expand_sitofp,
    Op.FCONVERT: _expand_fconvert,
}
