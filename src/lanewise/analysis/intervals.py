"""Interval arithmetic on symbolic bounds."""

from typing import NamedTuple

from lanewise.analysis.affine import AffineExpr
from lanewise.analysis.assumptions import NO_ASSUMPTIONS, Assumptions, AssumptionTracker
from lanewise.ir import Op, Type
from lanewise.ir.ops import DIVISION_OPS, REMAINDER_OPS


class Interval(NamedTuple):
    """Inclusive bounds on a signed value, valid under `assumptions`."""

    low: AffineExpr
    high: AffineExpr
    assumptions: Assumptions = NO_ASSUMPTIONS


def make_constant_interval(low: int, high: int, assumptions: Assumptions = NO_ASSUMPTIONS) -> Interval:
    return Interval(AffineExpr(low), AffineExpr(high), assumptions)


def get_full_range(type: Type) -> Interval:
    return make_constant_interval(-1 << (type.bits - 1), type.mask >> 1)


class IntervalArithmetic:
    """Operations on intervals, without wraparound. A method returns None if it has no bound."""

    def __init__(self, tracker: AssumptionTracker) -> None:
        self.tracker = tracker

    def prove_within(self, x: Interval, low: int | None, high: int | None = None) -> Interval | None:
        """Return `x` with the assumptions that keep it in [`low`, `high`]; None is unbounded."""
        expressions = [] if low is None else [x.low - low]
        assumptions = self.tracker.try_prove(*expressions, *([] if high is None else [AffineExpr(high) - x.high]))
        return None if assumptions is None else x._replace(assumptions=x.assumptions | assumptions)

    def prove_below(self, x: Interval, y: Interval, gap: int) -> Assumptions | None:
        """Return the assumptions under which `x + gap <= y`."""
        assumptions = self.tracker.try_prove(y.low - x.high - gap)
        return None if assumptions is None else assumptions | x.assumptions | y.assumptions

    def _make_interval(self, low: AffineExpr | None, high: AffineExpr | None, *operands: Interval) -> Interval | None:
        if low is None or high is None:
            return None
        return Interval(low, high, NO_ASSUMPTIONS.union(*[x.assumptions for x in operands]))

    def compute_union(self, x: Interval, y: Interval) -> Interval | None:
        apply = self.tracker.apply_op
        low, high = apply(Op.SMIN, x.low, y.low), apply(Op.SMAX, x.high, y.high)
        return self._make_interval(low, high, x, y)

    def is_tighter(self, old: AffineExpr, new: AffineExpr, sign: int) -> bool:
        """Return whether `new` is as tight as `old`, as upper (`sign` 1) or lower (-1) bound."""
        improvements = self.tracker.evaluate_on_samples((old - new) * sign)
        return max(improvements, default=(old.constant - new.constant) * sign) >= 0

    def apply_binary(self, op: Op, x: Interval, y: Interval, bits: int) -> Interval | None:
        apply = self.tracker.apply_op
        if op is Op.ADD:
            return self._make_interval(x.low + y.low, x.high + y.high, x, y)
        if op is Op.SUB:
            return self._make_interval(x.low - y.high, x.high - y.low, x, y)
        if op in (Op.SMIN, Op.SMAX):
            return self._make_interval(apply(op, x.low, y.low), apply(op, x.high, y.high), x, y)
        if op is Op.MUL:
            return self._bound_product(x, y)
        if op in (Op.SHL, Op.LSHR, Op.ASHR):
            return self._bound_shift(op, x, y, bits)
        left, right = self.prove_within(x, 0), self.prove_within(y, 1 if op in DIVISION_OPS else 0)
        if op in (Op.AND, Op.UMIN):
            bound = right or left
            if left and right and self.is_tighter(right.high, left.high, 1):
                bound = left
            return bound and bound._replace(low=AffineExpr())
        if op in REMAINDER_OPS and right:
            low = AffineExpr() if left or op is Op.UREM else AffineExpr(1) - right.high
            return self._make_interval(low, right.high - 1, right, left or right)
        if not (left and right):
            return None
        if op in (Op.UDIV, Op.SDIV):
            quotients = apply(Op.SDIV, x.low, y.high), apply(Op.SDIV, x.high, y.low)
            return self._make_interval(*quotients, left, right)
        larger = apply(Op.SMAX, x.high, y.high)
        if op is Op.UMAX:
            return self._make_interval(x.low, larger, left, right)
        if op in (Op.OR, Op.XOR) and larger:
            ones = self.tracker.compute_low_mask(larger)
            return self._make_interval(AffineExpr(), ones, left, right)
        return None

    def _bound_product(self, x: Interval, y: Interval) -> Interval | None:
        apply = self.tracker.apply_op
        for left, right in ((x, y), (y, x)):
            if right.low is right.high and not right.low.terms:
                bounds = left.low * right.low.constant, left.high * right.low.constant
                return self._make_interval(*(bounds if right.low.constant >= 0 else bounds[::-1]), x, y)
        for left, right in ((x, y), (y, x)):
            if nonnegative := self.prove_within(right, 0):
                low_sign = self.tracker.try_prove(left.low)
                high_sign = self.tracker.try_prove(left.high)
                if low_sign is None:
                    low_sign = self.tracker.try_prove(left.low * -1)
                    low = apply(Op.MUL, left.low, right.high)
                else:
                    low = apply(Op.MUL, left.low, right.low)
                if low_sign is not None and high_sign is not None:
                    signs = make_constant_interval(0, 0, low_sign | high_sign)
                    high = apply(Op.MUL, left.high, right.high)
                    return self._make_interval(low, high, left, nonnegative, signs)
        return None

    def _bound_shift(self, op: Op, x: Interval, y: Interval, bits: int) -> Interval | None:
        amount = self.prove_within(y, 0, bits - 1)
        if amount is None:
            return self._bound_unknown_shift(op, x)
        bounds = [self.tracker.compute_power_of_two(end) for end in (y.low, y.high)]
        if bounds[0] is None or bounds[1] is None:
            return self._bound_unknown_shift(op, x)
        power = Interval(bounds[0], bounds[0] if y.low is y.high else bounds[1], amount.assumptions)
        if op is Op.SHL:
            return self._bound_product(x, power)
        if quotient := self.apply_binary(Op.SDIV, x, power, bits):
            return quotient
        if y.low.terms or not y.low.constant:
            return None
        value_count = 1 << (bits - y.low.constant)
        low = 0 if op is Op.LSHR else -value_count // 2
        return make_constant_interval(low, low + value_count - 1, amount.assumptions)

    def _bound_unknown_shift(self, op: Op, x: Interval) -> Interval | None:
        """Bound a right shift of `x` by an unknown amount."""
        nonnegative = self.prove_within(x, 0) if op is not Op.SHL else None
        return nonnegative and nonnegative._replace(low=AffineExpr())
