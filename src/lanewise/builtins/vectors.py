"""Vector loads, stores and shuffles."""

from collections.abc import Sequence

from lanewise.builtins.conversions import ROUNDING_SUFFIX, convert_float, parse_rounding_mode
from lanewise.builtins.registry import BuiltinCall, promote_half, register_builtin
from lanewise.ir import F16, AccessRole, MemoryFlags, Type, Value


def get_padded_width(width: int) -> int:
    """Return the number of elements that a vector of `width` occupies in memory."""
    return 4 if width == 3 else width


def _compute_address(
    call: BuiltinCall, element: Type, width: int, index: Value, base: Value
) -> tuple[Value, MemoryFlags]:
    aligned = "a_half" in call.name
    stride = element.size * (get_padded_width(width) if aligned else width)
    flags = MemoryFlags(stride if aligned else element.size, role=AccessRole.BUILTIN)
    return call.builder.ptradd(base, index * stride), flags


@register_builtin(r"vload\d+", r"vloada?_half\d*")
def emit_vload(call: BuiltinCall, index: list[Value], base: list[Value]) -> list[Value]:
    element = call.argument_types[1].element
    pointer, flags = _compute_address(call, element, call.result_width, index[0], base[0])
    loaded = call.builder.load_elements(element, call.result_width, pointer, flags)
    return loaded if element is call.result_type else [promote_half(x) for x in loaded]


@register_builtin(r"vstore\d+", rf"vstorea?_half\d*{ROUNDING_SUFFIX}")
def emit_vstore(call: BuiltinCall, data: list[Value], index: list[Value], base: list[Value]) -> None:
    if "half" in call.name:
        data = [convert_float(x, F16, parse_rounding_mode(call.name)) for x in data]
    pointer, flags = _compute_address(call, data[0].type, len(data), index[0], base[0])
    call.builder.store(pointer, *data, flags=flags)


def select_by_index(choices: Sequence[Value], index: Value) -> Value:
    """Select `choices[index % len(choices)]`. The length must be a power of two."""
    if index.is_const:
        return choices[index.bits % len(choices)]
    bit = 1
    while len(choices) > 1:
        is_clear = (index & bit).eq(0)
        pairs = zip(choices[::2], choices[1::2], strict=True)
        choices, bit = [index.builder.select(is_clear, even, odd) for even, odd in pairs], 2 * bit
    return choices[0]


@register_builtin("shuffle", "shuffle2")
def emit_shuffle(call: BuiltinCall, *args: list[Value]) -> list[Value]:
    choices = [x for source in args[:-1] for x in source]
    return [select_by_index(choices, index) for index in args[-1]]
