"""Skip a flag store when memory already holds the value.

    *changed = 1    ->    if (*changed != 1) *changed = 1

Stores to one address serialize, and loads do not. The kernel must write only that one value to the
buffer: a stale load then costs a redundant store, and never loses one.
"""

from collections import defaultdict

from lanewise.ir import Function, Load, MemoryAccess, Op, Rewriter, Store, Value, walk_instances
from lanewise.transform.context import PassContext


def _is_launch_invariant(value: Value) -> bool:
    while value.op in (Op.ADD, Op.MUL, Op.SEXT, Op.ZEXT, Op.SEXT_NSW) and (
        len(value.operands) == 1 or value.rhs.is_const
    ):
        value = value.source
    return value.op in (Op.CONST, Op.PARAM)


def _is_flag_store(access: MemoryAccess) -> bool:
    return (
        isinstance(access, Store)
        and not access.flags.volatile
        and access.element_count == 1
        and access.allocation.size is None
        and access.mask.is_constant_equal(1)
        and _is_launch_invariant(access.offset)
        and _is_launch_invariant(access.value)
    )


class _TestBeforeStore(Rewriter):
    """Rewrites `*p = v` to `if (*p != v) *p = v` for each store in `flag_stores`."""

    def __init__(self, function: Function, flag_stores: set[MemoryAccess]) -> None:
        super().__init__(function)
        self.flag_stores = flag_stores

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, Store) and old in self.flag_stores:
            return self.rewrite_store(old)
        return super().rewrite_value(old)

    def rewrite_store(self, store: Store) -> Value:
        builder, (*address, value) = self.builder, map(self.map_value, store.operands)
        bits_type = value.type.as_int  # compare bits, so that NaN equals NaN
        current_bits = builder.emit_op(Op.LOAD, bits_type, tuple(address), store.flags)
        with builder.if_then(current_bits.ne(builder.bitcast(value, bits_type))):
            super().rewrite_value(store)
        return builder.true


def skip_redundant_flag_stores(function: Function, context: PassContext) -> Function:
    """Test each flag before storing it. No written buffer may alias another buffer."""
    writes = defaultdict(list)
    for access in walk_instances(function.root.body, MemoryAccess):
        if not isinstance(access, Load):
            writes[access.base].append(access)
    flag_stores = {
        store
        for stores in writes.values()
        if all(_is_flag_store(store) and store.operands == stores[0].operands for store in stores)
        for store in stores
    }
    return _TestBeforeStore(function, flag_stores).rewrite_function() if flag_stores else function
