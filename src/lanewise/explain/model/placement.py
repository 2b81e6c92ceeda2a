"""Places each kernel of a program on the CPU or the GPU, accounting for transfers.

A buffer is valid on the host, on the GPU or on both. It is copied whole when a device that reads it
has no valid copy.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from lanewise.gpus import Sheet

_MAX_EXHAUSTIVE_STEPS = 2_000_000  # placements times events


class ProgramBuffer(NamedTuple):
    name: str
    size: int


class ProgramEvent(NamedTuple):
    """A launch, or a host access if `kernel` is None. Buffers are identified by any key."""

    kernel: str | None
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    cpu_seconds: float = 0
    gpu_seconds: float | None = None  # with the launch; None if it must stay on the CPU


class KernelPlacement(NamedTuple):
    kernel: str
    launches: int
    place: str  # "cpu" or "gpu"
    cpu_seconds: float  # over all its launches
    gpu_seconds: float | None


class BufferResidency(NamedTuple):
    name: str
    size: int
    uploads: int
    downloads: int
    stays: bool  # a GPU launch reuses its resident copy


class PlacementPlan(NamedTuple):
    seconds: float
    copy_seconds: float
    all_cpu_seconds: float
    all_gpu_seconds: float  # with only the copies that are needed
    always_copying_seconds: float  # all on the GPU, with copies around every launch
    kernels: list[KernelPlacement]
    buffers: list[BufferResidency]


class _PlacementCost:
    def __init__(
        self, events: Sequence[ProgramEvent], copy_costs: Mapping[Hashable, float], gpu_kernels: Collection[str]
    ) -> None:
        self.copies: Counter[tuple[Hashable, bool]] = Counter()  # by buffer, and whether to the GPU
        self.gpu_resident: set[Hashable] = set()
        valid: defaultdict[Hashable, set[bool]] = defaultdict(lambda: {False})
        kernel_seconds = 0.0
        for kernel, reads, writes, cpu, gpu in events:
            is_gpu = kernel in gpu_kernels and gpu is not None
            kernel_seconds += (gpu or 0) if is_gpu else cpu
            for buffer in reads:
                if is_gpu not in valid[buffer]:
                    self.copies[buffer, is_gpu] += 1
                    valid[buffer].add(is_gpu)
                elif is_gpu:
                    self.gpu_resident.add(buffer)
            for buffer in writes:
                valid[buffer] = {is_gpu}
        self.copy_seconds = sum(copy_costs[buffer] * n for (buffer, _), n in self.copies.items())
        self.seconds = kernel_seconds + self.copy_seconds


def _append_result_reads(events: Sequence[ProgramEvent]) -> list[ProgramEvent]:
    """Append a host read of each buffer that a kernel writes last and nothing reads."""
    unread: dict[Hashable, None] = {}
    for event in events:
        for buffer in (*event.reads, *event.writes):
            unread.pop(buffer, None)
        unread |= dict.fromkeys(event.writes if event.kernel else ())
    return [*events, ProgramEvent(None, list(unread), ())]


def _choose_gpu_kernels(
    events: Sequence[ProgramEvent], copy_costs: Mapping[Hashable, float], names: list[str]
) -> set[str]:
    def compute_seconds(gpu_kernels: set[str]) -> float:
        return _PlacementCost(events, copy_costs, gpu_kernels).seconds

    if len(events) << len(names) <= _MAX_EXHAUSTIVE_STEPS:
        sizes = range(len(names) + 1)
        return min((set(c) for n in sizes for c in itertools.combinations(names, n)), key=compute_seconds)
    local_optima = []
    for selected in (set[str](), set(names)):  # hill climbing, one kernel at a time
        while (neighbor := min([selected, *(selected ^ {n} for n in names)], key=compute_seconds)) != selected:
            selected = neighbor
        local_optima.append(selected)
    return min(local_optima, key=compute_seconds)


def plan_placement(
    events: Sequence[ProgramEvent], buffers: Mapping[Hashable, ProgramBuffer], sheet: Sheet
) -> PlacementPlan:
    copy_costs = {key: sheet.estimate_copy_seconds(buffer.size) for key, buffer in buffers.items()}
    launches: defaultdict[str, list[ProgramEvent]] = defaultdict(list)
    always_copying = 0.0
    for event in events:
        if event.kernel:
            launches[event.kernel].append(event)
            copies = sum(copy_costs[buffer] for buffer in (*event.reads, *event.writes))
            always_copying += event.gpu_seconds + copies if event.gpu_seconds else event.cpu_seconds
    movable = [name for name, runs in launches.items() if any(e.gpu_seconds for e in runs)]
    events = _append_result_reads(events)
    selected = _choose_gpu_kernels(events, copy_costs, movable)
    best, all_cpu, all_gpu = (_PlacementCost(events, copy_costs, on) for on in (selected, (), movable))
    kernels = [
        KernelPlacement(
            name,
            len(runs),
            "gpu" if name in selected else "cpu",
            sum(e.cpu_seconds for e in runs),
            sum(e.gpu_seconds or e.cpu_seconds for e in runs) if name in movable else None,
        )
        for name, runs in launches.items()
    ]
    used = {key for runs in launches.values() for e in runs for key in (*e.reads, *e.writes)}
    residencies = [
        BufferResidency(*buffer, best.copies[key, True], best.copies[key, False], key in best.gpu_resident)
        for key, buffer in buffers.items()
        if key in used
    ]
    totals = best.seconds, best.copy_seconds, all_cpu.seconds, all_gpu.seconds, always_copying
    return PlacementPlan(*totals, kernels, residencies)
