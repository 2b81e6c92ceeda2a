"""Built-ins that query the address space of a generic pointer."""

from lanewise.builtins.registry import BuiltinCall, register_builtin
from lanewise.ir import ADDRESS_SPACES, I32, PTR, Value


def _is_in_space(pointer: Value, space: str) -> Value:
    return pointer.builder.pointer_property(pointer, "space").eq(ADDRESS_SPACES.index(space))


@register_builtin("__to_global", "__to_local", "__to_private")
def emit_address_space_cast(call: BuiltinCall, pointer: list[Value]) -> list[Value]:
    matches = _is_in_space(pointer[0], call.name.removeprefix("__to_"))
    return [call.builder.select(matches, pointer[0], call.builder.const(PTR, 0))]


@register_builtin("get_fence")
def emit_get_fence(call: BuiltinCall, pointer: list[Value]) -> list[Value]:
    local_fence, global_fence = call.builder.const(I32, 1), call.builder.const(I32, 2)
    return [call.builder.select(_is_in_space(pointer[0], "local"), local_fence, global_fence)]
