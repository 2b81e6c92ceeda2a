"""Bit-field layouts that encode and decode instruction words.

    >>> layout = WordLayout(32, imm=bits(15, 0, signed=True), op=bits(22, 16))
    >>> hex(layout.encode({"op": 2, "imm": -1}))
    '0x2ffff'
    >>> layout.decode(0x2FFFF)
    {'imm': -1, 'op': 2}

A word of several dwords is one little-endian integer, so its second dword starts at bit 32.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from lanewise.errors import CompileError


@dataclass(frozen=True, slots=True)
class BitField:
    """`width` bits starting at bit `low`. A field with a `constant` identifies its layout."""

    low: int
    width: int
    signed: bool = False
    constant: int | None = None

    @property
    def mask(self) -> int:
        return ((1 << self.width) - 1) << self.low

    @property
    def minimum(self) -> int:
        return -(1 << (self.width - 1)) if self.signed else 0

    @property
    def maximum(self) -> int:
        return self.minimum + (1 << self.width) - 1

    def extract_value(self, word: int) -> int:
        value = (word >> self.low) & ((1 << self.width) - 1)
        return value - (1 << self.width) if self.signed and value > self.maximum else value


def bits(high: int, low: int | None = None, *, signed: bool = False) -> BitField:
    """Create the field of bits `high` down to `low` inclusive, or of the single bit `high`."""
    low = high if low is None else low
    return BitField(low, high - low + 1, signed)


def fixed_bits(high: int, low: int, constant: int) -> BitField:
    """Create a field that holds `constant` in every word of its layout."""
    return BitField(low, high - low + 1, constant=constant)


class WordLayout:
    """The named fields of a word of `width` bits. Bits in no field are reserved."""

    def __init__(self, width: int, /, **fields: BitField) -> None:
        self.size = width // 8
        self.fields = {name: field for name, field in fields.items() if field.constant is None}
        self.reserved_mask = (1 << width) - 1
        self.fixed_mask = 0
        self.fixed_bits = 0
        for name, field in fields.items():
            if field.mask & ~self.reserved_mask:
                raise ValueError(f"field {name} overlaps another or lies outside the word")
            self.reserved_mask &= ~field.mask
            if field.constant is not None:
                self.fixed_mask |= field.mask
                self.fixed_bits |= field.constant << field.low
        self._field_bounds = {
            name: (field.low, field.mask, field.minimum, field.maximum) for name, field in self.fields.items()
        }

    def matches_fixed_bits(self, word: int) -> bool:
        """Return whether `word` has this layout's constant bits."""
        return word & self.fixed_mask == self.fixed_bits

    def encode(self, values: Mapping[str, int]) -> int:
        """Pack the field `values` into a word. Omitted fields are zero."""
        word = self.fixed_bits
        for name, value in values.items():
            low, mask, minimum, maximum = self._field_bounds[name]
            if not minimum <= value <= maximum:
                raise CompileError(f"{name} must be from {minimum} to {maximum}, not {value}")
            word |= (value << low) & mask
        return word

    def decode(self, word: int) -> dict[str, int]:
        """Unpack every non-constant field of `word`."""
        return {name: field.extract_value(word) for name, field in self.fields.items()}
