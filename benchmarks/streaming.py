"""Compares bandwidth-bound kernels with this machine's fastest memory copy."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.measure import load_kernel, time_launch, verify_outputs
from benchmarks.runtimes import LanewiseRuntime
from benchmarks.throughput import print_cells
from benchmarks.workload import Array, ExpectedOutput, WorkloadCase

GOAL_FRACTION = 0.85
ELEMENT_COUNT, REPEATS = 1 << 27, 10
# Each kernel's statement, its result, and the arrays that it reads plus those that it writes.
KERNELS = {
    "copy": ("c[i] = a[i]", lambda a, b: a, 2),
    "scale": ("c[i] = 3 * a[i]", lambda a, b: 3 * a, 2),
    "add": ("c[i] = a[i] + b[i]", lambda a, b: a + b, 3),
    "triad": ("c[i] = a[i] + 2 * b[i]", lambda a, b: a + 2 * b, 3),
    "update": ("c[i] = fmax(c[i], a[i])", np.maximum, 3),
}


def _time_memcpy(source: Array, target: Array) -> float:
    """Time the C library's copy of `source` to `target`, split across all cores."""
    cores = len(os.sched_getaffinity(0))
    chunks = [np.array_split(array, cores) for array in (target, source)]
    with ThreadPoolExecutor(cores) as threads:
        start = time.perf_counter()
        list(threads.map(np.copyto, *chunks))
        return time.perf_counter() - start


def measure_streaming(lanewise: LanewiseRuntime) -> dict[str, Any]:
    """Interleave copies and launches, as memory bandwidth drifts over time."""
    a, b = np.random.default_rng(0).random((2, ELEMENT_COUNT), np.float32)
    print_cells("GB/s, best", [lanewise.name, "copy", "share"])
    rows, copy_target = [], b.copy()
    for name, (statement, reference, arrays) in KERNELS.items():
        parameters = ", ".join(f"global float *{array}" for array in "abc")
        source = f"kernel void {name}({parameters}) {{ int i = get_global_id(0); {statement}; }}"
        case = WorkloadCase([a, b, b], (ELEMENT_COUNT,), (256,), {2: ExpectedOutput(reference(a, b))})
        kernel = load_kernel(lanewise, name, source, case)
        timings = [(time_launch(kernel, case), _time_memcpy(a, copy_target)) for _ in range(REPEATS)]
        verify_outputs(kernel.read, case)
        rate, ceiling = np.array([arrays, 2]) * a.nbytes / np.min(timings, axis=0) / 1e9
        print_cells(name, [f"{rate:.1f}", f"{ceiling:.1f}", f"{rate / ceiling:.0%}"])
        rows.append({"name": name, "gb_per_second": rate, "copy": ceiling, "share": rate / ceiling})
    lowest = min(row["share"] for row in rows)
    print(f"lowest {lowest:.0%} of the copy's bandwidth (goal {GOAL_FRACTION:.0%})")
    return {"kernels": rows, "lowest": lowest, "goal": GOAL_FRACTION}
