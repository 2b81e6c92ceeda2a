"""Structurize a control-flow graph into blocks, loops and jumps, without duplicating code.

    a -> b, c;  b -> d;  c -> d         a; block { if (..) { b; jump }; c; jump }; d

Each strongly connected component is a loop, whose body is structurized recursively after the edges
to its entries are removed. An irreducible loop, which goto can create, starts by dispatching on a
selector variable. The remaining acyclic graph follows its dominator tree: a node with one
predecessor is emitted at that edge, and a merge node after a block that its predecessors jump to
(Ramsey, "Beyond Relooper", 2022). Loop exits always follow the loop, so lanes that leave in
different iterations reconverge before them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from lanewise.ir import I32, Builder, Op, Region, Value, Variable


@dataclass(eq=False)
class _CfgComponent[Node: Hashable]:
    nodes: list[Node]
    is_loop: bool
    order: int = 0
    entries: list[Node] = field(default_factory=list)
    predecessors: list[_CfgComponent[Node]] = field(default_factory=list)  # one per incoming edge
    dominator: _CfgComponent[Node] | None = None
    merge_nodes: list[_CfgComponent[Node]] = field(default_factory=list)  # emitted after its blocks
    size: int = 1
    selector: Variable | None = None


class CfgStructurizer[Node: Hashable](ABC):
    """Base class of front ends, which implement `emit_node` and call `emit_cfg`."""

    def __init__(self, builder: Builder, successors: Mapping[Node, Sequence[Node]]) -> None:
        self.builder, self.successors = builder, successors
        self._labels: dict[Node, tuple[Region, _CfgComponent[Node] | None]] = {}
        self._inline_targets: dict[Node, _CfgComponent[Node]] = {}

    @abstractmethod
    def emit_node(self, node: Node) -> list[tuple[Value, Node]]:
        """Emit `node`, and return its branches as (condition, successor), one per successor.

        The conditions are mutually exclusive, and the last branch is the default.
        """

    @abstractmethod
    def get_modified_variables(self, nodes: Iterable[Node]) -> list[Variable]:
        """Return the variables that `nodes` may assign."""

    def emit_edge(self, source: Node, target: Node) -> None:  # noqa: B027 (it may do nothing)
        """Emit the code on the edge from `source` to `target`, such as phi copies."""

    def emit_cfg(self, entry: Node) -> None:
        self._emit_subgraph([entry], set(self.successors), None)

    def _emit_subgraph(self, entries: list[Node], nodes: set[Node], loop: _CfgComponent[Node] | None) -> None:
        """Structurize `nodes`. Inside `loop`, the edges to `entries` are back edges."""
        loop_headers = set(entries) if loop else set()
        edges = {n: [s for s in self.successors[n] if s in nodes and s not in loop_headers] for n in nodes}
        root: _CfgComponent[Node] = _CfgComponent([], False)
        components = [_CfgComponent(c, len(c) > 1 or c[0] in edges[c[0]]) for c in _find_sccs(entries, edges)]
        owner = {node: component for component in components for node in component.nodes}
        branches = [(root, node) for node in entries]
        branches += [(component, s) for component in components for node in component.nodes for s in edges[node]]
        for source, node in branches:
            if (component := owner[node]) is not source:
                component.predecessors.append(source)
                if node not in component.entries:
                    component.entries.append(node)
        for order, component in enumerate(components, 1):
            component.order = order
            component.dominator = _find_common_dominator(component.predecessors)
            if len(component.entries) > 1:
                component.selector = self.builder.create_variable(self.builder.const(I32, 0))
            if len(component.predecessors) == 1 and not component.dominator.is_loop:
                self._inline_targets[component.entries[0]] = component
            else:
                component.dominator.merge_nodes.append(component)
        for component in reversed(components):
            assert component.dominator
            component.dominator.size += component.size
        selector = loop and loop.selector
        starts = [(selector.value.eq(k) if selector else self.builder.true, node) for k, node in enumerate(entries)]
        self._emit_dominator_tree(root, starts)

    def _emit_dominator_tree(self, component: _CfgComponent[Node] | None, branches: list[tuple[Value, Node]]) -> None:
        """Emit `component` and all that it dominates. The empty root takes `branches`."""
        while component and self.builder.reachable:
            source = component.nodes[0] if component.nodes else None
            if source is not None and not component.is_loop:
                branches = self.emit_node(source)
            blocks = []
            for merge_node in reversed(component.merge_nodes):
                blocks.append(ExitStack())
                label = blocks[-1].enter_context(self.builder.block())
                self._labels.update(dict.fromkeys(merge_node.entries, (label, merge_node)))
            tail = self._emit_loop(component) if component.is_loop else self._emit_branches(source, branches)
            for merge_node in component.merge_nodes:
                self._emit_dominator_tree(tail, [])
                blocks.pop().close()
                tail = merge_node
            component = tail

    def _emit_loop(self, component: _CfgComponent[Node]) -> _CfgComponent[Node] | None:
        carried = self.get_modified_variables(component.nodes) + ([component.selector] if component.selector else [])
        with self.builder.loop(*carried) as label:
            self._labels.update(dict.fromkeys(component.entries, (label, component)))
            self._emit_subgraph(component.entries, set(component.nodes), component)
        return None

    def _emit_branches(self, source: Node | None, branches: list[tuple[Value, Node]]) -> _CfgComponent[Node] | None:
        """Emit `branches`, but return the largest successor to the caller, to limit nesting."""
        builder = self.builder
        inline_targets = {node: self._inline_targets.pop(node, None) for _, node in branches}
        if len(branches) == 2:
            first, second = (
                component.size + 1 if (component := inline_targets[node]) else self._labels[node][0].op is Op.LOOP
                for _, node in branches
            )
            if first > second:
                branches = [(~branches[0][0], branches[1][1]), branches[0]]
        for condition, node in branches[:-1]:
            if not condition.is_constant_equal(0):
                with builder.if_branch(condition):
                    self._emit_dominator_tree(self._emit_branch(source, node, inline_targets[node]), [])
        return self._emit_branch(source, branches[-1][1], inline_targets[branches[-1][1]]) if branches else None

    def _emit_branch(
        self, source: Node | None, node: Node, inline_target: _CfgComponent[Node] | None
    ) -> _CfgComponent[Node] | None:
        if not self.builder.reachable:
            return None
        if source is not None:
            self.emit_edge(source, node)
        if inline_target is None:
            label, component = self._labels[node]
            if component and component.selector:
                self.builder.set_variable(component.selector, self.builder.const(I32, component.entries.index(node)))
            self.builder.jump(label)
        return inline_target


def _find_common_dominator[Node: Hashable](components: list[_CfgComponent[Node]]) -> _CfgComponent[Node]:
    common = components[0]
    for other in components[1:]:
        while other is not common:
            if other.order < common.order:
                other, common = common, other
            assert other.dominator
            other = other.dominator
    return common


def _find_sccs[Node: Hashable](entries: list[Node], edges: dict[Node, list[Node]]) -> list[list[Node]]:
    """Return the strongly connected components reachable from `entries` (Kosaraju).

    They are in topological order.
    """
    finished: list[Node] = []
    predecessors: dict[Node, list[Node]] = {}
    stack = [(entries[0], iter(entries))]
    while stack:
        node, pending = stack[-1]
        for successor in pending:
            is_new = successor not in predecessors
            predecessors.setdefault(successor, []).extend([node] if len(stack) > 1 else [])
            if is_new:
                stack.append((successor, reversed(edges[successor])))
                break
        else:
            finished.append(stack.pop()[0])
    components, assigned = [], set()
    for node in reversed(finished[:-1]):
        if node not in assigned:
            assigned.add(node)
            components.append([node])
            for member in components[-1]:
                unassigned = [s for s in dict.fromkeys(predecessors[member]) if s not in assigned]
                assigned.update(unassigned)
                components[-1] += unassigned
    return components
