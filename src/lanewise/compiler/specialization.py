"""What a kernel's code may assume about the launches that run it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.ir.signature import IMPLICIT_SLOTS, Signature


class LaunchSpecialization(NamedTuple):
    """The launch properties that every tier of a kernel's code is compiled for."""

    local_size: tuple[int, int, int]
    padded_axes: tuple[int, ...]  # where the last group may exceed the global size
    constants: tuple[tuple[str, int], ...]  # parameters with constant values
    has_large_buffers: bool  # a buffer has SMALL_BUFFER_BYTES or more


class Speculation(NamedTuple):
    """What the optimized tier may assume beyond its launch specialization."""

    constants: Mapping[str, int]  # parameters' bit patterns
    samples: Sequence[Mapping[str, int]]  # the precondition may assume what holds in these
    excludes_edges: bool  # also assume conditions that fail only at the grid's edges


def make_speculation_key(signature: Signature, speculation: Speculation | None) -> object:
    """Build a cache key without the sampled addresses and floats; a precondition tests any that matter."""
    if speculation is None:
        return None
    buffers = (p.name for p in signature.parameters if p.kind in ("buffer", "image"))
    floats = (name for name, code in signature.get_argument_slots() if code in "efd")
    ignored = {*buffers, *floats, *IMPLICIT_SLOTS}
    samples = [{k: v for k, v in s.items() if k not in ignored} for s in speculation.samples]
    return speculation.constants, samples, speculation.excludes_edges
