"""Compares launches of 1,000 to 100,000 work-items, where fixed overheads dominate."""

import statistics
from contextlib import ExitStack
from typing import Any

import numpy as np

from benchmarks.child_process import ChildProcess
from benchmarks.measure import load_kernel, time_launch, verify_outputs
from benchmarks.runtimes import BenchmarkRuntime, LanewiseRuntime, PeerRuntime
from benchmarks.throughput import print_cells
from benchmarks.workload import ExpectedOutput, WorkloadCase, make_poisoned_array, round_up

GOAL_US = 10  # at most, behind the best peer
SIZES, GROUP_SIZE, LAUNCH_COUNT, ROUND_COUNT = (1000, 10_000, 100_000), 64, 500, 3
SOURCE = """
#define KERNEL(name) kernel void name(int n, global const float *x, global float *y)
KERNEL(scale) { int i = get_global_id(0); if (i < n) y[i] = 2 * x[i]; }
KERNEL(smooth) {
    int i = get_global_id(0);
    if (i < n) y[i] = x[max(i - 1, 0)] + x[i] + x[min(i + 1, n - 1)];
}
KERNEL(decay) { int i = get_global_id(0); if (i < n) y[i] = exp(-x[i]) * sin(x[i]); }
KERNEL(sums) {
    local float part[64];
    int i = get_global_id(0), lid = get_local_id(0);
    part[lid] = i < n ? x[i] : 0;
    for (int half_way = 32; half_way; half_way /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lid < half_way) part[lid] += part[lid + half_way];
    }
    if (lid == 0) y[get_group_id(0)] = part[0];
}"""
REFERENCES = {
    "scale": lambda x: 2 * x,
    "smooth": lambda x: np.convolve(np.pad(x, 1, "edge"), np.ones(3), "valid"),
    "decay": lambda x: np.exp(-x) * np.sin(x),
    "sums": lambda x: np.add.reduceat(x, range(0, len(x), GROUP_SIZE)),
}


def _measure_median_us(runtime: BenchmarkRuntime, name: str, n: int) -> float:
    x = np.random.default_rng(n).random(n, np.float32)
    expected = REFERENCES[name](x)
    args = [np.int32(n), x, make_poisoned_array(len(expected))]
    case = WorkloadCase(args, (round_up(n, GROUP_SIZE),), (GROUP_SIZE,), {2: ExpectedOutput(expected, rtol=1e-5)})
    kernel = load_kernel(runtime, name, SOURCE, case)
    medians = [statistics.median(time_launch(kernel, case) for _ in range(LAUNCH_COUNT)) for _ in range(ROUND_COUNT)]
    verify_outputs(kernel.read, case)
    return 1e6 * min(medians)


def measure_small_launches(lanewise: LanewiseRuntime, peers: list[PeerRuntime]) -> dict[str, Any]:
    runtimes: list[BenchmarkRuntime] = [lanewise, *peers]
    print_cells("µs, median", [*(runtime.name for runtime in runtimes), "behind"])
    rows = []
    with ExitStack() as stack:
        children = {runtime: stack.enter_context(ChildProcess(runtime.environment)) for runtime in runtimes}
        for name in REFERENCES:
            for n in SIZES:
                times = [child.call(_measure_median_us, runtime, name, n) for runtime, child in children.items()]
                gap = times[0] - min(times[1:], default=times[0])
                print_cells(f"{name} {n}", [f"{time:.1f}" for time in (*times, gap)])
                named = {runtime.name: time for runtime, time in zip(runtimes, times, strict=True)}
                rows.append({"name": name, "items": n, "us": named, "behind_us": gap})
    worst = max(row["behind_us"] for row in rows)
    print(f"at most {worst:.1f} µs behind the best peer (goal {GOAL_US})")
    return {"launches": rows, "behind_us": worst, "goal_us": GOAL_US}
