"""Range analysis: symbolic bounds on each integer, over all work-items of a group range."""

from collections.abc import Sequence
from functools import cached_property

from lanewise.analysis.affine import AffineExpr
from lanewise.analysis.assumptions import Assumptions, AssumptionTracker
from lanewise.analysis.conditions import Comparison, PathCondition, PathConditionAnalysis, is_offset_or_extension
from lanewise.analysis.intervals import Interval, IntervalArithmetic, get_full_range, make_constant_interval
from lanewise.analysis.trailing_zeros import KnownTrailingZeros
from lanewise.ir import Function, Op, Region, Select, Statement, Value, WorkItemId
from lanewise.ir.ops import NON_STRICT_COMPARISONS, STRICT_COMPARISONS, UNSIGNED_COMPARISONS

_MAX_QUERY_DEPTH, _MAX_QUERY_STEPS = 60, 600  # per query; beyond them, a value has its full range
_MAX_SELECT_DEPTH = 12  # each select doubles the path conditions
_MAX_INDUCTION_DEPTH = 3  # nested induction proofs


class RangeAnalysis:
    def __init__(self, function: Function, local_size: Sequence[int], tracker: AssumptionTracker) -> None:
        self.path_conditions, self.local_size = PathConditionAnalysis(function), local_size
        self.tracker, self.arithmetic = tracker, IntervalArithmetic(tracker)
        self._intervals: dict[tuple[Value, PathCondition], Interval] = {}
        self._no_wrap_intervals: dict[tuple[Value, PathCondition], Interval | None] = {}
        self._function = function
        self._param_intervals: dict[Value, Interval] = {}
        self._depth = self._induction_depth = self._step_count = 0

    @cached_property
    def _trailing_zeros(self) -> KnownTrailingZeros:
        return KnownTrailingZeros(self._function)

    def get_interval(self, value: Value, statement: Statement) -> Interval:
        return self._get_interval(value, self.path_conditions.condition_at[statement])

    def prove_no_wrap(self, value: Value, statement: Statement) -> Assumptions | None:
        """Return the assumptions under which `value` does not overflow at `statement`."""
        exact = self._get_no_wrap_interval(value, self.path_conditions.condition_at[statement])
        if exact and value.op is Op.ZEXT:
            exact = self.arithmetic.prove_within(self.get_interval(value.source, statement), 0)
        return exact.assumptions if exact else None

    def evaluate_comparison(self, op: Op, x: Value, y: Value, statement: Statement) -> tuple[bool, Assumptions] | None:
        """Return the outcome of `x op y` and its assumptions, if the outcome is constant."""
        left: Interval | None = self.get_interval(x, statement)
        right: Interval | None = self.get_interval(y, statement)
        arithmetic = self.arithmetic
        if op in UNSIGNED_COMPARISONS and left and right:
            left, right = arithmetic.prove_within(left, 0), arithmetic.prove_within(right, 0)
        if not (left and right):
            return None
        assumptions = arithmetic.prove_below(left, right, op not in NON_STRICT_COMPARISONS)
        if assumptions is not None:
            return op is not Op.EQ, assumptions
        assumptions = arithmetic.prove_below(right, left, op not in STRICT_COMPARISONS)
        if assumptions is not None:
            return op is Op.NE, assumptions
        return None

    def _get_interval(self, value: Value, path_condition: PathCondition) -> Interval:
        if value.is_const:
            point = AffineExpr(value.signed_value)
            return Interval(point, point)
        key = value, path_condition
        if key not in self._intervals:
            self._step_count = self._step_count + 1 if self._depth else 0
            if self._depth > _MAX_QUERY_DEPTH or self._step_count > _MAX_QUERY_STEPS:
                return get_full_range(value.type)
            self._depth += 1
            if symbol := self.tracker.try_make_symbol(value):
                interval = Interval(symbol, symbol, self.tracker.get_atom_assumptions(symbol))
            else:
                # Cyclic queries read each intermediate result.
                full_range = self._intervals[key] = get_full_range(value.type)
                interval = self._get_no_wrap_interval(value, path_condition) or full_range
                for comparison in path_condition.comparisons.get(value, ()):
                    self._intervals[key] = interval
                    interval = self._refine_interval(value, interval, comparison, path_condition)
                if value.op is Op.PHI and not (high := interval.high).terms:
                    # k < 64 with k += 16 means k <= 48
                    alignment = 1 << self._trailing_zeros[value]
                    interval = interval._replace(high=high - high.constant % alignment)
            self._intervals[key] = interval
            self._depth -= 1
        return self._intervals[key]

    def _get_no_wrap_interval(self, value: Value, path_condition: PathCondition) -> Interval | None:
        key = value, path_condition
        if key not in self._no_wrap_intervals:
            interval = self._compute_interval(value, path_condition) if value.type.bits > 1 else None
            full_range = get_full_range(value.type)
            self._no_wrap_intervals[key] = interval and self.arithmetic.prove_within(
                interval, full_range.low.constant, full_range.high.constant
            )
        return self._no_wrap_intervals[key]

    def _compute_interval(self, value: Value, path_condition: PathCondition) -> Interval | None:
        op, arithmetic = value.op, self.arithmetic
        if op.info.typing == "II>I":
            x = self._get_interval(value.lhs, path_condition)
            y = self._get_interval(value.rhs, path_condition)
            return arithmetic.apply_binary(op, x, y, value.type.bits)
        if op in (Op.SEXT, Op.TRUNC, Op.SEXT_NSW):
            return self._get_interval(value.source, path_condition)
        if op is Op.ZEXT:
            source = arithmetic.prove_within(self._get_interval(value.source, path_condition), 0)
            return source or make_constant_interval(0, value.source.type.mask)
        if op is Op.PHI:
            return self._get_param_interval(value, path_condition)
        if op in (Op.POPCOUNT, Op.CLZ, Op.CTZ):
            return make_constant_interval(0, value.type.bits)
        if isinstance(value, Select):
            if_true = if_false = path_condition
            if self._depth <= _MAX_SELECT_DEPTH:
                if_true = path_condition.with_condition(value.condition, True)
                if_false = path_condition.with_condition(value.condition, False)
            x = self._get_interval(value.true_value, if_true)
            return arithmetic.compute_union(x, self._get_interval(value.false_value, if_false))
        return self._get_id_interval(value) if isinstance(value, WorkItemId) else None

    def _get_id_interval(self, id: WorkItemId) -> Interval | None:
        if id.op is Op.LOCAL_ID:
            return make_constant_interval(0, self.local_size[id.axis] - 1)
        if id.op is Op.GROUP_ID and self.tracker.samples:
            get_bound = self.tracker.get_group_bound
            return Interval(get_bound("low", id.axis), get_bound("high", id.axis))
        return make_constant_interval(0, (1 << 31) - 1) if id.op is Op.GROUP_ID else None

    def _refine_interval(
        self, value: Value, known: Interval, comparison: Comparison, path_condition: PathCondition
    ) -> Interval:
        arithmetic = self.arithmetic
        for side, other, sign in ((comparison.left, comparison.right, 1), (comparison.right, comparison.left, -1)):
            offset, base = 0, known
            if side is not value:
                if not (is_offset_or_extension(side) and side.source is value):
                    continue
                offset = side.rhs.signed_value if side.op is Op.ADD else 0
                full_range = get_full_range(value.type)
                low = 0 if side.op is Op.ZEXT else full_range.low.constant - offset
                no_wrap = arithmetic.prove_within(known, low, full_range.high.constant - offset)
                if not no_wrap:
                    continue
                base = no_wrap
            bound: Interval | None = self._get_interval(other, path_condition)
            # an unsigned comparison needs nonnegative operands
            if comparison.op in UNSIGNED_COMPARISONS and bound:
                bound = arithmetic.prove_within(bound, 0)
                if sign < 0 and bound:
                    nonnegative = arithmetic.prove_within(base, -offset)
                    bound = nonnegative and bound._replace(assumptions=bound.assumptions | nonnegative.assumptions)
            if bound:
                known = self._intersect_with_bound(
                    known, base.assumptions | bound.assumptions, comparison.op, bound, sign, offset
                )
        return known

    def _intersect_with_bound(
        self, x: Interval, assumptions: Assumptions, op: Op, bound: Interval, sign: int, offset: int
    ) -> Interval:
        """Narrow `x`, given `x + offset op bound` (`sign` 1) or `bound op x + offset` (-1)."""
        lows, highs, gap = [], [], op in STRICT_COMPARISONS
        if op is Op.NE:
            is_point, distance = bound.low is bound.high, x.low + offset - bound.low
            if is_point and self.tracker.get_constant_bounds(distance) == (0, 0):
                lows.append(bound.low + 1)
        elif op is Op.EQ:
            lows, highs = [bound.low], [bound.high]
        elif sign > 0:
            lows, highs = [AffineExpr()] * (op in UNSIGNED_COMPARISONS), [bound.high - gap]
        else:
            lows = [bound.low + gap]
        for low in lows:
            if self.arithmetic.is_tighter(x.low, low - offset, -1):
                x = Interval(low - offset, x.high, x.assumptions | assumptions)
        for high in highs:
            if self.arithmetic.is_tighter(x.high, high - offset, 1):
                x = Interval(x.low, high - offset, x.assumptions | assumptions)
        return x

    # Parameters of regions

    def _get_param_interval(self, param: Value, path_condition: PathCondition) -> Interval | None:
        region, param_index = self.path_conditions.param_positions[param]
        if param not in self._param_intervals:
            self._param_intervals[param] = get_full_range(param.type)
            interval = (
                self._prove_monotonic(param, region, param_index)
                if region.op is Op.LOOP
                else self._merge_incoming(region, param_index)
            )
            self._param_intervals[param] = interval or self._param_intervals[param]
        known = self._param_intervals[param]
        if region.op is Op.LOOP and known.high.constant >= param.type.mask >> 2 and not known.high.terms:
            return self._bound_by_trip_count(region, param_index, path_condition) or known
        return known

    def _merge_incoming(self, region: Region, param_index: int) -> Interval | None:
        interval = None
        for jump in self.path_conditions.predecessors.get(region, ()):
            incoming = self.get_interval(jump.operands[param_index], jump)
            interval = self.arithmetic.compute_union(interval, incoming) if interval else incoming
            if interval is None:
                break
        return interval

    def _prove_monotonic(self, param: Value, loop: Region, param_index: int) -> Interval | None:
        """Bound `param` by induction, from the hypothesis that it is monotonic in `loop`."""
        if self._induction_depth >= _MAX_INDUCTION_DEPTH:
            return None
        start = self.get_interval(loop.operands[param_index], loop)
        arithmetic, full_range = self.arithmetic, get_full_range(param.type)
        # headroom for `k + 3 < n`
        margin = 1 << (param.type.bits - 3) if self.tracker.samples else 0
        top, bottom = full_range.high - margin, full_range.low + margin
        for low, high in ((start.low, top), (AffineExpr(), start.high), (bottom, start.high)):
            saved = self._intervals, self._no_wrap_intervals, self._param_intervals
            self._intervals, self._no_wrap_intervals = {}, {}
            self._param_intervals = self._param_intervals | {param: Interval(low, high, start.assumptions)}
            self._induction_depth += 1
            back_edge = self._merge_incoming(loop, param_index)
            self._induction_depth -= 1
            self._intervals, self._no_wrap_intervals, self._param_intervals = saved
            if back_edge is None:
                continue
            assumptions = self.tracker.try_prove(
                start.low - low, back_edge.low - low, high - start.high, high - back_edge.high
            )
            if assumptions is not None and (merged := arithmetic.compute_union(start, back_edge)):
                return merged._replace(assumptions=merged.assumptions | assumptions)
        return None

    def _get_invariant_step(self, loop: Region, param_index: int) -> Value | None:
        """Return what each iteration adds to a parameter of `loop`, if that is loop-invariant."""
        param = loop.params[param_index]
        back_edges = self.path_conditions.predecessors.get(loop, [])
        if len(back_edges) != 1:
            return None
        next_value = back_edges[0].operands[param_index]
        if next_value.op is not Op.ADD or param not in next_value.operands:
            return None
        step = next_value.rhs if next_value.lhs is param else next_value.lhs
        return step if step.scope.loop_depth < param.scope.loop_depth else None

    def _bound_by_trip_count(self, loop: Region, param_index: int, path_condition: PathCondition) -> Interval | None:
        """Bound an untested parameter by the trip count of a bounded induction variable."""
        if not (step := self._get_invariant_step(loop, param_index)):
            return None
        apply_binary, prove_within = self.arithmetic.apply_binary, self.arithmetic.prove_within
        for j, counter in enumerate(loop.params):
            is_tested = j != param_index and counter in path_condition.comparisons
            if not (is_tested and (counter_step := self._get_invariant_step(loop, j))):
                continue
            current = self._get_interval(counter, path_condition)
            overall = self._param_intervals.get(counter, get_full_range(counter.type))
            if not (positive_step := prove_within(self.get_interval(counter_step, loop), 1)):
                continue
            # The counter has not wrapped if it stays one step below the maximum.
            peak = apply_binary(Op.ADD, overall, positive_step, 64)
            if not (peak := peak and prove_within(peak, None, counter.type.mask >> 1)):
                continue
            distance = apply_binary(Op.SUB, current, self.get_interval(loop.operands[j], loop), 64)
            assert distance
            assumptions = distance.assumptions | peak.assumptions
            distance = Interval(AffineExpr(), distance.high, assumptions)
            if not (trip_count := apply_binary(Op.SDIV, distance, positive_step, 64)):
                continue
            if displacement := apply_binary(Op.MUL, trip_count, self.get_interval(step, loop), 64):
                start = self.get_interval(loop.operands[param_index], loop)
                return apply_binary(Op.ADD, start, displacement, 64)
        return None
