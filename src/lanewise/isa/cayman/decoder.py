"""Decode bytes into a `CaymanProgram`. Invalid instructions become `UndecodedBytes`."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats, opcodes
from lanewise.isa.cayman.constraints import AluSlotError
from lanewise.isa.cayman.formats import FETCH_BYTES, SLOT_BYTES
from lanewise.isa.cayman.program import (
    AluGroup,
    AluInstruction,
    AluOperand,
    AluSource,
    CachedConstant,
    CaymanInstruction,
    CaymanProgram,
    ConstantCacheLock,
    ControlInstruction,
    GprOperand,
    ImmediateOperand,
    InterpolatorInput,
    PreviousVector,
    SpecialOperand,
)
from lanewise.isa.cayman.syntax import CHANNELS, CONSTANTS_PER_LINE

CacheLocks = Mapping[int, ConstantCacheLock]

_TERMINATORS = ("END", "RETURN")
_LAST_FIELD = formats.OP2.layout.fields["last"]


@dataclass(frozen=True, slots=True)
class UndecodedBytes:
    """A byte range that holds no valid instruction, and the `cause`."""

    offset: int
    size: int
    cause: str


def decode(code: bytes) -> CaymanProgram:
    """Decode the program at the start of `code`. Raise CompileError if any of it is invalid."""
    program, undecoded = decode_leniently(code)
    if undecoded:
        first = undecoded[0]
        raise CompileError(f"cannot decode the Cayman code at byte {first.offset}: {first.cause}")
    if not any(instruction.opcode.name in _TERMINATORS for instruction in program.instructions):
        raise CompileError("the Cayman program has no END")
    return program


def decode_leniently(code: bytes | memoryview) -> tuple[CaymanProgram, list[UndecodedBytes]]:
    """Decode the program at the start of `code`, and also return its invalid byte ranges."""
    instructions: list[ControlInstruction] = []
    undecoded: list[UndecodedBytes] = []
    occupied_slots: set[int] = set()  # the slots of the clauses so far
    previous = None
    offset = size = last_target = 0
    while offset < len(code) and offset // SLOT_BYTES not in occupied_slots:
        try:
            instruction = decode_control_instruction(offset, _read_word(code, offset, SLOT_BYTES))
            _reserve_clause_slots(instruction, occupied_slots, len(code))
        except CompileError as error:
            undecoded.append(UndecodedBytes(offset, min(SLOT_BYTES, len(code) - offset), str(error)))
            previous = None
            offset += SLOT_BYTES
            continue
        instructions.append(_decode_clause(code, instruction, get_cache_locks(instruction, previous), undecoded))
        previous = instruction
        size = max(size, instruction.clause.stop)
        last_target = max(last_target, instruction.target or 0)
        offset += SLOT_BYTES
        # Subroutines follow END.
        if instruction.opcode.name in _TERMINATORS and offset > last_target * SLOT_BYTES:
            break
    offset = min(offset, len(code))
    valid_instructions = []
    for instruction in instructions:
        try:
            check_jump_target(instruction, offset // SLOT_BYTES)
            valid_instructions.append(instruction)
        except CompileError as error:
            undecoded.append(UndecodedBytes(instruction.offset, SLOT_BYTES, str(error)))
    return CaymanProgram(tuple(valid_instructions), max(size, offset)), undecoded


def _read_word(code: bytes | memoryview, offset: int, size: int) -> int:
    if offset + size > len(code):
        raise CompileError("the instruction is cut off")
    return int.from_bytes(code[offset : offset + size], "little")


def decode_control_instruction(offset: int, word: int) -> ControlInstruction:
    instruction = ControlInstruction(offset, *opcodes.CONTROL.decode_word(word))
    if instruction.opcode.form in opcodes.FETCH_TABLES and instruction.clause.start % FETCH_BYTES:
        raise CompileError("a fetch clause must start at an even address")
    return instruction


def check_jump_target(instruction: ControlInstruction, instruction_count: int) -> None:
    if instruction.target is not None and instruction.target >= instruction_count:
        raise CompileError(
            f"the jump to {instruction.target} leaves the control flow, which ends at {instruction_count - 1}"
        )


def _reserve_clause_slots(instruction: ControlInstruction, occupied_slots: set[int], code_size: int) -> None:
    clause = instruction.clause
    if not clause:
        return
    if clause.stop > code_size:
        raise CompileError(f"the clause of this {instruction.opcode.mnemonic} is cut off")
    slots = range(clause.start // SLOT_BYTES, clause.stop // SLOT_BYTES)
    if clause.start <= instruction.offset or not occupied_slots.isdisjoint(slots):
        raise CompileError(f"the clause of this {instruction.opcode.mnemonic} overlaps other code")
    occupied_slots.update(slots)


def get_cache_locks(instruction: CaymanInstruction, previous: CaymanInstruction | None) -> CacheLocks:
    """Return the constant caches that the clause of `instruction` may read.

    If `previous` is ALU_EXTENDED, it locks two more.
    """
    fields = dict(instruction.fields)
    if previous and previous.opcode.form is formats.ALU_EXTENSION:
        fields = {**previous.fields, **fields}
    return {
        cache: ConstantCacheLock(
            cache,
            fields[f"kcache_bank{cache}"],
            fields[f"kcache_line{cache}"] * CONSTANTS_PER_LINE,
            min(mode, 2) * CONSTANTS_PER_LINE,
            mode == 3,
            fields.get(f"kcache_index_mode{cache}", 0),
        )
        for cache in range(len(opcodes.CACHE_SELECTORS))
        if (mode := fields.get(f"kcache_mode{cache}"))
    }


def _decode_clause(
    code: bytes | memoryview, instruction: ControlInstruction, locks: CacheLocks, undecoded: list[UndecodedBytes]
) -> ControlInstruction:
    clause = instruction.clause
    if instruction.opcode.form is formats.ALU_CLAUSE:
        return replace(instruction, groups=tuple(_decode_groups(code, clause, locks, undecoded)))
    fetches = []
    for offset in clause[::FETCH_BYTES]:
        table = opcodes.FETCH_TABLES[instruction.opcode.form]
        try:
            fetches.append(CaymanInstruction(offset, *table.decode_word(_read_word(code, offset, FETCH_BYTES))))
        except CompileError as error:
            undecoded.append(UndecodedBytes(offset, FETCH_BYTES, str(error)))
    return replace(instruction, fetches=tuple(fetches))


def _decode_groups(
    code: bytes | memoryview, clause: range, locks: CacheLocks, undecoded: list[UndecodedBytes]
) -> Iterator[AluGroup]:
    offset = clause.start
    while offset < clause.stop:
        rest = code[offset : clause.stop]
        try:
            group = decode_group(rest, offset, locks)
        except CompileError as error:
            undecoded.append(UndecodedBytes(offset, len(_read_group_words(rest)) * SLOT_BYTES, str(error)))
            offset += undecoded[-1].size
        else:
            yield group
            offset += group.size


def _read_group_words(code: bytes | memoryview) -> list[int]:
    """Read words up to the first with the LAST bit set, and at most four."""
    words = []
    for (word,) in struct.iter_unpack("<Q", code[: len(CHANNELS) * SLOT_BYTES]):
        words.append(word)
        if word & _LAST_FIELD.mask:
            break
    return words


def decode_group(code: bytes | memoryview, offset: int, locks: CacheLocks) -> AluGroup:
    """Decode the ALU group at the start of `code`, which is at `offset` in its program."""
    words = _read_group_words(code)
    if not words[-1] & _LAST_FIELD.mask:
        raise CompileError("the group has no last instruction")
    following = code[len(words) * SLOT_BYTES :][: 4 * len(CHANNELS)]
    literals = struct.unpack(f"<{len(following) // 4}I", following)
    instructions: list[AluInstruction] = []
    for index, word in enumerate(words):
        position = offset + index * SLOT_BYTES
        try:
            instruction = _decode_alu_instruction(position, word, locks, literals)
        except CompileError as error:
            raise AluSlotError(position, str(error)) from None
        if instructions and instruction.slot <= instructions[-1].slot:
            slot, previous_slot = CHANNELS[instruction.slot], CHANNELS[instructions[-1].slot]
            raise AluSlotError(
                position, f"slot {slot} follows slot {previous_slot}: a group uses each once, in the order xyzw"
            )
        instructions.append(instruction)
    group = AluGroup(offset, tuple(instructions), ())
    literal_pair_count = max((channel // 2 + 1 for channel, _ in iter_literal_sources(group)), default=0)
    return replace(group, literals=literals[: 2 * literal_pair_count])


def iter_literal_sources(group: AluGroup) -> Iterator[tuple[int, int]]:
    """Yield the channel and value of each literal source of `group`."""
    for operand in group.iter_operands():
        if isinstance(operand, ImmediateOperand) and operand.literal_channel is not None:
            yield operand.literal_channel, operand.bits


def _decode_alu_instruction(offset: int, word: int, locks: CacheLocks, literals: tuple[int, ...]) -> AluInstruction:
    opcode, fields = opcodes.ALU.decode_word(word)
    destination = None
    if fields.get("write", opcode.form is formats.OP3):
        destination = GprOperand(fields["dst_gpr"], fields["slot"], _decode_index_mode(fields, "dst"))
    sources = tuple(
        AluSource(
            _decode_operand(fields, f"src{index}", locks, literals),
            bool(fields.get(f"src{index}_abs")),
            bool(fields.get(f"src{index}_neg")),
        )
        for index in range(opcode.source_count)
    )
    return AluInstruction(offset, opcode, destination, sources, fields)


def _decode_index_mode(fields: Mapping[str, int], role: str) -> str | None:
    if not fields[f"{role}_rel"]:
        return None
    if fields["index_mode"] not in opcodes.INDEX_MODES:
        raise CompileError(f"INDEX_MODE({fields['index_mode']}) is reserved")
    return opcodes.INDEX_MODES[fields["index_mode"]]


def _decode_operand(fields: Mapping[str, int], role: str, locks: CacheLocks, literals: tuple[int, ...]) -> AluOperand:
    selector, channel = fields[f"{role}_sel"], fields[f"{role}_chan"]
    if selector < opcodes.CACHE_SELECTORS[0]:
        return GprOperand(selector, channel, _decode_index_mode(fields, role))
    if selector == opcodes.PREVIOUS_SELECTOR:
        return PreviousVector(channel)
    if selector == opcodes.LITERAL_SELECTOR:
        if channel >= len(literals):
            raise CompileError("a literal lies beyond the end of the clause")
        return ImmediateOperand(literals[channel], channel)
    if selector in opcodes.INLINE_CONSTANTS:
        return ImmediateOperand(opcodes.INLINE_CONSTANTS[selector][1], None)
    if selector in opcodes.SPECIAL_SOURCES:
        return SpecialOperand(opcodes.SPECIAL_SOURCES[selector])
    if selector in opcodes.PARAMETER_SELECTORS:
        return InterpolatorInput(selector - opcodes.PARAMETER_SELECTORS.start, channel)
    for cache, first in enumerate(opcodes.CACHE_SELECTORS):
        if 0 <= (entry := selector - first) < 2 * CONSTANTS_PER_LINE:
            lock = locks.get(cache)
            if lock is None or entry >= lock.count:
                held = f"locks only {lock.count} constants in" if lock else "does not lock"
                raise CompileError(f"KC{cache}[{entry}] is read, but the clause {held} KCACHE{cache}")
            return CachedConstant(lock, lock.first + entry, channel, _decode_index_mode(fields, role))
    raise CompileError(f"unknown source selector {selector}")
