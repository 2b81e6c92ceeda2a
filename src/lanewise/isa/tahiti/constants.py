"""Constant source operands: inline constants, and the literal dword for all other values."""

import re
import struct

from lanewise.errors import CompileError
from lanewise.isa.tahiti.expressions import evaluate_number, sign_extend, truncate_checked
from lanewise.isa.tahiti.operands import OperandType

LITERAL_CODE = 255
INLINE_CONSTANTS: dict[int, int | float] = {
    **{128 + value: value for value in range(65)},
    **{192 + value: -value for value in range(1, 17)},
    **dict(enumerate((0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0), 240)),
}

_FLOAT = re.compile(r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:e[-+]?\d+)?|\d+e[-+]?\d+)", re.I | re.A)
_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
_SMALLEST_NORMAL = {16: 2.0**-14, 32: 2.0**-126, 64: 0.0}


def parse_number(text: str) -> int | float:
    return float(text) if _FLOAT.fullmatch(text) else evaluate_number(text)


def number_to_bits(value: int | float, width: int) -> int:
    if isinstance(value, int):
        return truncate_checked(value, width)
    try:
        packed = struct.pack(_FLOAT_FORMATS[width], value)
    except OverflowError:
        raise CompileError(f"{value} is too large for a {width}-bit float") from None
    (rounded,) = struct.unpack(_FLOAT_FORMATS[width], packed)
    if abs(rounded) < _SMALLEST_NORMAL[width] and rounded != value:
        raise CompileError(f"{value} is too small for a {width}-bit float")
    return int.from_bytes(packed, "little")


_INLINE_CODES = {
    width: {number_to_bits(value, width): code for code, value in INLINE_CONSTANTS.items()} for width in _FLOAT_FORMATS
}


def find_inline_code(bits: int, operand_type: OperandType) -> int | None:
    return _INLINE_CODES[operand_type.width].get(bits)


def encode_literal(bits: int, operand_type: OperandType, written_as_float: bool) -> int:
    """Return the literal dword for `bits`.

    A double keeps only its high half. A value written as an integer gives that half directly.
    """
    if operand_type.width < 64:
        return bits
    if not written_as_float:
        return truncate_checked(sign_extend(bits, 64), 32)
    if not operand_type.is_float:
        raise CompileError("a float that is not an inline constant cannot be a 64-bit integer")
    return bits >> 32


def decode_literal(dword: int, operand_type: OperandType) -> int:
    """Return the bits that an operand of `operand_type` reads from the literal `dword`."""
    if operand_type is OperandType.F64:
        return dword << 32
    return (sign_extend(dword, 32) if operand_type.is_signed else dword) & ((1 << operand_type.width) - 1)
