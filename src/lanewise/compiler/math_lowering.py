"""The passes that expand math ops with the built-in library, which transforms do not import.

intrinsic "exp" x    ->    polynomial(r) * 2^n
"""

from collections.abc import Callable, Mapping

from lanewise.builtins.math import HARDWARE_EMITTERS, LIBRARY_EMITTERS, NATIVE_EXPANSIONS
from lanewise.ir import Function, Intrinsic, MathFunction, Op, Value
from lanewise.transform.context import PassContext
from lanewise.transform.scalar.legalize import expand_ops


def _expand_intrinsics(function: Function, emitters: Mapping[MathFunction, Callable[..., Value]]) -> Function:
    def expand_intrinsic(old: Intrinsic, *operands: Value) -> Value:
        return emitters[old.function](*operands)

    return expand_ops(function, {Op.INTRINSIC: expand_intrinsic})


def lower_intrinsics(function: Function, context: PassContext) -> Function:
    """Expand each intrinsic into the math library's code.

    An emitter may depend on which operands are constant, so the pass runs before specialization,
    and all tiers agree.
    """
    return _expand_intrinsics(function, LIBRARY_EMITTERS)


def lower_hardware_intrinsics(function: Function, context: PassContext) -> Function:
    """Like `lower_intrinsics`, but use a GPU's approximations where they are accurate enough."""
    return _expand_intrinsics(function, HARDWARE_EMITTERS)


def expand_native_math(function: Function, context: PassContext) -> Function:
    """Expand the ops of the `native_` functions, for a target without such instructions."""
    expansions = dict.fromkeys(NATIVE_EXPANSIONS, lambda old, x: NATIVE_EXPANSIONS[old.op](x))
    return expand_ops(function, expansions)
