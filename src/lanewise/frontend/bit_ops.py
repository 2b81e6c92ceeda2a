"""Bit manipulation and integer conversion, common to the machine-code lifters."""

from collections.abc import Callable

from lanewise.ir import I32, I64, Op, Operand, Value, apply_op
from lanewise.ir.words import join_words

LOGIC_EMITTERS: dict[str, Callable[[Value, Value], Value]] = {
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "andn2": lambda x, y: x & ~y,
    "orn2": lambda x, y: x | ~y,
    "nand": lambda x, y: ~(x & y),
    "nor": lambda x, y: ~(x | y),
    "xnor": lambda x, y: ~(x ^ y),
}
SHIFT_OPS = {"lshl": Op.SHL, "lshr": Op.LSHR, "ashr": Op.ASHR}


def replicate_bits(pattern: int, period: int, width: int) -> int:
    return sum(pattern << shift for shift in range(0, width, period))


def emit_shift(op: Op, words: list[Value], count: Value) -> list[Value]:
    """Shift one or two `words`. A constant `count` shifts word by word, to stay in 32 bits."""
    builder = count.builder
    if len(words) == 1:
        return [builder.emit_arithmetic(op, words[0], count)]
    if not count.is_const:
        return [builder.emit_arithmetic(op, join_words(*words), builder.resize_int(count, I64))]
    (low, high), zero, shift_amount = words, builder.const(I32, 0), count.bits % 64
    if shift_amount == 0:
        return words
    if op is Op.SHL:
        if shift_amount >= 32:
            return [zero, low << shift_amount - 32]
        return [low << shift_amount, high << shift_amount | low >> 32 - shift_amount]
    if shift_amount >= 32:
        return [apply_op(op, high, shift_amount - 32), apply_op(op, high, 31) if op is Op.ASHR else zero]
    return [low >> shift_amount | high << 32 - shift_amount, builder.emit_arithmetic(op, high, shift_amount)]


def sign_extend(x: Value, width: int) -> Value:
    return x.builder.emit_arithmetic(Op.ASHR, x << x.type.bits - width, x.type.bits - width)


def make_low_mask(width: Value) -> Value:
    return (1 << width) - 1


def extract_bit_field(x: Value, offset: Value, width: Value, signed: bool) -> Value:
    """Extract `width` bits at `offset`. An oversized `width` takes all the remaining bits."""
    builder, size = x.builder, x.type.bits
    shifted = builder.emit_arithmetic(Op.ASHR if signed else Op.LSHR, x, offset)
    if signed:
        field = builder.select(width.eq(0), 0, builder.emit_arithmetic(Op.ASHR, shifted << size - width, size - width))
    else:
        field = shifted & make_low_mask(width)
    return builder.select(width < size, field, shifted)


def reverse_bits(x: Value) -> Value:
    size = x.type.bits
    for step in (1, 2, 4, 8, 16, 32)[: size.bit_length() - 1]:
        mask = replicate_bits((1 << step) - 1, 2 * step, size)
        x = (x >> step & mask) | (x & mask) << step
    return x


def find_first_bit(op: Op, x: Value) -> Value:
    """Apply `op` (CLZ or CTZ) to `x`, with the result -1 if no bit is set."""
    builder = x.builder
    return builder.select(x.eq(0), -1, builder.resize_int(builder.emit_arithmetic(op, x), I32))


def count_leading_sign_bits(x: Value) -> Value:
    return find_first_bit(Op.CLZ, x ^ x.builder.emit_arithmetic(Op.ASHR, x, x.type.bits - 1))


def count_ones(x: Value) -> Value:
    return x.builder.resize_int(x.builder.emit_arithmetic(Op.POPCOUNT, x), I32)


def add_with_carry(x: Value, y: Value, carry: Value) -> tuple[Value, Value]:
    builder, partial = x.builder, x + y
    total = partial + builder.resize_int(carry, I32)
    return total, builder.emit_arithmetic(Op.ULT, partial, x) | (carry & total.eq(0))


def subtract_with_borrow(x: Value, y: Value, borrow: Value) -> tuple[Value, Value]:
    builder = x.builder
    difference = x - y - builder.resize_int(borrow, I32)
    return difference, builder.emit_arithmetic(Op.ULT, x, y) | (borrow & x.eq(y))


def emit_int_compare(predicate: str, signed: bool, x: Value, y: Operand) -> Value:
    builder = x.builder
    if predicate in ("f", "t"):
        return builder.true if predicate == "t" else builder.false
    if predicate in ("eq", "ne", "lg"):
        return x.eq(y) if predicate == "eq" else x.ne(y)
    less, less_or_equal = (Op.SLT, Op.SLE) if signed else (Op.ULT, Op.ULE)
    op = less if predicate in ("lt", "gt") else less_or_equal
    return builder.emit_arithmetic(op, *((x, y) if predicate in ("lt", "le") else (y, x)))


def round_half_up(x: Value) -> Value:
    """Convert the float `x` to the nearest I32, with ties toward +infinity."""
    floor = apply_op(Op.FLOOR, x)
    return x.builder.emit_conversion(Op.FPTOSI, x.builder.select(x - floor >= 0.5, floor + 1, floor), I32)
