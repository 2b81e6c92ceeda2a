"""Privatize atomics: give each thread its own copy of a small buffer that only atomics update.

    atomic_add(bins[k], 1)    ->    copy[k] += 1; after a group range, bins[k] += copy[k]

Nothing may read the buffer or the atomics' results, so the order of updates is unobservable.
"""

from collections import defaultdict

from lanewise.analysis.assumptions import AssumptionTracker
from lanewise.analysis.trailing_zeros import KnownTrailingZeros
from lanewise.ir import Allocation, Atomic, AtomicUpdate, Function, MemoryAccess, Op, walk_statements
from lanewise.transform.context import PassContext
from lanewise.transform.privatized_buffer import PrivatizedBuffer

_MAX_PRIVATIZED_BYTES = 1 << 16
# These cannot merge two partial results.
_NON_ASSOCIATIVE_UPDATES = (AtomicUpdate.SUB, AtomicUpdate.XCHG, AtomicUpdate.CMPXCHG)


def _find_privatizable_buffers(function: Function, tracker: AssumptionTracker) -> tuple[PrivatizedBuffer, ...]:
    nodes = list(walk_statements(function.root.body))
    ops = {node.op for node in nodes}
    if not tracker.samples or Op.ATOMIC not in ops or Op.FENCE in ops:
        return ()
    used_values = {operand for node in nodes for operand in node.operands}
    trailing_zeros = KnownTrailingZeros(function)
    accesses: defaultdict[Allocation, list[MemoryAccess]] = defaultdict(list)
    for node in nodes:
        if isinstance(node, MemoryAccess) and node.allocation.size is None:
            accesses[node.allocation].append(node)
    accepted = []
    for buffer, (first, *rest) in accesses.items():
        if not isinstance(first, Atomic) or first.update in _NON_ASSOCIATIVE_UPDATES:
            continue
        is_reduction = all(
            isinstance(access, Atomic)
            and (access.update, access.type) == (first.update, first.type)
            and access not in used_values
            and 1 << trailing_zeros[access.offset] >= access.type.size
            for access in (first, *rest)
        )
        size_bytes = tracker.samples[0][buffer.size_parameter]
        is_candidate = is_reduction and size_bytes <= _MAX_PRIVATIZED_BYTES
        if is_candidate and tracker.try_assume_no_alias(buffer, accesses):
            size_bytes -= size_bytes % first.type.size
            tracker.assume_size_below(buffer.name, size_bytes + first.type.size)
            accepted.append(PrivatizedBuffer(buffer, size_bytes, first.update, first.type))
    return tuple(accepted)


def select_privatizable_buffers(function: Function, context: PassContext) -> Function:
    """Set `context.privatizable_buffers`, which the vectorizer gives private copies."""
    context.privatizable_buffers = _find_privatizable_buffers(function, context.assumptions)
    return function
