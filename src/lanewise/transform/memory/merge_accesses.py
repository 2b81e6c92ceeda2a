"""Merge loads or stores of adjacent elements into one wide access, and remove redundant loads.

    x = a[3i]; y = a[3i + 1]; z = a[3i + 2]    ->    x, y, z = a[3i : 3i + 3]

Vectorized, an interleaved access group is one contiguous access and some shuffles, instead of
several strided accesses. If loads must move above stores, the precondition tests that their buffers
do not alias.
"""

from collections import defaultdict
from collections.abc import Iterator

from lanewise.analysis.assumptions import AssumptionTracker
from lanewise.analysis.strides import StrideAnalysis
from lanewise.ir import (
    VOID,
    Allocation,
    Body,
    Function,
    If,
    Load,
    MemoryAccess,
    Op,
    Region,
    Rewriter,
    Store,
    Type,
    Value,
    is_pure,
    walk_statements,
)
from lanewise.transform.context import PassContext

_MAX_INTERLEAVE_FACTOR = 4
# Adjacent elements in address order, each with all the accesses to it.
_InterleavedGroup = list[list[MemoryAccess]]


def _split_constant_offset(access: MemoryAccess) -> tuple[Value, int]:
    offset = access.offset
    if offset.op is Op.ADD and offset.rhs.is_const:
        return offset.lhs, offset.rhs.signed_value
    return offset, 0


class _AccessChain:
    """Accesses none of which overlaps an earlier store, so loads can move up and stores down."""

    def __init__(self) -> None:
        self.accesses: list[MemoryAccess] = []
        # by allocation: a variable offset, and the written displacements from it
        self.written_bytes: dict[Allocation, tuple[Value, set[int]]] = {}

    def try_append(self, access: MemoryAccess, allow_reordering: bool) -> bool:
        """Without `allow_reordering`, accept only loads, or only stores to one array."""
        array, (start, displacement) = access.allocation, _split_constant_offset(access)
        if self.accesses and not allow_reordering:
            is_other_array = isinstance(access, Store) and array not in self.written_bytes
            if is_other_array or access.op is not self.accesses[0].op:
                return False
        byte_range = range(displacement, displacement + access.size_bytes)
        known_start, written = self.written_bytes.get(array, (start, set()))
        if known_start is not start or not written.isdisjoint(byte_range):
            return False
        if isinstance(access, Store):
            written.update(byte_range)
            self.written_bytes[array] = start, written
        self.accesses.append(access)
        return True


def _split_into_chains(body: Body, allow_reordering: bool) -> list[_AccessChain]:
    chains = [_AccessChain()]
    for node in body:
        if is_pure(node):
            continue
        if not isinstance(node, Load | Store) or node.flags.volatile:
            chains.append(_AccessChain())
        elif not chains[-1].try_append(node, allow_reordering):
            chains.append(_AccessChain())
            chains[-1].try_append(node, allow_reordering)
    return chains


def _find_interleaved_groups(chain: _AccessChain, strides: StrideAnalysis) -> Iterator[_InterleavedGroup]:
    candidates: dict[tuple[Op, Value, Value, Value, Type], dict[int, list[MemoryAccess]]] = {}
    for access in chain.accesses:
        type = access.element_type
        if (
            access.element_count == 1
            and access.allocation.space != "private"
            and strides.is_noncontiguous(access.offset, type.size)
        ):
            start, displacement = _split_constant_offset(access)
            elements = candidates.setdefault((access.op, access.base, start, access.mask, type), {})
            elements.setdefault(displacement, []).append(access)
    for (*_, type), elements in candidates.items():
        for displacement in sorted(elements):
            group: _InterleavedGroup = []
            while len(group) < _MAX_INTERLEAVE_FACTOR and displacement in elements:
                group.append(elements.pop(displacement))
                displacement += type.size
            if sum(map(len, group)) > 1:
                yield group


class _MergePlan:
    def __init__(self, function: Function, strides: StrideAnalysis, allow_reordering: bool) -> None:
        nodes = function.root, *walk_statements(function.root.body)
        bodies = (node.body for node in nodes if isinstance(node, Region | If))
        self.groups: list[_InterleavedGroup] = []
        # by written buffer: the buffers whose accesses may cross its stores
        self.reordered_buffers: defaultdict[Allocation, set[Allocation]] = defaultdict(set)
        for body in bodies:
            for chain in _split_into_chains(body, allow_reordering):
                if groups := list(_find_interleaved_groups(chain, strides)):
                    self.groups += groups
                    buffers = {x.allocation for x in chain.accesses if x.allocation.size is None}
                    for buffer in filter(buffers.__contains__, chain.written_bytes):
                        self.reordered_buffers[buffer] |= buffers
        self.eliminated_count = sum(sum(map(len, group)) - 1 for group in self.groups)

    def try_assume_no_alias(self, tracker: AssumptionTracker) -> bool:
        return all(
            tracker.samples and tracker.try_assume_no_alias(buffer, sorted(others))
            for buffer, others in self.reordered_buffers.items()
        )


class _AccessMerger(Rewriter):
    def __init__(self, function: Function, groups: list[_InterleavedGroup]) -> None:
        super().__init__(function)
        self.groups = {access: group for group in groups for duplicates in group for access in duplicates}
        self.pending_store_counts = {group[0][0]: len(group) for group in groups}

    def rewrite_value(self, old: Value) -> Value:
        if not isinstance(old, MemoryAccess) or (group := self.groups.get(old)) is None:
            return super().rewrite_value(old)
        builder, first = self.builder, group[0][0]
        start, displacement = _split_constant_offset(first)
        base, offset = self.map_value(old.base), self.map_value(start) + displacement
        address = base, offset, self.map_value(old.mask)
        if isinstance(old, Store):
            self.pending_store_counts[first] -= 1
            if not self.pending_store_counts[first]:
                values = (self.map_value(value) for (store,) in group for value in store.values)
                builder.emit_op(Op.STORE, VOID, (*address, *values), first.attribute)
            return builder.true
        if old not in self.value_map:
            wide_type = old.type.with_count(len(group))
            wide_load = builder.emit_op(Op.LOAD, wide_type, address, first.attribute)
            for duplicates, element in zip(group, builder.extract_results(wide_load), strict=True):
                self.value_map.update(dict.fromkeys(duplicates, element))
        return self.value_map[old]


def merge_adjacent_accesses(function: Function, context: PassContext) -> Function:
    """Merge accesses. Under explicit masks, no load crosses a store: it may read another lane's."""
    strides = context.get_strides(function)
    plan = _MergePlan(function, strides, allow_reordering=False)
    if not context.has_explicit_masks:
        reordering_plan = _MergePlan(function, strides, allow_reordering=True)
        is_better = reordering_plan.eliminated_count > plan.eliminated_count
        if is_better and reordering_plan.try_assume_no_alias(context.assumptions):
            plan = reordering_plan
    return _AccessMerger(function, plan.groups).rewrite_function() if plan.groups else function
