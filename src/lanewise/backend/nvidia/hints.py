"""Find the loops and loads that LLVM or ptxas would otherwise pessimize."""

from collections import Counter

from lanewise.ir import (
    Function,
    If,
    Load,
    Op,
    Region,
    Statement,
    TrapUnless,
    Value,
    get_jump_targets,
    walk_statements,
    walk_values,
)


def find_multi_latch_loops(function: Function) -> set[Region]:
    """Find loops with several back edges. LLVM would nest them, which delays reconvergence."""
    return {
        node
        for node in walk_statements(function.root.body)
        if isinstance(node, Region) and node.op is Op.LOOP and len(node.body) > 1
        if node.body[-2].op is Op.BLOCK or node in get_jump_targets(node.body[:-1])
    }


def _may_fault(node: Statement) -> bool:
    if isinstance(node, Region) and node.op is Op.BLOCK:
        node = node.body[0]
    if isinstance(node, If) and node.condition.op is Op.UNLIKELY:
        return any(isinstance(value, TrapUnless) for value in walk_values(node.body))
    return isinstance(node, TrapUnless)


def find_loads_before_checks(function: Function) -> set[Value]:
    """Find loads that ptxas would sink below a bounds check, behind the load that it tests.

    Several loads of one array are excluded, as they may merge.
    """
    pinned: set[Value] = set()
    for parent in (function.root, *walk_statements(function.root.body)):
        if isinstance(parent, (Region, If)):
            loads: list[Load] = []
            for node in parent.body:
                if _may_fault(node) and len(loads) > 1:
                    counts = Counter(load.base for load in loads)
                    pinned.update(load for load in loads if counts[load.base] == 1)
                if not isinstance(node, Value):
                    loads = []
                elif isinstance(node, Load) and node.allocation.size is None and node.type.size >= 4:
                    loads.append(node)
    return pinned
