"""Assemble AMD's Cayman listing syntax.

    00 ALU: ADDR(32) CNT(2) KCACHE0(CB0:0-15)     control flow that starts a clause
          0  x: ADD  R1.x, R0.x, KC0[0].x         a number starts a group
             y: MOV  R1.y, 0.5
    01 EXP_DONE: PIX0, R1.xy00
    02 END
    END_OF_PROGRAM

The numbers of control-flow instructions and fetches are optional, as are a clause's ADDR and CNT.
`CF_DATA` gives a control-flow word as two dwords, and `.long` gives data in a clause. Between
programs, `.org` sets the byte offset, `.long` and `.byte` emit data there, and `.kernel NAME` names
the next program.
"""

import re
import struct
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats, opcodes
from lanewise.isa.cayman.alu_syntax import (
    ParsedAluInstruction,
    assign_literal_channels,
    parse_alu_instruction,
    parse_dword,
)
from lanewise.isa.cayman.constraints import ALL_SLOTS, AluSlotError, check_group
from lanewise.isa.cayman.decoder import check_jump_target, decode_control_instruction, decode_group, get_cache_locks
from lanewise.isa.cayman.formats import SLOT_BYTES, align_up
from lanewise.isa.cayman.opcodes import CaymanOpcode
from lanewise.isa.cayman.program import AluGroup, CaymanInstruction, count_registers
from lanewise.isa.cayman.syntax import CHANNELS, FieldValues, StatementScanner, parse_integer, quote_excerpt
from lanewise.isa.limits import MAX_LISTING_BYTES, check_size

MAX_ORIGIN_BYTES = 1 << 28

# Where AMD's compiler starts the ALU clauses and the fetch clauses, in bytes.
_ALU_ALIGNMENT = 256
_FETCH_ALIGNMENT = 128

_STATEMENT = re.compile(r"(?:([0-9]{1,9})\s+)?(?:([XYZWT])\s*:\s*(.*)|([.\w]+)\s*:?\s*(.*))")
_CONTINUATION = re.compile(r"[A-Za-z_]\w*\(")


@dataclass(frozen=True, slots=True)
class CaymanAssembly:
    code: bytes
    register_count: int  # four-dword registers for each work-item
    lines: Mapping[int, int]  # the source line of the instruction at each byte offset
    kernels: Mapping[str, int]  # the byte offset of each program that has a name


def assemble(text: str, filename: str = "<listing>") -> CaymanAssembly:
    """Assemble `text`. Raise CompileError with `filename`, line and cause if it is invalid."""
    check_size(filename, len(text), MAX_LISTING_BYTES)
    assembler = _CaymanAssembler()
    try:
        for line, statement in _split_statements(text):
            with _attribute_errors_to_line(line):
                assembler.parse_statement(line, statement)
        return assembler.build_assembly()
    except _SourceLineError as error:
        raise CompileError(f"{filename}:{error.line}: {error}") from None


class _SourceLineError(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@contextmanager
def _attribute_errors_to_line(line: int) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise _SourceLineError(line, str(error)) from None


def _split_statements(text: str) -> Iterator[tuple[int, str]]:
    """Yield (line number, statement). A line that starts with a modifier is a continuation."""
    first_line, parts = 0, list[str]()
    for line, content in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        statement = content.partition(";")[0].partition("//")[0].strip()
        if parts and _CONTINUATION.match(statement):
            parts.append(statement)
        elif statement:
            if parts:
                yield first_line, " ".join(parts)
            first_line, parts = line, [statement]
    if parts:
        yield first_line, " ".join(parts)


def _parse_data_values(directive: str, text: str) -> bytes:
    words = [word.strip() for word in text.split(",")]
    if directive != ".BYTE":
        return struct.pack(f"<{len(words)}I", *map(parse_dword, words))
    values = [parse_integer(word) for word in words]
    if not all(-128 <= value < 256 for value in values):
        raise CompileError("a byte must be from -128 to 255")
    return bytes(value & 0xFF for value in values)


def _parse_fields(opcode: CaymanOpcode, text: str) -> FieldValues:
    fields = dict(opcode.identity)
    opcode.form.parse_operands(StatementScanner(text), fields)
    return fields


def _encode_instruction(opcode: CaymanOpcode, fields: FieldValues) -> int:
    return opcode.form.layout.encode(opcode.form.defaults | fields)


class _ClauseBuilder:
    """The body of a clause, assembled before its address is known."""

    def __init__(self, owner: CaymanInstruction, previous: CaymanInstruction | None) -> None:
        self.form = owner.opcode.form
        self.unit_bytes = formats.CLAUSE_UNIT_BYTES[self.form]
        self.code = bytearray()
        self.lines: dict[int, int] = {}
        self.parts: list[AluGroup | CaymanInstruction] = []
        self._locks = get_cache_locks(owner, previous)
        self._open_group: list[tuple[int, ParsedAluInstruction]] = []  # (line number, instruction)
        self._group_number: int | None = None
        self._previous_group_number: int | None = None
        self._forwarded_slots: Collection[int] = ()

    def _start_group(self, number: int | None) -> None:
        self.close_group()
        self._previous_group_number, self._group_number = self._group_number, number

    def add_data(self, line: int, number: int | None, data: bytes) -> None:
        if len(data) % self.unit_bytes:
            raise CompileError(f"data in this clause must be a multiple of {self.unit_bytes // 4} dwords")
        self._start_group(number)
        self._forwarded_slots = ALL_SLOTS
        self.lines[len(self.code)] = line
        self.code += data

    def add_fetch(self, line: int, table: opcodes.OpcodeTable[CaymanOpcode], name: str, text: str) -> None:
        if opcodes.FETCH_TABLES.get(self.form) is not table:
            raise CompileError(f"{name} belongs in a {table.kind} clause")
        opcode = table.by_name[name]
        word = _encode_instruction(opcode, _parse_fields(opcode, text))
        self.parts.append(CaymanInstruction(len(self.code), *table.decode_word(word)))
        self.add_data(line, None, word.to_bytes(self.unit_bytes, "little"))

    def add_alu_instruction(self, line: int, number: int | None, slot: str, text: str) -> None:
        if number is not None:
            self._start_group(number)
        elif not self._open_group:
            raise CompileError("a group must start with its number")
        if slot not in CHANNELS:
            raise CompileError("Cayman has no t slot")
        if len(self._open_group) == len(CHANNELS):
            raise CompileError("the group is overfull: it holds at most four instructions")
        self._open_group.append((line, parse_alu_instruction(CHANNELS.index(slot), text, self._previous_group_number)))

    def close_group(self) -> None:
        pending, self._open_group = self._open_group, []
        if not pending:
            return
        literal_pool: dict[int, int] = {}
        for bare in (False, True):
            for line, parsed in pending:
                with _attribute_errors_to_line(line):
                    assign_literal_channels(parsed, literal_pool, bare=bare)
        start = len(self.code)
        for line, parsed in pending:
            parsed.fields["last"] = parsed is pending[-1][1]
            self.lines[len(self.code)] = line
            with _attribute_errors_to_line(line):
                self.code += _encode_instruction(parsed.opcode, parsed.fields).to_bytes(SLOT_BYTES, "little")
        for channel in range(align_up(max(literal_pool, default=-1) + 1, 2)):
            self.code += literal_pool.get(channel, 0).to_bytes(4, "little")
        try:
            group = decode_group(bytes(self.code[start:]), start, self._locks)
            check_group(group, self._forwarded_slots)
        except AluSlotError as error:
            raise _SourceLineError(self.lines[error.offset], str(error)) from None
        self.parts.append(group)
        self._forwarded_slots = [instruction.slot for instruction in group.instructions]


@dataclass(slots=True)
class _ParsedControlInstruction:
    """A control-flow instruction as written. `fields` lacks the omitted fields."""

    line: int
    opcode: CaymanOpcode
    fields: FieldValues
    clause: _ClauseBuilder | None = None

    def set_clause_count(self, clause: _ClauseBuilder) -> None:
        count = len(clause.code) // clause.unit_bytes
        limit = self.opcode.form.layout.fields["count"].maximum + 1
        if not 1 <= count <= limit:
            raise CompileError(f"the clause must take from 1 to {limit} slots, not {count}")
        if self.fields.setdefault("count", count - 1) != count - 1:
            stated = self.fields["count"] + 1
            raise CompileError(f"CNT({stated}) is wrong: the clause takes {count} slots")


@dataclass(frozen=True, slots=True)
class _CodeFragment:
    offset: int
    code: bytes | bytearray
    line: int


@dataclass(slots=True)
class _ProgramBuilder:
    start: int
    size: int = 0  # of the control flow so far, in bytes
    controls: dict[int, _ParsedControlInstruction] = field(default_factory=dict)  # by offset
    clause: _ClauseBuilder | None = None  # the clause being parsed
    previous: CaymanInstruction | None = None


class _CaymanAssembler:
    def __init__(self) -> None:
        self._fragments: list[_CodeFragment] = []
        self._lines: dict[int, int] = {}
        self._parts: list[AluGroup | CaymanInstruction] = []
        self._kernels: dict[str, int] = {}
        self._program: _ProgramBuilder | None = None
        self._end = 0  # end offset of all fragments so far
        self._origin: int | None = None  # set by .org

    def parse_statement(self, line: int, statement: str) -> None:
        match = _STATEMENT.fullmatch(statement.upper())
        if not match:
            raise CompileError(f"cannot read {quote_excerpt(statement)}")
        digits, slot, alu_text, name, text = match.groups()
        number = None if digits is None else int(digits)
        if slot:
            clause = self._require_open_clause("an ALU instruction")
            if clause.form is not formats.ALU_CLAUSE:
                raise CompileError("an ALU instruction belongs in an ALU clause")
            clause.add_alu_instruction(line, number, slot.lower(), alu_text)
        elif name in opcodes.CONTROL.by_name or name == "CF_DATA":
            self._parse_control_instruction(line, number, name, text)
        elif name in (".LONG", ".BYTE"):
            self._emit_data(line, number, _parse_data_values(name, text))
        elif name == ".ORG":
            self._close_program()
            self._origin = parse_integer(text)
            if not 0 <= self._origin <= MAX_ORIGIN_BYTES:
                raise CompileError(f".org must be from 0 to {MAX_ORIGIN_BYTES}")
        elif name == ".KERNEL":
            self._start_named_kernel(statement.split()[1:])
        elif name == "END_OF_PROGRAM" and not text:
            self._close_program()
        else:
            self._parse_fetch(line, name, text)

    def build_assembly(self) -> CaymanAssembly:
        self._close_program()
        code = bytearray()
        previous_line = 0
        for fragment in sorted(self._fragments, key=lambda fragment: fragment.offset):
            if fragment.offset < len(code):
                earlier, later = sorted((previous_line, fragment.line))
                raise _SourceLineError(later, f"this overlaps the code of line {earlier}")
            code += bytes(fragment.offset - len(code)) + fragment.code
            previous_line = fragment.line
        lines = dict(sorted(self._lines.items()))
        return CaymanAssembly(bytes(code), count_registers(self._parts), lines, self._kernels)

    def _add_fragment(self, offset: int, code: bytes | bytearray, line: int) -> None:
        self._fragments.append(_CodeFragment(offset, code, line))
        self._lines[offset] = line
        self._end = max(self._end, offset + len(code))

    def _require_open_clause(self, description: str) -> _ClauseBuilder:
        if not self._program or not self._program.clause:
            raise CompileError(f"{description} must follow a control-flow instruction that starts a clause")
        return self._program.clause

    def _get_or_start_program(self) -> _ProgramBuilder:
        if self._program is None:
            next_free = align_up(self._end, formats.PROGRAM_ALIGNMENT)
            self._program = _ProgramBuilder(next_free if self._origin is None else self._origin)
            self._origin = None
        return self._program

    def _start_named_kernel(self, words: list[str]) -> None:
        if len(words) != 1 or words[0] in self._kernels:
            raise CompileError(".kernel takes one name, which no other kernel has")
        self._close_program()
        self._kernels[words[0]] = self._get_or_start_program().start

    def _emit_data(self, line: int, number: int | None, data: bytes) -> None:
        if self._program:
            self._require_open_clause("data before END_OF_PROGRAM").add_data(line, number, data)
        elif self._origin is None:
            self._add_fragment(self._end, data, line)
        else:
            self._add_fragment(self._origin, data, line)
            self._origin += len(data)

    def _parse_fetch(self, line: int, name: str, text: str) -> None:
        for table in opcodes.FETCH_TABLES.values():
            if name in table.by_name:
                self._require_open_clause(name).add_fetch(line, table, name, text)
                return
        if name in opcodes.ALU.by_name:
            raise CompileError(f"{name} needs a slot, as in 'x: {name}'")
        raise CompileError(f"unknown instruction {quote_excerpt(name)}")

    def _parse_control_instruction(self, line: int, number: int | None, name: str, text: str) -> None:
        program = self._get_or_start_program()
        if program.clause:
            program.clause.close_group()
        offset, previous = program.size, program.previous
        if number not in (None, offset // SLOT_BYTES):
            raise CompileError(f"this is control-flow instruction {offset // SLOT_BYTES}, not {number}")
        program.size += SLOT_BYTES
        program.clause = program.previous = None
        if name == "CF_DATA":
            data = _parse_data_values(name, text)
            if len(data) != SLOT_BYTES:
                raise CompileError("CF_DATA takes two dwords")
            self._add_fragment(program.start + offset, data, line)
            return
        opcode = opcodes.CONTROL.by_name[name]
        fields = _parse_fields(opcode, text)
        # A count that does not fit is reported once the clause's real size is known.
        provisional = fields | {"count": 0} if opcode.form in formats.CLAUSE_UNIT_BYTES else fields
        instruction = program.previous = decode_control_instruction(offset, _encode_instruction(opcode, provisional))
        if instruction.target is not None and "address" not in fields:
            raise CompileError(f"{name} needs the address to jump to")
        if instruction.clause:
            program.clause = _ClauseBuilder(instruction, previous)
        program.controls[offset] = _ParsedControlInstruction(line, opcode, fields, program.clause)

    def _close_program(self) -> None:
        program, self._program = self._program, None
        if program is None:
            return
        if program.clause:
            program.clause.close_group()
        self._assign_clause_addresses(program)
        for offset, control in program.controls.items():
            with _attribute_errors_to_line(control.line):
                word = _encode_instruction(control.opcode, control.fields)
                instruction = decode_control_instruction(offset, word)
                check_jump_target(instruction, program.size // SLOT_BYTES)
            self._parts.append(instruction)
            self._add_fragment(program.start + offset, word.to_bytes(SLOT_BYTES, "little"), control.line)
            if clause := control.clause:
                start = program.start + instruction.clause.start
                self._add_fragment(start, clause.code, control.line)
                self._lines.update((start + relative_offset, line) for relative_offset, line in clause.lines.items())
                self._parts += clause.parts

    @staticmethod
    def _assign_clause_addresses(program: _ProgramBuilder) -> None:
        """Assign addresses to clauses without ADDR, after the others: ALU first, then fetch."""
        end = program.size
        unassigned: dict[int, list[tuple[FieldValues, int]]] = {_ALU_ALIGNMENT: [], _FETCH_ALIGNMENT: []}
        for control in program.controls.values():
            if clause := control.clause:
                with _attribute_errors_to_line(control.line):
                    control.set_clause_count(clause)
                if "address" in control.fields:
                    end = max(end, control.fields["address"] * SLOT_BYTES + len(clause.code))
                else:
                    alignment = _ALU_ALIGNMENT if clause.form is formats.ALU_CLAUSE else _FETCH_ALIGNMENT
                    unassigned[alignment].append((control.fields, len(clause.code)))
        for alignment, clauses in unassigned.items():
            end = align_up(end, alignment)
            for fields, size in clauses:
                fields["address"] = end // SLOT_BYTES
                end += size
