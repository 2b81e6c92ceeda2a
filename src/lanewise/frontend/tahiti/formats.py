"""Encode and decode the elements of typed buffers."""

from collections.abc import Sequence

from lanewise.builtins.conversions import convert_float, float_to_int, int_to_float, pack_half, unpack_half
from lanewise.builtins.integers import clamp_int
from lanewise.builtins.math import floats
from lanewise.frontend.bit_ops import sign_extend
from lanewise.frontend.tahiti.wavefront import UnsupportedInstructionError
from lanewise.ir import F16, F32, I32, Op, Value
from lanewise.ir.types import get_int_type
from lanewise.ir.words import split_words
from lanewise.isa.tahiti.immediates import DATA_FORMATS, NUMBER_FORMATS

_HALF_MAGNITUDE_BITS = 15  # 10- and 11-bit floats are unsigned halves with a shorter mantissa


class BufferFormat:
    def __init__(self, data: int, number: int) -> None:
        sizes = DATA_FORMATS[data].removeprefix("BUF_DATA_FORMAT_").split("_")
        self.number_format = NUMBER_FORMATS[number].removeprefix("BUF_NUM_FORMAT_")
        if not sizes[0].isdigit():
            raise UnsupportedInstructionError(f"has no valid format: {DATA_FORMATS[data]}")
        self.widths = [int(size) for size in reversed(sizes)]  # names start at the top bits
        if self.number_format == "FLOAT" and min(self.widths) < 10:
            raise UnsupportedInstructionError(f"has floats of {min(self.widths)} bits, which do not exist")
        total = sum(self.widths)
        self.word_type, self.word_count = get_int_type(min(total, 32)), max(total // 32, 1)
        self._bit_offsets = [sum(self.widths[:k]) for k in range(len(self.widths))]
        self._is_signed = self.number_format[0] == "S"

    def get_one(self, like: Value) -> Value:
        return split_words(like.builder.const(I32 if "INT" in self.number_format else F32, 1))[0]

    def decode_element(self, words: Sequence[Value]) -> list[Value]:
        """Decode `words` to four channels. Missing channels default to (0, 0, 0, 1)."""
        builder = words[0].builder
        channels = [
            self._decode_channel(builder.resize_int(words[start // 32], I32) >> start % 32 & (1 << width) - 1, width)
            for start, width in zip(self._bit_offsets, self.widths, strict=True)
        ]
        return channels + [*[builder.const(I32, 0)] * 3, self.get_one(channels[0])][len(channels) :]

    def _decode_channel(self, field: Value, width: int) -> Value:
        builder, kind = field.builder, self.number_format
        if kind == "FLOAT":
            if width == 32:
                return field
            return builder.bitcast(unpack_half(field << max(_HALF_MAGNITUDE_BITS - width, 0)), I32)
        number = sign_extend(field, width) if self._is_signed else field
        if "INT" in kind:
            return number
        x = int_to_float(number, self._is_signed, F32)
        if kind == "SNORM_OGL":
            x = (2 * x + 1) / ((1 << width) - 1)
        elif "NORM" in kind:
            x = builder.emit_arithmetic(Op.FMAX, x / ((1 << width - self._is_signed) - 1), -1)
        return builder.bitcast(x, I32)

    def encode_element(self, channels: Sequence[Value]) -> list[Value]:
        builder = channels[0].builder
        words = [builder.const(I32, 0)] * self.word_count
        for channel, start, width in zip(channels, self._bit_offsets, self.widths, strict=False):
            words[start // 32] |= (self._encode_channel(channel, width) & (1 << width) - 1) << start % 32
        return [builder.resize_int(word, self.word_type) for word in words]

    def _encode_channel(self, word: Value, width: int) -> Value:
        builder, kind, signed = word.builder, self.number_format, self._is_signed
        x, max_value = builder.bitcast(word, F32), (1 << width - signed) - 1
        if kind == "FLOAT":
            if width > _HALF_MAGNITUDE_BITS:
                return word if width == 32 else pack_half(x)
            half = convert_float(builder.select(x <= 0, 0.0, x), F16, "rtz")
            return split_words(half)[0] >> _HALF_MAGNITUDE_BITS - width
        if kind == "SNORM_OGL":
            x = (x * ((1 << width) - 1) - 1) * 0.5
        elif "NORM" in kind:
            x = floats.clamp_float(x, -signed, 1) * max_value
        number = word if "INT" in kind else float_to_int(x, I32, signed, "rte")
        return clamp_int(number, ~max_value if signed else 0, max_value, signed)
