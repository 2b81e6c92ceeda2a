"""Masked memory accesses, and the atomic updates common to buffers, images and LDS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.frontend.tahiti.wavefront import emit_wave_any
from lanewise.ir import I32, I64, VOID, Allocation, AtomicUpdate, MemoryFlags, Op, Type, Value, apply_op
from lanewise.ir.types import get_float_type

# The flat address space. An access has the full address as its offset, and the address's low word
# added to its base. A later pass recovers the allocation that it belongs to.
FLAT_MEMORY = Allocation("%memory", "global")
_ADDRESS_MASK = (1 << 48) - 1  # addresses wrap, which LLVM relies on for negative bases
# An IR atomic, or a function of the old value and the operands that a CAS loop applies.
AtomicOperation = AtomicUpdate | Callable[..., Value]


class MaskedAddress(NamedTuple):
    base: Value
    offset: Value
    mask: Value

    @classmethod
    def from_flat_address(cls, address: Value, low: Value, mask: Value) -> MaskedAddress:
        builder = address.builder
        base = builder.ptradd(builder.buffer(FLAT_MEMORY), builder.resize_int(low, I64))
        return cls(base, address & _ADDRESS_MASK, mask)

    @classmethod
    def from_allocation(cls, allocation: Allocation, offset: Value, mask: Value) -> MaskedAddress:
        builder = offset.builder
        return cls(builder.buffer(allocation), builder.resize_int(offset, I64, signed=True), mask)

    def emit_load(self, type: Type, count: int = 1) -> list[Value]:
        builder, flags = self.base.builder, MemoryFlags(min(type.size, 4))
        return builder.extract_results(builder.emit_op(Op.LOAD, type.with_count(count), self, flags))

    def emit_store(self, *values: Value) -> None:
        flags = MemoryFlags(min(values[0].type.size, 4))
        self.base.builder.emit_op(Op.STORE, VOID, (*self, *values), flags)

    def emit_atomic(self, update: AtomicOperation, *operands: Value) -> Value:
        if not isinstance(update, AtomicUpdate):
            return self._emit_cas_loop(update, operands)
        return self.base.builder.emit_op(Op.ATOMIC, operands[0].type, (*self, *operands), update)

    def _emit_cas_loop(self, function: Callable[..., Value], operands: Sequence[Value]) -> Value:
        builder = self.base.builder
        current = builder.create_variable(self.emit_load(operands[0].type)[0])
        pending = builder.create_variable(self.mask)
        with builder.block() as done, builder.loop(current, pending):
            old, mask = current.value, pending.value
            observed = self._replace(mask=mask).emit_atomic(AtomicUpdate.CMPXCHG, old, function(old, *operands))
            builder.set_variable(current, builder.select(mask, observed, old))
            builder.set_variable(pending, mask & observed.ne(old))
            builder.jump_if(~emit_wave_any(pending.value), done)
        return current.value


def _bitcast_to_float(x: Value) -> Value:
    return x.builder.bitcast(x, get_float_type(x.type.bits))


def _make_float_update(op: Op) -> Callable[[Value, Value], Value]:
    return lambda old, x: x.builder.bitcast(apply_op(op, _bitcast_to_float(old), _bitcast_to_float(x)), x.type)


# By the stem of the buffer instruction's mnemonic.
ATOMIC_OPERATIONS: dict[str, AtomicOperation] = {
    "swap": AtomicUpdate.XCHG,
    "cmpswap": AtomicUpdate.CMPXCHG,
    "add": AtomicUpdate.ADD,
    "sub": AtomicUpdate.SUB,
    "smin": AtomicUpdate.SMIN,
    "umin": AtomicUpdate.UMIN,
    "smax": AtomicUpdate.SMAX,
    "umax": AtomicUpdate.UMAX,
    "and": AtomicUpdate.AND,
    "or": AtomicUpdate.OR,
    "xor": AtomicUpdate.XOR,
    "rsub": lambda old, x: x - old,
    "inc": lambda old, x: x.builder.select(x.builder.emit_arithmetic(Op.ULT, old, x), old + 1, 0),
    "dec": lambda old, x: x.builder.emit_arithmetic(Op.UMIN, old - 1, x),
    "mskor": lambda old, mask, x: old & ~mask | x,
    "fmin": _make_float_update(Op.FMIN),
    "fmax": _make_float_update(Op.FMAX),
    "fcmpswap": lambda old, expected, x: x.builder.select(
        _bitcast_to_float(old).eq(_bitcast_to_float(expected)), x, old
    ),
}


def emit_resource_atomic(address: MaskedAddress, stem: str, data: Sequence[Value]) -> Value:
    """Emit a buffer or image atomic. `data` has the new value before the expected one."""
    return address.emit_atomic(ATOMIC_OPERATIONS[stem], *data[::-1])


def extend_to_word(x: Value, signed: bool) -> Value:
    return x.builder.resize_int(x, I32, signed) if x.type.bits < 32 else x
