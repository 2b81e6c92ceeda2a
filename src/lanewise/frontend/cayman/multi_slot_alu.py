"""Semantics of the multi-slot ALU instructions. Each slot supplies a list of I32 sources.

A double source has its high word in the first slot and its low word in the last; a double result
has its low word first. Reciprocals and roots take both words in each slot.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import starmap

from lanewise.builtins.math.exact import emit_frexp, emit_ldexp
from lanewise.builtins.math.floats import fabs, select, sqrt
from lanewise.frontend.cayman.alu import (
    COMPARISONS,
    AluEmitter,
    clamp_to_finite,
    emit_flag,
    emit_fract,
    emit_legacy_mul,
)
from lanewise.ir import F32, F64, I32, I64, Op, Value, apply_op
from lanewise.isa.cayman.opcodes import AluSourceType, RequiredSlots
from lanewise.isa.cayman.program import AluInstruction

SlotSources = Sequence[Sequence[Value]]
# Returns the results, which repeat if there are more slots.
MultiSlotEmitter = Callable[[SlotSources], Sequence[Value]]


def is_low_word(instruction: AluInstruction, source: int) -> bool:
    """Return whether `source` is a double's low word, which ignores the neg and abs modifiers."""
    opcode, slot = instruction.opcode, instruction.slot
    if opcode.source_type is not AluSourceType.DOUBLE:
        return False
    if opcode.required_slots is RequiredSlots.XYZ:
        return source == 1
    return slot == 3 or (slot == 1 and (opcode.required_slots is RequiredSlots.PAIR or opcode.name == "FREXP_64"))


def _pack_double(high: Value, low: Value) -> Value:
    builder = high.builder
    return builder.bitcast(builder.resize_int(high, I64) << 32 | builder.resize_int(low, I64), F64)


def _pack_double_sources(slot_sources: SlotSources) -> list[Value]:
    return list(starmap(_pack_double, zip(slot_sources[0], slot_sources[-1], strict=True)))


def _bitcast_to_floats(sources: Sequence[Value]) -> list[Value]:
    return [word.builder.bitcast(word, F32) for word in sources]


def _apply_to_doubles(emitter: AluEmitter, slot_sources: SlotSources) -> list[Value]:
    return [emitter(*_pack_double_sources(slot_sources))]


def _apply_to_word_pair(emitter: AluEmitter, slot_sources: SlotSources) -> list[Value]:
    return [emitter(_pack_double(*slot_sources[0]))]


def _compare_doubles(compare: AluEmitter, slot_sources: SlotSources) -> list[Value]:
    return [emit_flag(compare(*_pack_double_sources(slot_sources)), -1)]


def _emit_dot4(multiply: AluEmitter, slot_sources: SlotSources) -> list[Value]:
    return [reduce(operator.add, (multiply(*_bitcast_to_floats(sources)) for sources in slot_sources))]


def _emit_frexp(slot_sources: SlotSources) -> list[Value]:
    mantissa, exponent = emit_frexp(_pack_double_sources(slot_sources)[0])
    return [mantissa.builder.const(I32, 0), exponent, mantissa]


def _emit_cube(slot_sources: SlotSources) -> list[Value]:
    """Return (t, s, 2 * major axis, face index) from sources swizzled zzxy and yxzz."""
    z, _, x, y = _bitcast_to_floats([sources[0] for sources in slot_sources])
    on_z, on_y = (fabs(z) >= fabs(x)) & (fabs(z) >= fabs(y)), fabs(y) >= fabs(x)

    def select_by_axis(for_x: Value, for_y: Value, for_z: Value) -> Value:
        return select(on_z, for_z, select(on_y, for_y, for_x))

    return [
        select_by_axis(-y, select(y < 0, -z, z), -y),
        select_by_axis(select(x < 0, z, -z), x, select(z < 0, -x, x)),
        select_by_axis(x, y, z) * 2,
        select_by_axis(emit_flag(x < 0, 1.0), emit_flag(y < 0, 3.0, 2), emit_flag(z < 0, 5.0, 4)),
    ]


MULTI_SLOT_EMITTERS: dict[str, MultiSlotEmitter] = {
    "DOT4": partial(_emit_dot4, emit_legacy_mul),
    "DOT4_IEEE": partial(_emit_dot4, operator.mul),
    "MAX4": lambda slots: [reduce(partial(apply_op, Op.FMAX), _bitcast_to_floats([sources[0] for sources in slots]))],
    "CUBE": _emit_cube,
    "ADD_64": partial(_apply_to_doubles, operator.add),
    "MUL_64": partial(_apply_to_doubles, operator.mul),
    "FMA_64": partial(_apply_to_doubles, partial(apply_op, Op.FMA)),
    "MIN_64": partial(_apply_to_doubles, partial(apply_op, Op.FMIN)),
    "MAX_64": partial(_apply_to_doubles, partial(apply_op, Op.FMAX)),
    "FRACT_64": partial(_apply_to_doubles, emit_fract),
    "FREXP_64": _emit_frexp,
    "LDEXP_64": lambda slot_sources: [emit_ldexp(_pack_double_sources(slot_sources)[0], slot_sources[0][1])],
    "FLT64_TO_FLT32": partial(_apply_to_doubles, lambda x: x.builder.emit_conversion(Op.FCONVERT, x, F32)),
    "FLT32_TO_FLT64": lambda slots: [
        x.builder.emit_conversion(Op.FCONVERT, x, F64) for x in _bitcast_to_floats(slots[0])
    ],
    "RECIP_64": partial(_apply_to_word_pair, lambda x: 1 / x),
    "RECIP_CLAMPED_64": partial(_apply_to_word_pair, lambda x: clamp_to_finite(1 / x)),
    "RECIPSQRT_64": partial(_apply_to_word_pair, lambda x: 1 / sqrt(x)),
    "RECIPSQRT_CLAMPED_64": partial(_apply_to_word_pair, lambda x: clamp_to_finite(1 / sqrt(x))),
    "SQRT_64": partial(_apply_to_word_pair, sqrt),
    **{f"SET{name}_64": partial(_compare_doubles, COMPARISONS[name]) for name in ("E", "NE", "GT", "GE")},
    **{f"PRED_SET{name}_64": partial(_apply_to_doubles, COMPARISONS[name]) for name in ("E", "GT", "GE")},
}
