"""The precondition that committed assumptions form."""

from itertools import permutations

from lanewise.analysis.assumptions import AssumptionTracker
from lanewise.ir import I32, Builder
from lanewise.ir.text import to_text


def build_precondition_text(order):
    tracker, builder = AssumptionTracker([{"a": 1, "b": 2, "c": 3}]), Builder("f")
    a, b, c = (tracker.try_make_symbol(builder.param(name, I32)) for name in "abc")
    assumptions = [a, b - a, c - b]
    tracker.commit_assumptions([assumptions[k] for k in order])
    return to_text(tracker.build_precondition())


def test_precondition_does_not_depend_on_the_iteration_order_of_assumptions():
    (text,) = {build_precondition_text(order) for order in permutations(range(3))}
    assert text.count("= sle") == 3
