"""Time the workloads on NVIDIA's OpenCL driver: python -m benchmarks.vendor_times FILE.json"""

import json
import multiprocessing
import sys
from pathlib import Path
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.measure import verify_outputs
from benchmarks.suites import get_source_path
from benchmarks.vendor_suites import WORKLOADS, make_verifiable_case, unwrap_image
from benchmarks.workload import Array, LocalArgument, WorkloadCase
from lanewise.explain.vendor_opencl import VendorDevice

REPEATS = 21
_TIMING_LOCK = multiprocessing.Lock()  # cases are built in parallel and timed serially


def measure_kernel(gpu: VendorDevice, name: str, source: str, case: WorkloadCase) -> float:
    """Return the median launch time with the data on the device, and verify the result."""
    cl, kernel = gpu.cl, gpu.build(source, name)
    args: list[Any] = [cl.LocalMemory(a.nbytes) if isinstance(a, LocalArgument) else a for a in case.args]
    args = [gpu.buffer(a) if isinstance(a, np.ndarray) else a for a in args]
    args = [gpu.create_image(a.array, a.order, a.data_type) if isinstance(a, lw.Image) else a for a in args]
    buffers = [index for index in case.outputs if isinstance(case.args[index], np.ndarray)]
    originals = {index: gpu.buffer(np.asarray(case.args[index])) for index in buffers}

    def reset_outputs() -> None:
        for index, original in originals.items():
            cl.enqueue_copy(gpu.queue, args[index], original)

    def read_output(index: int) -> Array:
        array: Array = np.empty_like(unwrap_image(case.args[index]))
        region_options = {} if index in buffers else {"origin": (0, 0), "region": args[index].shape}
        cl.enqueue_copy(gpu.queue, array, args[index], **region_options)
        return array

    seconds = gpu.kernel_seconds(kernel, case.global_size, case.local_size, args, REPEATS, reset_outputs)
    verify_outputs(read_output, case)
    return seconds


def _measure_workload(name: str) -> tuple[str, float]:
    workload = WORKLOADS[name]
    case, gpu = make_verifiable_case(workload), VendorDevice()
    with _TIMING_LOCK:
        return gpu.device.name, measure_kernel(gpu, name, get_source_path(workload).read_text(), case)


def main() -> None:
    names = list(WORKLOADS)
    with multiprocessing.get_context("fork").Pool() as pool:
        devices, times = zip(*pool.map(_measure_workload, names, 1), strict=True)
    report = {"device": devices[0], "seconds": dict(zip(names, times, strict=True))}
    Path(sys.argv[1]).write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
