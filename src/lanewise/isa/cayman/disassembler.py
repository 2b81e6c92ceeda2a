"""Disassemble arbitrary bytes into a listing that assembles to the same bytes."""

import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats
from lanewise.isa.cayman.alu_syntax import format_group
from lanewise.isa.cayman.constraints import ALL_SLOTS, check_group
from lanewise.isa.cayman.decoder import UndecodedBytes, decode_leniently
from lanewise.isa.cayman.formats import SLOT_BYTES
from lanewise.isa.cayman.program import AluGroup, CaymanInstruction, CaymanProgram, ControlInstruction
from lanewise.isa.limits import MAX_CODE_BYTES, check_size

_HEADER = "; --------  Disassembly --------------------"
_DATA_LINE_BYTES = 32
_MAX_INDENT_DEPTH = 8
AnnotationCallback = Callable[[int], Iterable[str]]  # offset -> lines to insert before it


@dataclass(frozen=True, slots=True)
class KernelRange:
    """The byte range of one program, as given by its ELF symbol."""

    name: str
    offset: int
    size: int


def disassemble(
    code: bytes, regions: Iterable[KernelRange] | None = None, annotate: AnnotationCallback | None = None
) -> str:
    """Disassemble raw `code`.

    Without `regions`, one program starts at byte 0 and each further one at the next multiple of 256
    bytes, as in the code section of an object.
    """
    check_size("the code", len(code), MAX_CODE_BYTES)
    listing = _ListingWriter(code, annotate or (lambda offset: ()))
    if regions is None:
        start = 0
        while len(code) - start >= SLOT_BYTES:
            start = formats.align_up(listing.add_program(start, len(code)), formats.PROGRAM_ALIGNMENT)
    else:
        end = 0
        for region in sorted(regions, key=lambda region: region.offset):
            if region.offset >= end:  # otherwise it aliases code that is already listed
                end = listing.add_program(region.offset, region.offset + region.size, region.name)
    return listing.build_text()


def format_parts_by_offset(program: CaymanProgram) -> dict[int, str]:
    """Map the offset of each control-flow instruction, group and fetch to one line of text."""
    texts, number = {}, 0
    for part in program.iter_parts():
        lines = format_group(part, number) if isinstance(part, AluGroup) else [_format_instruction(part)]
        texts[part.offset] = " ".join(" | ".join(lines).split())
        number += not isinstance(part, ControlInstruction)
    return texts


def _format_dwords(data: bytes | memoryview) -> str:
    return ", ".join(f"0x{dword:08X}" for (dword,) in struct.iter_unpack("<I", data))


def _format_instruction(instruction: CaymanInstruction) -> str:
    opcode = instruction.opcode
    text = opcode.form.format_operands(dict(instruction.fields))
    return f"{opcode.mnemonic}{':' * opcode.form.colon} {text}".rstrip()


class _ListingWriter:
    def __init__(self, code: bytes, annotate: AnnotationCallback) -> None:
        self._code, self._annotate = memoryview(code), annotate
        self._lines = [_HEADER]
        self._listed_end = 0  # all bytes before this offset are listed

    def build_text(self) -> str:
        self._add_gap(len(self._code), keep_zeros=True)
        return "\n".join(self._lines) + "\n"

    def add_program(self, start: int, limit: int, name: str = "") -> int:
        """List the program at offset `start` and return its end offset."""
        code = self._code[start:limit]
        program, undecoded = decode_leniently(code[: len(code) - len(code) % SLOT_BYTES])
        if not program.size:
            return start
        self._add_gap(start)
        if start:
            self._lines += ["", f".org {start:#x}"]
        if name:
            self._lines.append(".kernel " + re.sub(r"[\s;/]", "_", name))
        writer = _ProgramWriter(code, program, undecoded, lambda offset: self._annotate(start + offset))
        self._lines += writer.format_lines()
        self._listed_end = start + writer.control_size
        clauses = (instruction.clause for instruction in program.instructions if instruction.clause)
        for clause in sorted(clauses, key=lambda clause: clause.start):
            self._add_gap(start + clause.start)
            self._listed_end = start + clause.stop
        return self._listed_end

    def _add_gap(self, end: int, keep_zeros: bool = False) -> None:
        gap = self._code[self._listed_end : end]
        if gap and (keep_zeros or any(gap)):
            self._lines.append(f".org {self._listed_end:#x}")
            aligned_size = len(gap) - len(gap) % 4
            for offset in range(0, aligned_size, _DATA_LINE_BYTES):
                self._lines.append(f".long {_format_dwords(gap[:aligned_size][offset:][:_DATA_LINE_BYTES])}")
            if gap[aligned_size:]:
                self._lines.append(".byte " + ", ".join(f"0x{byte:02X}" for byte in gap[aligned_size:]))
        self._listed_end = end


class _ProgramWriter:
    def __init__(
        self, code: memoryview, program: CaymanProgram, undecoded: list[UndecodedBytes], annotate: AnnotationCallback
    ) -> None:
        self._code, self._annotate = code, annotate
        self._parts: dict[int, CaymanInstruction | AluGroup | UndecodedBytes] = {
            part.offset: part for part in program.iter_parts()
        }
        self._parts.update((part.offset, part) for part in undecoded)
        self._group_number = 0  # groups and fetches share one numbering
        clause_starts = {instruction.clause.start for instruction in program.instructions if instruction.clause}
        self.control_size = 0
        while self.control_size in self._parts and self.control_size not in clause_starts:
            self.control_size += SLOT_BYTES

    def format_lines(self) -> Iterator[str]:
        depth = 0
        for index, offset in enumerate(range(0, self.control_size, SLOT_BYTES)):
            part = self._parts[offset]
            yield from self._annotate(offset)
            form = part.opcode.form if isinstance(part, ControlInstruction) else None
            depth = max(0, depth - (form is formats.LOOP_END))
            indent = "    " * min(depth, _MAX_INDENT_DEPTH)
            depth += form is formats.LOOP_START
            if isinstance(part, ControlInstruction):
                yield f"{indent}{index:02} {_format_instruction(part)}"
                yield from (indent + line for line in self._format_clause(part.clause))
            elif isinstance(part, UndecodedBytes):
                yield f"{indent}{index:02} {self._format_data('CF_DATA', part)}"
        yield "END_OF_PROGRAM"

    def _format_data(self, directive: str, data: UndecodedBytes) -> str:
        return f"{directive} {_format_dwords(self._code[data.offset :][: data.size])}  ; {data.cause}"

    def _format_clause(self, clause: range) -> Iterator[str]:
        offset = clause.start
        forwarded_slots: Collection[int] = ()
        while offset < clause.stop:
            part = self._parts[offset]
            yield from self._annotate(offset)
            if isinstance(part, AluGroup):
                try:
                    check_group(part, forwarded_slots)
                    lines = format_group(part, self._group_number)
                    forwarded_slots = [instruction.slot for instruction in part.instructions]
                except CompileError as error:
                    part = UndecodedBytes(offset, part.size, str(error))
            if isinstance(part, UndecodedBytes):
                lines, forwarded_slots = [self._format_data(".long", part)], ALL_SLOTS
            elif isinstance(part, CaymanInstruction):
                lines = [_format_instruction(part)]
            for index, line in enumerate(lines):
                yield f"{'' if index else self._group_number:>7}  {line}"
            self._group_number += 1
            offset += part.size
