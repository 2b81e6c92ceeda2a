"""Use range analysis to fold comparisons and clamps.

    if (i < n) y[i] = x[clamp(i - 1, 0, n - 1)]    ->    y[i] = x[i - 1]

Given launch samples, a condition that fails only at the boundary of the launch is assumed, and the
precondition tests it once for a whole group range.
"""

from lanewise.analysis.assumptions import Assumptions
from lanewise.ir import BOOL, Function, Op, Rewriter, Value
from lanewise.ir.ops import REMAINDER_OPS
from lanewise.ir.simplify import INVERSE_COMPARISONS
from lanewise.transform.context import PassContext

_UNSIGNED_OPS = {Op.SDIV: Op.UDIV, Op.SREM: Op.UREM}
_MIN_MAX_COMPARISONS = {Op.SMIN: Op.SLE, Op.SMAX: Op.SLE, Op.UMIN: Op.ULE, Op.UMAX: Op.ULE}


class _ConditionFolder(Rewriter):
    def __init__(self, function: Function, context: PassContext) -> None:
        super().__init__(function)
        self.tracker, self.ranges = context.assumptions, context.create_range_analysis(function)
        self.assume_interior = context.excludes_edges
        self.varying_axes = context.get_uniformity(function).varying_axes

    def try_commit(self, value: Value, assumptions: Assumptions) -> bool:
        # Do not speculate on a uniform test: it is cheap, and may differ in a later launch.
        if assumptions and not (self.assume_interior and self.varying_axes[value]):
            return False
        self.tracker.commit_assumptions(assumptions)
        return True

    def try_decide_comparison(self, op: Op, old: Value) -> bool | None:
        """Return the outcome of the comparison `op` on the operands of `old`, if constant."""
        if old.lhs.type is BOOL:
            return None
        outcome = self.ranges.evaluate_comparison(op, old.lhs, old.rhs, old)
        return outcome[0] if outcome and self.try_commit(old, outcome[1]) else None

    def try_bound_lhs(self, old: Value, maximum: int | None = None) -> bool:
        """Prove or assume that `0 <= old.lhs <= maximum`."""
        interval = self.ranges.get_interval(old.lhs, old)
        bounded = self.ranges.arithmetic.prove_within(interval, 0, maximum)
        return bounded is not None and self.try_commit(old, bounded.assumptions)

    def try_fold_remainder(self, old: Value) -> Value | None:
        """Fold `x % n` and `(x + n) % n`, which wrap only at the boundary of a periodic grid."""
        x, n = (self.ranges.get_interval(arg, old) for arg in old.operands)
        for quotient in (0, 1):
            exprs = n.low - 1, x.low - n.high * quotient, n.low * (quotient + 1) - x.high - 1
            proof = self.tracker.try_prove(*exprs)
            if proof is not None and self.try_commit(old, proof | x.assumptions | n.assumptions):
                return self.map_value(old.lhs) - self.map_value(old.rhs) * quotient
        return None

    def rewrite_value(self, old: Value) -> Value:
        op, builder = old.op, self.builder
        if op in INVERSE_COMPARISONS:
            if (holds := self.try_decide_comparison(op, old)) is not None:
                return builder.const(BOOL, holds)
        elif op in _MIN_MAX_COMPARISONS:
            if (holds := self.try_decide_comparison(_MIN_MAX_COMPARISONS[op], old)) is not None:
                return self.map_value(old.lhs if holds == (op in (Op.SMIN, Op.UMIN)) else old.rhs)
        elif op in REMAINDER_OPS and (remainder := self.try_fold_remainder(old)):
            return remainder
        elif op is Op.AND and old.rhs.is_const:
            mask = old.rhs.signed_value
            if mask > 0 and not mask & (mask + 1) and self.try_bound_lhs(old, mask):
                return self.map_value(old.lhs)
        elif op in _UNSIGNED_OPS and old.rhs.is_const:
            dividend, divisor = old.operands
            if divisor.signed_value > 0 and self.try_bound_lhs(old):
                operands = self.map_value(dividend), self.map_value(divisor)
                return builder.emit_arithmetic(_UNSIGNED_OPS[op], *operands)
        return super().rewrite_value(old)


def fold_conditions(function: Function, context: PassContext) -> Function:
    """Fold conditions. Without `context.excludes_edges`, only those that hold for every launch."""
    return _ConditionFolder(function, context).rewrite_function()
