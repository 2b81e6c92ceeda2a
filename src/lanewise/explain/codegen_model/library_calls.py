"""Identifies the ops that a vendor implements as a library routine or in a texture unit."""

from typing import NamedTuple

from lanewise.ir import Intrinsic, Jump, Location, MathFunction, Statement, Value

# The measured routine that each function of the library is costed as.
_FUNCTIONS_BY_ROUTINE = {
    "exp": "exp exp10", "exp2": "exp2", "log": "log log2 log10 log1p", "sin": "sin cos",
    "tan": "tan tanpi", "sinpi": "sinpi cospi", "tanh": "tanh sinh cosh expm1",
    "atan": "atan asin acos atan2 atanpi asinpi acospi atan2pi asinh acosh atanh",
    "pow": "pow pown powr rootn lgamma tgamma", "erf": "erf erfc", "cbrt": "cbrt", "hypot": "hypot",
}  # fmt: skip
ROUTINE_BY_FUNCTION = {
    MathFunction(name): routine for routine, names in _FUNCTIONS_BY_ROUTINE.items() for name in names.split()
}


class RoutineBranch(NamedTuple):
    """A routine's branch on its argument's magnitude, with each side's instruction count."""

    threshold: float
    below: int
    above: int  # the side that the microbenchmark takes


ROUTINE_BRANCHES = {(MathFunction.TANH, 32): RoutineBranch(0.6, 8, 11)}  # by function and width


def get_image_call(node: Statement) -> Location | None:
    """Return the location of the image access that `node` implements: one object per call."""
    location = None if isinstance(node, Jump) else node.location
    is_image_call = location and location.builtin.startswith(("read_image", "write_image"))
    return location if is_image_call else None


def is_in_dot(value: Value) -> bool:
    return value.location is not None and value.location.builtin == "dot"


def is_vendor_code(node: Statement) -> bool:
    """Return whether the vendor replaces `node` with a library routine or a texture instruction."""
    return isinstance(node, Intrinsic) or get_image_call(node) is not None
