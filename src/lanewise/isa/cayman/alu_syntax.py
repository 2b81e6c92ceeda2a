"""Parse and format the instructions of an ALU group, such as `x: ADD_INT R6.x, PV2.w, 12`.

A bare number takes the first free literal channel, and `(0x00000001, 1.4e-45f).y` names its
channel. The decimal numbers 0, 1 and -1 and the floats 0, 0.5 and 1 are inline constants.
"""

import re
import struct
from dataclasses import dataclass, field

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats, opcodes
from lanewise.isa.cayman.decoder import iter_literal_sources
from lanewise.isa.cayman.opcodes import AluOpcode, AluSourceType
from lanewise.isa.cayman.program import (
    CLAUSE_TEMPORARIES,
    AluGroup,
    AluInstruction,
    CachedConstant,
    GprOperand,
    ImmediateOperand,
    InterpolatorInput,
    PreviousVector,
    SpecialOperand,
)
from lanewise.isa.cayman.syntax import (
    CHANNELS,
    CONSTANTS_PER_LINE,
    INTEGER,
    FieldValues,
    StatementScanner,
    compile_token,
    merge_fields,
    parse_gpr_number,
    parse_integer,
    quote_excerpt,
)

_NO_DESTINATION = "____"
_LDS_QUEUE_NAMES = (_NO_DESTINATION, "QA", "QAB")
_OUTPUT_SCALE_SUFFIXES = ("", "*2", "*4", "/2")

_INLINE_INTEGERS = {0: 248, 1: 250, -1: 251}
_INLINE_FLOATS = {0.0: 248, 1.0: 249, 0.5: 252}
_SELECTORS = {name.upper(): selector for selector, name in opcodes.SPECIAL_SOURCES.items()} | {
    name: selector for selector, (name, _) in opcodes.INLINE_CONSTANTS.items() if "DBL" in name
}
_INDEX_MODES = {name.upper(): mode for mode, name in opcodes.INDEX_MODES.items()}

_RELATIVE = rf"(?:\[(?P<index>{'|'.join(map(re.escape, _INDEX_MODES))})\])?"
_CHANNEL = r"\.(?P<channel>[XYZW])"
_MNEMONIC = compile_token(r"(\w+)(\*2|\*4|/2)?")
_OPERAND_TOKEN = compile_token(r"(?:[^\s,(]|\([^()]*\))+")
_SOURCE_MODIFIERS = re.compile(r"(-?)(?:\|(.+)\||(.+))")
_REGISTER = re.compile(rf"([RT])([0-9]{{1,9}}){_RELATIVE}{_CHANNEL}")
_CONSTANT = re.compile(rf"KC([0-3])\[([0-9]{{1,9}})\]{_RELATIVE}{_CHANNEL}")
_PREVIOUS_VECTOR = re.compile(rf"PV([0-9]{{0,9}}){_CHANNEL}")
_PARAMETER = re.compile(rf"PARAM([0-9]{{1,9}}){_CHANNEL}")
_LITERAL_WITH_CHANNEL = re.compile(rf"\(\s*({INTEGER})\s*(?:,[^)]*)?\){_CHANNEL}")
_INTEGER = re.compile(INTEGER)
_FLOAT = re.compile(r"(-?(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=E))(?:E[-+]?[0-9]+)?)F?")


def _parse_channel(match: re.Match[str]) -> int:
    return CHANNELS.index(match["channel"].lower())


def parse_dword(text: str) -> int:
    value = parse_integer(text)
    if not -(1 << 31) <= value < 1 << 32:
        raise CompileError(f"{text} does not fit in 32 bits")
    return value & 0xFFFFFFFF


@dataclass(slots=True)
class ParsedAluInstruction:
    """An ALU instruction whose bare literals have not been assigned channels yet."""

    opcode: AluOpcode
    fields: FieldValues
    literals: dict[str, int] = field(default_factory=dict)  # by source: src0, src1 or src2


def parse_alu_instruction(slot: int, text: str, previous_group_number: int | None) -> ParsedAluInstruction:
    cursor = StatementScanner(text)
    name, scale = cursor.expect_token(_MNEMONIC, "an ALU instruction").groups()
    opcode = opcodes.ALU.by_name.get(name)
    if opcode is None:
        raise CompileError(f"unknown ALU instruction {quote_excerpt(name)}")
    parsed = ParsedAluInstruction(opcode, {"slot": slot, **opcode.identity})
    if opcode.source_count or cursor.rest:
        _parse_destination(parsed, cursor.expect_token(_OPERAND_TOKEN, "a destination")[0])
    for index in range(opcode.source_count):
        word = cursor.expect_token(_OPERAND_TOKEN, f"source {index + 1} of {opcode.source_count}")[0]
        _parse_source(parsed, f"src{index}", word, previous_group_number)
    opcode.form.parse_operands(cursor, parsed.fields)
    if scale:
        if opcode.form is not formats.OP2 or {"update_exec_mask", "omod"} & parsed.fields.keys():
            raise CompileError(f"this {opcode.mnemonic} cannot scale its result")
        parsed.fields["omod"] = _OUTPUT_SCALE_SUFFIXES.index(scale)
    elif parsed.fields.get("omod") and not parsed.fields.get("update_exec_mask"):
        raise CompileError("BREAK, CONTINUE and KILL need UPDATE_EXEC_MASK")
    return parsed


def _parse_register_number(match: re.Match[str]) -> int:
    if match[1] == "R":
        return parse_gpr_number(match[2])
    if int(match[2]) >= len(CLAUSE_TEMPORARIES):
        raise CompileError(f"there is no clause temporary T{match[2]}: the last is T3")
    return CLAUSE_TEMPORARIES[int(match[2])]


def _parse_relative_index(match: re.Match[str], role: str) -> FieldValues:
    index = match["index"]
    return {f"{role}_rel": 1, "index_mode": _INDEX_MODES[index]} if index else {f"{role}_rel": 0}


def _parse_destination(parsed: ParsedAluInstruction, word: str) -> None:
    opcode, fields = parsed.opcode, parsed.fields
    if opcode.form is formats.LDS:
        if word != (queue := _LDS_QUEUE_NAMES[opcode.queued_results]):
            raise CompileError(f"the destination of {opcode.mnemonic} must be {queue}")
    elif word == _NO_DESTINATION:
        if opcode.form is formats.OP3:
            raise CompileError(f"{opcode.mnemonic} has three sources, so it must write a register")
        fields["write"] = 0
    elif match := _REGISTER.fullmatch(word):
        if _parse_channel(match) != fields["slot"]:
            slot = CHANNELS[fields["slot"]]
            raise CompileError(f"slot {slot} can write only channel {slot}, not {word}")
        merge_fields(fields, {"dst_gpr": _parse_register_number(match), **_parse_relative_index(match, "dst")})
        if opcode.form is formats.OP2:
            fields["write"] = 1
    else:
        raise CompileError(f"expected a destination such as R0.x or ____, found {quote_excerpt(word)}")


def _parse_source(parsed: ParsedAluInstruction, role: str, word: str, previous_group_number: int | None) -> None:
    modifiers = _SOURCE_MODIFIERS.fullmatch(word)
    assert modifiers
    negate, absolute, body = bool(modifiers[1]), bool(modifiers[2]), modifiers[2] or modifiers[3]
    number = _FLOAT.fullmatch(word)
    if _INTEGER.fullmatch(word) or (number and abs(float(number[1])) not in _INLINE_FLOATS):
        negate, body = False, word  # the sign belongs to the number
    for is_present, suffix, description in ((negate, "neg", "negate"), (absolute, "abs", "take |...| of")):
        if is_present:
            if f"{role}_{suffix}" not in parsed.opcode.form.defaults:
                raise CompileError(f"{parsed.opcode.mnemonic} cannot {description} a source")
            parsed.fields[f"{role}_{suffix}"] = 1
    parsed.fields[f"{role}_sel"], match = _parse_selector(parsed, role, body, previous_group_number)
    if match:
        parsed.fields[f"{role}_chan"] = _parse_channel(match)
        if "index" in match.re.groupindex:
            merge_fields(parsed.fields, _parse_relative_index(match, role))


def _parse_selector(
    parsed: ParsedAluInstruction, role: str, body: str, previous_group_number: int | None
) -> tuple[int, re.Match[str] | None]:
    """Parse the source `body` into its selector and the match that gives its channel."""
    if match := _REGISTER.fullmatch(body):
        return _parse_register_number(match), match
    if match := _PREVIOUS_VECTOR.fullmatch(body):
        if match[1] and previous_group_number not in (None, int(match[1])):
            raise CompileError(f"{body} must name the group just before, PV{previous_group_number}")
        return opcodes.PREVIOUS_SELECTOR, match
    if match := _CONSTANT.fullmatch(body):
        if int(match[2]) >= 2 * CONSTANTS_PER_LINE:
            raise CompileError(f"{body} is out of range: a constant cache holds 32 entries")
        return opcodes.CACHE_SELECTORS[int(match[1])] + int(match[2]), match
    if (match := _PARAMETER.fullmatch(body)) and int(match[1]) < len(opcodes.PARAMETER_SELECTORS):
        return opcodes.PARAMETER_SELECTORS[int(match[1])], match
    if body in _SELECTORS:
        return _SELECTORS[body], None
    if match := _LITERAL_WITH_CHANNEL.fullmatch(body):
        parsed.literals[role] = parse_dword(match[1])
        return opcodes.LITERAL_SELECTOR, match
    if _INTEGER.fullmatch(body):
        if "X" not in body and int(body) in _INLINE_INTEGERS:
            return _INLINE_INTEGERS[int(body)], None
        parsed.literals[role] = parse_dword(body)
    elif number := _FLOAT.fullmatch(body):
        if float(number[1]) in _INLINE_FLOATS:
            return _INLINE_FLOATS[float(number[1])], None
        parsed.literals[role] = _float_to_bits(float(number[1]))
    else:
        raise CompileError(f"unknown source {quote_excerpt(body)}")
    return opcodes.LITERAL_SELECTOR, None


def _float_to_bits(value: float) -> int:
    if abs(value) >= 2.0**128 - 2.0**103:  # larger values round to infinity
        raise CompileError(f"{value} is too large for a float")
    return int.from_bytes(struct.pack("<f", value), "little")


def assign_literal_channels(parsed: ParsedAluInstruction, pool: dict[int, int], *, bare: bool) -> None:
    """Add the literals of `parsed` to the group's `pool`.

    Literals that name no channel are assigned one only if `bare` is true.
    """
    for role, value in parsed.literals.items():
        channel = parsed.fields.get(f"{role}_chan")
        if channel is None and bare:
            matching_channels = [channel for channel in sorted(pool) if pool[channel] == value]
            free_channels = [channel for channel in range(len(CHANNELS)) if channel not in pool]
            if not matching_channels and not free_channels:
                raise CompileError("too many literals: a group holds at most four")
            channel = parsed.fields[f"{role}_chan"] = (matching_channels or free_channels)[0]
        if channel is not None and pool.setdefault(channel, value) != value:
            raise CompileError("one literal channel is given two values")


def format_group(group: AluGroup, group_number: int) -> list[str]:
    """Format `group` as one line per instruction."""
    literals = list(iter_literal_sources(group))
    channels = dict(literals)
    if any(value and channel not in channels for channel, value in enumerate(group.literals)):
        raise CompileError("an unused literal is not zero")
    first_uses = list(dict.fromkeys(value for _, value in literals))
    may_be_bare = all(channel == first_uses.index(value) for channel, value in literals)
    return [_format_alu_instruction(instruction, group_number - 1, may_be_bare) for instruction in group.instructions]


def _format_alu_instruction(instruction: AluInstruction, previous_group_number: int, may_be_bare: bool) -> str:
    opcode, fields = instruction.opcode, dict(instruction.fields)
    del fields["slot"], fields["last"]
    fields.pop("write", None)
    mnemonic = opcode.mnemonic + ("" if instruction.mask_action else _OUTPUT_SCALE_SUFFIXES[fields.pop("omod", 0)])
    operands = [_LDS_QUEUE_NAMES[opcode.queued_results]]
    if destination := instruction.destination:
        del fields["dst_gpr"]
        operands = [_format_indexed_operand(f"R{destination.number}", destination, "dst", fields)]
    for index, source in enumerate(instruction.sources):
        role = f"src{index}"
        selector = fields.pop(f"{role}_sel")
        match source.operand:
            case GprOperand(number) as register:
                text = _format_indexed_operand(f"R{number}", register, role, fields)
            case CachedConstant(lock, entry) as constant:
                name = f"KC{lock.cache}[{entry - lock.first}]"
                text = _format_indexed_operand(name, constant, role, fields)
            case PreviousVector():
                text = f"PV{previous_group_number}.{CHANNELS[fields.pop(f'{role}_chan')]}"
            case InterpolatorInput(number):
                text = f"Param{number}.{CHANNELS[fields.pop(f'{role}_chan')]}"
            case SpecialOperand(name):
                text = name
            case ImmediateOperand(_, None):
                text = opcodes.INLINE_CONSTANTS[selector][0]
            case ImmediateOperand(value):
                is_bare = may_be_bare and not source.negate and not source.absolute
                kind = opcode.source_type if is_bare else AluSourceType.FLOAT
                text = _format_literal(value, fields.pop(f"{role}_chan"), kind)
        if fields.pop(f"{role}_abs", 0):
            text = f"|{text}|"
        # A minus sign before 1 or -1 would read as part of the number.
        if text not in ("1", "-1") and fields.pop(f"{role}_neg", 0):
            text = f"-{text}"
        operands.append(text)
    line = f"{CHANNELS[instruction.slot]}: {mnemonic:<10}  {',  '.join(operands)}"
    return f"{line}      {opcode.form.format_operands(fields)}".rstrip()


def _format_indexed_operand(name: str, operand: GprOperand | CachedConstant, role: str, fields: FieldValues) -> str:
    fields.pop(f"{role}_chan", None)
    if fields.pop(f"{role}_rel"):
        fields.pop("index_mode", None)
        name += f"[{operand.relative_to}]"
    return f"{name}.{CHANNELS[operand.channel]}"


def _format_literal(value: int, channel: int, source_type: AluSourceType) -> str:
    signed, number = struct.unpack("<if", value.to_bytes(4, "little") * 2)
    if source_type is AluSourceType.INT and signed not in _INLINE_INTEGERS:
        return str(signed)
    if source_type is not AluSourceType.FLOAT:
        return f"0x{value:08X}"
    digits = f"{number:.10g}"
    point = ".0" if digits.lstrip("-").isdigit() else ""
    return f"(0x{value:08X}, {digits}{point}f).{CHANNELS[channel]}"
