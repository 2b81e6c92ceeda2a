"""A buffer of which each CPU thread updates a private copy; see `memory.privatize_atomics`."""

from typing import NamedTuple

from lanewise.ir import I64, Allocation, AtomicUpdate, Builder, Type, Value


class PrivatizedBuffer(NamedTuple):
    buffer: Allocation
    size_bytes: int
    update: AtomicUpdate
    type: Type

    def get_private_copy(self, builder: Builder) -> Value:
        return builder.buffer(Allocation(f"{self.buffer.name}#own", "local", self.size_bytes))

    def get_identity(self, builder: Builder) -> Value:
        """Return the identity element of `update`."""
        signed_max = self.type.mask >> 1
        nonzero_identities = {
            AtomicUpdate.AND: -1,
            AtomicUpdate.UMIN: -1,
            AtomicUpdate.SMIN: signed_max,
            AtomicUpdate.SMAX: ~signed_max,
        }
        return builder.const(self.type, nonzero_identities.get(self.update, 0))

    def emit_initialization(self, builder: Builder) -> None:
        with builder.for_range(builder.const(I64, 0), self.size_bytes, self.type.size) as offset:
            element = builder.ptradd(self.get_private_copy(builder), offset)
            builder.store(element, self.get_identity(builder))

    def emit_reduction(self, builder: Builder) -> None:
        with builder.for_range(builder.const(I64, 0), self.size_bytes, self.type.size) as offset:
            element = builder.ptradd(self.get_private_copy(builder), offset)
            partial_result = builder.load(self.type, element)
            with builder.if_then(partial_result.ne(self.get_identity(builder))):
                destination = builder.ptradd(builder.buffer(self.buffer), offset)
                builder.atomic(self.update, destination, partial_result)
