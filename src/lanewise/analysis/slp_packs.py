"""Find multi-element accesses whose elements form isomorphic, independent SLP packs.

    float4 v = a[i]; b[i] = 2 * v + 1

The assignment of elements to lanes is then irrelevant, so the vectorizer can keep them in memory
order and omit the transposition.
"""

from lanewise.analysis.strides import StrideAnalysis
from lanewise.ir import (
    Effect,
    ExtractResult,
    Function,
    If,
    Load,
    MemoryAccess,
    Op,
    Region,
    Store,
    Value,
    get_incoming_values,
    walk_statements,
)

SlpPack = tuple[Value, ...]  # one value for each element


class _SlpPackBuilder:
    def __init__(self, function: Function, strides: StrideAnalysis) -> None:
        self.strides, self.incoming_values = strides, get_incoming_values(function.root.body)
        regions = (node for node in walk_statements(function.root.body) if isinstance(node, Region))
        self.region_of_param = {param: region for region in regions for param in region.params}
        self.pack_of: dict[Value, SlpPack] = {}  # also maps the packs' loads

    def is_contiguous(self, access: MemoryAccess, elements: SlpPack) -> bool:
        return self.strides.get_stride(access.offset) == len(elements) * elements[0].type.size

    def try_build_tree(self, stored_pack: SlpPack) -> bool:
        """Add `stored_pack` and its operand packs if all are isomorphic; return success."""
        worklist, new_packs = [stored_pack], dict[Value, SlpPack]()
        for pack in worklist:
            first = pack[0]
            if len(set(pack)) == 1 and self.strides.get_stride(first) == 0:
                continue
            existing_packs = {new_packs.get(value) or self.pack_of.get(value) for value in pack}
            if existing_packs == {pack}:
                continue
            if existing_packs != {None} or len(set(pack)) < len(pack):
                return False
            new_packs.update(dict.fromkeys(pack, pack))
            if isinstance(first, ExtractResult):
                load = first.source
                results = [(v.source, v.index) for v in pack if isinstance(v, ExtractResult)]
                if results != [(load, k) for k in range(len(pack))] or load.type.count != len(pack):
                    return False
                if not (isinstance(load, Load) and self.is_contiguous(load, pack)):
                    return False
                new_packs[load] = pack
            elif self.is_isomorphic(pack):
                worklist += zip(*(self.incoming_values.get(v, v.operands) for v in pack), strict=True)
            else:
                return False
        self.pack_of |= new_packs
        return True

    def is_isomorphic(self, pack: SlpPack) -> bool:
        first = pack[0]
        if len({(v.op, v.type, v.attribute) for v in pack}) > 1:
            return False
        if first.op is Op.PHI:
            return all(
                v in self.incoming_values and self.region_of_param[v] is self.region_of_param[first] for v in pack
            )
        op_info = first.op.info
        return op_info.effect is Effect.PURE and op_info.evaluate is not None


def find_elementwise_accesses(function: Function, strides: StrideAnalysis) -> set[Value]:
    """Return the loads and stores of all packs, or none if a packed value has another use."""
    nodes = list(walk_statements(function.root.body))
    wide_stores = [node for node in nodes if isinstance(node, Store) and len(node.values) > 1]
    if not wide_stores:
        return set()
    builder = _SlpPackBuilder(function, strides)
    stores = {s for s in wide_stores if builder.is_contiguous(s, s.values) and builder.try_build_tree(s.values)}
    packed_values = builder.pack_of
    external_uses = [x for param, xs in builder.incoming_values.items() if param not in packed_values for x in xs]
    for node in nodes:
        if isinstance(node, MemoryAccess) and (node in stores or node in packed_values):
            external_uses += node.base, node.offset, node.mask
        elif isinstance(node, (Value, If)) and node not in packed_values:
            external_uses += node.operands
    if any(value in packed_values for value in external_uses):
        return set()
    return {*stores, *(value for value in packed_values if isinstance(value, Load))}
