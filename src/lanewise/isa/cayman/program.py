"""Decoded Cayman code. Every `offset` is in bytes, like the keys of `CaymanAssembly.lines`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from lanewise.isa.cayman import formats
from lanewise.isa.cayman.opcodes import RAT_OPERATIONS, AluOpcode, CaymanOpcode

CLAUSE_TEMPORARIES = range(127, 123, -1)  # T0 to T3, which a work-item holds only during a clause


@dataclass(frozen=True, slots=True)
class GprOperand:
    number: int
    channel: int  # 0 to 3 for x to w
    relative_to: str | None = None  # a value of INDEX_MODES


@dataclass(frozen=True, slots=True)
class ConstantCacheLock:
    """The window of a constant buffer that one constant cache holds during a clause."""

    cache: int
    buffer: int
    first: int
    count: int
    is_loop_relative: bool  # the window moves with the loop index
    buffer_index_mode: int  # 1 or 2: CF_IDX0 or CF_IDX1 is added to `buffer`


@dataclass(frozen=True, slots=True)
class CachedConstant:
    """Channel `channel` of the 16-byte entry `index` of constant buffer `lock.buffer`."""

    lock: ConstantCacheLock
    index: int
    channel: int
    relative_to: str | None = None


@dataclass(frozen=True, slots=True)
class ImmediateOperand:
    bits: int
    literal_channel: int | None  # None for an inline constant


@dataclass(frozen=True, slots=True)
class PreviousVector:
    """The result (PV) of a slot of the previous group, whether or not it wrote a register."""

    slot: int


@dataclass(frozen=True, slots=True)
class InterpolatorInput:
    """An input of the pixel interpolator."""

    number: int
    channel: int


@dataclass(frozen=True, slots=True)
class SpecialOperand:
    name: str  # a value of SPECIAL_SOURCES, such as the LDS result queue "QA.pop"


AluOperand = GprOperand | CachedConstant | ImmediateOperand | PreviousVector | InterpolatorInput | SpecialOperand


@dataclass(frozen=True, slots=True)
class AluSource:
    operand: AluOperand
    absolute: bool = False
    negate: bool = False  # applied after `absolute`


@dataclass(frozen=True, slots=True)
class AluInstruction:
    offset: int
    opcode: AluOpcode
    destination: GprOperand | None
    sources: tuple[AluSource, ...]
    fields: Mapping[str, int]

    @property
    def slot(self) -> int:
        return self.fields["slot"]

    @property
    def scale(self) -> float:
        """The factor applied to the result, before any clamp."""
        return 1.0 if self.mask_action else (1.0, 2.0, 4.0, 0.5)[self.fields.get("omod", 0)]

    @property
    def clamp(self) -> bool:
        return bool(self.fields.get("clamp"))

    @property
    def required_predicate(self) -> bool | None:
        """The predicate value of the lanes that execute this instruction; None if all do."""
        return (None, None, False, True)[self.fields["pred_sel"]]

    @property
    def updates_predicate(self) -> bool:
        return bool(self.fields.get("update_pred"))

    @property
    def mask_action(self) -> str | None:
        """The entry of MASK_ACTIONS for lanes whose test fails; None if the mask is unchanged."""
        updates_mask = self.fields.get("update_exec_mask")
        return formats.MASK_ACTIONS[self.fields["omod"]] if updates_mask else None

    @property
    def lds_offset(self) -> int:
        return formats.LDS_OFFSET.get_value(self.fields)


@dataclass(frozen=True, slots=True)
class AluGroup:
    """A VLIW bundle: up to four instructions in slot order. All reads precede all writes."""

    offset: int
    instructions: tuple[AluInstruction, ...]
    literals: tuple[int, ...]

    @property
    def size(self) -> int:
        return formats.SLOT_BYTES * len(self.instructions) + 4 * len(self.literals)

    def iter_operands(self) -> Iterator[AluOperand]:
        return (source.operand for instruction in self.instructions for source in instruction.sources)

    def iter_registers(self) -> Iterator[int]:
        operands = (*self.iter_operands(), *(instruction.destination for instruction in self.instructions))
        return (operand.number for operand in operands if isinstance(operand, GprOperand))


@dataclass(frozen=True, slots=True)
class SwizzledRegister:
    """A four-channel register. Each letter of `swizzle` is a channel, `0`, `1` or `_` (none).

    In a source, letter i selects what is read for position i. In a destination it selects the
    fetched value that goes to channel i.
    """

    number: int
    swizzle: str
    is_loop_relative: bool  # the loop index is added to `number`


@dataclass(frozen=True, slots=True)
class CaymanInstruction:
    """A fetch or control-flow instruction. `formats` defines its `fields`."""

    offset: int
    opcode: CaymanOpcode
    fields: Mapping[str, int]

    @property
    def size(self) -> int:
        return self.opcode.form.layout.size

    @property
    def source(self) -> SwizzledRegister | None:
        """The coordinates of a fetch, or the data of an export or memory write."""
        return self._get_swizzled_register("src_gpr")

    @property
    def destination(self) -> SwizzledRegister | None:
        return self._get_swizzled_register("dst_gpr")

    def _get_swizzled_register(self, field_name: str) -> SwizzledRegister | None:
        vector = self.opcode.form.vectors.get(field_name)
        if vector is None:
            return None
        is_loop_relative = bool(self.fields.get(vector.rel))
        return SwizzledRegister(self.fields[field_name], vector.get_swizzle(self.fields), is_loop_relative)

    def iter_registers(self) -> Iterator[int]:
        yield from (value for name, value in self.fields.items() if name.endswith("_gpr"))
        if burst_start := self.destination or self.source:
            yield burst_start.number + self.fields.get("burst_count", 0)


@dataclass(frozen=True, slots=True)
class ControlInstruction(CaymanInstruction):
    """A control-flow instruction, with the clause that it starts, if any."""

    groups: tuple[AluGroup, ...] = ()
    fetches: tuple[CaymanInstruction, ...] = ()

    def iter_parts(self) -> Iterator[AluGroup | CaymanInstruction]:
        yield self
        yield from self.groups
        yield from self.fetches

    @property
    def target(self) -> int | None:
        """The index of the control-flow instruction that this one may jump to."""
        jumps = self.opcode.form in (formats.BRANCH, formats.LOOP_START, formats.LOOP_END)
        return self.fields["address"] if jumps else None

    @property
    def pop_count(self) -> int:
        return self.fields.get("pop_count", 0)

    @property
    def rat_operation(self) -> str | None:
        """The operation of a MEM_RAT instruction, such as STORE_DWORD or ADD_RTN."""
        is_rat = self.opcode.form is formats.RAT
        return RAT_OPERATIONS[self.opcode.identity["sub_op"]] if is_rat else None

    @property
    def clause(self) -> range:
        """The clause's byte range, relative to the program's start; empty if there is none."""
        unit = formats.CLAUSE_UNIT_BYTES.get(self.opcode.form)
        if unit is None:
            return range(0)
        start = self.fields["address"] * formats.SLOT_BYTES
        return range(start, start + (self.fields["count"] + 1) * unit)


def count_registers(parts: Iterable[AluGroup | CaymanInstruction]) -> int:
    """Return 1 + the highest register number in `parts`, excluding clause temporaries.

    A relative operand may address higher registers.
    """
    numbers = (number for part in parts for number in part.iter_registers())
    return 1 + max((number for number in numbers if number not in CLAUSE_TEMPORARIES), default=-1)


@dataclass(frozen=True, slots=True)
class CaymanProgram:
    instructions: tuple[ControlInstruction, ...]  # jump targets index this
    size: int  # in bytes, to the end of the last clause

    def iter_parts(self) -> Iterator[AluGroup | CaymanInstruction]:
        """Yield each control-flow instruction, followed by the groups or fetches of its clause."""
        for instruction in self.instructions:
            yield from instruction.iter_parts()

    @property
    def register_count(self) -> int:
        """The number of four-dword registers per work-item."""
        return count_registers(self.iter_parts())
