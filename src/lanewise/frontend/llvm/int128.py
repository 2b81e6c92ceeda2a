"""Lower `long long`, which has 128 bits in OpenCL C, to pairs of 64-bit words, low word first.

A result that is truncated to 64 bits leaves the high words unused, so they cost nothing.
"""

from lanewise.builtins.math.floats import get_float_format
from lanewise.builtins.registry import promote_half
from lanewise.ir import F32, F64, I32, I64, PTR, Builder, Op, Type, Value

Words = list[Value]


def _select(builder: Builder, condition: Value, then: Words, otherwise: Words) -> Words:
    return [builder.select(condition, x, y) for x, y in zip(then, otherwise, strict=True)]


def _get_sign_mask(builder: Builder, word: Value) -> Value:
    return builder.const(I64, 0) if word.op is Op.ZEXT else builder.emit_arithmetic(Op.ASHR, word, 63)


def _subtract(builder: Builder, x: Words, y: Words) -> Words:
    return [x[0] - y[0], x[1] - y[1] - builder.resize_int(builder.emit_arithmetic(Op.ULT, x[0], y[0]), I64)]


def _negate_if(builder: Builder, sign_mask: Value, x: Words) -> Words:
    return _subtract(builder, [x[0] ^ sign_mask, x[1] ^ sign_mask], [sign_mask, sign_mask])


def _shift(builder: Builder, op: Op, x: Words, count: Value) -> Words:
    """Shift `x` by `count` modulo 128. The IR takes each 64-bit shift count modulo 64."""
    (low, high), crosses_words, zero = x, (count & 64).ne(0), builder.const(I64, 0)
    count &= 63
    if op is Op.SHL:
        carry = low >> 1 >> (count ^ 63)
        return _select(builder, crosses_words, [zero, low << count], [low << count, high << count | carry])
    shifted, carry = builder.emit_arithmetic(op, high, count), high << 1 << (count ^ 63)
    fill = _get_sign_mask(builder, high) if op is Op.ASHR else zero
    return _select(builder, crosses_words, [shifted, fill], [low >> count | carry, shifted])


def _divide_unsigned(builder: Builder, x: Words, y: Words) -> tuple[Words, Words]:
    """Return the quotient and remainder of `x` by `y`. Over 64 bits it takes a long division."""
    zero, one = builder.const(I64, 0), builder.const(I64, 1)
    narrow = [builder.emit_arithmetic(Op.UDIV, x[0], y[0]), zero, builder.emit_arithmetic(Op.UREM, x[0], y[0]), zero]
    is_wide = (x[1] | y[1]).ne(0)
    if is_wide.is_constant_equal(0):
        return narrow[:2], narrow[2:]
    variables = [builder.create_variable(word) for word in _select(builder, is_wide, [*x, zero, zero], narrow)]
    bit_index = builder.create_variable(builder.const(I32, 0))
    with builder.block() as done, builder.loop(bit_index, *variables):
        builder.jump_if(~is_wide | bit_index.value.eq(128), done)
        words = [variable.value for variable in variables]
        quotient = _shift(builder, Op.SHL, words[:2], one)
        remainder = _shift(builder, Op.SHL, words[2:], one)
        remainder[0] |= words[1] >> 63
        subtracts = compare_words(builder, Op.ULE, y, remainder)
        quotient[0] |= builder.resize_int(subtracts, I64)
        remainder = _select(builder, subtracts, _subtract(builder, remainder, y), remainder)
        for variable, word in zip(variables, quotient + remainder, strict=True):
            builder.set_variable(variable, word)
        builder.set_variable(bit_index, bit_index.value + 1)
    words = [variable.value for variable in variables]
    return words[:2], words[2:]


def compare_words(builder: Builder, op: Op, x: Words, y: Words) -> Value:
    """Evaluate the integer comparison `op`."""
    if op in (Op.EQ, Op.NE):
        return builder.emit_arithmetic(op, (x[0] ^ y[0]) | (x[1] ^ y[1]), 0)
    by_low_words = builder.emit_arithmetic(Op.ULT if op in (Op.ULT, Op.SLT) else Op.ULE, x[0], y[0])
    by_high_words = builder.emit_arithmetic(Op.SLT if op in (Op.SLT, Op.SLE) else Op.ULT, x[1], y[1])
    return by_high_words | (x[1].eq(y[1]) & by_low_words)


def apply_binary(builder: Builder, op: Op, x: Words, y: Words) -> Words:
    """Evaluate the LLVM integer instruction `op`."""
    match op:
        case Op.ADD:
            low = x[0] + y[0]
            return [low, x[1] + y[1] + builder.resize_int(builder.emit_arithmetic(Op.ULT, low, x[0]), I64)]
        case Op.SUB:
            return _subtract(builder, x, y)
        case Op.MUL:
            return [x[0] * y[0], builder.emit_arithmetic(Op.UMULH, x[0], y[0]) + x[0] * y[1] + x[1] * y[0]]
        case Op.SHL | Op.LSHR | Op.ASHR:
            return _shift(builder, op, x, y[0])
        case Op.UDIV | Op.UREM:
            return _divide_unsigned(builder, x, y)[op is Op.UREM]
        case Op.SDIV | Op.SREM:
            x_sign, y_sign = _get_sign_mask(builder, x[1]), _get_sign_mask(builder, y[1])
            results = _divide_unsigned(builder, _negate_if(builder, x_sign, x), _negate_if(builder, y_sign, y))
            return _negate_if(builder, x_sign if op is Op.SREM else x_sign ^ y_sign, results[op is Op.SREM])
    return [builder.emit_arithmetic(op, x[0], y[0]), builder.emit_arithmetic(op, x[1], y[1])]


def convert_to_words(builder: Builder, op: Op, x: Value) -> Words:
    """Evaluate the LLVM cast `op` from the scalar `x` to i128."""
    if not x.type.is_float:
        low = builder.emit_conversion(op, x, I64) if x.type is PTR else builder.resize_int(x, I64, op is Op.SEXT)
        return [low, _get_sign_mask(builder, low) if op is Op.SEXT else builder.const(I64, 0)]
    x = promote_half(x)
    magnitude = builder.emit_arithmetic(Op.FABS, x)
    high = builder.emit_arithmetic(Op.FTRUNC, magnitude * 2.0**-64)
    words = [builder.emit_conversion(Op.FPTOUI, part, I64) for part in (magnitude - high * 2.0**64, high)]
    return _negate_if(builder, builder.resize_int(x < 0, I64, signed=True), words)


def convert_from_words(builder: Builder, op: Op, x: Words, target: Type) -> Value:
    """Evaluate the LLVM cast `op` from i128 to the scalar type `target`."""
    if not target.is_float:
        return builder.emit_conversion(op, x[0], target)
    sign = _get_sign_mask(builder, x[1]) if op is Op.SITOFP else builder.const(I64, 0)
    magnitude, float_type = _negate_if(builder, sign, x), F64 if target is F64 else F32
    # Keep the leading 64 bits and a sticky bit for the others, so that it rounds only once.
    exponent = builder.const(I64, 64) - builder.emit_arithmetic(Op.CLZ, magnitude[1])
    leading = _shift(builder, Op.LSHR, magnitude, exponent)
    is_inexact = compare_words(builder, Op.NE, _shift(builder, Op.SHL, leading, exponent), magnitude)
    result = builder.emit_conversion(Op.UITOFP, leading[0] | builder.resize_int(is_inexact, I64), float_type)
    fraction_bits, bias = get_float_format(result)
    result *= builder.bitcast(builder.resize_int((exponent + bias) << fraction_bits, float_type.as_int), float_type)
    return builder.emit_conversion(Op.FCONVERT, builder.select(sign.ne(0), -result, result), target)
