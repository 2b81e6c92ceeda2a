"""Hoist bounds checks on an induction variable out of a loop with data-dependent bounds.

for (j = a; j < b; j++) { bounds_check x[j]; ... }

if (a < b) bounds_check x[a]
for (j = a; j < min(b, length(x)); j++) { ... }
if (j < b) bounds_check x[j]
"""

from lanewise.analysis.loops import UnitStepLoop, find_loops, match_unit_step_loop
from lanewise.ir import I32, I64, VOID, BoundsCheck, Function, If, Op, Region, Rewriter, Value
from lanewise.transform.bounds.tolerant_reads import is_tolerant_check
from lanewise.transform.context import PassContext

_MAX_OFFSET = 1 << 62  # beyond any buffer, yet adding a size cannot overflow
_CheckStrides = dict[BoundsCheck, int]  # the bytes by which each offset rises per iteration
_CheckedLoop = tuple[UnitStepLoop, _CheckStrides]


class _BoundsCheckHoister(Rewriter):
    def __init__(self, function: Function, loops: dict[Region, _CheckedLoop]) -> None:
        super().__init__(function)
        self.loops = loops
        self.hoisted_checks = {check for _, checks in loops.values() for check in checks}
        self.clamped_exits: dict[If, tuple[_CheckedLoop, Value]] = {}  # with the new bound

    def rewrite_value(self, old: Value) -> Value:
        return self.builder.true if old in self.hoisted_checks else super().rewrite_value(old)

    def emit_less_than(self, counted: UnitStepLoop, index: Value, end: Value) -> Value:
        return self.builder.emit_arithmetic(Op.SLT if counted.is_signed else Op.ULT, index, end)

    def emit_offset(self, counted: UnitStepLoop, check: BoundsCheck, index: Value) -> Value:
        return counted.emit_offset_at(check.offset, index, self.map_value)

    def emit_max_offset(self, check: BoundsCheck) -> Value:
        return self.map_value(check.allocation_size) - check.info.size

    def emit_checks(self, counted: UnitStepLoop, checks: _CheckStrides, index: Value) -> None:
        for check in checks:
            self.builder.location = check.location
            base, size = self.map_value(check.base), self.map_value(check.allocation_size)
            operands = base, self.emit_offset(counted, check, index), self.builder.true, size
            self.builder.emit_op(Op.BOUNDS_CHECK, VOID, operands, check.info)

    def emit_fast_range_test(self, counted: UnitStepLoop, checks: _CheckStrides) -> Value:
        """Emit a test that all iterations are in bounds. Its limits are usually invariant."""
        builder, emit = self.builder, self.builder.emit_arithmetic
        start = self.map_value(counted.start)
        low, high = builder.const(I64, 0), builder.const(I64, min(start.type.mask, I32.mask) >> 1)
        for check, stride in checks.items():
            first = self.emit_offset(counted, check, builder.const(start.type, 0))
            first = emit(Op.SMIN, emit(Op.SMAX, first, -_MAX_OFFSET), _MAX_OFFSET)
            remaining_bytes = self.emit_max_offset(check) + stride - first
            low = emit(Op.UMAX, low, emit(Op.UDIV, emit(Op.SMAX, -first, 0) + (stride - 1), stride))
            high = emit(Op.UMIN, high, emit(Op.UDIV, emit(Op.SMAX, remaining_bytes, 0), stride))
        last = emit(Op.UMAX, start, self.map_value(counted.bound))
        is_below = emit(Op.ULE, last, builder.resize_int(high, start.type))
        return is_below & emit(Op.ULE, low, builder.resize_int(start, I64))

    def emit_clamped_bound(self, counted: UnitStepLoop, checks: _CheckStrides) -> Value:
        """Check the first iteration, and emit the bound below which all `checks` pass."""
        builder, emit = self.builder, self.builder.emit_arithmetic
        start, bound = self.map_value(counted.start), self.map_value(counted.bound)
        end = builder.create_variable(bound)
        with (
            builder.if_then(emit(Op.UNLIKELY, ~self.emit_fast_range_test(counted, checks))),
            builder.if_then(self.emit_less_than(counted, start, bound)),
        ):
            self.emit_checks(counted, checks, start)
            trip_count = builder.resize_int(bound - start, I64)
            for check, stride in checks.items():
                remaining = self.emit_max_offset(check) - self.emit_offset(counted, check, start)
                trip_count = emit(Op.UMIN, trip_count, emit(Op.UDIV, remaining, stride) + 1)
            builder.set_variable(end, start + builder.resize_int(trip_count, start.type))
        return end.value

    def rewrite_loop(self, old: Region) -> None:
        if loop := self.loops.get(old):
            counted, checks = loop
            self.clamped_exits[counted.exit_test] = loop, self.emit_clamped_bound(counted, checks)
        super().rewrite_loop(old)

    def rewrite_if(self, old: If) -> None:
        if old not in self.clamped_exits:
            super().rewrite_if(old)
            return
        builder, ((counted, checks), end) = self.builder, self.clamped_exits[old]
        index = self.map_value(counted.induction_variable)
        with builder.if_branch(~self.emit_less_than(counted, index, end)):
            is_early_exit = self.emit_less_than(counted, index, self.map_value(counted.bound))
            with builder.if_then(builder.emit_arithmetic(Op.UNLIKELY, is_early_exit)):
                self.emit_checks(counted, checks, index)
            self.rewrite_body(old.body)


def hoist_bounds_checks(function: Function, context: PassContext) -> Function:
    loops, axes = {}, context.get_uniformity(function).varying_axes
    for loop in find_loops(function.root.body):
        if counted := match_unit_step_loop(loop):
            # A clamped bound that differs between work-items would make a uniform loop diverge.
            is_divergent = axes[counted.start] or axes[counted.bound]
            checks = {
                check: stride
                for check in counted.must_execute
                if isinstance(check, BoundsCheck) and check.mask.is_constant_equal(1)
                if not is_tolerant_check(check) and (is_divergent or not axes[check.offset])
                if (stride := counted.get_stride(check.offset))
            }
            if checks:
                loops[loop] = counted, checks
    return _BoundsCheckHoister(function, loops).rewrite_function() if loops else function
