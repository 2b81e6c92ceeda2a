"""Path conditions: the integer comparisons that dominating branches imply at each statement."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir import Body, Function, If, Jump, Op, Region, Statement, Value
from lanewise.ir.simplify import INVERSE_COMPARISONS

_MAX_CONSTRAINED_VALUES = 48


class Comparison(NamedTuple):
    """A comparison `left op right` that is known to hold."""

    op: Op
    left: Value
    right: Value


class PathCondition:
    """The known comparisons, indexed by operand. One on `x + constant` is also indexed by x."""

    def __init__(self, comparisons: dict[Value, tuple[Comparison, ...]]) -> None:
        self.comparisons = comparisons

    def with_condition(self, condition: Value, outcome: bool) -> PathCondition:
        implied = get_implied_comparisons(condition, outcome, 6)
        if not implied:
            return self
        comparisons = dict(list(self.comparisons.items())[-_MAX_CONSTRAINED_VALUES:])
        for comparison in implied:
            for operand in (comparison.left, comparison.right):
                inner = (operand.source,) if is_offset_or_extension(operand) else ()
                for value in (operand, *inner):
                    if not value.is_const:
                        comparisons[value] = (*comparisons.pop(value, ())[-7:], comparison)
        return PathCondition(comparisons)


def is_offset_or_extension(value: Value) -> bool:
    """Return whether a bound on `value` transfers to its first operand, barring overflow."""
    return value.op in (Op.SEXT, Op.ZEXT) or (value.op is Op.ADD and value.rhs.is_const)


def get_implied_comparisons(condition: Value, outcome: bool, depth: int) -> list[Comparison]:
    """Return what `condition == outcome` implies, through up to `depth` logical operators."""
    op = condition.op
    if op in INVERSE_COMPARISONS and outcome:
        return [Comparison(op, condition.lhs, condition.rhs)]
    if op in INVERSE_COMPARISONS:
        return [Comparison(INVERSE_COMPARISONS[op], condition.rhs, condition.lhs)]
    if depth and op is Op.XOR and condition.rhs.is_const:
        return get_implied_comparisons(condition.lhs, not outcome, depth - 1)
    if depth and op is (Op.AND if outcome else Op.OR):
        left, right = (get_implied_comparisons(x, outcome, depth - 1) for x in condition.operands)
        return left + right
    return []


class PathConditionAnalysis:
    def __init__(self, function: Function) -> None:
        self.condition_at: dict[Statement, PathCondition] = {}
        self.predecessors: dict[Region, list[Jump]] = {}
        self.param_positions: dict[Value, tuple[Region, int]] = {}
        self._visit_body(function.root.body, PathCondition({}))

    def _visit_body(self, body: Body, path_condition: PathCondition) -> None:
        for node in body:
            self.condition_at[node] = path_condition
            if isinstance(node, Jump):
                self.predecessors.setdefault(node.target, []).append(node)
            elif isinstance(node, If):
                self._visit_body(node.body, path_condition.with_condition(node.condition, True))
                path_condition = path_condition.with_condition(node.condition, False)
            elif isinstance(node, Region):
                self.param_positions |= {param: (node, k) for k, param in enumerate(node.params)}
                self._visit_body(node.body, path_condition)
