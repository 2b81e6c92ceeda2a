"""Replace approximate division by a constant with multiplication by its reciprocal.

    fdiv_approx x, 3    ->    x * (1 / 3)

The result can differ in its last bit, so the pass runs before specialization, and all tiers agree.
"""

from lanewise.ir import F32, Function, Op, Value, walk_values
from lanewise.transform.context import PassContext
from lanewise.transform.scalar.legalize import expand_ops

_MAX_SAFE_DIVISOR = 2.0**100


def _has_safe_divisor(value: Value) -> bool:
    if value.op is not Op.FDIV_APPROX or value.type is not F32 or not value.rhs.is_const:
        return False
    return 1 / _MAX_SAFE_DIVISOR < abs(value.rhs.float_value) < _MAX_SAFE_DIVISOR


def _expand_division(old: Value, x: Value, divisor: Value) -> Value | None:
    return x * (1 / divisor.float_value) if _has_safe_divisor(old) else None


def replace_constant_divisions(function: Function, context: PassContext) -> Function:
    if not any(map(_has_safe_divisor, walk_values(function.root.body))):
        return function
    return expand_ops(function, {Op.FDIV_APPROX: _expand_division})
