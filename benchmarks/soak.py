"""Builds and launches kernels for a long time, and looks for wrong results, leaks and deadlocks.

    python -m benchmarks.soak

It runs once on the threads of one process, and again on processes that share a small cache, which
is deleted as they run. The exit status is 1 if any check fails. Linux only.
"""

from __future__ import annotations

import argparse
import faulthandler
import gc
import os
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lanewise as lw

SOURCE = """
kernel void scale(global int *out, global const int *in, int m) {
    out[get_global_id(0)] = in[get_global_id(0)] * K + m;
}
kernel void reverse(global int *out, global const int *in, int m) {
    local int tile[64];
    tile[get_local_id(0)] = in[get_global_id(0)] + K;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = tile[63 - get_local_id(0)] - m;
}
kernel void count(global int *out, global const int *in, int m) {
    atomic_add(out + (in[get_global_id(0)] + m) % 64, K);
}
"""
ORACLES = {
    "scale": lambda x, k, m: x * k + m,
    "reverse": lambda x, k, m: (x + k).reshape(-1, 64)[:, ::-1].ravel() - m,
    "count": lambda x, k, m: np.bincount((x + m) % 64, minlength=len(x)) * k,
}
SIZES = (256, 256, 256, 1 << 16)  # the last is large enough for the thread pool
ROUND_COUNT, DEADLOCK_TIMEOUT_SECONDS = 4, 300


class ResourceUsage(NamedTuple):
    megabytes: int
    files: int
    mappings: int
    threads: int

    @classmethod
    def measure_current(cls) -> ResourceUsage:
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        mappings = Path("/proc/self/maps").read_text().count("\n")
        files, threads = (len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))
        return cls(pages * os.sysconf("SC_PAGESIZE") >> 20, files, mappings, threads)


# Over the second half of a run. Thread pools fill up only when they are needed.
_LATE_THREADS = 8 + (os.cpu_count() or 1)
ALLOWED_GROWTH = ResourceUsage(32, files=0, mappings=100 + 4 * _LATE_THREADS, threads=_LATE_THREADS)


class SoakResult(NamedTuple):
    launches: int
    wrong: int
    usage: list[ResourceUsage]  # after each round

    def find_problems(self) -> list[str]:
        sides = (ResourceUsage._fields, self.usage[ROUND_COUNT // 2 - 1], self.usage[-1], ALLOWED_GROWTH)
        return [f"{self.wrong} wrong results"] * bool(self.wrong) + [
            f"{name} grew from {before} to {after}"
            for name, before, after, allowed in zip(*sides, strict=True)
            if after - before > allowed
        ]


def launch_and_verify(kernel: lw.Kernel, k: int, step: int, rng: np.random.Generator) -> bool:
    size, m = SIZES[step // 2 % len(SIZES)], step % 5
    numbers, out = rng.integers(0, 1000, size, np.int32), np.zeros(size, np.int32)
    if step % 50 == 49:  # a fault must reach its own thread, and no other
        try:
            kernel(size, 64, out, numbers[:-1], m)
        except lw.KernelFault as fault:
            return (fault.buffer, fault.index) == ("in", size - 1)
        return False
    kernel(size, 64, out, numbers, m)
    return np.array_equal(out, ORACLES[kernel.name](numbers, k, m))


def run_soak(builds: int, launches: int, threads: int, deletes_cache: bool = False) -> SoakResult:
    """Build and launch on `threads` threads. Every other launch uses a program that all share."""
    shared, names = lw.compile(SOURCE, "-DK=1"), list(ORACLES)

    def build_and_launch(k: int) -> list[bool]:
        faulthandler.dump_traceback_later(DEADLOCK_TIMEOUT_SECONDS, exit=True)
        name, rng = names[k % len(names)], np.random.default_rng(k)
        kernels = (lw.compile(SOURCE, f"-DK={k}")[name], k), (shared[name], 1)
        return [launch_and_verify(*kernels[step % 2], step, rng) for step in range(-(-launches // builds))]

    done, wrong, usage = 0, 0, []
    with ThreadPoolExecutor(threads) as pool:
        for numbers in np.array_split(np.arange(2, builds + 2), ROUND_COUNT):
            for results in pool.map(build_and_launch, numbers.tolist()):
                done, wrong = done + len(results), wrong + results.count(False)
            usage.append(ResourceUsage.measure_current())
            if deletes_cache:
                shutil.rmtree(os.environ["LANEWISE_CACHE_DIR"], ignore_errors=True)
    faulthandler.cancel_dump_traceback_later()
    return SoakResult(done, wrong, usage)


def run_in_processes(processes: int, builds: int, launches: int, threads: int) -> list[SoakResult]:
    """Divide the counts among `processes` processes, which all build the same programs."""
    share = -(-builds // processes), -(-launches // processes), -(-threads // processes)
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(processes, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        os.environ.update(LANEWISE_CACHE_DIR=f"{directory}/cache", LANEWISE_CACHE_MB="4")
        futures = [pool.submit(run_soak, *share, deletes_cache=k == 1) for k in range(processes)]
        return [future.result() for future in futures]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"builds": 1000, "launches": 100_000, "threads": 8, "processes": 4}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    options = parser.parse_args()
    if min(vars(options).values()) < 1:
        parser.error("every count must be at least 1")
    status = 0
    for processes in (1, options.processes):
        outcomes = run_in_processes(processes, options.builds, options.launches, options.threads)
        problems = [problem for outcome in outcomes for problem in outcome.find_problems()]
        launches = sum(outcome.launches for outcome in outcomes)
        print(f"{processes} process(es), {launches:,} launches: {'; '.join(problems) or 'sound'}")
        for outcome in outcomes:
            columns = zip(ResourceUsage._fields, *outcome.usage, strict=True)
            print("  " + "; ".join(" ".join(map(str, column)) for column in columns), flush=True)
        status |= bool(problems)
    return status


if __name__ == "__main__":
    sys.exit(main())
