"""Simplify the paths on which lifted Tahiti code reports a failed bounds check.

    row = atomic_add(faults); store; store; trap    ->    a bounds check that fails

For 64 lanes, such a path is more host code than the rest of most kernels. Its first store holds the
offset and the check's index, which is all that the replacement needs. Other patterns are left
unchanged.
"""

from collections import defaultdict

from lanewise.analysis.affine import decompose_modular
from lanewise.ir import (
    I64,
    TRAP_ALLOCATION,
    VOID,
    AddressedOp,
    Allocation,
    Atomic,
    BoundsCheck,
    BoundsCheckInfo,
    BufferBase,
    Function,
    Op,
    Rewriter,
    Store,
    Value,
    walk_instances,
)
from lanewise.ir.words import join_words
from lanewise.transform.context import PassContext

FAULT_BUFFER = "%faults"
REPORTED_PREFIX = "%reported#"  # followed by the check's index


def _find_row_atomic(offset: Value) -> Value:
    while offset.operands and not isinstance(offset, Atomic):
        offset = offset.lhs
    return offset


def _get_static_allocation(node: AddressedOp) -> Allocation | None:
    return node.allocation if isinstance(node.base, BufferBase) else None


def _get_constant_offset(store: Store) -> int:
    return decompose_modular(store.offset.source).constant


class _FaultReportRewriter(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        rows = defaultdict(list)
        for store in walk_instances(function.root.body, Store):
            if (allocation := _get_static_allocation(store)) and allocation.name == FAULT_BUFFER:
                rows[_find_row_atomic(store.offset)].append(store)
        self.reports: set[Value] = set()
        self.dropped: set[Value] = set()
        for row_atomic, stores in rows.items():
            if isinstance(row_atomic, Atomic) and [len(s.values) for s in stores] == [4, 4]:
                first, last = sorted(stores, key=_get_constant_offset)
                _, _, index, _ = first.values
                if index.is_const and _get_constant_offset(first) != _get_constant_offset(last):
                    self.reports.add(first)
                    self.dropped |= {row_atomic, *stores}
        checks = walk_instances(function.root.body, BoundsCheck)
        traps = {check for check in checks if _get_static_allocation(check) == TRAP_ALLOCATION}
        if len(traps) == len(rows) == len(self.reports):  # each follows a report, so is unreachable
            self.dropped |= traps

    def rewrite_value(self, old: Value) -> Value:
        builder = self.builder
        if old in self.reports:
            _, _, mask, low, high, index, _ = map(self.map_value, old.operands)
            site = Allocation(f"{REPORTED_PREFIX}{index.bits}", "constant", 0, data=b"")
            operands = builder.buffer(site), join_words(low, high), mask, builder.const(I64, 0)
            builder.emit_op(Op.BOUNDS_CHECK, VOID, operands, BoundsCheckInfo("report", 1))
        if old in self.dropped:
            return builder.true if old.type is VOID else builder.const(old.type, 0)
        return super().rewrite_value(old)


def simplify_fault_reports(function: Function, context: PassContext) -> Function:
    return _FaultReportRewriter(function).rewrite_function()
