"""If-convert short read-only branches into masked loads, which can then overlap other loads.

    r = block { if c { x = load a[i]; jump x }; jump 0 }
    ->    x = load a[i] if c; r = select(c, x, 0)

The bounds checks in such a branch are masked too.
"""

from lanewise.analysis.cost import estimate_cost
from lanewise.ir import Body, Effect, Function, If, Jump, Op, Region, Rewriter, Statement, Value, walk_instances
from lanewise.transform.bounds.merge_checks import is_speculatable
from lanewise.transform.context import PassContext

_MAX_PREDICATION_COST = 80


def _is_read_only(node: Statement, block: Region) -> bool:
    """Return whether `node` can run under a mask, and leaves no region other than `block`."""
    if isinstance(node, Value):
        return is_speculatable(node) and node.op is not Op.UNLIKELY
    if isinstance(node, Jump):
        return node.target is block
    if isinstance(node, If):
        return all(_is_read_only(inner, block) for inner in node.body)
    return node.op is Op.BLOCK and all(_is_read_only(inner, node) for inner in node.body)


class _LoadPredicator(Rewriter):
    def __init__(self, function: Function, blocks: set[Region]) -> None:
        super().__init__(function)
        self.blocks, self.mask = blocks, self.builder.true

    def rewrite_block(self, old: Region) -> None:
        if old in self.blocks:
            self.bind_params(old, self.emit_selected_results(old.body, self.mask))
        else:
            super().rewrite_block(old)

    def rewrite_value(self, old: Value) -> Value:
        if old.op.info.effect is Effect.PURE or self.mask is self.builder.true:
            return super().rewrite_value(old)
        base, offset, mask, *rest = map(self.map_value, old.operands)
        return self.builder.emit_op(old.op, old.type, (base, offset, mask & self.mask, *rest), old.attribute)

    def emit_selected_results(self, body: Body, mask: Value) -> list[Value]:
        outer_mask, self.mask = self.mask, mask
        branch_index = next(k for k, node in enumerate(body) if isinstance(node, If | Jump))
        self.rewrite_body(body[:branch_index])
        self.mask, node = outer_mask, body[branch_index]
        if not isinstance(node, If):
            return [self.map_value(arg) for arg in node.operands]
        condition = self.map_value(node.condition)
        arms = (
            self.emit_selected_results(node.body, mask & condition),
            self.emit_selected_results(body[branch_index + 1 :], mask & ~condition),
        )
        return [self.builder.select(condition, x, y) for x, y in zip(*arms, strict=True)]


def predicate_loads(function: Function, context: PassContext) -> Function:
    """Run after bounds check lowering, and after coarsening, which does not handle masks."""
    blocks = {
        node
        for node in walk_instances(function.root.body, Region)
        if _is_read_only(node, node) and estimate_cost(node.body) <= _MAX_PREDICATION_COST
    }
    return _LoadPredicator(function, blocks).rewrite_function() if blocks else function
