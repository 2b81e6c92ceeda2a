"""Runs the GPU microbenchmarks and derives a sheet's parameters from their times."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.explain.counters import CACHE_LINE_BYTES, SECTORS_IN_LINE
from lanewise.explain.measure import microbenchmarks
from lanewise.explain.measure.microbenchmarks import (
    GPU_MICROBENCHMARKS,
    MIB,
    PADDING_FMA_COUNT,
    STEPS_PER_ITERATION,
    WAVE_WIDTH,
    GpuMicrobenchmark,
)
from lanewise.explain.vendor_opencl import VendorDevice
from lanewise.gpus.spec import PARAMETER_KINDS, Sheet

GROUP_SIZE, GROUPS_PER_UNIT = 256, 16
_LINE_WORDS = CACHE_LINE_BYTES // 4
_SHORT_GROUPS_PER_UNIT = 256
_COPY_BYTES = 64 * MIB


class MicrobenchmarkRunner:
    def __init__(self, gpu: VendorDevice) -> None:
        self.gpu, self.units = gpu, gpu.device.max_compute_units
        max_allocation_bytes = 1 << gpu.device.max_mem_alloc_size.bit_length() - 1
        self.max_buffer_bytes = min(microbenchmarks.DRAM_FOOTPRINT_BYTES, max_allocation_bytes)
        self.zero_buffer = gpu.buffer(np.zeros(self.max_buffer_bytes // 4, np.uint32))
        self.output_buffer = gpu.buffer(np.zeros(self.units * GROUPS_PER_UNIT * GROUP_SIZE, np.uint64))

    def flush_caches(self) -> None:
        """Fill the large buffer with zeros, which evicts most of it from the caches."""
        self.gpu.cl.enqueue_fill_buffer(self.gpu.queue, self.zero_buffer, np.uint32(0), 0, self.max_buffer_bytes)

    def measure_step(self, microbenchmark: GpuMicrobenchmark) -> float:
        """Return seconds per step: the latency of one wave or group, or a unit's time per wave."""
        gpu, footprint = self.gpu, min(microbenchmark.footprint, self.max_buffer_bytes)
        data = self.zero_buffer
        if microbenchmark.chases_pointers:
            lines = np.random.default_rng(0).permutation(footprint // 4 // _LINE_WORDS)
            words = np.zeros(footprint // 4, np.uint32)
            words[lines * _LINE_WORDS] = np.roll(lines, 1) * _LINE_WORDS
            data = gpu.buffer(words)
        pixels = np.zeros((WAVE_WIDTH, 2 * WAVE_WIDTH, 4), np.uint8)
        images = [gpu.create_image(pixels, "RGBA", "UNORM_INT8")] if microbenchmark.reads_image else []
        local = WAVE_WIDTH if microbenchmark.shape == "wave" else GROUP_SIZE
        groups = self.units * GROUPS_PER_UNIT if microbenchmark.shape == "full" else 1
        waves = GROUPS_PER_UNIT * GROUP_SIZE // WAVE_WIDTH if microbenchmark.shape == "full" else 1
        kernel = gpu.build(microbenchmark.source, "probe")
        reset = self.flush_caches if footprint == self.max_buffer_bytes else lambda: None

        def time_iterations(iterations: int) -> float:
            scalars = np.array([iterations, 0, footprint // 4], np.uint32)
            args = [data, self.output_buffer, *scalars, *images]
            return gpu.kernel_seconds(kernel, (groups * local,), (local,), args, reset=reset)

        short, long = (time_iterations(k * microbenchmark.iterations) for k in (1, 2))
        return (long - short) / (microbenchmark.iterations * STEPS_PER_ITERATION * waves)

    def measure_groups(self, name: str, groups: int, size: int, local_bytes: int = 4) -> float:
        gpu = self.gpu
        args = (self.zero_buffer, gpu.cl.LocalMemory(local_bytes), np.uint32(self.max_buffer_bytes // 2))
        kernel = gpu.build(microbenchmarks.SHORT_GROUPS_SOURCE, name)
        reset = self.flush_caches if name == "copy" else lambda: None
        return gpu.kernel_seconds(kernel, (groups * size,), (size,), args, 15, reset)

    def measure_group_round(self, name: str, size: int, local_bytes: int = 4) -> float:
        """Return the marginal seconds of one more group on each compute unit."""
        groups = self.units * _SHORT_GROUPS_PER_UNIT
        short, long = (self.measure_groups(name, k * groups, size, local_bytes) for k in (1, 2))
        return (long - short) / _SHORT_GROUPS_PER_UNIT

    def measure_host_operations(self) -> dict[str, float]:
        gpu, cl, host = self.gpu, self.gpu.cl, np.ones(_COPY_BYTES, np.uint8)
        kernel = gpu.build(microbenchmarks.SHORT_GROUPS_SOURCE, "empty")
        kernel.set_args(self.zero_buffer, cl.LocalMemory(4), np.uint32(1))
        return {
            "launch": gpu.measure_host_seconds(
                lambda: cl.enqueue_nd_range_kernel(gpu.queue, kernel, (WAVE_WIDTH,), (WAVE_WIDTH,)), 200
            ),
            "small copy": gpu.measure_host_seconds(lambda: cl.enqueue_copy(gpu.queue, host[:4], self.zero_buffer), 50),
            "download": gpu.measure_host_seconds(lambda: cl.enqueue_copy(gpu.queue, host, self.zero_buffer), 5),
            "upload": gpu.measure_host_seconds(lambda: cl.enqueue_copy(gpu.queue, self.zero_buffer, host), 5),
        }


def run_microbenchmarks(gpu: VendorDevice) -> dict[str, Any]:
    """Return the device's properties and each microbenchmark's time in seconds."""
    runner, device = MicrobenchmarkRunner(gpu), gpu.device
    for _ in range(20):  # warm up until the clock has boosted
        runner.measure_step(GPU_MICROBENCHMARKS["fp32"])
    seconds = {name: runner.measure_step(microbenchmark) for name, microbenchmark in GPU_MICROBENCHMARKS.items()}
    local_bytes = device.local_mem_size - 2048
    seconds |= {
        "start": runner.measure_groups("empty", 1, WAVE_WIDTH),
        "group start": runner.measure_group_round("empty", WAVE_WIDTH),
        "large group start": runner.measure_group_round("empty", 1024),
        "group turn": runner.measure_group_round("copy", GROUP_SIZE, local_bytes),
        **runner.measure_host_operations(),
    }
    return {
        "device": device.name,
        "driver": device.driver_version,
        "architecture": f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}",
        "units": runner.units,
        "clock": device.max_clock_frequency * 1e6,
        "room": local_bytes,
        "seconds": seconds,
    }


def _estimate_lane_count(cycles: float) -> int:
    """Convert `cycles` per wave to a lane count, rounded to a power of two for loop overhead."""
    return 1 << max(round(math.log2(WAVE_WIDTH / cycles)), 0)


def derive_parameters(measurements: Mapping[str, Any], base: Sheet) -> dict[str, float]:
    """Derive sheet parameters. `base` supplies the memory bus and on-chip memory sizes."""
    seconds, units, clock = measurements["seconds"], measurements["units"], measurements["clock"]
    cycles = {name: time * clock for name, time in seconds.items()}
    streamed = 16 * WAVE_WIDTH / cycles["dram"]  # bytes in a cycle, for each unit
    l2_hit_ratio = 1 - cycles["l2 overflow"] / cycles["dram stray"]
    l2_effective_bytes = GPU_MICROBENCHMARKS["l2 overflow"].footprint * l2_hit_ratio
    resident = max(base.local_memory // (measurements["room"] + 1024), 1)
    alu = cycles["fp32 latency"] / PADDING_FMA_COUNT
    isolated_cycles = max(4 * cycles["fp32"] / PADDING_FMA_COUNT, cycles["l1"])
    textures: dict[str, float] = {}
    if "texture" in cycles:  # four additions follow each read
        textures["texture_lanes"] = _estimate_lane_count(cycles["texture"])
        textures["texture_latency"] = cycles["texture latency"] - 4 * alu
    return {
        "units": units,
        "clock": clock,
        "lanes": _estimate_lane_count(cycles["fp32"] / PADDING_FMA_COUNT),
        "fp64_lanes": _estimate_lane_count(cycles["fp64"] / PADDING_FMA_COUNT),
        "integer_lanes": _estimate_lane_count(cycles["integer"] / 2),
        "multiply_lanes": _estimate_lane_count(cycles["multiply"]),
        "special_lanes": _estimate_lane_count(cycles["special"]),
        "alu_latency": alu,
        "fp64_latency": cycles["fp64 latency"] / PADDING_FMA_COUNT,
        "special_latency": cycles["special latency"] - alu,
        "branch_latency": cycles["branch latency"] - 2 * alu,
        "barrier_latency": cycles["barrier latency"],
        # Each pointer-chasing step also computes an address.
        "local_latency": cycles["local latency"] - alu,
        "l1_latency": cycles["l1 latency"] - alu,
        "l2_latency": cycles["l2 latency"] - alu,
        "dram_latency": cycles["dram latency"] - 2 * alu,
        "group_latency": cycles["group turn"] * resident - cycles["dram latency"],
        "barrier_cycles": cycles["barrier"],
        "l1_cycles": cycles["l1"],
        "l1_line_cycles": cycles["l1 lines"] / WAVE_WIDTH,
        "l2_sector_cycles": cycles["l2"] / (4 * SECTORS_IN_LINE),
        "l2_line_cycles": cycles["l2 stray"] / WAVE_WIDTH,
        "store_sector_cycles": cycles["store"] / SECTORS_IN_LINE,
        "store_line_cycles": cycles["store stray"] / WAVE_WIDTH,
        "atomic_sector_cycles": cycles["atomic"] / SECTORS_IN_LINE,
        "group_start_cycles": cycles["group start"],
        "wave_start_cycles": cycles["large group start"] / (1024 // WAVE_WIDTH),
        "same_line_cycles": cycles["same line"] / units,
        "overlap": 1 / math.log2(max(cycles["mixed"] / isolated_cycles, 1.01)),
        "l2_share": l2_effective_bytes / max(base.l2, 1),
        "dram_share": streamed * units * clock / base.bytes_per_second,
        "scattered_bytes": streamed * cycles["dram stray"] / WAVE_WIDTH,
        **textures,
        "start_time": seconds["start"],
        "launch_time": seconds["launch"] - seconds["start"],
        "copy_time": seconds["small copy"],
        "link_bandwidth": 2 * _COPY_BYTES / (seconds["upload"] + seconds["download"]),
    }


def derive_routine_costs(measurements: Mapping[str, Any]) -> dict[str, list[float]]:
    """Return each routine's issue slots and latency, excluding the padding multiply-adds."""
    seconds, routine_costs = measurements["seconds"], {}
    for name in microbenchmarks.ROUTINE_STEPS:
        base_operation = "fp64" if name.endswith("f64") else "fp32"
        padding = 1 if ".i" in name else PADDING_FMA_COUNT
        slots = PADDING_FMA_COUNT * seconds[name] / seconds[base_operation] - padding
        latency = seconds[f"{name} latency"] - seconds[f"{base_operation} latency"] * padding / PADDING_FMA_COUNT
        routine_costs[name] = [round(max(slots, 1), 1), round(max(latency * measurements["clock"], 1))]
    return routine_costs


def format_sheet(measurements: Mapping[str, Any], base: Sheet, based_on: str) -> str:
    """Format `measurements` as a TOML sheet."""
    source = f"measured by `lanewise gpus calibrate`: {measurements['device']}, {measurements['driver']}"
    lines = [
        f"title = {json.dumps(measurements['device'])}",
        f"architecture = {json.dumps(measurements['architecture'])}",
        f"based_on = {json.dumps(based_on)}",
        "",
        "[[figures]]",
        f"source = {json.dumps(source)}",
    ]
    for name, number in derive_parameters(measurements, base).items():
        kind = PARAMETER_KINDS[name]
        formatted = kind.format_value(min(max(float(f"{number:.4g}"), kind.low), kind.high))
        lines.append(f"{name} = {json.dumps(formatted) if kind.units else formatted}")
    lines += ["", "[figures.routines]"]
    lines += [f'"{name}" = {pair}' for name, pair in derive_routine_costs(measurements).items()]
    return "\n".join(lines) + "\n"
