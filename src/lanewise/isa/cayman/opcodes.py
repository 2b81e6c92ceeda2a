"""The Cayman instruction set: one row for each instruction.

`name` is the hardware manual's, and `mnemonic` the one in AMD's listings. The assembler takes both.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum

from lanewise.errors import CompileError
from lanewise.isa.cayman import formats
from lanewise.isa.cayman.syntax import CaymanFormat, FieldValues


class AluSourceType(Enum):
    """The type of an ALU instruction's sources, which determines how literals are formatted."""

    FLOAT = "float"
    DOUBLE = "double"
    INT = "int"
    BITS = "bits"


class RequiredSlots(Enum):
    """The slots of a group that must all hold the instruction."""

    ONE = "one slot"
    PAIR = "slots x and y, or z and w"
    XYZ = "slots x, y and z"  # and may take w too
    ALL = "all four slots"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class CaymanOpcode:
    name: str
    mnemonic: str
    form: CaymanFormat
    identity: Mapping[str, int]  # the field values that select this instruction

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class AluOpcode(CaymanOpcode):
    source_count: int
    source_type: AluSourceType
    required_slots: RequiredSlots = RequiredSlots.ONE
    queued_results: int = 0  # an LDS instruction returns these through queues A and B


class OpcodeTable[Row: CaymanOpcode]:
    """The instructions that may appear in one kind of clause."""

    def __init__(self, kind: str, rows: Iterable[Row]) -> None:
        self.kind = kind
        self._rows = tuple(rows)
        self.by_name = {key.upper(): row for row in self._rows for key in (row.name, row.mnemonic)}
        self._by_bits: dict[int, dict[int, Row]] = {}
        for row in self._rows:
            layout = row.form.layout
            mask = sum(layout.fields[name].mask for name in row.identity)
            self._by_bits.setdefault(mask, {})[layout.encode(row.identity)] = row

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows)

    def decode_word(self, word: int) -> tuple[Row, FieldValues]:
        """Return the opcode of `word` and its fields, without those that identify the opcode."""
        for mask, rows in self._by_bits.items():
            if row := rows.get(word & mask):
                fields = row.form.decode_word(word)
                for name in row.identity:
                    del fields[name]
                return row, fields
        raise CompileError(f"unknown {self.kind} opcode")


def _make_opcode(op: int, name: str, form: CaymanFormat, mnemonic: str = "", **identity: int) -> CaymanOpcode:
    return CaymanOpcode(name, mnemonic or name, form, {"op": op, **identity})


def _make_alu(
    op: int,
    name: str,
    source_count: int,
    source_type: AluSourceType,
    required_slots: RequiredSlots = RequiredSlots.ONE,
    mnemonic: str = "",
) -> AluOpcode:
    form = formats.OP3 if source_count == 3 else formats.OP2
    return AluOpcode(name, mnemonic or name, form, {"op": op}, source_count, source_type, required_slots)


def _make_lds(sub_op: int, operation: str, source_count: int, result_count: int) -> AluOpcode:
    name, identity = f"LDS_{operation}", {"op": 0x11, "sub_op": sub_op}
    return AluOpcode(name, name, formats.LDS, identity, source_count, _INT, queued_results=result_count)


_FLOAT, _DOUBLE, _INT, _BITS = AluSourceType

# Shared by the local and the global data share: code, name, sources, results.
_DATA_SHARE_OPERATIONS = (
    (0x00, "ADD", 2, 0),
    (0x01, "SUB", 2, 0),
    (0x02, "RSUB", 2, 0),
    (0x03, "INC", 2, 0),
    (0x04, "DEC", 2, 0),
    (0x05, "MIN_INT", 2, 0),
    (0x06, "MAX_INT", 2, 0),
    (0x07, "MIN_UINT", 2, 0),
    (0x08, "MAX_UINT", 2, 0),
    (0x09, "AND", 2, 0),
    (0x0A, "OR", 2, 0),
    (0x0B, "XOR", 2, 0),
    (0x0C, "MSKOR", 3, 0),
    (0x0D, "WRITE", 2, 0),
    (0x0E, "WRITE_REL", 3, 0),
    (0x0F, "WRITE2", 3, 0),
    (0x10, "CMP_STORE", 3, 0),
    (0x11, "CMP_STORE_SPF", 3, 0),
    (0x12, "BYTE_WRITE", 2, 0),
    (0x13, "SHORT_WRITE", 2, 0),
    (0x20, "ADD_RET", 2, 1),
    (0x21, "SUB_RET", 2, 1),
    (0x22, "RSUB_RET", 2, 1),
    (0x23, "INC_RET", 2, 1),
    (0x24, "DEC_RET", 2, 1),
    (0x25, "MIN_INT_RET", 2, 1),
    (0x26, "MAX_INT_RET", 2, 1),
    (0x27, "MIN_UINT_RET", 2, 1),
    (0x28, "MAX_UINT_RET", 2, 1),
    (0x29, "AND_RET", 2, 1),
    (0x2A, "OR_RET", 2, 1),
    (0x2B, "XOR_RET", 2, 1),
    (0x2C, "MSKOR_RET", 3, 1),
    (0x2D, "XCHG_RET", 2, 1),
    (0x2E, "XCHG_REL_RET", 3, 2),
    (0x2F, "XCHG2_RET", 3, 2),
    (0x30, "CMP_XCHG_RET", 3, 1),
    (0x31, "CMP_XCHG_SPF_RET", 3, 1),
    (0x32, "READ_RET", 1, 1),
    (0x33, "READ_REL_RET", 1, 2),
    (0x34, "READ2_RET", 2, 2),
    (0x35, "READWRITE_RET", 3, 1),
    (0x36, "BYTE_READ_RET", 1, 1),
    (0x37, "UBYTE_READ_RET", 1, 1),
    (0x38, "SHORT_READ_RET", 1, 1),
    (0x39, "USHORT_READ_RET", 1, 1),
)

# What a write to a random-access target (RAT) does.
RAT_OPERATIONS = {
    0x00: "NOP",
    0x01: "STORE_TYPED",
    0x02: "STORE_RAW",
    0x03: "STORE_RAW_FDENORM",
    0x04: "CMPXCHG_INT",
    0x05: "CMPXCHG_FLT",
    0x06: "CMPXCHG_FDENORM",
    0x07: "ADD",
    0x08: "SUB",
    0x09: "RSUB",
    0x0A: "MIN_INT",
    0x0B: "MIN_UINT",
    0x0C: "MAX_INT",
    0x0D: "MAX_UINT",
    0x0E: "AND",
    0x0F: "OR",
    0x10: "XOR",
    0x11: "MSKOR",
    0x12: "INC_UINT",
    0x13: "DEC_UINT",
    0x14: "STORE_DWORD",
    0x15: "STORE_SHORT",
    0x16: "STORE_BYTE",
    0x20: "NOP_RTN",
    0x22: "XCHG_RTN",
    0x23: "XCHG_FDENORM_RTN",
    0x24: "CMPXCHG_INT_RTN",
    0x25: "CMPXCHG_FLT_RTN",
    0x26: "CMPXCHG_FDENORM_RTN",
    0x27: "ADD_RTN",
    0x28: "SUB_RTN",
    0x29: "RSUB_RTN",
    0x2A: "MIN_INT_RTN",
    0x2B: "MIN_UINT_RTN",
    0x2C: "MAX_INT_RTN",
    0x2D: "MAX_UINT_RTN",
    0x2E: "AND_RTN",
    0x2F: "OR_RTN",
    0x30: "XOR_RTN",
    0x31: "MSKOR_RTN",
    0x32: "INC_UINT_RTN",
    0x33: "DEC_UINT_RTN",
}
_RAT_PATHS = {
    0x56: "MEM_RAT",
    0x57: "MEM_RAT_CACHELESS",
    0x5C: "MEM_RAT_COMBINED_CACHELESS",
}

CONTROL = OpcodeTable(
    "control-flow",
    (
        _make_opcode(0x00, "NOP", formats.BASIC_CONTROL),
        _make_opcode(0x01, "TC", formats.FETCH_CLAUSE, "TEX"),
        _make_opcode(0x03, "GDS", formats.GDS_CLAUSE),
        _make_opcode(0x04, "LOOP_START", formats.LOOP_START, "LOOP"),
        _make_opcode(0x05, "LOOP_END", formats.LOOP_END, "ENDLOOP"),
        _make_opcode(0x06, "LOOP_START_DX10", formats.LOOP_START, "LOOP_DX10"),
        _make_opcode(0x07, "LOOP_START_NO_AL", formats.LOOP_START, "LOOP_NO_AL"),
        _make_opcode(0x08, "LOOP_CONTINUE", formats.BRANCH, "CONTINUE"),
        _make_opcode(0x09, "LOOP_BREAK", formats.BRANCH),
        _make_opcode(0x0A, "JUMP", formats.BRANCH),
        _make_opcode(0x0B, "PUSH", formats.BRANCH),
        _make_opcode(0x0D, "ELSE", formats.BRANCH),
        _make_opcode(0x0E, "POP", formats.BRANCH),
        _make_opcode(0x12, "CALL", formats.BRANCH),
        _make_opcode(0x13, "CALL_FS", formats.BASIC_CONTROL),
        _make_opcode(0x14, "RETURN", formats.BASIC_CONTROL),
        _make_opcode(0x15, "EMIT_VERTEX", formats.BASIC_CONTROL, "EMIT"),
        _make_opcode(0x16, "EMIT_CUT_VERTEX", formats.BASIC_CONTROL),
        _make_opcode(0x17, "CUT_VERTEX", formats.BASIC_CONTROL, "CUT"),
        _make_opcode(0x18, "KILL", formats.BASIC_CONTROL),
        _make_opcode(0x1A, "WAIT_ACK", formats.BASIC_CONTROL),
        _make_opcode(0x1B, "TC_ACK", formats.FETCH_CLAUSE, "TEX_ACK"),
        _make_opcode(0x1D, "JUMPTABLE", formats.BRANCH),
        _make_opcode(0x1E, "GLOBAL_WAVE_SYNC", formats.WAVE_SYNC),
        _make_opcode(0x1F, "HALT", formats.BASIC_CONTROL),
        _make_opcode(0x20, "END", formats.BASIC_CONTROL),
        _make_opcode(0x21, "LDS_DEALLOC", formats.BASIC_CONTROL),
        _make_opcode(0x22, "PUSH_WQM", formats.BRANCH),
        _make_opcode(0x23, "POP_WQM", formats.BRANCH),
        _make_opcode(0x24, "ELSE_WQM", formats.BRANCH),
        _make_opcode(0x25, "JUMP_ANY", formats.BRANCH),
        _make_opcode(0x26, "REACTIVATE", formats.BASIC_CONTROL),
        _make_opcode(0x27, "REACTIVATE_WQM", formats.BASIC_CONTROL),
        _make_opcode(0x28, "INTERRUPT", formats.BASIC_CONTROL),
        _make_opcode(0x29, "INTERRUPT_AND_SLEEP", formats.BASIC_CONTROL),
        _make_opcode(0x2A, "SET_PRIORITY", formats.BASIC_CONTROL),
        _make_opcode(0x50, "MEM_SCRATCH", formats.MEMORY_WRITE),
        _make_opcode(0x52, "MEM_RING", formats.MEMORY_WRITE),
        _make_opcode(0x53, "EXPORT", formats.EXPORT, "EXP"),
        _make_opcode(0x54, "EXPORT_DONE", formats.EXPORT, "EXP_DONE"),
        _make_opcode(0x55, "MEM_EXPORT", formats.MEMORY_WRITE),
        _make_opcode(0x58, "MEM_RING1", formats.MEMORY_WRITE),
        _make_opcode(0x59, "MEM_RING2", formats.MEMORY_WRITE),
        _make_opcode(0x5A, "MEM_RING3", formats.MEMORY_WRITE),
        _make_opcode(0x5B, "MEM_EXPORT_COMBINED", formats.MEMORY_WRITE),
        _make_opcode(0x08, "ALU", formats.ALU_CLAUSE),
        _make_opcode(0x09, "ALU_PUSH_BEFORE", formats.ALU_CLAUSE),
        _make_opcode(0x0A, "ALU_POP_AFTER", formats.ALU_CLAUSE),
        _make_opcode(0x0B, "ALU_POP2_AFTER", formats.ALU_CLAUSE),
        _make_opcode(0x0C, "ALU_EXTENDED", formats.ALU_EXTENSION),
        _make_opcode(0x0E, "ALU_VALID_PIXEL_MODE", formats.ALU_CLAUSE),
        _make_opcode(0x0F, "ALU_ELSE_AFTER", formats.ALU_CLAUSE),
        *(
            _make_opcode(0x40 + index, f"MEM_STREAM{index // 4}_BUF{index % 4}", formats.MEMORY_WRITE)
            for index in range(16)
        ),
        *(
            _make_opcode(op, f"{path}_{operation}", formats.RAT, sub_op=sub_op)
            for op, path in _RAT_PATHS.items()
            for sub_op, operation in RAT_OPERATIONS.items()
        ),
    ),
)

ALU = OpcodeTable(
    "ALU",
    (
        _make_alu(0x00, "ADD", 2, _FLOAT),
        _make_alu(0x01, "MUL", 2, _FLOAT),
        _make_alu(0x02, "MUL_IEEE", 2, _FLOAT, mnemonic="MUL_e"),
        _make_alu(0x03, "MAX", 2, _FLOAT),
        _make_alu(0x04, "MIN", 2, _FLOAT),
        _make_alu(0x05, "MAX_DX10", 2, _FLOAT),
        _make_alu(0x06, "MIN_DX10", 2, _FLOAT),
        _make_alu(0x08, "SETE", 2, _FLOAT),
        _make_alu(0x09, "SETGT", 2, _FLOAT),
        _make_alu(0x0A, "SETGE", 2, _FLOAT),
        _make_alu(0x0B, "SETNE", 2, _FLOAT),
        _make_alu(0x0C, "SETE_DX10", 2, _FLOAT),
        _make_alu(0x0D, "SETGT_DX10", 2, _FLOAT),
        _make_alu(0x0E, "SETGE_DX10", 2, _FLOAT),
        _make_alu(0x0F, "SETNE_DX10", 2, _FLOAT),
        _make_alu(0x10, "FRACT", 1, _FLOAT),
        _make_alu(0x11, "TRUNC", 1, _FLOAT),
        _make_alu(0x12, "CEIL", 1, _FLOAT),
        _make_alu(0x13, "RNDNE", 1, _FLOAT),
        _make_alu(0x14, "FLOOR", 1, _FLOAT),
        _make_alu(0x15, "ASHR_INT", 2, _INT, mnemonic="ASHR"),
        _make_alu(0x16, "LSHR_INT", 2, _INT, mnemonic="LSHR"),
        _make_alu(0x17, "LSHL_INT", 2, _INT, mnemonic="LSHL"),
        _make_alu(0x19, "MOV", 1, _FLOAT),
        _make_alu(0x1A, "NOP", 0, _FLOAT),
        _make_alu(0x1E, "PRED_SETGT_UINT", 2, _INT, mnemonic="PREDGT_UINT"),
        _make_alu(0x1F, "PRED_SETGE_UINT", 2, _INT, mnemonic="PREDGE_UINT"),
        _make_alu(0x20, "PRED_SETE", 2, _FLOAT, mnemonic="PREDE"),
        _make_alu(0x21, "PRED_SETGT", 2, _FLOAT, mnemonic="PREDGT"),
        _make_alu(0x22, "PRED_SETGE", 2, _FLOAT, mnemonic="PREDGE"),
        _make_alu(0x23, "PRED_SETNE", 2, _FLOAT, mnemonic="PREDNE"),
        _make_alu(0x24, "PRED_SET_INV", 1, _FLOAT),
        _make_alu(0x25, "PRED_SET_POP", 2, _FLOAT),
        _make_alu(0x26, "PRED_SET_CLR", 0, _FLOAT),
        _make_alu(0x27, "PRED_SET_RESTORE", 1, _FLOAT),
        _make_alu(0x28, "PRED_SETE_PUSH", 2, _FLOAT),
        _make_alu(0x29, "PRED_SETGT_PUSH", 2, _FLOAT),
        _make_alu(0x2A, "PRED_SETGE_PUSH", 2, _FLOAT),
        _make_alu(0x2B, "PRED_SETNE_PUSH", 2, _FLOAT),
        _make_alu(0x2C, "KILLE", 2, _FLOAT),
        _make_alu(0x2D, "KILLGT", 2, _FLOAT),
        _make_alu(0x2E, "KILLGE", 2, _FLOAT),
        _make_alu(0x2F, "KILLNE", 2, _FLOAT),
        _make_alu(0x30, "AND_INT", 2, _BITS),
        _make_alu(0x31, "OR_INT", 2, _BITS),
        _make_alu(0x32, "XOR_INT", 2, _BITS),
        _make_alu(0x33, "NOT_INT", 1, _BITS),
        _make_alu(0x34, "ADD_INT", 2, _INT),
        _make_alu(0x35, "SUB_INT", 2, _INT),
        _make_alu(0x36, "MAX_INT", 2, _INT),
        _make_alu(0x37, "MIN_INT", 2, _INT),
        _make_alu(0x38, "MAX_UINT", 2, _INT),
        _make_alu(0x39, "MIN_UINT", 2, _INT),
        _make_alu(0x3A, "SETE_INT", 2, _INT),
        _make_alu(0x3B, "SETGT_INT", 2, _INT),
        _make_alu(0x3C, "SETGE_INT", 2, _INT),
        _make_alu(0x3D, "SETNE_INT", 2, _INT),
        _make_alu(0x3E, "SETGT_UINT", 2, _INT),
        _make_alu(0x3F, "SETGE_UINT", 2, _INT),
        _make_alu(0x40, "KILLGT_UINT", 2, _INT),
        _make_alu(0x41, "KILLGE_UINT", 2, _INT),
        _make_alu(0x42, "PRED_SETE_INT", 2, _INT, mnemonic="PREDE_INT"),
        _make_alu(0x43, "PRED_SETGT_INT", 2, _INT, mnemonic="PREDGT_INT"),
        _make_alu(0x44, "PRED_SETGE_INT", 2, _INT, mnemonic="PREDGE_INT"),
        _make_alu(0x45, "PRED_SETNE_INT", 2, _INT, mnemonic="PREDNE_INT"),
        _make_alu(0x46, "KILLE_INT", 2, _INT),
        _make_alu(0x47, "KILLGT_INT", 2, _INT),
        _make_alu(0x48, "KILLGE_INT", 2, _INT),
        _make_alu(0x49, "KILLNE_INT", 2, _INT),
        _make_alu(0x4A, "PRED_SETE_PUSH_INT", 2, _INT),
        _make_alu(0x4B, "PRED_SETGT_PUSH_INT", 2, _INT),
        _make_alu(0x4C, "PRED_SETGE_PUSH_INT", 2, _INT),
        _make_alu(0x4D, "PRED_SETNE_PUSH_INT", 2, _INT),
        _make_alu(0x4E, "PRED_SETLT_PUSH_INT", 2, _INT),
        _make_alu(0x4F, "PRED_SETLE_PUSH_INT", 2, _INT),
        _make_alu(0x50, "FLT_TO_INT", 1, _FLOAT, mnemonic="F_TO_I"),
        _make_alu(0x51, "BFREV_INT", 1, _BITS),
        _make_alu(0x52, "ADDC_UINT", 2, _INT),
        _make_alu(0x53, "SUBB_UINT", 2, _INT),
        _make_alu(0x54, "GROUP_BARRIER", 0, _BITS),
        _make_alu(0x57, "SET_MODE", 2, _BITS),
        _make_alu(0x5A, "SET_LDS_SIZE", 2, _INT),
        _make_alu(0x5B, "MUL_INT24", 2, _INT),
        _make_alu(0x5C, "MULHI_INT24", 2, _INT),
        _make_alu(0x5D, "FLT_TO_INT_TRUNC", 1, _FLOAT),
        _make_alu(0x81, "EXP_IEEE", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="EXP_e"),
        _make_alu(0x82, "LOG_CLAMPED", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="LOG_sat"),
        _make_alu(0x83, "LOG_IEEE", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="LOG_e"),
        _make_alu(0x84, "RECIP_CLAMPED", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="RCP_sat"),
        _make_alu(0x85, "RECIP_FF", 1, _FLOAT, RequiredSlots.XYZ),
        _make_alu(0x86, "RECIP_IEEE", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="RCP_e"),
        _make_alu(0x87, "RECIPSQRT_CLAMPED", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="RSQ_sat"),
        _make_alu(0x88, "RECIPSQRT_FF", 1, _FLOAT, RequiredSlots.XYZ),
        _make_alu(0x89, "RECIPSQRT_IEEE", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="RSQ_e"),
        _make_alu(0x8A, "SQRT_IEEE", 1, _FLOAT, RequiredSlots.XYZ, mnemonic="SQRT_e"),
        _make_alu(0x8D, "SIN", 1, _FLOAT, RequiredSlots.XYZ),
        _make_alu(0x8E, "COS", 1, _FLOAT, RequiredSlots.XYZ),
        _make_alu(0x8F, "MULLO_INT", 2, _INT, RequiredSlots.ALL),
        _make_alu(0x90, "MULHI_INT", 2, _INT, RequiredSlots.ALL),
        _make_alu(0x91, "MULLO_UINT", 2, _INT, RequiredSlots.ALL),
        _make_alu(0x92, "MULHI_UINT", 2, _INT, RequiredSlots.ALL),
        _make_alu(0x95, "RECIP_64", 2, _DOUBLE, RequiredSlots.XYZ),
        _make_alu(0x96, "RECIP_CLAMPED_64", 2, _DOUBLE, RequiredSlots.XYZ),
        _make_alu(0x97, "RECIPSQRT_64", 2, _DOUBLE, RequiredSlots.XYZ),
        _make_alu(0x98, "RECIPSQRT_CLAMPED_64", 2, _DOUBLE, RequiredSlots.XYZ),
        _make_alu(0x99, "SQRT_64", 2, _DOUBLE, RequiredSlots.XYZ),
        _make_alu(0x9A, "FLT_TO_UINT", 1, _FLOAT, mnemonic="F_TO_U"),
        _make_alu(0x9B, "INT_TO_FLT", 1, _INT, mnemonic="I_TO_F"),
        _make_alu(0x9C, "UINT_TO_FLT", 1, _INT, mnemonic="U_TO_F"),
        _make_alu(0xA0, "BFM_INT", 2, _INT),
        _make_alu(0xA2, "FLT32_TO_FLT16", 1, _FLOAT),
        _make_alu(0xA3, "FLT16_TO_FLT32", 1, _BITS),
        _make_alu(0xA4, "UBYTE0_FLT", 1, _BITS),
        _make_alu(0xA5, "UBYTE1_FLT", 1, _BITS),
        _make_alu(0xA6, "UBYTE2_FLT", 1, _BITS),
        _make_alu(0xA7, "UBYTE3_FLT", 1, _BITS),
        _make_alu(0xAA, "BCNT_INT", 1, _BITS),
        _make_alu(0xAB, "FFBH_UINT", 1, _BITS),
        _make_alu(0xAC, "FFBL_INT", 1, _BITS),
        _make_alu(0xAD, "FFBH_INT", 1, _BITS),
        _make_alu(0xAE, "FLT_TO_UINT4", 1, _FLOAT),
        _make_alu(0xAF, "DOT_IEEE", 2, _FLOAT),
        _make_alu(0xB0, "FLT_TO_INT_RPI", 1, _FLOAT),
        _make_alu(0xB1, "FLT_TO_INT_FLOOR", 1, _FLOAT),
        _make_alu(0xB2, "MULHI_UINT24", 2, _INT),
        _make_alu(0xB3, "MBCNT_32HI_INT", 1, _BITS),
        _make_alu(0xB4, "OFFSET_TO_FLT", 1, _BITS),
        _make_alu(0xB5, "MUL_UINT24", 2, _INT),
        _make_alu(0xB6, "BCNT_ACCUM_PREV_INT", 1, _BITS),
        _make_alu(0xB7, "MBCNT_32LO_ACCUM_PREV_INT", 1, _BITS),
        _make_alu(0xB8, "SETE_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xB9, "SETNE_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xBA, "SETGT_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xBB, "SETGE_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xBC, "MIN_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xBD, "MAX_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xBE, "DOT4", 2, _FLOAT, RequiredSlots.ALL),
        _make_alu(0xBF, "DOT4_IEEE", 2, _FLOAT, RequiredSlots.ALL, mnemonic="DOT4_e"),
        _make_alu(0xC0, "CUBE", 2, _FLOAT, RequiredSlots.ALL),
        _make_alu(0xC1, "MAX4", 1, _FLOAT, RequiredSlots.ALL),
        _make_alu(0xC4, "FREXP_64", 1, _DOUBLE, RequiredSlots.ALL),
        _make_alu(0xC5, "LDEXP_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xC6, "FRACT_64", 1, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xC7, "PRED_SETGT_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xC8, "PRED_SETE_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xC9, "PRED_SETGE_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xCA, "MUL_64", 2, _DOUBLE, RequiredSlots.ALL),
        _make_alu(0xCB, "ADD_64", 2, _DOUBLE, RequiredSlots.PAIR),
        _make_alu(0xCC, "MOVA_INT", 1, _INT),
        _make_alu(0xCD, "FLT64_TO_FLT32", 1, _DOUBLE, RequiredSlots.PAIR, mnemonic="F64_TO_F32"),
        _make_alu(0xCE, "FLT32_TO_FLT64", 1, _FLOAT, RequiredSlots.PAIR, mnemonic="F32_TO_F64"),
        _make_alu(0xCF, "SAD_ACCUM_PREV_UINT", 2, _BITS),
        _make_alu(0xD0, "DOT", 2, _FLOAT),
        _make_alu(0xD1, "MUL_PREV", 1, _FLOAT),
        _make_alu(0xD2, "MUL_IEEE_PREV", 1, _FLOAT),
        _make_alu(0xD3, "ADD_PREV", 1, _FLOAT),
        _make_alu(0xD4, "MULADD_PREV", 2, _FLOAT),
        _make_alu(0xD5, "MULADD_IEEE_PREV", 2, _FLOAT),
        _make_alu(0xD6, "INTERP_XY", 2, _FLOAT, RequiredSlots.ALL),
        _make_alu(0xD7, "INTERP_ZW", 2, _FLOAT, RequiredSlots.ALL),
        _make_alu(0xD8, "INTERP_X", 2, _FLOAT, RequiredSlots.PAIR),
        _make_alu(0xD9, "INTERP_Z", 2, _FLOAT, RequiredSlots.PAIR),
        _make_alu(0xDA, "STORE_FLAGS", 1, _BITS),
        _make_alu(0xDB, "LOAD_STORE_FLAGS", 1, _BITS),
        _make_alu(0xDC, "LDS_1A", 2, _INT),
        _make_alu(0xDD, "LDS_1A1D", 2, _INT),
        _make_alu(0xDF, "LDS_2A", 2, _INT),
        _make_alu(0xE0, "INTERP_LOAD_P0", 1, _FLOAT),
        _make_alu(0xE1, "INTERP_LOAD_P10", 1, _FLOAT),
        _make_alu(0xE2, "INTERP_LOAD_P20", 1, _FLOAT),
        _make_alu(0x04, "BFE_UINT", 3, _BITS),
        _make_alu(0x05, "BFE_INT", 3, _BITS),
        _make_alu(0x06, "BFI_INT", 3, _BITS),
        _make_alu(0x07, "FMA", 3, _FLOAT),
        _make_alu(0x08, "MULADD_INT24", 3, _INT),
        _make_alu(0x09, "CNDNE_64", 3, _DOUBLE),
        _make_alu(0x0A, "FMA_64", 3, _DOUBLE, RequiredSlots.ALL),
        _make_alu(0x0B, "LERP_UINT", 3, _BITS),
        _make_alu(0x0C, "BIT_ALIGN_INT", 3, _BITS),
        _make_alu(0x0D, "BYTE_ALIGN_INT", 3, _BITS),
        _make_alu(0x0E, "SAD_ACCUM_UINT", 3, _BITS),
        _make_alu(0x0F, "SAD_ACCUM_HI_UINT", 3, _BITS),
        _make_alu(0x10, "MULADD_UINT24", 3, _INT),
        _make_alu(0x14, "MULADD", 3, _FLOAT),
        _make_alu(0x15, "MULADD_M2", 3, _FLOAT),
        _make_alu(0x16, "MULADD_M4", 3, _FLOAT),
        _make_alu(0x17, "MULADD_D2", 3, _FLOAT),
        _make_alu(0x18, "MULADD_IEEE", 3, _FLOAT, mnemonic="MULADD_e"),
        _make_alu(0x19, "CNDE", 3, _FLOAT),
        _make_alu(0x1A, "CNDGT", 3, _FLOAT),
        _make_alu(0x1B, "CNDGE", 3, _FLOAT),
        _make_alu(0x1C, "CNDE_INT", 3, _INT),
        _make_alu(0x1D, "CNDGT_INT", 3, _INT),
        _make_alu(0x1E, "CNDGE_INT", 3, _INT),
        _make_alu(0x1F, "MUL_LIT", 3, _FLOAT),
        *(_make_lds(*operation) for operation in _DATA_SHARE_OPERATIONS),
    ),
)

FETCH = OpcodeTable(
    "fetch",
    (
        _make_opcode(0x00, "FETCH", formats.VERTEX, "VFETCH"),
        _make_opcode(0x01, "SEMANTIC", formats.SEMANTIC),
        _make_opcode(0x03, "LD", formats.TEXTURE),
        _make_opcode(0x04, "GET_TEXTURE_RESINFO", formats.TEXTURE),
        _make_opcode(0x05, "GET_NUMBER_OF_SAMPLES", formats.TEXTURE),
        _make_opcode(0x06, "GET_LOD", formats.TEXTURE),
        _make_opcode(0x07, "GET_GRADIENTS_H", formats.TEXTURE),
        _make_opcode(0x08, "GET_GRADIENTS_V", formats.TEXTURE),
        _make_opcode(0x09, "SET_TEXTURE_OFFSETS", formats.TEXTURE),
        _make_opcode(0x0A, "KEEP_GRADIENTS", formats.TEXTURE),
        _make_opcode(0x0B, "SET_GRADIENTS_H", formats.TEXTURE),
        _make_opcode(0x0C, "SET_GRADIENTS_V", formats.TEXTURE),
        _make_opcode(0x0D, "PASS", formats.TEXTURE),
        _make_opcode(0x0E, "GET_BUFFER_RESINFO", formats.VERTEX),
        _make_opcode(0x10, "SAMPLE", formats.TEXTURE),
        _make_opcode(0x11, "SAMPLE_L", formats.TEXTURE),
        _make_opcode(0x12, "SAMPLE_LB", formats.TEXTURE),
        _make_opcode(0x13, "SAMPLE_LZ", formats.TEXTURE),
        _make_opcode(0x14, "SAMPLE_G", formats.TEXTURE),
        _make_opcode(0x15, "GATHER4", formats.TEXTURE),
        _make_opcode(0x16, "SAMPLE_G_LB", formats.TEXTURE),
        _make_opcode(0x17, "GATHER4_O", formats.TEXTURE),
        _make_opcode(0x18, "SAMPLE_C", formats.TEXTURE),
        _make_opcode(0x19, "SAMPLE_C_L", formats.TEXTURE),
        _make_opcode(0x1A, "SAMPLE_C_LB", formats.TEXTURE),
        _make_opcode(0x1B, "SAMPLE_C_LZ", formats.TEXTURE),
        _make_opcode(0x1C, "SAMPLE_C_G", formats.TEXTURE),
        _make_opcode(0x1D, "GATHER4_C", formats.TEXTURE),
        _make_opcode(0x1E, "SAMPLE_C_G_LB", formats.TEXTURE),
        _make_opcode(0x1F, "GATHER4_C_O", formats.TEXTURE),
        _make_opcode(0x02, "READ_SCRATCH", formats.MEMORY_READ, sub_op=0),
        _make_opcode(0x02, "READ_MEM", formats.MEMORY_READ, sub_op=2),
    ),
)

GDS = OpcodeTable(
    "GDS",
    (
        *(
            _make_opcode(0x02, f"GDS_{operation}", formats.GDS, mem_op=4, sub_op=sub_op)
            for sub_op, operation, _, _ in _DATA_SHARE_OPERATIONS
        ),
        _make_opcode(0x02, "GDS_ATOMIC_ORDERED_ALLOC_RET", formats.GDS, mem_op=4, sub_op=0x3F),
        _make_opcode(0x02, "TF_WRITE", formats.GDS, mem_op=5, sub_op=0),
    ),
)

# The instructions of each kind of clause that is made of 16-byte words.
FETCH_TABLES = {formats.FETCH_CLAUSE: FETCH, formats.GDS_CLAUSE: GDS}

# ALU source selectors. Those below 128 are registers.
CACHE_SELECTORS = (128, 160, 256, 288)  # the first of 32 for each constant cache
LITERAL_SELECTOR = 253
PREVIOUS_SELECTOR = 254
PARAMETER_SELECTORS = range(448, 480)
INLINE_CONSTANTS = {
    244: ("1.0_DBL_L", 0),
    245: ("1.0_DBL_M", 0x3FF00000),
    246: ("0.5_DBL_L", 0),
    247: ("0.5_DBL_M", 0x3FE00000),
    248: ("0.0f", 0),
    249: ("1.0f", 0x3F800000),
    250: ("1", 1),
    251: ("-1", 0xFFFFFFFF),
    252: ("0.5", 0x3F000000),
}
SPECIAL_SOURCES = {
    219: "QA",
    220: "QB",
    221: "QA.pop",
    222: "QB.pop",
    227: "TIME_HI",
    228: "TIME_LO",
    229: "MASK_HI",
    230: "MASK_LO",
    231: "HW_WAVE_ID",
    232: "SIMD_ID",
    233: "SE_ID",
    234: "HW_THREADGRP_ID",
    235: "WAVE_ID_IN_GRP",
    236: "NUM_THREADGRP_WAVES",
    237: "HW_ALU_ODD",
    238: "LOOP_IDX",
    240: "PARAM_BASE_ADDR",
    241: "NEW_PRIM_MASK",
    242: "PRIM_MASK_HI",
    243: "PRIM_MASK_LO",
}
# What a relative operand adds to its number. G selects the registers shared between wavefronts.
INDEX_MODES = {0: "A0.x", 4: "AL", 5: "G", 6: "G+A0.x"}
