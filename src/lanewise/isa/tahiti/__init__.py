"""Tahiti (GCN 1.0) machine code: opcode table, assembler, disassembler and decoder.

`table` lists the opcodes and `encodings` their bit fields. `forms` and `operand_codecs` combine the
two, and serve both encoding and decoding.
"""

from lanewise.isa.tahiti.assembler import TahitiAssembly, assemble
from lanewise.isa.tahiti.decoder import TahitiInstruction, decode, decode_at
from lanewise.isa.tahiti.descriptor import DESCRIPTOR
from lanewise.isa.tahiti.disassembler import disassemble, disassemble_object, read_object
from lanewise.isa.tahiti.encodings import Encoding
from lanewise.isa.tahiti.opcodes import OperandSpec, TahitiOpcode
from lanewise.isa.tahiti.operands import (
    EXEC,
    M0,
    VCC,
    BranchOffset,
    ConstantSource,
    OperandType,
    SgprRange,
    SpecialSource,
    TahitiOperand,
    VgprRange,
)
from lanewise.isa.tahiti.table import OPCODES

__all__ = [
    "DESCRIPTOR",
    "EXEC",
    "M0",
    "OPCODES",
    "VCC",
    "BranchOffset",
    "ConstantSource",
    "Encoding",
    "OperandSpec",
    "OperandType",
    "SgprRange",
    "SpecialSource",
    "TahitiAssembly",
    "TahitiInstruction",
    "TahitiOpcode",
    "TahitiOperand",
    "VgprRange",
    "assemble",
    "decode",
    "decode_at",
    "disassemble",
    "disassemble_object",
    "read_object",
]
