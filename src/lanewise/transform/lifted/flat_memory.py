"""Resolve each access to a flat 32-bit address space to the buffer that its address derives from.

    p = a.address + 4 * i; load flat[p]    ->    load a[4 * i]

An address with a known provenance is carried as an offset through selects and loops, which exposes
its stride and keeps it out of other buffers. Any other address is looked up among all buffers at
each access.
"""

from collections.abc import Mapping

from lanewise.analysis.provenance import compute_provenance
from lanewise.analysis.trailing_zeros import KnownTrailingZeros
from lanewise.ir import (
    I32,
    I64,
    INVALID_ALLOCATION,
    Allocation,
    BufferBase,
    Function,
    Load,
    MemoryAccess,
    Op,
    Region,
    Rewriter,
    Value,
)
from lanewise.transform.context import PassContext
from lanewise.transform.memory.resolve_pointers import redirect_access

FLAT_MEMORY = Allocation("%flat", "global")
ALIGNMENT_BITS = 8  # trailing zeros of every buffer's address


class _FlatMemoryResolver(Rewriter):
    def __init__(self, function: Function, buffers: Mapping[str, Allocation], zero_based_buffer: Allocation) -> None:
        super().__init__(function)
        traced = compute_provenance(function, buffers, ALIGNMENT_BITS)
        self.provenance = {value: buffers[name] for value, name in traced.items()}
        self.zero_based_buffer = zero_based_buffer
        self.trailing_zeros = KnownTrailingZeros(function, dict.fromkeys(buffers, ALIGNMENT_BITS))
        self.addresses = {array: self.builder.param(name, I32) for name, array in buffers.items()}
        self.offsets: dict[Value, Value] = {}

    def get_offset(self, old: Value) -> Value:
        """Return `old` minus the address of its buffer, if it has a provenance."""
        if old not in self.provenance:
            return self.map_value(old)
        return self.offsets.get(old) or self.builder.const(I32, 0)

    def emit_address(self, old: Value, offset: Value) -> Value:
        if old not in self.provenance:
            return offset
        self.offsets[old] = offset
        return offset + self.addresses[self.provenance[old]]

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, MemoryAccess) and isinstance(old.base, BufferBase) and old.allocation == FLAT_MEMORY:
            return self.rewrite_access(old)
        if old not in self.provenance:
            return super().rewrite_value(old)
        if old.op is Op.AND and self.trailing_zeros[old.lhs] >= (old.rhs.bits ^ I32.mask).bit_length():
            return self.emit_address(old, self.get_offset(old.lhs))
        operands = tuple(map(self.get_offset, old.operands))
        return self.emit_address(old, self.builder.emit_op(old.op, old.type, operands))

    def rewrite_access(self, old: MemoryAccess) -> Value:
        builder, is_extended = self.builder, old.offset.op is Op.SEXT
        address = old.offset.source if is_extended and old.offset.source.type is I32 else old.offset
        with redirect_access(self, old) as emit_access:
            if address in self.provenance:
                offset = builder.resize_int(self.get_offset(address), I64, signed=True)
                emit_access(self.provenance[address], offset)
            base_addresses = self.addresses | (
                {self.zero_based_buffer: builder.const(I32, 0)} if isinstance(old, Load) else {}
            )
            flat_address = builder.resize_int(self.map_value(old.offset), I32)
            for array, start in base_addresses.items() if builder.reachable else ():
                offset = builder.resize_int(flat_address - start, I64)
                with builder.if_branch(offset < builder.allocation_size(builder.buffer(array))):
                    emit_access(array, offset)
            emit_access(INVALID_ALLOCATION, builder.resize_int(flat_address, I64))
        return self.split_loads[old][0]

    def map_jump_operands(self, region: Region, operands: tuple[Value, ...]) -> list[Value]:
        return [
            self.get_offset(arg) if param in self.provenance else self.map_value(arg)
            for param, arg in zip(region.params, operands, strict=True)
        ]

    def bind_params(self, region: Region, new: list[Value]) -> None:
        for param, value in zip(region.params, new, strict=True):
            self.value_map[param] = self.emit_address(param, value)


def resolve_flat_memory(function: Function, context: PassContext) -> Function:
    """Resolve to the context's `allocations`, whose addresses are I32, or `zero_based_buffer`."""
    resolver = _FlatMemoryResolver(function, context.allocations, context.zero_based_buffer)
    return resolver.rewrite_function()
