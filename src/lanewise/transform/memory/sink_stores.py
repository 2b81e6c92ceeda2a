"""Sink stores to the same address from all sides of a branch to the join point.

    if (c) out[i] = x; else out[i] = y;    ->    out[i] = c ? x : y

Vector code then needs one unmasked store instead of two masked ones.
"""

from lanewise.ir import (
    VOID,
    Body,
    Function,
    If,
    Jump,
    Op,
    Region,
    Rewriter,
    Statement,
    Store,
    Value,
    Variable,
    get_jump_targets,
    is_pure,
    walk_statements,
)
from lanewise.transform.context import PassContext

_MAX_EXPRESSION_DEPTH, _MAX_PATHS = 12, 8


def _collect_final_stores(body: Body, target: Region, stores: list[Store]) -> bool:
    """Append the store before each jump; return whether all jumps to `target` have one."""
    *rest, end = body
    last = next((node for node in reversed(rest) if not is_pure(node)), None)
    if not (isinstance(end, Jump) and end.target is target and isinstance(last, Store)):
        return False
    stores.append(last)
    if last.flags.volatile or len(stores) > _MAX_PATHS:
        return False
    return all(
        _collect_final_stores(node.body, target, stores) if isinstance(node, If) else not get_jump_targets([node])
        for node in rest
        if not isinstance(node, Value)
    )


def _are_equivalent(values: list[Value], defined_in_tail: set[Statement], depth: int = _MAX_EXPRESSION_DEPTH) -> bool:
    """Return whether `values` are one outside value, or the same pure ops on such values."""
    first = values[0]
    if first not in defined_in_tail:
        return all(value is first for value in values)
    same_op = len({(value.op, value.type, value.attribute) for value in values}) == 1
    columns = zip(*(value.operands for value in values), strict=True)
    return (
        same_op
        and is_pure(first)
        and depth > 0
        and all(_are_equivalent([*c], defined_in_tail, depth - 1) for c in columns)
    )


def _find_sinkable_stores(tail: Body) -> list[Store]:
    """Return the stores that end each path through `tail`, if all have the same address."""
    end, stores = tail[-1], list[Store]()
    if not (isinstance(end, Jump) and _collect_final_stores(tail, end.target, stores)):
        return []
    nodes = list(walk_statements(tail))
    params = (param for node in nodes if isinstance(node, Region) for param in node.params)
    defined_in_tail: set[Statement] = {*nodes, *params}
    operand_types = {tuple(operand.type for operand in store.operands) for store in stores}
    columns = zip(*((store.base, store.offset, store.mask) for store in stores), strict=True)
    has_one_address = all(_are_equivalent([*column], defined_in_tail) for column in columns)
    return stores if has_one_address and len(operand_types) == 1 else []


class _StoreSinker(Rewriter):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self.deferred_stores: dict[Value, list[Variable]] = {}

    def rewrite_body(self, body: Body) -> None:
        is_being_sunk = any(node in self.deferred_stores for node in body)
        branches = [k for k, node in enumerate(body) if isinstance(node, If) and not is_being_sunk]
        for start in branches[-_MAX_PATHS:]:
            if stores := _find_sinkable_stores(body[start:]):
                super().rewrite_body(body[:start])
                if self.builder.reachable:
                    self.sink_stores(body[start:], stores)
                return
        super().rewrite_body(body)

    def sink_stores(self, tail: Body, stores: list[Store]) -> None:
        builder, (target,) = self.builder, get_jump_targets(tail)
        first = stores[0]
        variables = [builder.create_variable(builder.undef(value.type)) for value in first.values]
        self.deferred_stores.update(dict.fromkeys(stores, variables))
        with self.redirect_jumps(target):
            super().rewrite_body(tail)
        if builder.reachable:
            defined_in_tail = set(walk_statements(tail))
            old_address = first.base, first.offset, first.mask
            address = [self.rematerialize_value(old, defined_in_tail) for old in old_address]
            values = [variable.value for variable in variables]
            builder.location, flags = first.location, min(store.flags for store in stores)
            builder.emit_op(Op.STORE, VOID, (*address, *values), flags)
            builder.jump(self.labels[target][0])

    def rematerialize_value(self, old: Value, defined_in_tail: set[Statement]) -> Value:
        """Map `old`, recomputing it if its definition in the branch is out of scope."""
        if old not in defined_in_tail:
            return self.map_value(old)
        operands = tuple(self.rematerialize_value(arg, defined_in_tail) for arg in old.operands)
        return self.builder.emit_op(old.op, old.type, operands, old.attribute)

    def rewrite_value(self, old: Value) -> Value:
        if not isinstance(old, Store) or old not in self.deferred_stores:
            return super().rewrite_value(old)
        for variable, element in zip(self.deferred_stores[old], old.values, strict=True):
            self.builder.set_variable(variable, self.map_value(element))
        return self.builder.true


def sink_common_stores(function: Function, context: PassContext) -> Function:
    return _StoreSinker(function).rewrite_function()
