"""Wavefront instructions per second on the device `tahiti`: python -m tools.tahiti_speed [SCALE]

One build of each workload counts its instructions, and another, without counters, is timed.
"""

import statistics
import sys
import time
from typing import Any

from benchmarks.measure import load_kernel, verify_outputs
from benchmarks.runtimes import LanewiseRuntime
from benchmarks.suites import get_source_path, load_workloads, make_case
from lanewise.targets.radeon.tahiti import TahitiDevice

_REPEATS = 5


def main(scale: Any = "large") -> None:
    rates = []
    print("| Workload | Instructions | ms | Million a second |\n| --- | ---: | ---: | ---: |")
    for name, workload in load_workloads("core").items():
        case, source = make_case(workload, scale), get_source_path(workload).read_text()
        counting_device: Any = TahitiDevice(counts=True)
        for runtime in (LanewiseRuntime(counting_device, "quick"), LanewiseRuntime("tahiti")):
            kernel = load_kernel(runtime, name, source, case)
            kernel.launch(case.global_size, case.local_size)
            verify_outputs(kernel.read, case)
        times = []
        for _ in range(_REPEATS):
            start = time.perf_counter()
            kernel.launch(case.global_size, case.local_size)
            times.append(time.perf_counter() - start)
        count, seconds = counting_device.instructions, min(times)
        rates.append(count / seconds / 1e6)
        print(f"| {name} | {count:,} | {1e3 * seconds:.1f} | {rates[-1]:,.0f} |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(rates):,.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
