"""The workloads that validate the GPU model against real GPUs."""

import copy
import dataclasses
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks import suites
from benchmarks.vendor_kernels.cases import IMAGES, IRREGULAR
from benchmarks.workload import ExpectedOutput, LocalArgument, Workload, WorkloadCase

SUITES = {
    **{suite: list(suites.load_workloads(suite).values()) for suite in ("core", "wide", "held-out")},
    "irregular": IRREGULAR,
    "images": IMAGES,
}
WORKLOADS = {workload.__name__: workload for suite in SUITES.values() for workload in suite}
_FLOAT_TOLERANCE = {"rtol": 0.01, "atol": 0.01}  # texture units filter with 8-bit weights


def load_on_cpu(workload: Workload, case: WorkloadCase) -> tuple[lw.Kernel, list[Any]]:
    """Return the kernel of `workload` on the CPU device, and the arguments of `case`."""
    kernel = lw.load(suites.get_source_path(workload), device="cpu")[workload.__name__]
    return kernel, [lw.Local(arg.nbytes) if isinstance(arg, LocalArgument) else arg for arg in case.args]


def unwrap_image(arg: Any) -> Any:
    return arg.array if isinstance(arg, lw.Image) else arg


def make_verifiable_case(workload: Workload) -> WorkloadCase:
    """Build the large case of `workload`, with CPU results as the reference if it has none."""
    case = suites.make_case(workload, "large")
    if case.outputs:
        return case
    kernel, args = load_on_cpu(workload, copy.deepcopy(case))
    kernel(case.global_size, case.local_size, *args)
    outputs = {}
    for index, (before, after) in enumerate(zip(case.args, map(unwrap_image, args), strict=True)):
        if not np.array_equal(unwrap_image(before), after):
            is_integer_image = after.dtype.kind != "f" and isinstance(before, lw.Image)
            tolerance = {"atol": 2} if is_integer_image else _FLOAT_TOLERANCE if after.dtype.kind == "f" else {}
            outputs[index] = ExpectedOutput(after, outliers=1e-3, **tolerance)
    return dataclasses.replace(case, outputs=outputs)
