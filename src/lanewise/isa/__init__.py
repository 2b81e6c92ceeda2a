"""Instruction tables, assemblers and disassemblers for Radeon machine code."""
