"""The target properties, limits and tunable choices that passes read from their context."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

DEFAULT_UNROLL_COUNT = 8


class UnrollBudgets(NamedTuple):
    """The largest cost, roughly in instructions, of a fully unrolled loop."""

    default: int = 600
    barrier_loop: int = 2000
    uniform_loop: int = 300  # a loop whose trip count an earlier loop pass made constant
    large_loop: int = 2400  # so that the code compiles within about a second


class VectorUnit(NamedTuple):
    """The capabilities of the CPU's vector unit."""

    bits: int  # 0 if there is none
    register_count: int
    has_mask_registers: bool  # and masked accesses of every width and kind
    has_masked_moves: bool  # at least masked contiguous accesses of 32 and 64 bits


class CpuConfig(NamedTuple):
    """Code generation options that do not affect results, and that the autotuner chooses."""

    invert_vectorization: bool = False  # overrule a close scalar-or-vector decision
    interleave_scale: float = 1  # multiplies the interleave count
    nontemporal_stores: bool = False  # stores to large outputs bypass the cache
    prefetch: bool = False  # contiguous accesses to large buffers fetch ahead
    privatize_atomics: bool = False  # threads accumulate in private copies


class CoarseningFactors(NamedTuple):
    """The mapping of a group's work-items to threads, per axis."""

    thread_counts: tuple[int, ...]
    items_per_thread: tuple[int, ...]
    is_contiguous: tuple[bool, ...]  # a thread's work-items are adjacent, not interleaved

    @property
    def local_size(self) -> tuple[int, ...]:
        return tuple(t * n for t, n in zip(self.thread_counts, self.items_per_thread, strict=True))

    @property
    def coarsened_axes(self) -> int:
        return sum(1 << axis for axis, count in enumerate(self.items_per_thread) if count > 1)

    def get_id_strides(self, axis: int) -> tuple[int, int]:
        """Return the local ID's coefficients of the thread ID and of the item index."""
        return (self.items_per_thread[axis], 1) if self.is_contiguous[axis] else (1, self.thread_counts[axis])


class GpuConfig(NamedTuple):
    """The code generation choices that the autotuner times. All give identical results."""

    factors: CoarseningFactors
    unroll_count: int = DEFAULT_UNROLL_COUNT  # the maximum, for counted loops
    predicate_loads: bool = False  # short branches become masked loads
    peel_for_alignment: bool = False  # peel iterations until wide loads are aligned
    unroll_fully: bool = False  # unroll constant loops even at a large code size
    covers_edges: bool = False  # valid for every group, so no edge code is needed

    @classmethod
    def from_json(cls, fields: Sequence[Any]) -> GpuConfig:
        return cls(CoarseningFactors(*map(tuple, fields[0])), *fields[1:])
