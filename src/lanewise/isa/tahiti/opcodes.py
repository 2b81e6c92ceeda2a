"""Opcode definitions, and the parser of the notation in which `table` lists them.

An unindented line is a signature; the indented lines under it name the opcodes that have it. A
number sets the opcode number, which then counts up. A signature is `PARAMETER... ; OPTION...`:

    [+|=][ROLE:]TYPE[*COUNT][/ACCEPTS][#NOTATION][@FIELD]

  - `+` is read and written, `=` only written. By default, `dst` and `carry` are
    written and the rest are read.
  - ROLE defaults to src0, src1, src2 in turn. It is also the default FIELD.
  - TYPE `$` is the last type in the opcode's name. COUNT is in registers.
  - ACCEPTS are letters of `OperandClass`. NOTATION gives an immediate's syntax.
  - An OPTION is a modifier (`!` if required), `short` (no VOP3 form) or `reads=`
    an implicit source.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from lanewise.isa.tahiti.encodings import VOP3_BASE, Encoding
from lanewise.isa.tahiti.operands import SCALAR_BANKS, OperandType, SgprRange


class OperandClass(StrEnum):
    VECTOR = "v"
    SCALAR = "s"
    EXEC_OR_M0 = "e"
    CONDITION = "c"
    INLINE = "i"
    LITERAL = "l"
    LDS_DIRECT = "d"
    SIGN_MODIFIERS = "m"


@dataclass(frozen=True, slots=True)
class OperandSpec:
    role: str
    type: OperandType
    count: int  # registers; the modifiers of memory instructions change it, to 0 for `off`
    accepts: str
    notation: str | None
    field: str
    is_read: bool
    is_written: bool
    alternative_counts: tuple[int, ...] = ()  # widths that may be written, and encode the same


@dataclass(frozen=True, slots=True, eq=False)
class TahitiOpcode:
    name: str
    encoding: Encoding  # the shortest
    number: int
    parameters: tuple[OperandSpec, ...]  # in the order of the text
    modifiers: tuple[str, ...]  # those of the shortest encoding
    required_modifiers: tuple[str, ...]
    implicit_source: SgprRange | None  # an implicit read over the constant bus
    vop3_number: int | None  # when a short vector opcode also has a VOP3 form

    def __repr__(self) -> str:
        return self.name


_PARAMETER = re.compile(
    r"([+=])?(?:(\w+):)?(\w+)(?:\*(\d+))?(?:/(\w+))?(?:#(\w+))?(?:@(\w+))?",
)
_TYPE_IN_NAME = re.compile(r"_([biuf](?:32|64))")


def parse_opcode_table(encoding: Encoding, text: str) -> Iterator[TahitiOpcode]:
    number = 0
    for signature, names in re.findall(r"^(\S.*)((?:\n .*)+)", text, re.MULTILINE):
        parameters, _, tail = signature.partition(";")
        options = tail.split()
        modifiers = tuple(option.rstrip("!") for option in options if option != "short" and "=" not in option)
        required = tuple(option[:-1] for option in options if option.endswith("!"))
        implicit_source = next((SCALAR_BANKS[option.partition("=")[2]] for option in options if "=" in option), None)
        base = None if "short" in options else VOP3_BASE.get(encoding)
        for name in names.split():
            if name.isdigit():
                number = int(name)
                continue
            typed = parameters
            if "$" in parameters:
                typed = parameters.replace("$", _TYPE_IN_NAME.findall(name)[-1])
            yield TahitiOpcode(
                name,
                encoding,
                number,
                _parse_operand_specs(encoding, typed),
                modifiers,
                required,
                implicit_source,
                None if base is None else base + number,
            )
            number += 1


@cache
def _parse_operand_specs(encoding: Encoding, text: str) -> tuple[OperandSpec, ...]:
    parameters = []
    sources = iter(("src0", "src1", "src2", "src3"))
    for access, role, type_name, count, accepts, notation, field in _PARAMETER.findall(text):
        role = role or next(sources)
        operand_type = OperandType(type_name)
        is_result = access == "=" or (not access and role in ("dst", "carry"))
        parameters.append(
            OperandSpec(
                role,
                operand_type,
                int(count or (operand_type.width + 31) // 32),
                accepts or _get_default_operand_classes(encoding, role, operand_type),
                notation or None,
                field or role,
                is_read=not is_result,
                is_written=is_result or access == "+",
            )
        )
    return tuple(parameters)


def _get_default_operand_classes(encoding: Encoding, role: str, operand_type: OperandType) -> str:
    is_source = role.startswith("src")
    if encoding.name.startswith("S"):
        return "secil" if is_source else "se"
    if encoding.name.startswith("VOP") and is_source:
        direct = role == "src0" and operand_type.width <= 32
        return "vsecil" + "d" * direct + "m" * operand_type.is_float
    return "v"
