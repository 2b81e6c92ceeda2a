"""Interleave private arrays in local memory, so that the lanes of each element are adjacent.

a[i], in the work-item with slot s of n    ->    local[i * n + s]
"""

import math
from collections.abc import Sequence

from lanewise.analysis.affine import decompose_modular
from lanewise.ir import (
    I64,
    VOID,
    Allocation,
    Atomic,
    Function,
    Load,
    MemoryAccess,
    Op,
    Region,
    Rewriter,
    Store,
    Value,
    walk_instances,
    walk_statements,
)
from lanewise.transform.context import PassContext


class _PrivateArrayInterleaver(Rewriter):
    def __init__(
        self, function: Function, element_sizes: dict[Allocation, int], local_size: Sequence[int], axis: int
    ) -> None:
        super().__init__(function)
        self.element_sizes, self.local_size = element_sizes, local_size
        self.axis_order = sorted(range(3), key=lambda k: k == axis)
        loops = [n for n in walk_statements(function.root.body) if n.op is Op.WORK_ITEM_LOOP]
        # With one parallel region that runs once, each lane tile can reuse the same storage.
        self.reuses_storage = len(loops) == 1 and loops[0] in function.root.body

    def rewrite_work_item_loop(self, old: Region) -> None:
        self.current_loop = old
        super().rewrite_work_item_loop(old)

    def emit_slot_index(self) -> tuple[Value, int]:
        """Return the work-item's slot and the number of slots."""
        slot, sizes = self.builder.const(I64, 0), self.local_size
        ids = [self.map_value(param) for param in self.current_loop.params]
        if self.reuses_storage:
            sizes = self.current_loop.tile_size
            ids = [ids[k] - ids[k + 3] for k in range(3)]
        for k in self.axis_order:
            slot = slot * sizes[k] + ids[k] if sizes[k] > 1 else slot
        return slot, math.prod(sizes)

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, MemoryAccess) and old.allocation in self.element_sizes:
            return self.rewrite_access(old)
        return super().rewrite_value(old)

    def rewrite_access(self, old: MemoryAccess) -> Value:
        builder, array = self.builder, old.allocation
        assert array.size is not None
        _, offset, mask, *operands = map(self.map_value, old.operands)
        (slot, count), element_size = self.emit_slot_index(), self.element_sizes[array]
        size = array.size + -array.size % 8
        base = builder.buffer(array._replace(space="local", size=size * count))
        if not element_size:
            address = base, slot * size + offset, mask
            return builder.emit_op(old.op, old.type, (*address, *operands), old.attribute)

        def emit_element_address(k: int) -> tuple[Value, Value, Value]:
            return base, slot * element_size + (offset + k * element_size) * count, mask

        if isinstance(old, Load):
            self.split_loads[old] = [
                builder.emit_op(Op.LOAD, old.type.scalar, emit_element_address(k), old.flags)
                for k in range(old.type.count)
            ]
            return self.split_loads[old][0]
        if isinstance(old, Atomic):
            address = emit_element_address(0)
            return builder.emit_op(Op.ATOMIC, old.type, (*address, *operands), old.update)
        for k, operand in enumerate(operands):
            builder.emit_op(Op.STORE, VOID, (*emit_element_address(k), operand), old.attribute)
        return builder.true


def interleave_private_arrays(function: Function, context: PassContext) -> Function:
    """Interleave private arrays. One accessed at several widths stays contiguous per item."""
    element_sizes: dict[Allocation, int] = {}
    for access in walk_instances(function.root.body, MemoryAccess):
        if (array := access.allocation).space == "private":
            size = (access.value if isinstance(access, Store) else access).type.size
            expr = decompose_modular(access.offset)
            aligned = math.gcd(size, expr.constant, *expr.terms.values()) == size
            element_sizes[array] = size if aligned and element_sizes.get(array, size) == size else 0
    if not element_sizes:
        return function
    local_size, axis = context.local_size, context.get_lane_axis()
    return _PrivateArrayInterleaver(function, element_sizes, local_size, axis).rewrite_function()
