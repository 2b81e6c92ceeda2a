"""Eliminate the bounds checks that range analysis proves, or can assume, to pass.

    bounds_check tile[local_id]; load tile[local_id]    ->    load tile[local_id]

A buffer argument's size is not a constant, so its checks move into the precondition.
"""

from lanewise.ir import BoundsCheck, Function, Rewriter, Value, walk_instances
from lanewise.transform.context import PassContext


class _BoundsCheckEliminator(Rewriter):
    def __init__(self, function: Function, context: PassContext) -> None:
        super().__init__(function)
        self.tracker, self.ranges = context.assumptions, context.create_range_analysis(function)

    def try_prove_check(self, check: BoundsCheck) -> bool:
        """Prove that `check` passes, and commit the assumptions that the proof needs."""
        if not (self.tracker.samples or check.allocation_size.is_const):
            return False
        ranges, arithmetic = self.ranges, self.ranges.arithmetic
        allocation_size = ranges.get_interval(check.allocation_size, check)
        offset = arithmetic.prove_within(ranges.get_interval(check.offset, check), 0)
        proof = arithmetic.prove_below(offset, allocation_size, check.info.size) if offset else None
        if proof is not None:
            self.tracker.commit_assumptions(proof)
        return proof is not None

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, BoundsCheck) and self.try_prove_check(old):
            return self.builder.true
        return super().rewrite_value(old)


def eliminate_bounds_checks(function: Function, context: PassContext) -> Function:
    checks = walk_instances(function.root.body, BoundsCheck)
    if not any(context.assumptions.samples or check.allocation_size.is_const for check in checks):
        return function
    return _BoundsCheckEliminator(function, context).rewrite_function()
