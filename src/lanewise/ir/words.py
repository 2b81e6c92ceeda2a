"""Convert between values and the 32-bit words that machine code holds them in."""

from lanewise.ir.nodes import Value
from lanewise.ir.ops import Op
from lanewise.ir.types import I32, I64


def join_words(low: Value, high: Value | None = None) -> Value:
    builder = low.builder
    if high is None:
        return low
    if high.op is Op.TRUNC and (shifted := high.source).op is Op.LSHR:
        whole, count = shifted.operands
        if count.is_constant_equal(32) and whole.type is I64 and builder.resize_int(whole, I32) is low:
            return whole
    return builder.resize_int(low, I64) | builder.resize_int(high, I64) << 32


def split_words(x: Value) -> list[Value]:
    """Return the bits of `x` as one or two I32 values, low word first."""
    builder, bits = x.builder, x.builder.bitcast(x, x.type.as_int)
    return [builder.resize_int(bits >> shift, I32) for shift in range(0, x.type.bits, 32)]
