"""Decoded Tahiti operands: registers, constants and their types."""

from dataclasses import dataclass
from enum import Enum


class OperandType(Enum):
    """The type of an operand: raw bits, a signed or unsigned integer, or a float."""

    B32 = "b32"
    I32 = "i32"
    U32 = "u32"
    F32 = "f32"
    B64 = "b64"
    I64 = "i64"
    U64 = "u64"
    F64 = "f64"
    F16 = "f16"  # in the low half of a register

    def __init__(self, type_name: str) -> None:
        self.width = int(type_name[1:])
        self.is_float = type_name[0] == "f"
        self.is_signed = type_name[0] == "i"


@dataclass(frozen=True, slots=True)
class VgprRange:
    """`count` vector registers from v`index` up."""

    index: int
    count: int = 1

    def __str__(self) -> str:
        return _format_register_range("v", self.index, self.count)


@dataclass(frozen=True, slots=True)
class SgprRange:
    """`count` scalar registers by hardware number: s0-s103, then VCC, M0, EXEC and the rest."""

    index: int
    count: int = 1

    @property
    def bank(self) -> str | None:
        """The name of the bank that holds all these registers, if one does."""
        for name, bank in SCALAR_BANKS.items():
            if bank.index <= self.index <= bank.index + bank.count - self.count:
                return name
        return None

    def __str__(self) -> str:
        name = self.bank or "s"
        bank = SCALAR_BANKS[name]
        if name in NUMBERED_BANKS:
            return _format_register_range(name, self.index - bank.index, self.count)
        if self == bank:
            return name
        return name + ("_lo" if self.index == bank.index else "_hi")


def _format_register_range(prefix: str, index: int, count: int) -> str:
    return f"{prefix}{index}" if count == 1 else f"{prefix}[{index}:{index + count - 1}]"


VGPR_COUNT = 256
SGPR_COUNT = 104
VCC = SgprRange(106, 2)
M0 = SgprRange(124)
EXEC = SgprRange(126, 2)
SCALAR_BANKS = {
    "s": SgprRange(0, SGPR_COUNT),
    "vcc": VCC,
    "tba": SgprRange(108, 2),
    "tma": SgprRange(110, 2),
    "ttmp": SgprRange(112, 12),
    "m0": M0,
    "exec": EXEC,
}
NUMBERED_BANKS = ("s", "ttmp")


class SpecialSource(Enum):
    """Read-only sources, by hardware number."""

    VCCZ = 251
    EXECZ = 252
    SCC = 253
    LDS_DIRECT = 254

    def __str__(self) -> str:
        return f"src_{self.name.lower()}"


@dataclass(frozen=True, slots=True)
class ConstantSource:
    """An inline constant, literal or immediate: unsigned `bits`, extended to the operand's type."""

    bits: int


@dataclass(frozen=True, slots=True)
class BranchOffset:
    """A distance in bytes from the end of the instruction."""

    distance: int


OperandLocation = VgprRange | SgprRange | SpecialSource | ConstantSource | BranchOffset


@dataclass(frozen=True, slots=True)
class TahitiOperand:
    location: OperandLocation
    type: OperandType
    is_read: bool
    is_written: bool
    absolute: bool = False  # applied before `negated`
    negated: bool = False
