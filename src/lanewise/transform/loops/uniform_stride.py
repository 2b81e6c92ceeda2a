"""Give a group-stride loop the same trip count in all work-items.

    for (i = id; i < n; i += 128) f(i)
    ->    for (k = 0; k < n / 128 * 128; k += 128) f(id + k)
          if (id + k < n) f(id + k)

This is valid if 0 <= id < 128. The new loop is uniform, so it can be unrolled and coarsened.
"""

from lanewise.analysis.loops import CountedLoop, find_loops, match_counted_loop
from lanewise.ir import Function, Op, Region, Rewriter
from lanewise.transform.context import PassContext


class _StrideLoopRewriter(Rewriter):
    def __init__(self, function: Function, loops: dict[Region, CountedLoop]) -> None:
        super().__init__(function)
        self.loops = loops

    def rewrite_loop(self, old: Region) -> None:
        if old not in self.loops:
            super().rewrite_loop(old)
            return
        builder = self.builder
        induction_index, step, bound, _, _, header, exit_test, iteration_body = self.loops[old]
        initial_values = self.map_jump_operands(old, old.operands)
        end = builder.emit_arithmetic(Op.UDIV, self.map_value(bound), step) * step
        state = [builder.create_variable(value) for value in initial_values]
        uniform_counter = builder.create_variable(builder.const(end.type, 0))
        state[induction_index] = uniform_counter

        def emit_header() -> None:
            current_values = [variable.value for variable in state]
            current_values[induction_index] += initial_values[induction_index]
            self.bind_params(old, current_values)
            self.rewrite_body(header)

        with builder.block() as done, builder.loop(*state):
            builder.jump_if(uniform_counter.value >= end, done)
            emit_header()
            self.rewrite_body(iteration_body)
            if builder.reachable:
                next_values = self.map_jump_operands(old, old.body[-1].operands)
                next_values[induction_index] = uniform_counter.value + step
                for variable, value in zip(state, next_values, strict=True):
                    builder.set_variable(variable, value)
        builder.set_variable(uniform_counter, end)
        emit_header()
        if not builder.emit_arithmetic(Op.UREM, self.map_value(bound), step).is_constant_equal(0):
            self.rewrite_body([exit_test, *iteration_body])
            if not builder.reachable:
                return
            self.bind_params(old, self.map_jump_operands(old, old.body[-1].operands))
            self.rewrite_body(header)
        self.rewrite_body(exit_test.body)


def make_stride_loops_uniform(function: Function, context: PassContext) -> Function:
    """Rewrite only innermost stride loops, since the rewrite duplicates the body."""
    candidates = {
        loop: counted
        for loop in find_loops(function.root.body)
        if (counted := match_counted_loop(loop)) and counted.is_canonical and counted.step > 1
    }
    if not candidates:
        return function
    axes = context.get_uniformity(function).varying_axes
    ranges = context.create_range_analysis(function)
    loops: dict[Region, CountedLoop] = {}
    for loop, counted in reversed(candidates.items()):
        first, step, bound = loop.operands[counted.induction_index], counted.step, counted.bound
        if not axes[first] or axes[bound] or any(node in loops for node in find_loops(loop.body)):
            continue
        start = ranges.arithmetic.prove_within(ranges.get_interval(first, loop), 0, step - 1)
        max_bound = (bound.type.mask >> 1) - step
        stop = ranges.arithmetic.prove_within(ranges.get_interval(bound, loop), 0, max_bound)
        if start and stop:
            context.assumptions.commit_assumptions(start.assumptions | stop.assumptions)
            loops[loop] = counted
    return _StrideLoopRewriter(function, loops).rewrite_function() if loops else function
