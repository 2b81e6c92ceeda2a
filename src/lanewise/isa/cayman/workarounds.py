"""Detect and work around two bugs of LLVM's Cayman code generator.

LLVM omits END after a final ALU clause. It also does not count the literals of multi-slot
instructions, so a clause can exceed 128 slots and its count wraps. Such a clause is split. No
clause moves: the longer control flow extends into padding before the kernel.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats, opcodes
from lanewise.isa.cayman.decoder import decode_control_instruction, decode_group, get_cache_locks
from lanewise.isa.cayman.formats import SLOT_BYTES
from lanewise.isa.cayman.program import AluGroup, ControlInstruction, GprOperand, PreviousVector, SpecialOperand

_MAX_CLAUSE_BYTES = 128 * SLOT_BYTES
_ALU_CLAUSE_OPCODE = opcodes.CONTROL.by_name["ALU"]


def _decode_control_flow(code: bytes) -> list[ControlInstruction]:
    instructions: list[ControlInstruction] = []
    offset, end = 0, len(code)
    while offset < end and not (instructions and instructions[-1].opcode.name == "END"):
        word = int.from_bytes(code[offset : offset + SLOT_BYTES], "little")
        instructions.append(decode_control_instruction(offset, word))
        end = min(end, instructions[-1].clause.start or end)
        offset += SLOT_BYTES
    return instructions


def is_missing_end(code: bytes) -> bool:
    try:
        return not any(instruction.opcode.name == "END" for instruction in _decode_control_flow(code))
    except CompileError:  # without END, the clauses' addresses are wrong too
        return True


def _find_alu_clause_ranges(code: bytes) -> dict[int, range]:
    """Map each ALU clause instruction's offset to the actual byte range of its clause.

    LLVM puts the ALU clauses last, with no gaps.
    """
    alu_clauses = [op for op in _decode_control_flow(code) if op.opcode.form is formats.ALU_CLAUSE]
    ends = [*(op.clause.start for op in alu_clauses[1:]), len(code)]
    return {op.offset: range(op.clause.start, end) for op, end in zip(alu_clauses, ends, strict=False)}


def compute_padding_bytes(code: bytes) -> int:
    """Return the padding to reserve before the kernel `code`; 0 if no clause is too long."""
    extra_slots = sum(3 for clause in _find_alu_clause_ranges(code).values() if len(clause) > _MAX_CLAUSE_BYTES)
    return formats.align_up(extra_slots * SLOT_BYTES, formats.PROGRAM_ALIGNMENT)


def _find_split_points(groups: Sequence[AluGroup]) -> Iterator[int]:
    """Yield, last first, the offsets of the `groups` at which no clause-local state is live."""
    predicate_live, address_live, queued_count = False, False, 0
    for group in reversed(groups):
        instructions, operands = group.instructions, list(group.iter_operands())
        operands += [instruction.destination for instruction in instructions if instruction.destination]
        predicate_live &= not any(instruction.updates_predicate for instruction in instructions)
        predicate_live |= any(instruction.required_predicate is not None for instruction in instructions)
        address_live &= not any(instruction.opcode.name == "MOVA_INT" for instruction in instructions)
        address_live |= any(isinstance(x, GprOperand) and x.relative_to for x in operands)
        queued_count += len({x for x in operands if isinstance(x, SpecialOperand)})
        queued_count -= sum(instruction.opcode.queued_results for instruction in instructions)
        if not (predicate_live or address_live or queued_count or any(isinstance(x, PreviousVector) for x in operands)):
            yield group.offset


def _split_clause(code: bytes, instruction: ControlInstruction, clause: range) -> list[range]:
    if len(clause) <= _MAX_CLAUSE_BYTES:
        return [clause]
    groups, offset = [], clause.start
    while offset < clause.stop:
        groups.append(decode_group(code[offset : clause.stop], offset, get_cache_locks(instruction, None)))
        offset += groups[-1].size
    split_offset = next((point for point in _find_split_points(groups) if point - clause.start <= _MAX_CLAUSE_BYTES), 0)
    if split_offset <= clause.start:
        raise CompileError("LLVM wrote an ALU clause that is too long and cannot be split")
    return [range(clause.start, split_offset), *_split_clause(code, instruction, range(split_offset, clause.stop))]


def _rewrite_control_flow(code: bytes, padding_bytes: int) -> bytes:
    """Encode the control flow for a kernel that starts `padding_bytes` earlier.

    The result extends up to the first clause.
    """
    instructions, clauses = _decode_control_flow(code), _find_alu_clause_ranges(code)
    split_clauses = [
        _split_clause(code, op, clauses[op.offset]) if op.offset in clauses else [op.clause] for op in instructions
    ]
    new_indices, words = [0, *accumulate(map(len, split_clauses))], b""
    for instruction, parts in zip(instructions, split_clauses, strict=True):
        for part in parts:
            opcode = instruction.opcode if part is parts[-1] else _ALU_CLAUSE_OPCODE
            fields = {**instruction.fields, **opcode.identity}
            if part:
                fields["address"] = (part.start + padding_bytes) // SLOT_BYTES
                fields["count"] = len(part) // formats.CLAUSE_UNIT_BYTES[opcode.form] - 1
            elif instruction.target is not None:
                fields["address"] = new_indices[instruction.target]
            words += opcode.form.layout.encode(fields).to_bytes(SLOT_BYTES, "little")
    size = padding_bytes + SLOT_BYTES * len(instructions)
    if len(words) > size:
        raise CompileError("LLVM wrote an ALU clause that is far too long")
    return words.ljust(size, b"\0")


def split_long_clauses(data: bytes, padding_bytes: int) -> bytes:
    """Split oversized clauses in the object `data`, whose kernels each follow `padding_bytes`."""
    elf, patched = ELFFile(io.BytesIO(data)), bytearray(data)
    symbol_table = elf.get_section_by_name(".symtab")
    assert isinstance(symbol_table, SymbolTableSection)
    for index, symbol in enumerate(symbol_table.iter_symbols()):
        if symbol["st_info"]["type"] == "STT_FUNC":
            value, size = symbol["st_value"], symbol["st_size"]
            start = elf.get_section(symbol["st_shndx"])["sh_offset"] + value
            words = _rewrite_control_flow(data[start : start + size], padding_bytes)
            patched[start - padding_bytes : start - padding_bytes + len(words)] = words
            entry = symbol_table["sh_offset"] + index * symbol_table["sh_entsize"]
            struct.pack_into("<II", patched, entry + 4, value - padding_bytes, size + padding_bytes)
    return bytes(patched)
