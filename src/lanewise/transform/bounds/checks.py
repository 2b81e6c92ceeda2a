"""Insert a bounds check before each access, and lower the checks that survive optimization.

load a[i]    ->    bounds_check a[i]; load a[i]
             ->    trap_unless i < length(a); load a[i]
"""

from lanewise.analysis.affine import decompose_modular
from lanewise.ir import (
    ACCESS_DESCRIPTIONS,
    I32,
    INVALID_ALLOCATION,
    VOID,
    BoundsCheck,
    BoundsCheckInfo,
    Function,
    MemoryAccess,
    Op,
    Rewriter,
    Value,
)
from lanewise.ir.signature import ALLOCATION_TABLE
from lanewise.transform.context import PassContext


class _BoundsCheckInserter(Rewriter):
    checks_all_accesses: bool

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, MemoryAccess) and self.needs_check(old):
            base, offset, mask = map(self.map_value, (old.base, old.offset, old.mask))
            operands = base, offset, mask, self.builder.allocation_size(base)
            info = BoundsCheckInfo(ACCESS_DESCRIPTIONS[old.op], old.size_bytes)
            self.builder.emit_op(Op.BOUNDS_CHECK, VOID, operands, info)
        return super().rewrite_value(old)

    def needs_check(self, access: MemoryAccess) -> bool:
        if access.allocation == INVALID_ALLOCATION:
            return True
        # A lookup in the allocation table tests its own index.
        return self.checks_all_accesses and access.allocation.name != ALLOCATION_TABLE


def insert_bounds_checks(function: Function, context: PassContext) -> Function:
    """Check every access, or without `checks_all_accesses` those to no valid allocation."""
    context.keeps_unused_loads = False
    rewriter = _BoundsCheckInserter(function)
    rewriter.checks_all_accesses = context.checks_all_accesses
    return rewriter.rewrite_function()


def build_bounds_test(offset: Value, access_size: int, allocation_size: Value) -> Value:
    """Build the condition that `access_size` bytes at `offset` lie within `allocation_size`."""
    builder, emit = offset.builder, offset.builder.emit_arithmetic
    offset_limit = allocation_size - access_size + 1  # exclusive
    in_bounds = emit(Op.ULT, offset, emit(Op.SMAX, offset_limit, 0))
    expr = decompose_modular(offset)
    if len(expr.terms) != 1:
        return in_bounds
    ((atom, scale),) = expr.terms.items()
    if not (atom.op in (Op.SEXT, Op.ZEXT) and 0 <= expr.constant < scale < 1 << 30):
        return in_bounds
    # Most offsets scale a 32-bit index, which is cheaper to test.
    count = emit(Op.UDIV, emit(Op.SMAX, offset_limit - expr.constant, 0) + (scale - 1), scale)
    if (padding := scale - access_size - expr.constant) >= 0:
        count = emit(Op.UDIV, allocation_size + padding, scale)  # equivalent, in fewer ops
    index = builder.resize_int(atom, I32)
    if atom.op is Op.SEXT or atom.source.type.bits < 32:
        return emit(Op.ULT, index, builder.resize_int(emit(Op.UMIN, count, 1 << 31), I32))
    last_index = builder.resize_int(emit(Op.UMIN, count - 1, I32.mask), I32)
    return emit(Op.ULE, index, last_index) & count.ne(0)


class _BoundsCheckLowering(Rewriter):
    def rewrite_value(self, old: Value) -> Value:
        if not isinstance(old, BoundsCheck):
            return super().rewrite_value(old)
        base, offset, mask, allocation_size = map(self.map_value, old.operands)
        operands = base, offset, mask, build_bounds_test(offset, old.info.size, allocation_size)
        return self.builder.emit_op(Op.TRAP_UNLESS, VOID, operands, old.info)


def lower_bounds_checks(function: Function, context: PassContext) -> Function:
    return _BoundsCheckLowering(function).rewrite_function()
