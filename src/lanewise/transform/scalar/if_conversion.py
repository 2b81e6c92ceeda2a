"""If-conversion: replace short branches without side effects by selects.

r = block { if c { jump a }; x = f(y); jump x }
->    x = f(y); r = select(c, a, x)
"""

from lanewise.analysis.cost import estimate_cost
from lanewise.ir import Body, Function, If, Jump, Op, Region, Rewriter, Value, is_pure
from lanewise.transform.context import PassContext

_MAX_SPECULATION_COST = 16


class _IfConverter(Rewriter):
    def rewrite_block(self, old: Region) -> None:
        if _is_convertible(old.body, old, _MAX_SPECULATION_COST) and estimate_cost(old.body) <= _MAX_SPECULATION_COST:
            self.bind_params(old, self.emit_selected_results(old.body))
        else:
            super().rewrite_block(old)

    def emit_selected_results(self, body: Body) -> list[Value]:
        for index, node in enumerate(body):
            if isinstance(node, If):
                taken = self.emit_selected_results(node.body)
                pairs = zip(taken, self.emit_selected_results(body[index + 1 :]), strict=True)
                condition = self.map_value(node.condition)
                return [self.builder.select(condition, x, y) for x, y in pairs]
            if not isinstance(node, Jump):
                self.rewrite_body([node])
        return [self.map_value(arg) for arg in body[-1].operands]


def _is_convertible(body: Body, block: Region, depth: int) -> bool:
    """Return whether `body` is pure and jumps only to `block`."""
    if len(body) > _MAX_SPECULATION_COST or depth <= 0:
        return False
    for node in body:
        if isinstance(node, Value):
            is_allowed = is_pure(node) and node.op is not Op.UNLIKELY
        elif isinstance(node, Jump):
            is_allowed = node.target is block
        elif isinstance(node, If):
            is_allowed = _is_convertible(node.body, block, depth - 1)
        else:
            is_allowed = node.op is Op.BLOCK and _is_convertible(node.body, node, depth - 1)
        if not is_allowed:
            return False
    return True


def convert_branches_to_selects(function: Function, context: PassContext) -> Function:
    return _IfConverter(function).rewrite_function()
