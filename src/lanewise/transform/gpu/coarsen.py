"""Thread coarsening: make each GPU thread execute several work-items of its group.

    for k: sum += a[row][k] * b[k][col]    ->    for k: x = a[row][k]
                                                        sum0 += x * b[k][2 * col]
                                                        sum1 += x * b[k][2 * col + 1]

A thread's work-items run in lockstep and share the values that are uniform among them. After a
divergent branch they run serially until they reconverge.
"""

import itertools
from collections.abc import Sequence

from lanewise.analysis.uniformity import UniformityAnalysis
from lanewise.ir import (
    VOID,
    Body,
    BoundsCheckInfo,
    Function,
    If,
    Op,
    Region,
    Rewriter,
    Statement,
    TrapUnless,
    Value,
    WorkItemId,
    get_jump_targets,
    walk_statements,
)
from lanewise.transform.context import PassContext

ItemIndex = tuple[int, ...]


class CoarsenedCheckInfo(BoundsCheckInfo):
    """Bounds check information that also identifies one of a thread's work-items."""

    item: ItemIndex


def find_divergent_tails(function: Function, uniformity: UniformityAnalysis, axes: int) -> set[Statement] | None:
    """Return the statements from which work-items must run serially to the end of the body.

    Return None if such a tail would contain a barrier.
    """
    tails: set[Statement] = set()

    def collect_tails(body: Body) -> bool:
        """Return whether all work-items leave `body` for the same target."""
        for index, node in enumerate(body):
            if not isinstance(node, If | Region):
                continue
            is_divergent = isinstance(node, If) and uniformity.varying_axes[node.condition] & axes
            if is_divergent or not collect_tails(node.body):
                rest = body[index:]
                has_barrier = any(inner.op is Op.BARRIER for inner in walk_statements(rest))
                if has_barrier or len(get_jump_targets(rest)) != 1:
                    return False
                tails.add(node)
                break
        return True

    return tails if collect_tails(function.root.body) else None


class _ThreadCoarsener(Rewriter):
    def __init__(self, function: Function, context: PassContext) -> None:
        super().__init__(function)
        self.factors = factors = context.gpu_config.factors
        self.uniformity = context.get_uniformity(function)
        tails = find_divergent_tails(function, self.uniformity, factors.coarsened_axes)
        assert tails is not None
        self.tails, self.is_serialized = tails, False
        counts = map(range, factors.items_per_thread[::-1])
        self.value_maps: dict[ItemIndex, dict[Value, Value]] = {item[::-1]: {} for item in itertools.product(*counts)}
        self.select_item((0, 0, 0))

    def select_item(self, item: ItemIndex) -> None:
        self.current_item, self.value_map = item, self.value_maps[item]

    def get_representative(self, old: Value, item: ItemIndex) -> ItemIndex:
        """Return the first work-item in which `old` has the same value as in `item`."""
        axes = self.uniformity.varying_axes[old]
        return tuple(k * (axes >> axis & 1) for axis, k in enumerate(item))

    def get_representatives(self, old: Value) -> list[ItemIndex]:
        return [item for item in self.value_maps if self.get_representative(old, item) == item]

    def share_value(self, old: Value) -> None:
        for item, value_map in self.value_maps.items():
            value_map[old] = self.value_maps[self.get_representative(old, item)][old]

    def rewrite_leaf(self, old: Value) -> Value:
        if not isinstance(old, WorkItemId) or old.op is not Op.LOCAL_ID:
            return super().rewrite_leaf(old)
        thread_step, item_step = self.factors.get_id_strides(old.axis)
        return super().rewrite_leaf(old) * thread_step + self.current_item[old.axis] * item_step

    def rewrite_value(self, old: Value) -> Value:
        if not isinstance(old, TrapUnless):
            return super().rewrite_value(old)
        check_info = CoarsenedCheckInfo(*old.info)
        check_info.item = self.current_item
        operands = tuple(map(self.map_value, old.operands))
        return self.builder.emit_op(Op.TRAP_UNLESS, VOID, operands, check_info)

    def rewrite_body(self, body: Body) -> None:
        if self.is_serialized:
            super().rewrite_body(body)
            return
        for index, node in enumerate(body):
            if node in self.tails:
                self.emit_serialized(body[index:])
            elif isinstance(node, Value):
                self.builder.location = node.location
                for item in self.get_representatives(node):
                    self.select_item(item)
                    self.value_map[node] = self.rewrite_value(node)
                self.share_value(node)
            else:
                super().rewrite_body([node])
            if not self.builder.reachable:
                return

    def emit_serialized(self, tail: Body) -> None:
        builder, (target,) = self.builder, get_jump_targets(tail)
        label, variables = self.labels[target]
        results: dict[ItemIndex, list[Value]] = {}
        self.is_serialized = True
        for item in self.value_maps:
            self.select_item(item)
            item_variables = [builder.create_variable(value) for value in self.create_undefined_params(target)]
            with builder.block() as end:
                self.labels[target] = end, item_variables
                self.rewrite_body(tail)
            results[item] = [variable.value for variable in item_variables]
        self.is_serialized, self.labels[target] = False, (label, variables)
        for variable, (k, item) in zip(variables, self.get_param_layout(target), strict=True):
            builder.set_variable(variable, results[item][k])
        builder.jump(label)

    def get_param_layout(self, region: Region) -> list[tuple[int, ItemIndex]]:
        """Return (original parameter index, work-item) for each new parameter of `region`."""
        return [
            (k, item)
            for k, param in enumerate(region.params)
            for item in ([self.current_item] if self.is_serialized else self.get_representatives(param))
        ]

    def create_undefined_params(self, region: Region) -> list[Value]:
        return [self.builder.undef(region.params[k].type) for k, _ in self.get_param_layout(region)]

    def map_jump_operands(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        packed = []
        for k, item in self.get_param_layout(region):
            self.select_item(item)
            packed.append(self.map_value(operands[k]))
        return packed

    def bind_params(self, region: Region, new: list[Value]) -> None:
        for (k, item), value in zip(self.get_param_layout(region), new, strict=True):
            self.value_maps[item][region.params[k]] = value
        for param in () if self.is_serialized else region.params:
            self.share_value(param)


def coarsen_threads(function: Function, context: PassContext) -> Function:
    """Coarsen by the config's `factors`, into thread IDs. `function` has no private arrays."""
    if not context.gpu_config.factors.coarsened_axes:
        return function
    return _ThreadCoarsener(function, context).rewrite_function()
