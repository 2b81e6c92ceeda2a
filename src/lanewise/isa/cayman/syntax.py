"""Elements of listing syntax, each of which parses and formats some fields of a word.

Formatting removes the fields that an element has printed from the dictionary. The remaining fields
are printed as `FIELD(value)`, so an instruction's text preserves every bit.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

from lanewise.errors import CompileError
from lanewise.isa.bitfields import WordLayout

FieldValues = dict[str, int]

CHANNELS = "xyzw"
SWIZZLE_SELECTORS = "xyzw01?_"  # a channel, a constant, reserved, masked
CONSTANTS_PER_LINE = 16
INTEGER = r"-?(?:0X[0-9A-F]{1,16}|[0-9]{1,20})"
GPR = r"R([0-9]{1,9})"
_SEPARATOR = re.compile(r"[\s,]*")


def compile_token(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` to match upper-case text that is followed by a separator."""
    return re.compile(rf"(?:{pattern})(?![^\s,])")


def quote_excerpt(text: str) -> str:
    return repr(text[:40]) if text else "the end of the line"


def parse_integer(text: str) -> int:
    if not re.fullmatch(INTEGER, text):
        raise CompileError(f"expected an integer, found {quote_excerpt(text)}")
    return int(text, 16 if "X" in text else 10)


def parse_gpr_number(digits: str) -> int:
    if int(digits) > 127:
        raise CompileError(f"there is no register R{digits}: the last is R127")
    return int(digits)


def merge_fields(fields: FieldValues, new_fields: Mapping[str, int]) -> None:
    for name, value in new_fields.items():
        if fields.setdefault(name, value) != value:
            raise CompileError(f"{name.upper()} is given two different values")


class StatementScanner:
    """Scans the operands and modifiers of one statement."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._advance_to(0)

    def _advance_to(self, position: int) -> None:
        separator = _SEPARATOR.match(self._text, position)
        assert separator
        self._position = separator.end()

    @property
    def rest(self) -> str:
        return self._text[self._position :]

    def try_consume(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self._text, self._position)
        if match:
            self._advance_to(match.end())
        return match

    def expect_token(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        match = self.try_consume(pattern)
        if not match:
            raise CompileError(f"expected {description}, found {quote_excerpt(self.rest)}")
        return match


class SyntaxElement(ABC):
    regex: str
    example: str

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_token(self.regex)

    @abstractmethod
    def parse_fields(self, match: re.Match[str]) -> FieldValues: ...

    @abstractmethod
    def format_fields(self, fields: FieldValues) -> str:
        """Format and remove this element's entries of `fields`; return "" if it does not apply."""


class NumberSyntax(SyntaxElement):
    """One field in a template such as `ADDR({})`, as a number or by name."""

    def __init__(
        self,
        field: str,
        template: str,
        *,
        names: Mapping[int, str] | None = None,
        bias: int = 0,
        omit: int | None = 0,
        implies: Mapping[str, int] | None = None,
    ) -> None:
        """Create the element. The value `omit` is not printed, and `implies` sets other fields."""
        self.field, self.template, self.bias, self.omitted_value = field, template, bias, omit
        self.names, self.implied_fields = names or {}, implies or {}
        self.regex = r"\s*(-?\w+)".join(re.escape(part) for part in template.upper().split("{}"))
        self.example = template.format(0)

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        if self.names and not match[1].startswith("0X"):
            values = {name: value for value, name in self.names.items()}
            if match[1] not in values:
                raise CompileError(f"unknown value in {match[0]}: try {', '.join(values)}")
            return {self.field: values[match[1]], **self.implied_fields}
        return {self.field: parse_integer(match[1]) - self.bias, **self.implied_fields}

    def format_fields(self, fields: FieldValues) -> str:
        if (
            fields.get(self.field, self.omitted_value) == self.omitted_value
            or self.implied_fields.items() - fields.items()
        ):
            return ""
        for name in self.implied_fields:
            del fields[name]
        value = fields.pop(self.field)
        if self.names:
            return self.template.format(self.names.get(value, hex(value)))
        return self.template.format(value + self.bias)


class KeywordSyntax(SyntaxElement):
    """Bare words, each of which stands for one value of a field."""

    def __init__(self, field: str, words: Mapping[int, str]) -> None:
        self.field, self.words = field, words
        self.regex = self.example = "|".join(words.values())

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        return {self.field: next(value for value, word in self.words.items() if word == match[0])}

    def format_fields(self, fields: FieldValues) -> str:
        return self.words[fields.pop(self.field)] if fields.get(self.field) in self.words else ""


class AlternativeSyntax(SyntaxElement):
    """The first applicable one of several elements."""

    def __init__(self, *elements: SyntaxElement) -> None:
        self.elements = elements
        self.regex = "|".join(element.regex for element in elements)
        self.example = " or ".join(element.example for element in elements)

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        matches = ((element, element.pattern.fullmatch(match[0])) for element in self.elements)
        return next(element.parse_fields(element_match) for element, element_match in matches if element_match)

    def format_fields(self, fields: FieldValues) -> str:
        return next(filter(None, (element.format_fields(fields) for element in self.elements)))


class SwizzleSyntax(SyntaxElement):
    """A register with `count` selectors of `width` bits each: `R3.xy0w`, or `R3[AL]` in a loop."""

    regex = GPR + r"(\[AL\])?(?:\.([XYZW01_]+))?"

    def __init__(self, role: str, count: int = 4, width: int = 3) -> None:
        self.gpr, self.rel, self.sel = f"{role}_gpr", f"{role}_rel", f"{role}_sel"
        self.count, self.width = count, width
        self.example = f"R0.{CHANNELS[:count]}" if count else "R0"

    def get_swizzle(self, fields: Mapping[str, int]) -> str:
        """Return the selector for each position; `xyzw` if the instruction has no swizzle."""
        packed, size = fields.get(self.sel, 0), 1 << self.width
        return "".join(SWIZZLE_SELECTORS[packed // size**i % size] for i in range(self.count)) or CHANNELS

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        fields = {self.gpr: parse_gpr_number(match[1]), **({self.rel: 1} if match[2] else {})}
        letters = (match[3] or CHANNELS[: self.count]).lower()
        if self.width == 2:  # a vertex fetch usually names only its first index
            letters = letters.ljust(self.count, "x")
        selects = [SWIZZLE_SELECTORS.index(letter) for letter in letters]
        if len(selects) != self.count or any(select >> self.width for select in selects):
            raise CompileError(f"expected a register such as {self.example}, found {match[0]!r}")
        if selects:
            fields[self.sel] = sum(select << self.width * i for i, select in enumerate(selects))
        return fields

    def format_fields(self, fields: FieldValues) -> str:
        swizzle = self.get_swizzle(fields)
        if self.width == 2:
            swizzle = swizzle[0] + swizzle[1:].rstrip("x")
        fields.pop(self.sel, None)
        name = f"R{fields.pop(self.gpr)}{'[AL]' * fields.pop(self.rel, 0)}"
        return name if swizzle == CHANNELS else f"{name}.{swizzle}"


class MemoryTargetSyntax(SyntaxElement):
    """A resource or base, an index register and a write mask: `RAT(1)[R2].xy__`."""

    def __init__(self, word: str, field: str) -> None:
        self.word, self.field = word, field
        self.regex = rf"{word}\(({INTEGER})\)\[{GPR}\](?:\.([X_][Y_][Z_][W_]))?"
        self.example = f"{word}(0)[R1].x___"

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        mask = sum(1 << i for i, letter in enumerate(match[3] or CHANNELS) if letter != "_")
        return {self.field: parse_integer(match[1]), "index_gpr": parse_gpr_number(match[2]), "mask": mask}

    def format_fields(self, fields: FieldValues) -> str:
        mask = fields.pop("mask")
        letters = "".join(letter if mask >> i & 1 else "_" for i, letter in enumerate(CHANNELS))
        target = f"{self.word}({fields.pop(self.field)})[R{fields.pop('index_gpr')}]"
        return target if letters == CHANNELS else f"{target}.{letters}"


class UnnormalizedSyntax(SyntaxElement):
    """The texture coordinates that count texels: `UNNORM(XY)`."""

    regex = r"UNNORM\((X?Y?Z?W?)\)"
    example = "UNNORM(XY)"

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        return {"normalized": sum(1 << i for i, axis in enumerate("XYZW") if axis not in match[1])}

    def format_fields(self, fields: FieldValues) -> str:
        normalized = fields.pop("normalized")
        axes = "".join(axis for i, axis in enumerate("XYZW") if not normalized >> i & 1)
        return axes and f"UNNORM({axes})"


class CacheLockSyntax(SyntaxElement):
    """One or two lines of a constant buffer: `KCACHE0(CB1:16-47)`, or `CB1:AL+16-47` in a loop."""

    def __init__(self, cache: int) -> None:
        self.name = f"KCACHE{cache}"
        self.fields = (f"kcache_mode{cache}", f"kcache_bank{cache}", f"kcache_line{cache}")
        self.regex = self.name + r"\(CB([0-9]{1,9}):(AL\+)?([0-9]{1,9})-([0-9]{1,9})\)"
        self.example = f"{self.name}(CB0:0-15)"

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        line, misalignment = divmod(int(match[3]), CONSTANTS_PER_LINE)
        count = int(match[4]) - int(match[3]) + 1
        mode = ({32: 3} if match[2] else {16: 1, 32: 2}).get(count)
        if misalignment or not mode:
            raise CompileError(f"{match[0]} must lock 16 or 32 constants (32 with AL) from a multiple of 16")
        return dict(zip(self.fields, (mode, int(match[1]), line), strict=True))

    def format_fields(self, fields: FieldValues) -> str:
        if not fields[self.fields[0]]:
            return ""
        mode, bank, line = map(fields.pop, self.fields)
        first = line * CONSTANTS_PER_LINE
        last = first + min(mode, 2) * CONSTANTS_PER_LINE - 1
        return f"{self.name}(CB{bank}:{'AL+' * (mode == 3)}{first}-{last})"


class SplitFieldSyntax(SyntaxElement):
    """A number whose bits are separate fields, `offset0` upwards: `OFFSET(5)`."""

    def __init__(self, field: str, width: int) -> None:
        self.name = field.upper()
        self.fields = [f"{field}{bit}" for bit in range(width)]
        self.regex = rf"{self.name}\(({INTEGER})\)"
        self.example = f"{self.name}(1)"

    def get_value(self, fields: Mapping[str, int]) -> int:
        return sum(fields.get(name, 0) << bit for bit, name in enumerate(self.fields))

    def parse_fields(self, match: re.Match[str]) -> FieldValues:
        value, limit = parse_integer(match[1]), 1 << len(self.fields)
        if not 0 <= value < limit:
            raise CompileError(f"{self.name} must be from 0 to {limit - 1}, not {value}")
        return {name: value >> bit & 1 for bit, name in enumerate(self.fields)}

    def format_fields(self, fields: FieldValues) -> str:
        value = self.get_value(fields)
        for name in self.fields:
            del fields[name]
        return f"{self.name}({value})" if value else ""


_GENERIC_FIELD = compile_token(rf"([A-Z]\w*)(?:\(\s*({INTEGER})\s*\))?")


class CaymanFormat:
    """The bit layout and listing syntax of a family of instructions."""

    def __init__(
        self,
        layout: WordLayout,
        operands: Sequence[SyntaxElement] = (),
        modifiers: Sequence[SyntaxElement] = (),
        *,
        colon: bool = False,
        defaults: Mapping[str, int] | None = None,
        reserved: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        """Create a format. `colon` follows the mnemonic, and `reserved` lists invalid values."""
        self.layout, self.operands, self.modifiers, self.colon = layout, operands, modifiers, colon
        self.defaults = dict.fromkeys(layout.fields, 0) | dict(defaults or {})
        self.reserved = reserved or {}
        self.vectors = {element.gpr: element for element in operands if isinstance(element, SwizzleSyntax)}

    def decode_word(self, word: int) -> FieldValues:
        if word & self.layout.reserved_mask:
            raise CompileError("reserved bits are set")
        fields = self.layout.decode(word)
        for name, values in self.reserved.items():
            if fields[name] in values:
                raise CompileError(f"{name.upper()}({fields[name]}) is reserved")
        if any("?" in vector.get_swizzle(fields) for vector in self.vectors.values()):
            raise CompileError("a swizzle uses the reserved selector")
        return fields

    def parse_operands(self, cursor: StatementScanner, fields: FieldValues) -> None:
        """Parse the operands and modifiers at `cursor` into `fields`."""
        for element in self.operands:
            match = cursor.expect_token(element.pattern, f"an operand such as {element.example}")
            merge_fields(fields, element.parse_fields(match))
        while cursor.rest:
            merge_fields(fields, self._parse_modifier(cursor))
        if unknown_fields := fields.keys() - self.defaults.keys():
            raise CompileError(f"this instruction cannot take {min(unknown_fields).upper()}")

    def _parse_modifier(self, cursor: StatementScanner) -> FieldValues:
        for element in self.modifiers:
            if match := cursor.try_consume(element.pattern):
                return element.parse_fields(match)
        rest = cursor.rest
        match = cursor.try_consume(_GENERIC_FIELD)
        field = match and self.layout.fields.get(match[1].lower())
        # Only the end of a group can set LAST.
        if not match or not field or (field.width > 1 and not match[2]) or match[1] == "LAST":
            raise CompileError(f"unexpected operand or unknown modifier {quote_excerpt(rest)}")
        return {match[1].lower(): parse_integer(match[2] or "1")}

    def format_operands(self, fields: FieldValues) -> str:
        """Format `fields` as operands and modifiers, consuming its entries."""
        operands = ", ".join(element.format_fields(fields) for element in self.operands)
        words = [element.format_fields(fields) for element in self.modifiers]
        for name, value in fields.items():
            if value != self.defaults[name]:
                is_flag = value == self.layout.fields[name].width == 1
                words.append(name.upper() if is_flag else f"{name.upper()}({value})")
        return f"{operands}  {' '.join(filter(None, words))}".strip()
