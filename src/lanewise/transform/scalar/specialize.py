"""Specialize a kernel for a launch: substitute its local size and the known parameter values.

global_id(0)    ->    group_id(0) * 64 + local_id(0) + first_id.0
"""

from collections.abc import Mapping, Sequence

from lanewise.ir import I64, BufferBase, Function, Op, Param, Rewriter, Value, WorkItemId
from lanewise.transform.context import PassContext


class _LaunchSpecializer(Rewriter):
    def __init__(self, function: Function, local_size: Sequence[int], known_bits: Mapping[str, int]) -> None:
        super().__init__(function)
        self.local_size, self.known_bits = local_size, known_bits

    def get_param(self, name: str) -> Value:
        return self.rewrite_leaf(self.builder.param(name))

    def emit_relative_id(self, axis: int) -> Value:
        """Return the global ID along `axis`, relative to the first of this sub-launch."""
        group_start = self.rewrite_leaf(self.builder.group_id(axis)) * self.local_size[axis]
        return group_start + self.rewrite_leaf(self.builder.local_id(axis))

    def rewrite_leaf(self, old: Value) -> Value:
        builder, known_bits = self.builder, self.known_bits
        match old:
            case Param(name=name) if name in known_bits:
                return builder.const_from_bits(old.type, known_bits[name] & old.type.mask)
            case WorkItemId(op=Op.GLOBAL_ID, axis=axis):
                return self.emit_relative_id(axis) + self.get_param(f"first_id.{axis}")
            case WorkItemId(op=Op.LOCAL_ID, axis=axis) if self.local_size[axis] == 1:
                return builder.const(I64, 0)
            case WorkItemId(op=Op.GROUP_ID) if known_bits.get(f"num_groups.{old.axis}") == 1:
                return builder.const(I64, 0)
            case BufferBase(allocation=array) if array.space == "local" and array.size is None:
                return builder.buffer(array._replace(size=known_bits[array.size_parameter]))
        return super().rewrite_leaf(old)


def specialize_launch(function: Function, context: PassContext) -> Function:
    """Substitute the context's `local_size` and `constants`.

    Along its `padded_axes` the groups may exceed the global size, so the excess work-items return.
    """
    sizes = {f"local_size.{axis}": size for axis, size in enumerate(context.local_size)}
    rewriter = _LaunchSpecializer(function, context.local_size, {**context.constants, **sizes})
    builder, get_param = rewriter.builder, rewriter.get_param
    for axis in context.padded_axes:
        end = get_param(f"global_size.{axis}") + get_param(f"global_offset.{axis}")
        is_excess = rewriter.emit_relative_id(axis) >= end - get_param(f"first_id.{axis}")
        builder.jump_if(is_excess, builder.exit)
    return rewriter.rewrite_function()
