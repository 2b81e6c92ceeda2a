"""Load and store one pixel of an image in any format.

A pixel is up to four 32-bit words, and each color component is a bit field in one of them. Field
positions and encodings are computed from the format's codes. Those are constant at launch, so the
code folds to one access, plus a shift and a scale per component.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from lanewise.builtins.conversions import float_to_int, pack_half, unpack_half
from lanewise.builtins.image_formats import (
    CHANNEL_DATA_TYPES,
    CHANNEL_ORDERS,
    PIXEL_SIZES,
    ChannelDataType,
    ChannelOrder,
)
from lanewise.builtins.integers import clamp_int
from lanewise.builtins.vectors import select_by_index
from lanewise.ir import F32, I32, I64, AccessRole, MemoryFlags, Op, Type, Value
from lanewise.ir.types import get_int_type

TexelKind = Literal["f", "i", "ui"]  # as in read_imagef, read_imagei and read_imageui
_ABSENT_CHANNEL = 4  # the channel index of a component that the order lacks
_ALPHA = 3


def _emit_table_lookup[Row: (ChannelOrder, ChannelDataType)](
    code: Value, rows: Iterable[Row], get_entry: Callable[[Row], int]
) -> Value:
    """Look up `get_entry` of the row with `code`, in a table packed into one 64-bit constant."""
    builder, column = code.builder, {row.code: get_entry(row) for row in rows}
    first, bits = min(column), max(column.values()).bit_length()
    table = sum(number << (key - first) * bits for key, number in column.items())
    assert table <= I64.mask
    return builder.resize_int(builder.const(I64, table) >> (code - first) * bits, I32) & ((1 << bits) - 1)


def _get_word_layout(size: int) -> tuple[Type, int]:
    """Return the type and count of the words in a pixel of `size` bytes."""
    return get_int_type(8 * min(size, 4)), max(size // 4, 1)


class _ComponentField(NamedTuple):
    channel: Value
    word: Value
    shift: Value
    mask: Value  # 0 if the component is absent
    sign_bit: Value  # the top bit of a signed field, else 0
    max_value: Value
    one: Value  # the encoding of 1.0, as a float


class TexelAccessor:
    """Loads and stores the pixels of `image`, at I32 coordinates that must be in bounds."""

    def __init__(self, image: Value) -> None:
        builder = self.builder = image.builder
        self.image, self.data_type = image, builder.pointer_property(image, "data_type")
        self.order = builder.pointer_property(image, "order")
        self.element_size = self._lookup_by_data_type(lambda t: t.size)
        channel_count = _emit_table_lookup(self.order, CHANNEL_ORDERS.values(), lambda order: order.channel_count)
        self.pixel_size = self.element_size * channel_count
        self.is_signed = self._lookup_by_data_type(lambda t: t.dtype.startswith("int")).ne(0)
        self.is_normalized = self._lookup_by_data_type(lambda t: t.kind == "normalized").ne(0)
        self.is_half, self.is_float = self._has_type("HALF_FLOAT"), self._has_type("FLOAT")
        self.fields = [self._compute_field(component) for component in range(4)]

    def _lookup_by_data_type(self, get_entry: Callable[[ChannelDataType], int]) -> Value:
        return _emit_table_lookup(self.data_type, CHANNEL_DATA_TYPES.values(), get_entry)

    def _has_type(self, name: str) -> Value:
        return self.data_type.eq(CHANNEL_DATA_TYPES[name].code)

    def _compute_field(self, component: int) -> _ComponentField:
        def get_channel(order: ChannelOrder) -> int:
            channel = order.rgba_channels[component]
            return _ABSENT_CHANNEL if channel is None else channel

        builder, channel = self.builder, _emit_table_lookup(self.order, CHANNEL_ORDERS.values(), get_channel)
        packed = self._lookup_by_data_type(lambda t: t.packed_bits)
        bits = builder.select(packed.eq(0), self.element_size * 8, packed)
        extra_green = builder.resize_int(self._has_type("UNORM_SHORT_565"), I32)
        start = channel * bits + (extra_green if component == 0 else 0)
        full_mask = builder.const(I32, -1) >> 32 - (bits + extra_green if component == 1 else bits)
        max_value = builder.select(self.is_signed, full_mask >> 1, full_mask)
        one = builder.select(self.is_normalized, builder.emit_conversion(Op.UITOFP, max_value, F32), 1)
        mask = builder.select(channel.eq(_ABSENT_CHANNEL), 0, full_mask)
        return _ComponentField(channel, start >> 5, start & 31, mask, full_mask ^ max_value, max_value, one)

    def _get_pixel_pointer(self, coordinates: Sequence[Value]) -> Value:
        builder, pointer = self.builder, self.image
        pitches = [builder.pointer_property(self.image, name) for name in ("row_pitch", "slice_pitch")]
        for index, stride in zip(coordinates, [builder.resize_int(self.pixel_size, I64), *pitches], strict=False):
            pointer = builder.ptradd(pointer, builder.resize_int(index, I64) * stride)
        return pointer

    def load_pixels(self, positions: Sequence[Sequence[Value]]) -> list[list[Value]]:
        """Load the words of the pixel at each of `positions`. Zeros decode as the border color."""
        builder, pointers = self.builder, [self._get_pixel_pointer(coordinates) for coordinates in positions]
        pixels = [[builder.create_variable(builder.const(I32, 0)) for _ in range(4)] for _ in positions]
        for size in sorted(set(PIXEL_SIZES.values())):
            type, count = _get_word_layout(size)
            with builder.if_then(self.pixel_size.eq(size)):
                for pointer, words in zip(pointers, pixels, strict=True):
                    loaded = builder.load_elements(type, count, pointer, MemoryFlags(size, role=AccessRole.PIXEL))
                    for word, x in zip(words, loaded, strict=False):
                        builder.set_variable(word, builder.resize_int(x, I32))
        return [[word.value for word in words] for words in pixels]

    def decode_pixel(self, words: Sequence[Value], kind: TexelKind) -> list[Value]:
        """Decode `words` to red, green, blue and alpha."""
        builder, color = self.builder, []
        for field in self.fields:
            bits = (select_by_index(words, field.word) >> field.shift) & field.mask
            number = (bits ^ field.sign_bit) - field.sign_bit
            color.append(self._decode_float(bits, number, field) if kind == "f" else number)
        color[_ALPHA] = builder.select(self.fields[_ALPHA].mask.eq(0), 1, color[_ALPHA])
        return color

    def _decode_float(self, bits: Value, number: Value, field: _ComponentField) -> Value:
        builder = self.builder
        number = builder.select(
            self.is_signed & self.is_normalized, builder.emit_arithmetic(Op.SMAX, number, -field.max_value), number
        )
        scaled = builder.emit_conversion(Op.SITOFP, number, F32) * (1 / field.one)
        half = unpack_half(bits)
        return builder.select(self.is_float, builder.bitcast(bits, F32), builder.select(self.is_half, half, scaled))

    def _encode_component(self, x: Value, kind: TexelKind, field: _ComponentField) -> Value:
        builder = self.builder
        if kind == "ui":
            return builder.emit_arithmetic(Op.UMIN, x, field.max_value)
        number = x if kind == "i" else float_to_int(x * field.one, I32, True, "rte")
        number = clamp_int(number, -field.sign_bit, field.max_value & (I32.mask >> 1))
        if kind == "i":
            return number
        half = pack_half(x)
        return builder.select(self.is_float, builder.bitcast(x, I32), builder.select(self.is_half, half, number))

    def store_pixel(self, coordinates: Sequence[Value], color: Sequence[Value], kind: TexelKind) -> None:
        builder, pointer, red = self.builder, self._get_pixel_pointer(coordinates), self.fields[0]
        words = [builder.const(I32, 0)] * 4
        for x, field in zip(color, self.fields, strict=False):
            # Where components share a channel, red is the one that is written.
            mask = field.mask if field is red else builder.select(field.channel.eq(red.channel), 0, field.mask)
            bits = (self._encode_component(x, kind, field) & mask) << field.shift
            words = [word | builder.select(field.word.eq(k), bits, 0) for k, word in enumerate(words)]
        for size in sorted(set(PIXEL_SIZES.values())):
            type, count = _get_word_layout(size)
            with builder.if_then(self.pixel_size.eq(size)):
                stored = [builder.resize_int(word, type) for word in words[:count]]
                builder.store(pointer, *stored, flags=MemoryFlags(size, role=AccessRole.PIXEL))
