"""Legalize ops: expand those that a target lacks into ones that it has.

mad(x, y, z)    ->    x * y + z
"""

from collections.abc import Mapping

from lanewise.ir import Function, Op, Rewriter, Value, walk_values
from lanewise.transform.context import Expansion, PassContext


class _OpLegalizer(Rewriter):
    expansions: Mapping[Op, Expansion]

    def rewrite_value(self, old: Value) -> Value:
        expansion = self.expansions.get(old.op)
        expanded = expansion(old, *map(self.map_value, old.operands)) if expansion else None
        return expanded or super().rewrite_value(old)


def expand_ops(function: Function, expansions: Mapping[Op, Expansion]) -> Function:
    """Apply `expansions`, without recursion. An expansion returns None to keep its op."""
    if not any(value.op in expansions for value in walk_values(function.root.body)):
        return function
    rewriter = _OpLegalizer(function)
    rewriter.expansions = expansions
    return rewriter.rewrite_function()


def legalize_ops(function: Function, context: PassContext) -> Function:
    return expand_ops(function, context.expansions)


def make_op_substitution(op: Op) -> Expansion:
    return lambda old, *operands: operands[0].builder.emit_arithmetic(op, *operands)
