"""Pointer provenance for lifted machine code: the buffer that each address derives from."""

from collections import defaultdict
from collections.abc import Collection

from lanewise.ir import (
    BOOL,
    I32,
    Function,
    MemoryAccess,
    Op,
    Param,
    Select,
    Type,
    Value,
    get_incoming_values,
    get_leaves,
    walk_values,
)
from lanewise.ir.signature import ALLOCATION_TABLE

_NOT_AN_ADDRESS, _AMBIGUOUS = "", "%mixed"  # for words with no single allocation


def _combine_provenances(op: Op, provenances: list[str]) -> str:
    addresses = [provenance for provenance in provenances if provenance != _NOT_AN_ADDRESS]
    if not addresses:
        return _NOT_AN_ADDRESS
    if op in (Op.PHI, Op.SELECT, Op.READ_LANE):
        return addresses[0] if len(set(provenances)) == 1 else _AMBIGUOUS
    if len(addresses) == 1 and (op is Op.ADD or (op is Op.SUB and provenances[0] != _NOT_AN_ADDRESS)):
        return addresses[0]
    is_difference = op is Op.SUB and provenances[0] == provenances[1] != _AMBIGUOUS
    return _NOT_AN_ADDRESS if is_difference else _AMBIGUOUS


def _is_alignment_mask(value: Value, aligned_bits: int) -> bool:
    """Return whether `value` clears only the low `aligned_bits`, which are zero in every base."""
    is_masked = value.op is Op.AND and value.rhs.is_const
    return is_masked and (value.rhs.bits ^ I32.mask) >> aligned_bits == 0


def compute_provenance(function: Function, bases: Collection[str], aligned_bits: int = 0) -> dict[Value, str]:
    """Map each word that is the low half of a parameter in `bases`, plus offsets, to its name."""
    body = function.root.body
    sources_of, users = get_incoming_values(body), defaultdict(list)
    provenance_of: dict[Value, str] = {}

    def get_leaf_provenance(leaf: Value, type: Type) -> str:
        if not (isinstance(leaf, Param) and leaf.name in bases):
            return _NOT_AN_ADDRESS
        return leaf.name if type is I32 else _AMBIGUOUS

    for value in walk_values(body):
        if value.op is Op.TRUNC and (provenance := get_leaf_provenance(value.source, value.type)):
            provenance_of[value] = provenance
        elif value.type is BOOL or isinstance(value, MemoryAccess):
            provenance_of[value] = _NOT_AN_ADDRESS
        elif isinstance(value, Select):
            sources_of[value] = [value.true_value, value.false_value]
        else:
            sources_of[value] = [value.source] if value.op is Op.READ_LANE else [*value.operands]
    provenance_of |= {leaf: get_leaf_provenance(leaf, leaf.type) for leaf in get_leaves(body)}
    for value, sources in sources_of.items():
        for source in sources:
            users[source].append(value)
    worklist = [user for value in provenance_of for user in users[value]]
    while worklist:
        value = worklist.pop()
        provenances = [provenance_of[source] for source in sources_of[value] if source in provenance_of]
        if value.op is Op.PHI or len(provenances) == len(sources_of[value]):
            is_alignment = _is_alignment_mask(value, aligned_bits)
            provenance = provenances[0] if is_alignment else _combine_provenances(value.op, provenances)
            if provenance_of.get(value) not in (provenance, _AMBIGUOUS):
                provenance_of[value] = _AMBIGUOUS if value in provenance_of else provenance
                worklist += users[value]
    return {
        value: provenance
        for value, provenance in provenance_of.items()
        if provenance in bases and provenance != ALLOCATION_TABLE
    }
