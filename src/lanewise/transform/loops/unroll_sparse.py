"""Prefetch and unroll scalar loops over a row of indices, as in a sparse matrix or a graph.

    for (j = a; j < b; j++) s += x[index[j]]
    ->    prefetch(&index[a + 64]); the same loop, unrolled four times

Each copy keeps its exit test, since a remainder loop would add a second branch misprediction.
"""

from lanewise.analysis.cost import estimate_cost
from lanewise.analysis.loops import UnitStepLoop, find_loops, match_unit_step_loop
from lanewise.ir import I64, VOID, Body, Function, Load, Op, Region, Rewriter, TrapUnless, Value
from lanewise.transform.bounds.tolerant_reads import is_fault_branch
from lanewise.transform.context import PassContext

_PREFETCH_DISTANCE_BYTES, _UNROLL_FACTOR, _MAX_BODY_COST = 256, 4, 20


def _get_checked_loads(loop: Region) -> list[Load]:
    """Return the tolerant reads directly in `loop` that still have their bounds test."""
    blocks = (node.body for node in loop.body if isinstance(node, Region) and node.op is Op.BLOCK)
    checked = (body for body in blocks if any(map(is_fault_branch, body)))
    return [node for body in checked for node in body if isinstance(node, Load)]


class _SparseLoopUnroller(Rewriter):
    def __init__(self, function: Function, loops: dict[Region, UnitStepLoop]) -> None:
        super().__init__(function)
        self.loops = loops
        self.unrolled_bodies = {
            id(loop.body): loop
            for loop, counted in loops.items()
            if estimate_cost(loop.body) - estimate_cost(counted.exit_test.body) <= _MAX_BODY_COST
        }
        # A counter that passed the exit test has not wrapped, so its extension is affine.
        self.widened_counters: dict[tuple[Value, bool], Value] = {}

    def rewrite_loop(self, old: Region) -> None:
        if counted := self.loops.get(old):
            self.emit_prefetches(counted, [*counted.must_execute, *_get_checked_loads(old)])
        super().rewrite_loop(old)

    def emit_prefetches(self, counted: UnitStepLoop, accesses: list[Value]) -> None:
        for load in accesses:
            if isinstance(load, Load) and counted.get_stride(load.offset):
                start = self.map_value(counted.start)
                first = counted.emit_offset_at(load.offset, start, self.map_value)
                address = self.map_value(load.base), first + _PREFETCH_DISTANCE_BYTES
                self.builder.emit_op(Op.PREFETCH, VOID, address)

    def rewrite_value(self, old: Value) -> Value:
        is_extension = old.op in (Op.SEXT, Op.SEXT_NSW, Op.ZEXT) and old.type is I64
        widened = is_extension and self.widened_counters.get((old.source, old.op is not Op.ZEXT))
        return widened or super().rewrite_value(old)

    def rewrite_body(self, body: Body) -> None:
        if loop := self.unrolled_bodies.get(id(body)):
            counter, is_signed = self.loops[loop].induction_variable, self.loops[loop].is_signed
            first = self.builder.resize_int(self.map_value(counter), I64, is_signed)
            for iteration in range(1, _UNROLL_FACTOR):
                super().rewrite_body(body[:-1])
                self.bind_params(loop, self.map_jump_operands(loop, body[-1].operands))
                self.widened_counters[counter, is_signed] = first + iteration
        super().rewrite_body(body)


def unroll_sparse_loops(function: Function, context: PassContext) -> Function:
    """Rewrite scalar code. A sparse loop is recognized by the bounds check that remains in it."""
    loops = {
        node: counted
        for node in find_loops(function.root.body)
        if (counted := match_unit_step_loop(node))
        and not counted.start.is_const
        and (any(isinstance(value, TrapUnless) for value in counted.must_execute) or _get_checked_loads(node))
    }
    return _SparseLoopUnroller(function, loops).rewrite_function() if loops else function
