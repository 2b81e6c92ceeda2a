"""Register the math built-ins, and select their implementations by type and build options."""

import math
from collections.abc import Callable
from functools import partial

from lanewise.builtins.math import exact, floats, power, special, trigonometric
from lanewise.builtins.math.native import FAST_EMITTERS
from lanewise.builtins.registry import BuiltinCall, promote_half, register_builtin, register_elementwise
from lanewise.ir import F16, F32, AccessRole, MathFunction, MemoryFlags, Op, Value

_IR_OPS = {
    "fabs": Op.FABS, "fmin": Op.FMIN, "fmax": Op.FMAX, "mad": Op.MAD,
    "floor": Op.FLOOR, "ceil": Op.CEIL, "rint": Op.RINT, "trunc": Op.FTRUNC,
}  # fmt: skip
_EXACT_EMITTERS: dict[str, Callable[..., Value]] = {
    "fdim": exact.emit_fdim,
    "fmod": exact.emit_fmod,
    "ilogb": exact.emit_ilogb,
    "ldexp": exact.emit_ldexp,
    "logb": exact.emit_logb,
    "maxmag": exact.emit_maxmag,
    "minmag": exact.emit_minmag,
    "remainder": exact.emit_remainder,
    "round": exact.emit_round,
}
_RELAXED_EMITTERS: dict[str, Callable[..., Value]] = {
    **FAST_EMITTERS,
    "pow": partial(power.emit_pow, magnitude=FAST_EMITTERS["powr"]),
}
_ALGEBRAIC_EMITTERS: dict[str, Callable[..., Value]] = {
    "divide": floats.fdiv_approx,
    "recip": partial(floats.fdiv_approx, 1),
    "sqrt": lambda x: x.builder.emit_arithmetic(Op.SQRT_APPROX, x),
    "rsqrt": lambda x: x.builder.emit_arithmetic(Op.RSQRT, x),
}
_NATIVE_EMITTERS = FAST_EMITTERS | _ALGEBRAIC_EMITTERS


def _is_relaxed(call: BuiltinCall) -> bool:
    return call.result_type is F32 and "-cl-fast-relaxed-math" in call.options


@register_elementwise(*_IR_OPS)
def emit_single_op(call: BuiltinCall, *args: Value) -> Value:
    return call.builder.emit_arithmetic(_IR_OPS[call.name], *args)


@register_elementwise(*_EXACT_EMITTERS)
def emit_exact(call: BuiltinCall, *args: Value) -> Value:
    return _EXACT_EMITTERS[call.name](*args)


def _emit_intrinsic(function: MathFunction, *operands: Value) -> Value:
    x, *_ = operands
    types = [operand.type for operand in operands]
    if not x.type.is_float or types != function.get_operand_types(x.type):
        raise TypeError(f"{function} cannot take the operands {operands}")
    return x.builder.emit_op(Op.INTRINSIC, x.type, operands, function)


@register_elementwise(*map(str, MathFunction))
def emit_transcendental(call: BuiltinCall, *args: Value) -> Value:
    function = MathFunction(call.name)
    is_power = function in (MathFunction.POW, MathFunction.POWN)
    if is_power and (product := power.expand_constant_power(*args)):
        return product
    if _is_relaxed(call) and call.name in _RELAXED_EMITTERS:
        return _RELAXED_EMITTERS[call.name](*args)
    return _emit_intrinsic(function, *args)


@register_elementwise(*(f"native_{name}" for name in _NATIVE_EMITTERS))
def emit_native(call: BuiltinCall, *args: Value) -> Value:
    return _NATIVE_EMITTERS[call.name.removeprefix("native_")](*args)


@register_elementwise(*(f"half_{name}" for name in _NATIVE_EMITTERS))
def emit_half_precision(call: BuiltinCall, *args: Value) -> Value:
    """Emit a half_ variant. Unlike a native_ one, it must handle the edge cases."""
    name = call.name.removeprefix("half_")
    if name in _ALGEBRAIC_EMITTERS:
        return _ALGEBRAIC_EMITTERS[name](*args)
    return _emit_intrinsic(MathFunction(name), *args)


@register_elementwise("fma")
def emit_fma(call: BuiltinCall, *args: Value) -> Value:
    if call.result_type is F16:
        return exact.emit_half_fma(*args)
    return call.builder.emit_arithmetic(Op.FMA, *args)


@register_elementwise("sqrt")
def emit_sqrt(call: BuiltinCall, x: Value) -> Value:
    correctly_rounded = call.result_type is not F32 or "-cl-fp32-correctly-rounded-divide-sqrt" in call.options
    return call.builder.emit_arithmetic(Op.SQRT if correctly_rounded else Op.SQRT_APPROX, x)


@register_elementwise("rsqrt")
def emit_rsqrt(call: BuiltinCall, x: Value) -> Value:
    return call.builder.emit_arithmetic(Op.RSQRT, x) if x.type is F32 else 1 / floats.sqrt(x)


@register_elementwise("copysign", widen_half=False)
def emit_copysign(call: BuiltinCall, x: Value, sign: Value) -> Value:
    return floats.copysign(x, sign)


@register_elementwise("nextafter", widen_half=False)
def emit_nextafter(call: BuiltinCall, x: Value, y: Value) -> Value:
    return exact.emit_nextafter(x, promote_half(x), promote_half(y))


@register_elementwise("nan")
def emit_nan(call: BuiltinCall, code: Value) -> Value:
    quiet = call.builder.const(call.result_type, math.nan)
    return floats.from_bits(code & (code.type.mask >> 1) | floats.to_bits(quiet), quiet)


def _emit_sincos(call: BuiltinCall, x: Value) -> tuple[Value, Value]:
    if _is_relaxed(call):
        return FAST_EMITTERS["sin"](x), FAST_EMITTERS["cos"](x)
    return trigonometric.emit_sincos(x)


def _emit_fract(call: BuiltinCall, x: Value) -> tuple[Value, Value]:
    fraction = floats.FLOAT_FORMATS[call.result_type.bits].fraction_bits
    return exact.emit_fract(x, 1 - 2.0 ** -(fraction + 1))


_TWO_RESULT_EMITTERS: dict[str, Callable[..., tuple[Value, Value]]] = {
    "fract": _emit_fract,
    "frexp": lambda call, x: exact.emit_frexp(x),
    "lgamma_r": lambda call, x: special.emit_lgamma_r(x),
    "modf": lambda call, x: exact.emit_modf(x),
    "remquo": lambda call, x, y: exact.emit_remquo(x, y),
    "sincos": _emit_sincos,
}


@register_builtin(*_TWO_RESULT_EMITTERS)
def emit_two_results(call: BuiltinCall, *args: list[Value]) -> list[Value]:
    """Emit a built-in that stores a second result through its last argument."""
    *operands, (pointer,) = args
    builder, stored_type = call.builder, call.argument_types[-1].element
    pairs = [_TWO_RESULT_EMITTERS[call.name](call, *map(promote_half, row)) for row in zip(*operands, strict=True)]
    second_results = [builder.emit_conversion(Op.FCONVERT, second, stored_type) for _, second in pairs]
    builder.store(pointer, *second_results, flags=MemoryFlags(stored_type.size, role=AccessRole.BUILTIN))
    return [builder.emit_conversion(Op.FCONVERT, first, call.result_type) for first, _ in pairs]
