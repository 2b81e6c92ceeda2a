"""Measures how launch times scale with threads, against this machine's scaling ceiling.

The ceiling comes from concurrent single-threaded launches, one per core. It is below the core count
if the cores are SMT siblings or throttle together.
"""

import os
import statistics
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.child_process import ChildProcess
from benchmarks.measure import BenchmarkJob, create_job, load_kernel, measure_fastest_launch, time_launch
from benchmarks.runtimes import LanewiseRuntime, LoadedKernel, PeerRuntime
from benchmarks.throughput import print_cells
from benchmarks.workload import Workload

GOAL_EFFICIENCY = 13 / 16  # of the number of cores
COMPUTE_BOUND = ["matmul_tiled", "mandelbrot", "nbody", "collatz192", "sha256", "ray_spheres"]
_ROUND_COUNT = 4


def _time_concurrent_launches(lanewise: LanewiseRuntime, job: BenchmarkJob, copies: int) -> float:
    """Return the amortized seconds per launch while `copies` launches run concurrently."""
    case, start = job.load_case(), threading.Barrier(copies)
    kernels = [load_kernel(lanewise, job.name, job.source, case) for _ in range(copies)]
    for kernel in kernels:
        time_launch(kernel, case)

    def launch_after_barrier(kernel: LoadedKernel) -> float:
        start.wait()
        return time_launch(kernel, case)

    with ThreadPoolExecutor(copies) as threads:
        rounds = [statistics.harmonic_mean([*threads.map(launch_after_barrier, kernels)]) for _ in range(_ROUND_COUNT)]
    return min(rounds) / copies


def measure_thread_scaling(
    lanewise: LanewiseRuntime, peers: list[PeerRuntime], workloads: Iterable[Workload], repeats: int
) -> dict[str, Any]:
    cores, rows = len(os.sched_getaffinity(0)), []
    print_cells("ms", ["1 thread", f"{cores} threads", "scaling", "ceiling", "best peer"])
    with (
        ChildProcess({"LANEWISE_THREADS": "1"}) as single_threaded,
        ChildProcess() as multithreaded,
    ):
        for workload in workloads:
            with create_job(workload, "large") as job:
                serial_seconds, parallel_seconds = (
                    process.call(measure_fastest_launch, lanewise, job, repeats)
                    for process in (single_threaded, multithreaded)
                )
                concurrent_seconds = single_threaded.call(_time_concurrent_launches, lanewise, job, cores)
                peer_seconds = []
                for peer in peers:
                    with ChildProcess(peer.environment) as child:
                        peer_seconds.append(child.call(measure_fastest_launch, peer, job, repeats))
            row = {
                "one_ms": 1e3 * serial_seconds,
                "all_ms": 1e3 * parallel_seconds,
                "scaling": serial_seconds / parallel_seconds,
            }
            row |= {"ceiling": serial_seconds / concurrent_seconds} | (
                {"peer_ms": 1e3 * min(peer_seconds)} if peer_seconds else {}
            )
            print_cells(job.name, [f"{value:.1f}" for value in row.values()])
            rows.append({"name": job.name} | row)
    mean = statistics.geometric_mean(row["scaling"] for row in rows)
    print(f"geometric mean {mean:.1f}x on {cores} cores (goal {GOAL_EFFICIENCY * cores:.1f}x)")
    return {"cores": cores, "kernels": rows, "geometric_mean": mean, "goal": GOAL_EFFICIENCY * cores}
