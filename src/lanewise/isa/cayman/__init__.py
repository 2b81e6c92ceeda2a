"""Cayman (VLIW4) machine code. `objects` reads the ELF objects that LLVM writes."""

from lanewise.isa.cayman.assembler import CaymanAssembly, assemble
from lanewise.isa.cayman.decoder import decode
from lanewise.isa.cayman.disassembler import disassemble
from lanewise.isa.cayman.program import CaymanProgram

__all__ = ["CaymanAssembly", "CaymanProgram", "assemble", "decode", "disassemble"]
