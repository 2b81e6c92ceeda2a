"""Models which level of the memory hierarchy serves each access.

Reuse within a group comes from measured reuse distances, scaled by the groups that share the cache.
Reuse between groups comes from footprints: a shared sector is still cached if the intervening
groups touched less than the capacity.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.explain.counters import (
    BINS_PER_DOUBLING,
    REUSE_BINS,
    SECTOR_BYTES,
    SECTORS_IN_LINE,
    AccessCounters,
    BufferFootprint,
    Counters,
    FloatArray,
)
from lanewise.gpus import Sheet


class AccessTraffic(NamedTuple):
    """The L2 and DRAM traffic of one memory instruction."""

    l2_sectors: float  # requested from L2
    dram_bytes: float
    dram_cost: float  # in equivalent streamed bytes: random accesses cost more
    l1_miss_ratio: float  # the fraction of requests with at least one miss
    l2_miss_ratio: float


def _compute_eviction_probability(distance: Any, capacity: float) -> Any:
    """Ramp from 0 at `capacity` to 1 at twice that, as replacement is not strictly LRU."""
    return np.clip(distance / max(capacity, 1e-9) - 1, 0, 1)


def _compute_miss_ratios(capacity: float) -> FloatArray:
    """Return the miss ratio of each reuse-distance bin in a cache of `capacity` sectors."""
    distances = 2.0 ** (np.arange(REUSE_BINS) / BINS_PER_DOUBLING)
    miss_ratios: FloatArray = _compute_eviction_probability(distances, capacity)
    miss_ratios[-1] = 0  # first touches are modeled by footprints
    return miss_ratios


def _count_groups_to_fill(footprints: Sequence[BufferFootprint], groups: float, capacity: float) -> float:
    """Count the consecutive groups whose footprints fill `capacity` sectors."""
    counts = np.geomspace(1e-3, 1, 64) ** 2 * groups
    held: dict[str, FloatArray] = {}
    for footprint in footprints:
        swept = np.minimum(footprint.span + footprint.total * counts / groups, footprint.total)
        touched = np.minimum(footprint.per_group * counts, swept)
        held[footprint.buffer] = np.maximum(held.get(footprint.buffer, 0.0), touched)
    filled = sum(held.values(), np.zeros_like(counts))
    return np.inf if filled[-1] <= capacity else float(np.interp(capacity, filled, counts))


def _compute_first_touch_misses(
    counters: Counters, capacity: float, groups: float, is_warm: bool
) -> dict[tuple[str, bool], tuple[float, float]]:
    """Return the compulsory and capacity miss ratios of first touches, per footprint.

    The cache serves `groups` of the launch's work-groups.
    """
    cached_groups = _count_groups_to_fill(counters.footprints, counters.groups, capacity)
    miss_ratios = {}
    totals = {f.buffer: f.total for f in sorted(counters.footprints, key=lambda f: f.total)}  # the larger of each
    cold = float(_compute_eviction_probability(sum(totals.values()), capacity)) if is_warm else 1
    for footprint in counters.footprints:
        sharers = max(footprint.per_group * counters.groups / footprint.total, 1)
        share = min(groups / counters.groups, 1)
        compulsory = (1 - (1 - share) ** sharers) / (share * sharers)
        retained = min(cached_groups * footprint.per_group / footprint.span, 1) if capacity else 0
        miss_ratios[footprint.buffer, footprint.written] = (compulsory * cold, (1 - compulsory) * (1 - retained))
    return miss_ratios


class CacheModel:
    """Assumes an identical preceding launch, so a footprint that fits in L2 hits there."""

    def __init__(self, counters: Counters, sheet: Sheet, resident_groups: float) -> None:
        local_memory_bytes = min(counters.local_bytes * resident_groups, sheet.local_memory_in_l1)
        l1 = max(sheet.l1 - local_memory_bytes, 0) / SECTOR_BYTES
        l2 = sheet.l2 * sheet.l2_share / SECTOR_BYTES
        running = min(resident_groups * sheet.units, counters.groups)
        self._l1_miss_ratios = _compute_miss_ratios(l1 / resident_groups)
        self._l2_miss_ratios = _compute_miss_ratios(l2 / running)
        groups_per_unit = max(counters.groups / sheet.units, 1)
        self._l1_first_touch_misses = _compute_first_touch_misses(counters, l1, groups_per_unit, is_warm=False)
        self._l2_first_touch_misses = _compute_first_touch_misses(counters, l2, counters.groups, is_warm=True)
        self._footprints = {(footprint.buffer, footprint.written): footprint for footprint in counters.footprints}
        self._groups, self._random_access_bytes = counters.groups, sheet.scattered_bytes
        self._requested_sectors: dict[tuple[str, bool], float] = dict.fromkeys(self._footprints, 0.0)
        for access in counters.accesses:
            if (key := (access.buffer, access.action != "load")) in self._requested_sectors:
                self._requested_sectors[key] += access.sectors if key[1] else access.sector_reuse[-1]

    def estimate_traffic(self, access: AccessCounters) -> AccessTraffic:
        if not access.sectors:
            return AccessTraffic(0, 0, 0, 0, 0)
        written = access.action != "load"
        key, sectors, requests = (access.buffer, written), access.sector_reuse, access.request_reuse
        compulsory, evicted = self._l2_first_touch_misses.get(key, (0, 0))
        first_touches = fetched = streamed = 0.0
        if (footprint := self._footprints.get(key)) and self._requested_sectors[key]:
            access_sectors = access.sectors if written else sectors[-1]
            first_touches = footprint.per_group * self._groups * access_sectors / self._requested_sectors[key]
            fetched = first_touches * (compulsory + evicted)
            # A fully read buffer is fetched in whole lines, whichever group requests them first.
            random_access_bytes = max(self._random_access_bytes * footprint.lines_per_sector, SECTOR_BYTES)
            dense = self._random_access_bytes * footprint.size / footprint.total / SECTORS_IN_LINE
            dense = max(SECTOR_BYTES, min(random_access_bytes, dense))
            streamed = first_touches * (compulsory * dense + evicted * random_access_bytes)
            if footprint.lines_per_sector <= 1 / 2 and access.sectors < 2 * access.cache_lines:
                compulsory /= 2  # DRAM returns sector pairs, and the second is used later
        capacity_misses = float(sectors @ self._l2_miss_ratios)
        if written:  # a first write is counted already, even if a read came before it
            capacity_misses = min(capacity_misses, max(access.sectors - first_touches, 0))
        dram = (fetched + capacity_misses) * SECTOR_BYTES, streamed + capacity_misses * SECTOR_BYTES
        to_dram = requests[-1] * _compute_request_miss_probability(compulsory + evicted, access)
        to_dram += requests @ self._l2_miss_ratios
        if written:
            return AccessTraffic(access.sectors - access.merged_sectors, *dram, 1, to_dram / access.requests)
        first = sum(self._l1_first_touch_misses.get(key, (1, 0)))
        to_l2 = requests[-1] * _compute_request_miss_probability(first, access) + requests @ self._l1_miss_ratios
        l2_sectors = sectors[-1] * first + sectors @ self._l1_miss_ratios
        return AccessTraffic(l2_sectors, *dram, max(to_l2, to_dram) / access.requests, to_dram / access.requests)


def _compute_request_miss_probability(line_miss_probability: float, access: AccessCounters) -> float:
    """Return the probability that any cache line of one request of `access` misses."""
    lines = max(access.cache_lines / access.requests, 1)
    return float(1 - max(1 - line_miss_probability, 0) ** lines)
