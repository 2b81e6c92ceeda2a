"""Recognize counted loops: those whose induction variable rises to an invariant bound."""

from collections.abc import Callable
from typing import NamedTuple

from lanewise.analysis.affine import decompose_modular
from lanewise.analysis.conditions import Comparison, get_implied_comparisons
from lanewise.ir import I64, Body, If, Jump, Op, Region, Value, get_jump_targets, get_live_ins, is_pure, walk_statements
from lanewise.ir.ops import STRICT_COMPARISONS


class CountedLoop(NamedTuple):
    """`for (i = start; i < bound; i += step)`, or the same with `<=`."""

    induction_index: int  # among the loop's parameters
    step: int
    bound: Value
    is_signed: bool
    is_canonical: bool  # the test is <, and the final jump is the only back edge
    header: Body  # the pure ops before the test
    exit_test: If
    iteration_body: Body  # what follows the test, up to the last jump


class UnitStepLoop(NamedTuple):
    """`for (induction_variable = start; induction_variable < bound; induction_variable++)`."""

    induction_variable: Value
    start: Value
    bound: Value
    is_signed: bool
    exit_test: If
    must_execute: list[Value]  # the impure ops that every iteration executes
    invariants: set[Value]

    def get_stride(self, offset: Value) -> int | None:
        """Return what each iteration adds to the 64-bit `offset`, if a positive constant."""
        variant_terms = [(a, c) for a, c in decompose_modular(offset).terms.items() if a not in self.invariants]
        match variant_terms:
            case [(atom, step)] if 0 < step < 1 << 30:
                is_extension = atom.op in ((Op.SEXT, Op.SEXT_NSW) if self.is_signed else (Op.ZEXT,))
                index = atom.source if is_extension else atom
                return step if index is self.induction_variable else None
        return None

    def emit_offset_at(self, offset: Value, index: Value, map_value: Callable[[Value], Value]) -> Value:
        """Emit a strided `offset` for iteration `index`. `map_value` remaps the invariants."""
        builder = index.builder
        wide_index = builder.resize_int(index, I64, self.is_signed)
        return decompose_modular(offset).emit_value(
            builder, I64, lambda x: map_value(x) if x in self.invariants else wide_index
        )


def find_loops(body: Body) -> list[Region]:
    """Return the loops of `body` in preorder."""
    return [node for node in walk_statements(body) if isinstance(node, Region) and node.op is Op.LOOP]


def match_counted_loop(loop: Region) -> CountedLoop | None:
    """Match a loop that first tests its induction variable, and last adds a positive constant."""
    *nodes, back_edge = loop.body
    exit_test = next(node for node in loop.body if not is_pure(node))
    if not (isinstance(exit_test, If) and isinstance(back_edge, Jump) and back_edge.target is loop):
        return None
    match get_implied_comparisons(exit_test.condition, False, 0):
        case [Comparison(op, param, bound)] if op not in (Op.EQ, Op.NE) and param in loop.params:
            induction_index, test_index = loop.params.index(param), nodes.index(exit_test)
        case _:
            return None
    next_value = back_edge.operands[induction_index]
    if next_value.op is not Op.ADD or next_value.lhs is not param or not next_value.rhs.is_const:
        return None
    if (step := next_value.rhs.signed_value) <= 0 or bound not in get_live_ins([loop]):
        return None
    is_canonical = op in STRICT_COMPARISONS and loop not in get_jump_targets(nodes)
    header, iteration_body = nodes[:test_index], nodes[test_index + 1 :]
    is_signed = op in (Op.SLT, Op.SLE)
    return CountedLoop(induction_index, step, bound, is_signed, is_canonical, header, exit_test, iteration_body)


def match_unit_step_loop(loop: Region) -> UnitStepLoop | None:
    counted = match_counted_loop(loop)
    if not (counted and counted.is_canonical and counted.step == 1):
        return None
    must_execute = []
    for node in counted.iteration_body:
        if get_jump_targets([node]):
            break
        if isinstance(node, Value) and not is_pure(node):
            must_execute.append(node)
    param, start = loop.params[counted.induction_index], loop.operands[counted.induction_index]
    invariants = set(get_live_ins([loop]))
    return UnitStepLoop(param, start, counted.bound, counted.is_signed, counted.exit_test, must_execute, invariants)
