"""Parse and format instruction modifiers, such as `offset:16 glc` or `clamp mul:2`."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from types import MappingProxyType

from lanewise.errors import CompileError
from lanewise.isa.bitfields import WordLayout
from lanewise.isa.tahiti.expressions import evaluate_number, split_commas
from lanewise.isa.tahiti.immediates import (
    DATA_FORMATS,
    NUMBER_FORMATS,
    find_number_by_name,
    parse_call_arguments,
    parse_swizzle,
)

_OUTPUT_SCALES = {("mul", 1): 0, ("mul", 2): 1, ("mul", 4): 2, ("div", 2): 3, ("div", 1): 0}
_SCALE_NAMES = {omod: f"{name}:{factor}" for (name, factor), omod in _OUTPUT_SCALES.items()}
_DEFAULTS = {"dfmt": 1}
_FLAG_MODIFIERS = "clamp gds idxen offen addr64 glc slc lds tfe unorm r128 lwe da done compr vm"
_VALUE_MODIFIERS = "mul|div|offset[01]?|dmask|[dn]fmt|format"

FIRST_MODIFIER = re.compile(
    rf"(?:^|[\s,])(?:(?:{_FLAG_MODIFIERS.replace(' ', '|')})(?![\w.$@])"
    rf"|(?:{_VALUE_MODIFIERS})\s*:)",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"[\s,](?=\s*[a-z]\w*(?:[\s,:]|$))(?![^(\[]*[)\]])")


class ModifierCodec:
    """Converts the modifiers `names` of a layout between text and bits."""

    def __init__(self, layout: WordLayout, names: tuple[str, ...]) -> None:
        self.names = names
        self.mask = sum(layout.fields[name].mask for name in names)
        self._layout = layout
        self.parse_text = lru_cache(4096)(self._parse_text)
        self.decode_bits = lru_cache(4096)(self._decode_bits)

    def _parse_text(self, text: str) -> int:
        values: dict[str, int] = {}
        for item in _SEPARATOR.split(text.lower()):
            word, colon, argument = (part.strip(" \t,") for part in item.partition(":"))
            if not word and not colon:
                continue
            for name, value in _parse_modifier(word, argument if colon else None).items():
                if name not in self.names:
                    raise CompileError(f"'{word}' is not a modifier of this instruction")
                if name in values:
                    raise CompileError(f"'{word}' repeats an earlier modifier")
                values[name] = value
        defaults = {name: value for name, value in _DEFAULTS.items() if name in self.names}
        return self._layout.encode(defaults | values) & self.mask

    def _decode_bits(self, bits: int) -> tuple[Mapping[str, int], str]:
        """Return the value of every modifier in `bits`, and their text with a leading space."""
        values = {name: self._layout.fields[name].extract_value(bits) for name in self.names}
        words = [_format_modifier(name, value) for name, value in values.items() if value]
        if "dfmt" in values:
            data, number = DATA_FORMATS[values["dfmt"]], NUMBER_FORMATS[values["nfmt"]]
            words.insert(0, f"format:[{data},{number}]")
        return MappingProxyType(values), "".join(f" {word}" for word in words if word)


get_modifier_codec = cache(ModifierCodec)


def _parse_modifier(word: str, argument: str | None) -> dict[str, int]:
    if argument is None:
        if word in _FLAG_MODIFIERS.split():
            return {word: 1}
        raise CompileError(f"'{word}' is not a modifier, or lacks its ':VALUE'")
    if not re.fullmatch(_VALUE_MODIFIERS, word):
        raise CompileError(f"'{word}:' is not a modifier")
    if word == "format":
        return _parse_buffer_format(argument)
    if word == "offset" and (swizzle := parse_call_arguments("swizzle", argument)) is not None:
        return {word: parse_swizzle(swizzle)}
    value = evaluate_number(argument)
    if word not in ("mul", "div"):
        return {word: value}
    if (word, value) not in _OUTPUT_SCALES:
        raise CompileError(f"a result can be scaled by mul:2, mul:4 or div:2, not {word}:{value}")
    return {"omod": _OUTPUT_SCALES[word, value]}


def _parse_buffer_format(text: str) -> dict[str, int]:
    if not (text.startswith("[") and text.endswith("]")):
        number_format, data_format = divmod(evaluate_number(text), 16)
        return {"dfmt": data_format, "nfmt": number_format}
    values = {}
    for name in split_commas(text[1:-1]):
        field, names = ("nfmt", NUMBER_FORMATS) if "_num_" in name else ("dfmt", DATA_FORMATS)
        number = find_number_by_name(name, names)
        if number is None or field in values:
            raise CompileError(f"'{name.upper()}' is not a buffer format, or repeats one")
        values[field] = number
    return values


def _format_modifier(name: str, value: int) -> str:
    if name in ("dfmt", "nfmt"):
        return ""
    if name == "omod":
        return _SCALE_NAMES[value]
    if name == "dmask":
        return f"dmask:{value:#x}"
    return f"{name}:{value}" if name.startswith("offset") else name
