"""Dead code elimination and jump threading, in place.

x = f(y); block { jump }; jump L    ->    jump L
"""

from lanewise.ir import Body, Effect, Function, If, Jump, Op, Region, Value, get_incoming_values, walk_statements
from lanewise.transform.context import PassContext


def eliminate_dead_code(function: Function, keep_loads: bool = False) -> Function:
    """Remove unused values and parameters, and thread jumps to jumps.

    Set `keep_loads` before bounds checks are inserted: an unused load can be out of bounds.
    """
    body = function.root.body
    incoming_values = get_incoming_values(body)
    replacements = _find_invariant_params(body, incoming_values)
    root_effects = (Effect.CHECKS, Effect.WRITES, *([Effect.READS] if keep_loads else []))
    worklist: list[Value] = []
    for node in walk_statements(body):
        if replacements:
            node.operands = tuple([replacements.get(arg, arg) for arg in node.operands])
        if isinstance(node, Value):
            if node.op.info.effect in root_effects:
                worklist.append(node)
        elif node.op in (Op.IF, Op.WORK_ITEM_LOOP):
            worklist += node.operands
    live = set()
    while worklist:
        value = worklist.pop()
        value = replacements.get(value, value)
        if value not in live:
            live.add(value)
            worklist += incoming_values.get(value, value.operands)
    _remove_dead_values(body, live)
    _thread_jumps(body, {})
    return function


def run_dead_code_elimination(function: Function, context: PassContext) -> Function:
    """The pass form of `eliminate_dead_code`, for a function that no pass has produced."""
    context.invalidate_analyses(function)
    return eliminate_dead_code(function, context.keeps_unused_loads)


def _find_invariant_params(body: Body, incoming_values: dict[Value, list[Value]]) -> dict[Value, Value]:
    """Map each loop parameter that never changes to its initial value."""
    replacements: dict[Value, Value] = {}
    for node in walk_statements(body):
        if isinstance(node, Region) and node.op is Op.LOOP:
            for param, initial in zip(node.params, node.operands, strict=True):
                if all(source is param or source is initial for source in incoming_values[param]):
                    replacements[param] = replacements.get(initial, initial)
    return replacements


def _remove_dead_values(body: Body, live: set[Value]) -> None:
    body[:] = [node for node in body if not isinstance(node, Value) or node in live]
    for node in body:
        if isinstance(node, Value):
            continue
        if not isinstance(node, Jump):
            _remove_dead_values(node.body, live)
        region = node.target if isinstance(node, Jump) else node
        if isinstance(region, Region) and region.op is not Op.WORK_ITEM_LOOP:
            if node.operands:
                pairs = zip(region.params, node.operands, strict=True)
                node.operands = tuple([arg for param, arg in pairs if param in live])
            if node is region:
                region.params = [param for param in region.params if param in live]


def _thread_jumps(body: Body, successor_jumps: dict[Region, Jump]) -> None:
    """Retarget each jump to a block that is directly followed by a forward jump."""
    for index in reversed(range(len(body))):
        node = body[index]
        if isinstance(node, Value):
            continue
        if isinstance(node, Jump) and (successor := successor_jumps.get(node.target)):
            arguments = dict(zip(node.target.params, node.operands, strict=True))
            node.target = successor.target
            node.operands = tuple([arguments.get(arg, arg) for arg in successor.operands])
        elif isinstance(node, Region | If):
            next_statement = body[-1] if index == len(body) - 2 else None
            if node.op is Op.BLOCK and isinstance(next_statement, Jump) and next_statement.target.op is not Op.LOOP:
                assert isinstance(node, Region)
                successor_jumps[node] = next_statement
                _thread_jumps(node.body, successor_jumps)
                body[index:] = node.body
            else:
                _thread_jumps(node.body, successor_jumps)
