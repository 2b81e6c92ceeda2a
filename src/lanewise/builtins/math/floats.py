"""Math library primitives: float formats, polynomial evaluation and exact splitting."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.builtins.math.coefficients import PIECES, POLYNOMIALS
from lanewise.ir import Op, Operand, Value


class FloatFormat(NamedTuple):
    fraction_bits: int  # stored bits of the significand
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounding_bias(self) -> float:
        """The addend that rounds a small number to an integer in the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits


FLOAT_FORMATS = {16: FloatFormat(10, 15), 32: FloatFormat(23, 127), 64: FloatFormat(52, 1023)}


def get_float_format(x: Value) -> FloatFormat:
    return FLOAT_FORMATS[x.type.bits]


def select_by_width(x: Value, single: float, double: float) -> float:
    return single if x.type.bits == 32 else double


def const_like(like: Value, number: float) -> Value:
    return like.builder.const(like.type, number)


def to_bits(x: Value) -> Value:
    return x.builder.bitcast(x, x.type.as_int)


def from_bits(word: Value, like: Value) -> Value:
    return like.builder.bitcast(word, like.type)


def int_to_float_like(integer: Value, like: Value) -> Value:
    return like.builder.emit_conversion(Op.SITOFP, integer, like.type)


def select(condition: Value, then: Operand, otherwise: Operand) -> Value:
    return condition.builder.select(condition, then, otherwise)


def mad(x: Value, y: Operand, z: Operand) -> Value:
    return x.builder.emit_arithmetic(Op.MAD, x, y, z)


def fabs(x: Value) -> Value:
    return x.builder.emit_arithmetic(Op.FABS, x)


def sqrt(x: Value) -> Value:
    return x.builder.emit_arithmetic(Op.SQRT, x)


def fdiv_approx(x: Operand, y: Value) -> Value:
    return y.builder.emit_arithmetic(Op.FDIV_APPROX if y.type.bits == 32 else Op.FDIV, x, y)


def clamp_above(x: Value, limit: float) -> Value:
    """Return min(`x`, `limit`), propagating NaN. This is one instruction on x86."""
    return select(x > limit, limit, x)


def clamp_float(x: Value, low: float, high: float) -> Value:
    return clamp_above(select(x < low, low, x), high)


def get_sign_bit(word: Value) -> Value:
    return word & (1 << word.type.bits - 1)


def xor_sign(x: Value, word: Value) -> Value:
    """Negate `x` if the top bit of `word` is set."""
    return from_bits(to_bits(x) ^ get_sign_bit(word), x)


def copysign(x: Value, sign: Value) -> Value:
    return from_bits((to_bits(x) & (x.type.mask >> 1)) | get_sign_bit(to_bits(sign)), x)


def make_power_of_two(biased: Value, like: Value) -> Value:
    """Return the float whose exponent field is the low bits of `biased`."""
    return from_bits(biased << get_float_format(like).fraction_bits, like)


def keep_leading_bits(x: Value, count: int | None = None) -> Value:
    """Truncate `x` to `count` significant bits; by default, few enough for exact products."""
    precision = get_float_format(x).fraction_bits + 1
    return from_bits(to_bits(x) & (-1 << precision - (count or precision // 2)), x)


def round_to_integer(x: Value, scale: float = 1, offset: int = 0) -> tuple[Value, Value]:
    """Round `x * scale` to an integer; return it as a float, and plus `offset` as low bits."""
    rounding_bias = get_float_format(x).rounding_bias + offset
    shifted = x + rounding_bias if scale == 1 else mad(x, scale, rounding_bias)
    return shifted - rounding_bias, to_bits(shifted)


def get_split_constant(name: str, like: Value) -> tuple[float, ...]:
    return PIECES[name, like.type.bits]


def subtract_multiple(x: Value, n: Value, name: str) -> Value:
    """Return `x` minus `n` times the constant `name`, accurately even with an unfused `mad`."""
    for term in get_split_constant(name, x):
        x = mad(n, -term, x)
    return x


def evaluate_polynomial(name: str, x: Value, scale: float = 1) -> Value:
    """Evaluate the polynomial `name` at `x`, with its coefficients multiplied by `scale`."""
    terms = [scale * term for term in POLYNOMIALS[name, x.type.bits]]
    if len(terms) < 10:
        return _evaluate_horner(x, terms)
    # Two chains halve the latency. The terms that decide the rounding error stay in one.
    square = x * x
    tail = mad(_evaluate_horner(square, terms[4::2]), x, _evaluate_horner(square, terms[3::2]))
    return _evaluate_horner(x, [*terms[:3], tail])


def _evaluate_horner(x: Value, terms: Sequence[Operand]) -> Value:
    last = terms[-1]
    total = last if isinstance(last, Value) else const_like(x, last)
    for term in reversed(terms[:-1]):
        total = mad(total, x, term)
    return total


def emit_slow_path(
    condition: Value, fast_values: Sequence[Value], compute_slow_values: Callable[[], Sequence[Value]]
) -> list[Value]:
    """Replace `fast_values` with `compute_slow_values()` where the unlikely `condition` holds.

    The slow path is skipped if no lane takes it.
    """
    builder = condition.builder
    results = [builder.create_variable(value) for value in fast_values]
    with builder.if_then(builder.emit_arithmetic(Op.UNLIKELY, condition)):
        for result, value in zip(results, compute_slow_values(), strict=True):
            builder.set_variable(result, value)
    return [result.value for result in results]
