"""Semantics of the single-slot ALU instructions. Sources are F32 or I32, by opcode.

Subnormals are preserved, as in hardware with the ALLOW_DENORM bits set. Reciprocals, roots,
logarithms and other transcendentals are within 2 ulp, so they are not bit-identical to the
hardware's.
"""

import math
import operator
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeGuard

from lanewise.builtins.conversions import pack_half, unpack_half
from lanewise.builtins.math import exact
from lanewise.builtins.math.exponential import emit_exp2
from lanewise.builtins.math.floats import copysign, fabs, select, sqrt, to_bits
from lanewise.builtins.math.logarithm import emit_log2
from lanewise.builtins.math.trigonometric import emit_cospi, emit_sinpi
from lanewise.frontend.bit_ops import count_leading_sign_bits, find_first_bit, round_half_up, sign_extend
from lanewise.ir import F32, I32, Op, Select, Value, apply_op

AluEmitter = Callable[..., Value]
PredicateEmitter = Callable[..., tuple[Value, Value]]  # returns (result, predicate)
_FLT_MAX = (2 - 2.0**-23) * 2.0**127


def _emit_convert(op: Op, x: Value) -> Value:
    return x.builder.emit_conversion(op, x, I32 if x.type.is_float else F32)


def emit_flag(condition: Value, true_value: float, false_value: float = 0) -> Value:
    """Select between two constants: F32 if `true_value` is a float, otherwise I32."""
    type = F32 if isinstance(true_value, float) else I32
    return select(condition, condition.builder.const(type, true_value), false_value)


def _is_flag(x: Value) -> TypeGuard[Select]:
    return isinstance(x, Select) and x.true_value.is_const and x.false_value.is_const


def _emit_bitwise(op: Op, x: Value, y: Value) -> Value:
    """Emit `op`, folding it through flag selects so that branch conditions stay analyzable."""
    emit = partial(apply_op, op)
    x, y = (y, x) if x.is_const else (x, y)
    if _is_flag(x) and y.is_const:
        return select(x.condition, emit(x.true_value, y), emit(x.false_value, y))
    if _is_flag(x) and _is_flag(y) and x.false_value.is_constant_equal(0):
        has_same_values = x.true_value is y.true_value and x.false_value is y.false_value
        if has_same_values:
            return select(emit(x.condition, y.condition), x.true_value, 0)
    return emit(x, y)


def emit_legacy_mul(x: Value, y: Value) -> Value:
    """Multiply with DX9 semantics: zero times any value is zero."""
    return select(x.eq(0) | y.eq(0), 0, x * y)


def _emit_scaled_muladd(scale: float, x: Value, y: Value, z: Value) -> Value:
    return (emit_legacy_mul(x, y) + z) * scale


def _emit_mul_lit(x: Value, y: Value, z: Value) -> Value:
    return select((y > -_FLT_MAX) & (z > 0), emit_legacy_mul(x, y), -_FLT_MAX)


def clamp_to_finite(x: Value) -> Value:
    largest = x.builder.const(x.type, _FLT_MAX if x.type is F32 else sys.float_info.max)
    return select(fabs(x).eq(math.inf), copysign(largest, x), x)


def _flush_inf_to_zero(x: Value) -> Value:
    return select(fabs(x).eq(math.inf), copysign(x.builder.const(F32, 0), x), x)


def _emit_clamped_log2(x: Value) -> Value:
    return select(x.eq(0), -_FLT_MAX, emit_log2(x))


def emit_fract(x: Value) -> Value:
    below_one = 1 - 2.0 ** (-24 if x.type is F32 else -53)
    return select(fabs(x).eq(math.inf), math.nan, exact.emit_fract(x, below_one)[0])


def _extract_unsigned_field(x: Value, offset: Value, width: Value) -> Value:
    return x >> offset & (1 << width) - 1


def _extract_signed_field(x: Value, offset: Value, width: Value) -> Value:
    field = apply_op(Op.ASHR, apply_op(Op.ASHR, x, offset) << -width, -width)
    return select((width & 31).eq(0), 0, field)


def _emit_bit_align(high: Value, low: Value, count: Value) -> Value:
    if high is low:
        return apply_op(Op.ROTL, low, -count)
    return low >> count | (high << 32 - count if count.is_const and count.bits & 31 else high << 1 << ~count)


def _reverse_bits(x: Value) -> Value:
    for width in (1, 2, 4, 8, 16):
        mask = I32.mask // ((1 << width) + 1)
        x = (x & mask) << width | x >> width & mask
    return x


def _extract_byte(x: Value, index: int) -> Value:
    return x >> 8 * index & 0xFF


def _sum_absolute_differences(x: Value, y: Value) -> Value:
    pairs = [(_extract_byte(x, k), _extract_byte(y, k)) for k in range(4)]
    return reduce(operator.add, (apply_op(Op.UMAX, *pair) - apply_op(Op.UMIN, *pair) for pair in pairs))


def _average_bytes(x: Value, y: Value, z: Value) -> Value:
    sums = (_extract_byte(x, k) + _extract_byte(y, k) + (_extract_byte(z, k) & 1) for k in range(4))
    return reduce(operator.or_, (total >> 1 << 8 * k for k, total in enumerate(sums)))


def _emit_mul24(op: Op, signed: bool, x: Value, y: Value) -> Value:
    return apply_op(op, *(sign_extend(v, 24) if signed else v & 0xFFFFFF for v in (x, y)))


def _convert_byte_to_float(index: int, x: Value) -> Value:
    return _emit_convert(Op.SITOFP, _extract_byte(x, index))


ALU_EMITTERS: dict[str, AluEmitter] = {
    "MOV": lambda x: x,
    "ADD": operator.add,
    "MUL": emit_legacy_mul,
    "MUL_IEEE": operator.mul,
    "MUL_LIT": _emit_mul_lit,
    "MULADD": lambda x, y, z: emit_legacy_mul(x, y) + z,
    "MULADD_M2": partial(_emit_scaled_muladd, 2),
    "MULADD_M4": partial(_emit_scaled_muladd, 4),
    "MULADD_D2": partial(_emit_scaled_muladd, 0.5),
    "MULADD_IEEE": lambda x, y, z: x * y + z,
    "FMA": partial(apply_op, Op.FMA),
    "MAX": lambda x, y: select(x >= y, x, y),
    "MIN": lambda x, y: select(x < y, x, y),
    "MAX_DX10": partial(apply_op, Op.FMAX),
    "MIN_DX10": partial(apply_op, Op.FMIN),
    "FRACT": emit_fract,
    "TRUNC": partial(apply_op, Op.FTRUNC),
    "CEIL": partial(apply_op, Op.CEIL),
    "RNDNE": partial(apply_op, Op.RINT),
    "FLOOR": partial(apply_op, Op.FLOOR),
    "EXP_IEEE": emit_exp2,
    "LOG_IEEE": emit_log2,
    "LOG_CLAMPED": _emit_clamped_log2,
    "RECIP_IEEE": lambda x: 1 / x,
    "RECIP_CLAMPED": lambda x: clamp_to_finite(1 / x),
    "RECIP_FF": lambda x: _flush_inf_to_zero(1 / x),
    "RECIPSQRT_IEEE": lambda x: 1 / sqrt(x),
    "RECIPSQRT_CLAMPED": lambda x: clamp_to_finite(1 / sqrt(x)),
    "RECIPSQRT_FF": lambda x: _flush_inf_to_zero(1 / sqrt(x)),
    "SQRT_IEEE": sqrt,
    "SIN": lambda x: emit_sinpi(x * 2),  # the angle is in revolutions
    "COS": lambda x: emit_cospi(x * 2),
    "FLT_TO_INT": partial(_emit_convert, Op.FPTOSI),
    "FLT_TO_INT_TRUNC": partial(_emit_convert, Op.FPTOSI),
    "FLT_TO_INT_FLOOR": lambda x: _emit_convert(Op.FPTOSI, apply_op(Op.FLOOR, x)),
    "FLT_TO_INT_RPI": round_half_up,
    "FLT_TO_UINT": partial(_emit_convert, Op.FPTOUI),
    "INT_TO_FLT": partial(_emit_convert, Op.SITOFP),
    "UINT_TO_FLT": partial(_emit_convert, Op.UITOFP),
    "OFFSET_TO_FLT": lambda x: _emit_convert(Op.SITOFP, sign_extend(x, 4)) * (1 / 16),
    "FLT32_TO_FLT16": pack_half,
    "FLT16_TO_FLT32": unpack_half,
    **{f"UBYTE{k}_FLT": partial(_convert_byte_to_float, k) for k in range(4)},
    "ADD_INT": operator.add,
    "SUB_INT": operator.sub,
    "ADDC_UINT": lambda x, y: emit_flag(apply_op(Op.ULT, x + y, x), 1),
    "SUBB_UINT": lambda x, y: emit_flag(apply_op(Op.ULT, x, y), 1),
    "MULLO_INT": operator.mul,
    "MULLO_UINT": operator.mul,
    "MULHI_INT": partial(apply_op, Op.SMULH),
    "MULHI_UINT": partial(apply_op, Op.UMULH),
    "MUL_INT24": partial(_emit_mul24, Op.MUL, True),
    "MUL_UINT24": partial(_emit_mul24, Op.MUL, False),
    "MULHI_INT24": partial(_emit_mul24, Op.SMULH, True),
    "MULHI_UINT24": partial(_emit_mul24, Op.UMULH, False),
    "MULADD_INT24": lambda x, y, z: _emit_mul24(Op.MUL, True, x, y) + z,
    "MULADD_UINT24": lambda x, y, z: _emit_mul24(Op.MUL, False, x, y) + z,
    "MAX_INT": partial(apply_op, Op.SMAX),
    "MIN_INT": partial(apply_op, Op.SMIN),
    "MAX_UINT": partial(apply_op, Op.UMAX),
    "MIN_UINT": partial(apply_op, Op.UMIN),
    "ASHR_INT": partial(apply_op, Op.ASHR),
    "LSHR_INT": partial(apply_op, Op.LSHR),
    "LSHL_INT": partial(apply_op, Op.SHL),
    "AND_INT": partial(_emit_bitwise, Op.AND),
    "OR_INT": partial(_emit_bitwise, Op.OR),
    "XOR_INT": partial(_emit_bitwise, Op.XOR),
    "NOT_INT": lambda x: _emit_bitwise(Op.XOR, x, x.builder.const(I32, -1)),
    "BFE_UINT": _extract_unsigned_field,
    "BFE_INT": _extract_signed_field,
    "BFI_INT": lambda mask, x, y: mask & x | ~mask & y,
    "BFM_INT": lambda width, offset: (1 << width) - 1 << offset,
    "BFREV_INT": _reverse_bits,
    "BCNT_INT": partial(apply_op, Op.POPCOUNT),
    "FFBH_UINT": partial(find_first_bit, Op.CLZ),
    "FFBL_INT": partial(find_first_bit, Op.CTZ),
    "FFBH_INT": count_leading_sign_bits,
    "BIT_ALIGN_INT": _emit_bit_align,
    "BYTE_ALIGN_INT": lambda high, low, count: _emit_bit_align(high, low, count << 3),
    "LERP_UINT": _average_bytes,
    "SAD_ACCUM_UINT": lambda x, y, z: _sum_absolute_differences(x, y) + z,
    "SAD_ACCUM_HI_UINT": lambda x, y, z: (_sum_absolute_differences(x, y) << 16) + z,
}

# Each takes, as its last source, the result of the slot at this distance after its own.
CHAINED_EMITTERS: dict[str, tuple[int, AluEmitter]] = {
    "DOT": (1, ALU_EMITTERS["MULADD"]),
    "DOT_IEEE": (1, ALU_EMITTERS["MULADD_IEEE"]),
    "SAD_ACCUM_PREV_UINT": (1, ALU_EMITTERS["SAD_ACCUM_UINT"]),
    "BCNT_ACCUM_PREV_INT": (1, lambda x, other: apply_op(Op.POPCOUNT, x) + other),
    "MUL_PREV": (2, emit_legacy_mul),
    "MUL_IEEE_PREV": (2, operator.mul),
    "ADD_PREV": (2, operator.add),
    "MULADD_PREV": (2, ALU_EMITTERS["MULADD"]),
    "MULADD_IEEE_PREV": (2, ALU_EMITTERS["MULADD_IEEE"]),
}
# MBCNT counts the bits below the lane's own in one 32-bit half of a lane mask.
MBCNT_SHIFTS = {"MBCNT_32LO_ACCUM_PREV_INT": 0, "MBCNT_32HI_INT": 32}
CHAINED_EMITTERS["MBCNT_32LO_ACCUM_PREV_INT"] = CHAINED_EMITTERS["BCNT_ACCUM_PREV_INT"]
ALU_EMITTERS["MBCNT_32HI_INT"] = ALU_EMITTERS["BCNT_INT"]

COMPARISONS: dict[str, AluEmitter] = {
    "E": Value.eq,
    "NE": Value.ne,
    "GT": operator.gt,
    "GE": operator.ge,
    "LT": operator.lt,
    "LE": operator.le,
    "GT_UINT": lambda x, y: apply_op(Op.ULT, y, x),
    "GE_UINT": lambda x, y: apply_op(Op.ULE, y, x),
}


def emit_predicate_result(condition: Value, false_value: Value | float = 1.0) -> tuple[Value, Value]:
    return select(condition, condition.builder.const(F32, 0), false_value), condition


def _emit_set(compare: AluEmitter, true_value: float, x: Value, y: Value) -> Value:
    return emit_flag(compare(x, y), true_value)


def _emit_conditional_move(compare: AluEmitter, x: Value, y: Value, z: Value) -> Value:
    return select(compare(x, x.builder.const(x.type, 0)), to_bits(y), to_bits(z))


def _emit_pred_set(compare: AluEmitter, x: Value, y: Value) -> tuple[Value, Value]:
    return emit_predicate_result(compare(x, y))


def _emit_kill(compare: AluEmitter, x: Value, y: Value) -> tuple[Value, Value]:
    return emit_flag(compare(x, y), 1.0), ~compare(x, y)


def _emit_pred_set_push(compare: AluEmitter, depth: Value, x: Value) -> tuple[Value, Value]:
    """Emit PRED_SET*_PUSH. `depth` counts, as a float, the enclosing predicates that failed."""
    depth = depth.builder.bitcast(depth, F32)
    return emit_predicate_result(depth.eq(0) & compare(x, x.builder.const(x.type, 0)), depth + 1)


PREDICATE_EMITTERS: dict[str, PredicateEmitter] = {
    "PRED_SET_INV": lambda x: emit_predicate_result(x.eq(1), select(x.eq(0), 1, x)),
    "PRED_SET_POP": lambda x, y: emit_predicate_result(x <= y, x - y),
    "PRED_SET_RESTORE": lambda x: emit_predicate_result(x.eq(0), x),
    "PRED_SET_CLR": lambda zero: emit_predicate_result(zero.builder.false, _FLT_MAX),
}
# Some generated names are not opcodes, and are never looked up.
for _name, _comparison in COMPARISONS.items():
    ALU_EMITTERS[f"SET{_name}"] = partial(_emit_set, _comparison, -1 if "_" in _name else 1.0)
    for _suffix in ("_DX10", "_INT"):
        ALU_EMITTERS[f"SET{_name}{_suffix}"] = partial(_emit_set, _comparison, -1)
    for _suffix in ("", "_INT"):
        ALU_EMITTERS[f"CND{_name}{_suffix}"] = partial(_emit_conditional_move, _comparison)
        PREDICATE_EMITTERS[f"PRED_SET{_name}{_suffix}"] = partial(_emit_pred_set, _comparison)
        PREDICATE_EMITTERS[f"PRED_SET{_name}_PUSH{_suffix}"] = partial(_emit_pred_set_push, _comparison)
        PREDICATE_EMITTERS[f"KILL{_name}{_suffix}"] = partial(_emit_kill, _comparison)
