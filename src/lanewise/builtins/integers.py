"""Integer built-ins. `min`, `max` and `clamp` are registered in `common`."""

from lanewise.builtins.registry import BuiltinCall, register_elementwise
from lanewise.ir import Op, Operand, Type, Value
from lanewise.ir.types import get_int_type

_UNSIGNED_OPS = {Op.SMIN: Op.UMIN, Op.SMAX: Op.UMAX, Op.SMULH: Op.UMULH, Op.SLT: Op.ULT}
_BIT_COUNT_OPS = {"clz": Op.CLZ, "ctz": Op.CTZ, "popcount": Op.POPCOUNT}


def get_int_range(type: Type, signed: bool) -> tuple[int, int]:
    """Return the minimum and maximum of the integer type `type`."""
    return (-(type.mask >> 1) - 1, type.mask >> 1) if signed else (0, type.mask)


def emit_int_op(signed_op: Op, signed: bool, x: Value, y: Operand) -> Value:
    """Emit `signed_op` if `signed`, and otherwise its unsigned counterpart."""
    return x.builder.emit_arithmetic(signed_op if signed else _UNSIGNED_OPS[signed_op], x, y)


def clamp_int(x: Value, low: Operand, high: Operand, signed: bool = True) -> Value:
    return emit_int_op(Op.SMIN, signed, emit_int_op(Op.SMAX, signed, x, low), high)


def convert_saturating(x: Value, signed: bool, target_type: Type, to_signed: bool) -> Value:
    """Convert `x` to the nearest value of the integer type `target_type`."""
    low, high = get_int_range(target_type, to_signed)
    source_min, source_max = get_int_range(x.type, signed)
    if source_min < low:
        x = emit_int_op(Op.SMAX, signed, x, low)
    if source_max > high:
        x = emit_int_op(Op.SMIN, signed, x, high)
    return x.builder.resize_int(x, target_type, signed)


def _is_signed(call: BuiltinCall) -> bool:
    return call.argument_types[0].signed


def _widen_int(call: BuiltinCall, x: Value) -> Value:
    return call.builder.resize_int(x, get_int_type(2 * x.type.bits), _is_signed(call))


def _broadcast_sign(x: Value) -> Value:
    return x.builder.emit_arithmetic(Op.ASHR, x, x.type.bits - 1)


def _get_saturation_limit(x: Value) -> Value:
    """Return the signed type's minimum if `x` is negative, otherwise its maximum."""
    return _broadcast_sign(x) ^ (x.type.mask >> 1)


@register_elementwise(*_BIT_COUNT_OPS)
def emit_bit_count(call: BuiltinCall, x: Value) -> Value:
    return call.builder.emit_arithmetic(_BIT_COUNT_OPS[call.name], x)


@register_elementwise("abs")
def emit_abs(call: BuiltinCall, x: Value) -> Value:
    return call.builder.emit_arithmetic(Op.SMAX, x, -x) if _is_signed(call) else x


@register_elementwise("abs_diff")
def emit_abs_diff(call: BuiltinCall, x: Value, y: Value) -> Value:
    signed = _is_signed(call)
    return emit_int_op(Op.SMAX, signed, x, y) - emit_int_op(Op.SMIN, signed, x, y)


@register_elementwise("add_sat", "sub_sat")
def emit_add_sub_sat(call: BuiltinCall, x: Value, y: Value) -> Value:
    builder, is_add = call.builder, call.name == "add_sat"
    if not _is_signed(call):
        if is_add:
            return builder.emit_arithmetic(Op.UMIN, x, ~y) + y
        return builder.emit_arithmetic(Op.UMAX, x, y) - y
    op = Op.ADD if is_add else Op.SUB
    if x.type.bits < 32:  # LLVM matches this pattern to a saturating instruction
        exact = builder.emit_arithmetic(op, _widen_int(call, x), _widen_int(call, y))
        return convert_saturating(exact, True, x.type, True)
    wrapped = builder.emit_arithmetic(op, x, y)
    overflow = ((wrapped ^ x) & ((wrapped if is_add else x) ^ y)) < 0
    return builder.select(overflow, _get_saturation_limit(x), wrapped)


@register_elementwise("hadd", "rhadd")
def emit_hadd(call: BuiltinCall, x: Value, y: Value) -> Value:
    half = call.builder.emit_arithmetic(Op.ASHR if _is_signed(call) else Op.LSHR, x ^ y, 1)
    return (x & y) + half if call.name == "hadd" else (x | y) - half


@register_elementwise("mul_hi", "mad_hi")
def emit_mul_hi(call: BuiltinCall, x: Value, y: Value, addend: Operand = 0) -> Value:
    return emit_int_op(Op.SMULH, _is_signed(call), x, y) + addend


@register_elementwise("mul24", "mad24")
def emit_mul24(call: BuiltinCall, x: Value, y: Value, addend: Operand = 0) -> Value:
    return x * y + addend


@register_elementwise("mad_sat")
def emit_mad_sat(call: BuiltinCall, x: Value, y: Value, z: Value) -> Value:
    builder, signed = call.builder, _is_signed(call)
    if x.type.bits < 64:
        exact = _widen_int(call, x) * _widen_int(call, y) + _widen_int(call, z)
        return convert_saturating(exact, signed, x.type, signed)
    low = x * y + z
    high = emit_int_op(Op.SMULH, signed, x, y)
    high += builder.resize_int(builder.emit_arithmetic(Op.ULT, low, z), x.type)
    if not signed:
        return builder.select(high.eq(0), low, -1)
    high += _broadcast_sign(z)
    return builder.select(high.eq(_broadcast_sign(low)), low, _get_saturation_limit(high))


@register_elementwise("rotate")
def emit_rotate(call: BuiltinCall, x: Value, count: Value) -> Value:
    return call.builder.emit_arithmetic(Op.ROTL, x, count)


@register_elementwise("upsample")
def emit_upsample(call: BuiltinCall, high: Value, low: Value) -> Value:
    builder, type = call.builder, call.result_type
    return builder.resize_int(high, type) << low.type.bits | builder.resize_int(low, type)
