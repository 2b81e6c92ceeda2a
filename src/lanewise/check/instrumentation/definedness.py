"""Propagate undefined bits through a kernel's values, as MemorySanitizer does.

    y = x & 255    ->    y = x & 255; undefined(y) = undefined(x) & 255

A value that no undefined bit can reach has no shadow, so most kernels gain no code.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from lanewise.ir import (
    I8,
    Allocation,
    Function,
    MemoryAccess,
    Op,
    Region,
    Rewriter,
    Select,
    Type,
    Uninit,
    UninitOrigin,
    Value,
    get_incoming_values,
    walk_values,
)

MAX_ORIGINS = 127
_SHIFTS = (Op.SHL, Op.LSHR, Op.ASHR, Op.ROTL)
_CASTS = (Op.TRUNC, Op.ZEXT, Op.SEXT)


class ValueShadow(NamedTuple):
    bits: Value  # an integer as wide as the value, with its undefined bits set
    origin: Value  # an I8: 2 * origin ID, plus 1 if it may be padding


def find_maybe_undefined(function: Function, uninitialized_arrays: Collection[Allocation]) -> set[Value | Allocation]:
    """Return the values and arrays that may hold undefined bits.

    The bits come from `uninit` ops and from `uninitialized_arrays`.
    """
    users: defaultdict[Value | Allocation, list[Value | Allocation]] = defaultdict(list)
    worklist: list[Value | Allocation] = [*uninitialized_arrays]
    for value in walk_values(function.root.body):
        if value.op is Op.UNINIT:
            worklist.append(value)
        elif isinstance(value, MemoryAccess):
            array = value.allocation
            users[array].append(value)
            for stored in value.values if array.space in ("private", "local") else ():
                users[stored].append(array)
        else:
            for arg in value.operands:
                users[arg].append(value)
    for param, sources in get_incoming_values(function.root.body).items():
        for source in sources:
            users[source].append(param)
    maybe_undefined: set[Value | Allocation] = set()
    while worklist:
        if (node := worklist.pop()) not in maybe_undefined:
            maybe_undefined.add(node)
            worklist += users[node]
    return maybe_undefined


def _smear_bits(bits: Value, value: Value) -> Value:
    """Return all ones, as wide as `value`, if any of `bits` is set, and otherwise zero."""
    return bits.builder.resize_int(bits.ne(0), value.type.as_int, signed=True)


def _propagate_undefined_bits(old: Value, operands: list[Value], shadows: list[Value]) -> Value:
    builder, op, shadow_type = operands[0].builder, old.op, old.type.as_int
    (x, y), (x_shadow, y_shadow) = (operands[0], operands[-1]), (shadows[0], shadows[-1])
    if op in (Op.AND, Op.OR):  # a defined 0 determines an `and`, and a defined 1 an `or`
        x, y = (x, y) if op is Op.AND else (~x, ~y)
        return x_shadow & y_shadow | x_shadow & y | x & y_shadow
    # carries propagate only to higher bits
    if op in (Op.ADD, Op.SUB, Op.MUL) and shadow_type.bits > 1:
        return x_shadow | y_shadow | -(x_shadow | y_shadow)
    if op in _SHIFTS:
        return builder.emit_arithmetic(op, x_shadow, y) | _smear_bits(y_shadow, old)
    if op in _CASTS:
        return builder.emit_conversion(op, x_shadow, shadow_type)
    if op is Op.SELECT:
        return builder.select(x, shadows[1], y_shadow) | _smear_bits(x_shadow, old)
    if op in (Op.EQ, Op.NE):
        return (x_shadow | y_shadow).ne(0) & ((x ^ y) & ~(x_shadow | y_shadow)).eq(0)
    bits = builder.const(shadow_type, 0)
    for shadow in shadows:
        is_bitwise = op in (Op.XOR, Op.BITCAST) or (old.type.is_float and shadow.type is shadow_type)
        bits |= shadow if is_bitwise else _smear_bits(shadow, old)
    return bits


class DefinednessRewriter(Rewriter):
    """Copies a function, adding a shadow to each value in `maybe_undefined`."""

    def __init__(self, function: Function, maybe_undefined: set[Value | Allocation], tracks_origins: bool) -> None:
        super().__init__(function)
        self.maybe_undefined, self.tracks_origins = maybe_undefined, tracks_origins
        self.shadows: dict[Value, ValueShadow] = {}
        self.origin_ids: dict[UninitOrigin, int] = {}

    def encode_origin(self, origin: UninitOrigin) -> Value:
        """Return the I8 code of `origin`. ID 0 means an unknown origin."""
        if self.tracks_origins and len(self.origin_ids) < MAX_ORIGINS:
            self.origin_ids.setdefault(origin, len(self.origin_ids) + 1)
        code = 2 * self.origin_ids.get(origin, 0) + origin.may_be_padding
        return self.builder.const(I8, code * self.tracks_origins)

    def make_defined_shadow(self, type: Type) -> ValueShadow:
        return ValueShadow(self.builder.const(type.as_int, 0), self.builder.const(I8, 0))

    def get_shadow(self, old: Value) -> ValueShadow:
        return self.shadows.get(old) or self.make_defined_shadow(old.type)

    def select_origin(self, shadows: list[ValueShadow]) -> Value:
        """Emit the origin of the first of `shadows` that has undefined bits."""
        *others, last = [s for s in shadows if not s.bits.is_constant_equal(0)] or shadows[-1:]
        origin = last.origin
        for shadow in reversed(others):
            origin = self.builder.select(shadow.bits.ne(0), shadow.origin, origin)
        return origin

    def rewrite_value(self, old: Value) -> Value:
        if isinstance(old, Uninit):
            self.shadows[old] = ValueShadow(self.map_value(old.undefined_bits), self.encode_origin(old.origin))
            return self.builder.const(old.type, 0)
        if old in self.maybe_undefined:
            args = [*map(self.map_value, old.operands)]
            shadows = [*map(self.get_shadow, old.operands)]
            if isinstance(old, Select):
                chosen = self.builder.select(args[0], shadows[1].origin, shadows[2].origin)
                origin = self.builder.select(shadows[0].bits, shadows[0].origin, chosen)
            else:
                origin = self.select_origin(shadows)
            self.shadows[old] = ValueShadow(_propagate_undefined_bits(old, args, [s.bits for s in shadows]), origin)
        return super().rewrite_value(old)

    def rewrite_leaf(self, old: Value) -> Value:
        """Replace `undef`, which the source never reads, with zero, so runs are deterministic."""
        return self.builder.const(old.type, 0) if old.op is Op.UNDEF else super().rewrite_leaf(old)

    def create_undefined_params(self, region: Region) -> list[Value]:
        shadowed = [p for p in region.params if p in self.maybe_undefined]
        types = [type for p in shadowed for type in (p.type.as_int, I8)]
        return [*super().create_undefined_params(region), *map(self.builder.undef, types)]

    def map_jump_operands(self, region: Region, operands: tuple[Value, ...]) -> list[Value]:
        pairs = zip(region.params, operands, strict=True)
        shadows = [self.get_shadow(arg) for param, arg in pairs if param in self.maybe_undefined]
        return [*super().map_jump_operands(region, operands), *(x for shadow in shadows for x in shadow)]

    def bind_params(self, region: Region, new: list[Value]) -> None:
        super().bind_params(region, new[: len(region.params)])
        rest = iter(new[len(region.params) :])
        for param in region.params:
            if param in self.maybe_undefined:
                self.shadows[param] = ValueShadow(next(rest), next(rest))
