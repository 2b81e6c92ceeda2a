"""The registers that each instruction reads and writes, by number.

Scalar registers have their hardware numbers, and vector registers start at `VGPR_BASE`.
"""

import re

from lanewise.isa.tahiti import EXEC, M0, VCC, Encoding, SgprRange, SpecialSource, TahitiInstruction, VgprRange
from lanewise.isa.tahiti.operands import SGPR_COUNT, VGPR_COUNT, OperandLocation

SCC, MODE, TRAP_STATUS, VGPR_BASE = 253, 254, 255, 256
_STATUS_NAMES = {SCC: "scc", MODE: "mode", TRAP_STATUS: "trapsts"}
_SETS_SCC = re.compile(r"s_(add|sub|min|max|and|or|xor|nand|nor|xnor|lsh|ashr|bfe|abs|not|wqm|bcnt|quad|cmp|bitcmp)")
_READS_SCC = re.compile(r"s_(addc|subb|cselect|cmov|cbranch_scc)")
_READS_M0 = re.compile(r"ds_(?!swizzle)|s_movrel")


def get_register_numbers(location: OperandLocation) -> list[int]:
    if isinstance(location, SgprRange | VgprRange):
        first = location.index + VGPR_BASE * isinstance(location, VgprRange)
        return list(range(first, first + location.count))
    if location is SpecialSource.SCC:
        return [SCC]
    return get_register_numbers(VCC) if location is SpecialSource.VCCZ else []


def get_register_name(number: int) -> str:
    if number >= VGPR_BASE:
        return str(VgprRange(number - VGPR_BASE))
    return _STATUS_NAMES.get(number) or str(SgprRange(number))


def get_indexable_registers(first: int, vgpr_count: int = VGPR_COUNT) -> range:
    """Return the registers that M0-relative addressing can reach from `first`."""
    return range(first, VGPR_BASE + vgpr_count if first >= VGPR_BASE else SGPR_COUNT)


def get_written_registers(instruction: TahitiInstruction, vgpr_count: int = VGPR_COUNT) -> list[int]:
    """Return the registers that `instruction` may write in a program with `vgpr_count` VGPRs."""
    name, operands = instruction.name, instruction.operands.values()
    registers = [n for operand in operands if operand.is_written for n in get_register_numbers(operand.location)]
    if "movreld" in name or "movrelsd" in name:
        registers = list(get_indexable_registers(registers[0], vgpr_count))
    if "saveexec" in name or re.match(r"v_cmps?x_", name):
        registers += get_register_numbers(EXEC)
    if name.startswith("s_setreg"):
        registers += [MODE, TRAP_STATUS]
    if name == "v_clrexcp" or re.match(r"v_cmp.*_f\d\d", name):
        registers.append(TRAP_STATUS)
    return registers + [SCC] * bool(_SETS_SCC.match(name))


def count_extra_address_registers(name: str) -> tuple[int, int]:
    """Count the address registers before (excluding derivatives) and after the coordinates."""
    parts = set(name.split("_"))
    return len(parts & {"o", "b", "c"}), len(parts & {"mip", "l", "cl"})


def count_derivative_registers(name: str, axis_count: int) -> int:
    return 2 * axis_count * bool({"d", "cd"} & set(name.split("_")))


def get_read_registers(instruction: TahitiInstruction, axis_count: int = 2) -> list[int]:
    """Return the registers that `instruction` reads, except the always-defined EXEC and MODE.

    Images are assumed to have `axis_count` dimensions.
    """
    name, operands = instruction.name, instruction.operands
    registers = [n for operand in operands.values() if operand.is_read for n in get_register_numbers(operand.location)]
    if instruction.encoding is Encoding.MIMG and name != "image_get_resinfo":
        first = get_register_numbers(operands["address"].location)[0]
        count = sum(count_extra_address_registers(name)) + count_derivative_registers(name, axis_count) + axis_count
        registers += range(first, first + count + instruction.modifiers["da"])
    if instruction.opcode.implicit_source:
        registers += get_register_numbers(instruction.opcode.implicit_source)
    if name.startswith("s_cbranch_vcc"):
        registers += get_register_numbers(VCC)
    registers += [M0.index] * bool(_READS_M0.match(name)) + [SCC] * bool(_READS_SCC.match(name))
    return list(dict.fromkeys(registers))
