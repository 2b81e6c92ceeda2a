"""Parse register names, and validate the bounds and alignment of register ranges."""

import re
from functools import lru_cache

from lanewise.errors import CompileError
from lanewise.isa.tahiti.expressions import evaluate_number, split_commas
from lanewise.isa.tahiti.operands import NUMBERED_BANKS, SCALAR_BANKS, VGPR_COUNT, SgprRange, SpecialSource, VgprRange

TahitiRegister = SgprRange | VgprRange | SpecialSource

_NUMBERED_REGISTER = re.compile(r"(v|s|ttmp)(?:(\d{1,9})|\s*\[([^:\]]+)(?::([^\]]+))?\])", re.ASCII)
_NAMED_REGISTERS: dict[str, TahitiRegister] = {
    str(register): register
    for name, bank in SCALAR_BANKS.items()
    if name not in NUMBERED_BANKS
    for register in (bank, SgprRange(bank.index), SgprRange(bank.index + bank.count - 1))
}
_NAMED_REGISTERS |= {name: special for special in SpecialSource for name in (str(special), special.name.lower())}


@lru_cache(4096)
def parse_register(text: str) -> TahitiRegister | None:
    """Parse the register name `text`; return None if it is not one."""
    text = text.lower()
    if text.startswith("[") and text.endswith("]"):
        return _parse_register_list(text)
    match = _NUMBERED_REGISTER.fullmatch(text)
    if not match:
        return _NAMED_REGISTERS.get(text)
    bank, single, low, high = match.groups()
    first = int(single) if single else evaluate_number(low)
    last = evaluate_number(high) if high else first
    size = VGPR_COUNT if bank == "v" else SCALAR_BANKS[bank].count
    if not 0 <= first <= last < size:
        raise CompileError(f"there is no {text}: registers run from {bank}0 to {bank}{size - 1}")
    if bank == "v":
        return VgprRange(first, last - first + 1)
    return SgprRange(SCALAR_BANKS[bank].index + first, last - first + 1)


def _parse_register_list(text: str) -> TahitiRegister:
    items = [None if "," in item or item[:1] == "[" else parse_register(item) for item in split_commas(text[1:-1])]
    if items and isinstance(first := items[0], SgprRange | VgprRange):
        range_type = type(first)
        if items == [range_type(first.index + step) for step in range(len(items))]:
            return range_type(first.index, len(items))
    raise CompileError(f"{text} is not a list of consecutive registers")


def check_register(register: SgprRange | VgprRange) -> None:
    if isinstance(register, VgprRange):
        if register.index + register.count > VGPR_COUNT:
            raise CompileError(f"{register} runs past the last vector register")
        return
    if register.bank is None:
        raise CompileError(f"{register} is outside the scalar registers")
    alignment = 4 if register.count > 2 else register.count
    if register.index % alignment:
        raise CompileError(f"{register} is misaligned: it must start at a multiple of {alignment}")
