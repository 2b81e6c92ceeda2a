"""Geometric built-ins.

Lengths are computed on the vector scaled by a power of two, so that no square overflows or
underflows.
"""

import math
from collections.abc import Callable

from lanewise.builtins.math.floats import get_float_format
from lanewise.builtins.registry import BuiltinCall, promote_half, register_builtin
from lanewise.ir import F16, Op, Value

VectorElements = list[Value]
GeometricEmitter = Callable[..., VectorElements]


def _register_geometric(*names: str) -> Callable[[GeometricEmitter], GeometricEmitter]:
    """Register a built-in on whole vectors under `names`. Halves are computed as floats."""

    def add_to_registry(function: GeometricEmitter) -> GeometricEmitter:
        @register_builtin(*names)
        def emit_as_float(call: BuiltinCall, *args: VectorElements) -> VectorElements:
            results = function(call, *[[promote_half(x) for x in arg] for arg in args])
            return [call.builder.emit_conversion(Op.FCONVERT, x, call.result_type) for x in results]

        return function

    return add_to_registry


def _compute_dot(p: VectorElements, q: VectorElements) -> Value:
    total = p[0] * q[0]
    for x, y in zip(p[1:], q[1:], strict=True):
        total = total.builder.emit_arithmetic(Op.MAD, x, y, total)
    return total


def _is_fast(call: BuiltinCall) -> bool:
    return call.name.startswith("fast_") or "-cl-fast-relaxed-math" in call.options


def _compute_scale(p: VectorElements) -> tuple[Value, Value]:
    """Return a power of two near the largest element of `p`, and its reciprocal; both normal."""
    builder, type = p[0].builder, p[0].type
    smallest = get_float_format(p[0]).smallest_normal
    exponent_mask, min_bits, max_bits, one = (
        builder.const(type, x).bits for x in (math.inf, smallest, 1 / smallest, 1)
    )
    power = builder.const(type.as_int, min_bits)
    for x in p:
        exponent = builder.bitcast(x, type.as_int) & exponent_mask
        power = builder.emit_arithmetic(Op.SMAX, power, exponent)
    power = builder.emit_arithmetic(Op.SMIN, power, max_bits)
    return builder.bitcast(power, type), builder.bitcast(2 * one - power, type)


def _normalize_infinities(p: VectorElements) -> VectorElements:
    """If `p` has infinite elements, replace them with +-1 and the others with +-0."""
    builder, one = p[0].builder, p[0].builder.const(p[0].type, 1)
    infinite = [builder.emit_arithmetic(Op.FABS, x).eq(math.inf) for x in p]
    finite_scale = one
    for is_infinite in infinite:
        finite_scale = builder.select(is_infinite, 0, finite_scale)
    pairs = zip(infinite, p, strict=True)
    return [builder.select(is_infinite, builder.select(x < 0, -one, one), x * finite_scale) for is_infinite, x in pairs]


@_register_geometric("dot")
def emit_dot(call: BuiltinCall, p: VectorElements, q: VectorElements) -> VectorElements:
    with call.tag_locations():
        return [_compute_dot(p, q)]


@_register_geometric("cross")
def emit_cross(call: BuiltinCall, p: VectorElements, q: VectorElements) -> VectorElements:
    product = [p[j] * q[k] - p[k] * q[j] for j, k in ((1, 2), (2, 0), (0, 1))]
    return [*product, call.builder.const(p[0].type, 0)][: call.result_width]


@_register_geometric("length", "fast_length")
def emit_length(call: BuiltinCall, p: VectorElements) -> VectorElements:
    builder = call.builder
    if len(p) == 1:
        return [builder.emit_arithmetic(Op.FABS, p[0])]
    if _is_fast(call) or call.result_type is F16:
        return [builder.emit_arithmetic(Op.SQRT_APPROX, _compute_dot(p, p))]
    power, reciprocal = _compute_scale(p)
    p = [x * reciprocal for x in p]
    return [builder.emit_arithmetic(Op.SQRT, _compute_dot(p, p)) * power]


@_register_geometric("distance", "fast_distance")
def emit_distance(call: BuiltinCall, p: VectorElements, q: VectorElements) -> VectorElements:
    return emit_length(call, [x - y for x, y in zip(p, q, strict=True)])


@_register_geometric("normalize", "fast_normalize")
def emit_normalize(call: BuiltinCall, p: VectorElements) -> VectorElements:
    builder = call.builder
    if not _is_fast(call):
        reciprocal = _compute_scale(p)[1]
        p = _normalize_infinities([x * reciprocal for x in p])
    square = _compute_dot(p, p)
    is_zero = square < get_float_format(square).smallest_normal
    factor = builder.select(is_zero, 1, builder.emit_arithmetic(Op.RSQRT, square))
    return [x * factor for x in p]
