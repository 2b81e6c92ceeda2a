"""Legalize private array accesses to aligned 32-bit words, as Cayman's registers hold them.

    store i8 a[i], x    ->    w = load i32 a[i & -4]; store i32 a[i & -4], w with x inserted

An access that is wider or may be misaligned is split into chunks that each lie within one word.
LLVM's own lowering is not used, because its narrow stores overwrite one another.
"""

from lanewise.analysis.trailing_zeros import KnownTrailingZeros
from lanewise.ir import I32, VOID, Function, Load, MemoryFlags, Op, Rewriter, Store, Type, Value
from lanewise.ir.types import get_int_type
from lanewise.transform.context import PassContext

_WORD_ACCESS_FLAGS = MemoryFlags(4, volatile=True)  # so that nothing narrows it again


class _PrivateAccessLegalizer(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.trailing_zeros = KnownTrailingZeros(function)

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, Load | Store) and old.allocation.space == "private":
            return self.rewrite_access(old)
        return super().rewrite_value(old)

    def rewrite_access(self, access: Load | Store) -> Value:
        builder, type = self.builder, access.element_type
        base, offset, mask, *stored = map(self.map_value, access.operands)
        chunk_type = get_int_type(8 * min(type.size, 4, 1 << self.trailing_zeros[access.offset]))
        elements = self.split_loads[access] = []
        for index in range(access.element_count):
            element = builder.const(type.as_int, 0)
            for byte in range(0, type.size, chunk_type.size):
                address = base, offset + (index * type.size + byte), mask
                if stored:
                    bits = builder.bitcast(stored[index], type.as_int) >> 8 * byte
                    self.emit_chunk_store(*address, builder.resize_int(bits, chunk_type))
                else:
                    chunk = self.emit_chunk_load(*address, chunk_type)
                    element |= builder.resize_int(chunk, type.as_int) << 8 * byte
            elements.append(builder.bitcast(element, type))
        return elements[0]

    def emit_bit_offset(self, offset: Value, chunk_type: Type) -> Value:
        return (self.builder.resize_int(offset, I32) & 4 - chunk_type.size) * 8

    def emit_chunk_load(self, base: Value, offset: Value, mask: Value, chunk_type: Type) -> Value:
        # LLVM would put a read of a fixed register in the same group as an indexed write to it.
        opaque_zero = self.builder.param("work.dim") >> 32 << 2
        word = self.builder.emit_op(Op.LOAD, I32, (base, (offset & -4) + opaque_zero, mask), _WORD_ACCESS_FLAGS)
        return self.builder.resize_int(word >> self.emit_bit_offset(offset, chunk_type), chunk_type)

    def emit_chunk_store(self, base: Value, offset: Value, mask: Value, bits: Value) -> None:
        builder, shift = self.builder, self.emit_bit_offset(offset, bits.type)
        word = builder.resize_int(bits, I32) << shift
        if bits.type is not I32:
            word |= self.emit_chunk_load(base, offset, mask, I32) & ~(bits.type.mask << shift)
        builder.emit_op(Op.STORE, VOID, (base, offset & -4, mask, word), _WORD_ACCESS_FLAGS)


def legalize_private_accesses(function: Function, context: PassContext) -> Function:
    return _PrivateAccessLegalizer(function).rewrite_function()
