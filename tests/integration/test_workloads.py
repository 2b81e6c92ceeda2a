"""The benchmark's kernels, at the small scale, against their NumPy references."""

import functools

import pytest

from benchmarks.measure import WrongResultError, load_kernel, verify_outputs
from benchmarks.runtimes import LanewiseRuntime, list_lanewise_devices
from benchmarks.suites import get_source_path, load_workloads, make_case

CORE_WORKLOADS = load_workloads("core")
OTHER_WORKLOADS = load_workloads("wide", "held-out")
DEVICES = ["cpu:scalar", "cpu:sse2", "cpu:avx2", "cpu:avx512", "cuda"]
TUNINGS = ["quick", "full"]


@functools.lru_cache(maxsize=1)
def make_small_case(workload):
    return make_case(workload, "small")


def run_and_verify(workload, device, tuning, source=None):
    if device != "cpu" and device not in list_lanewise_devices():
        pytest.skip(f"this machine has no {device} device")
    case, source = make_small_case(workload), source or get_source_path(workload).read_text()
    kernel = load_kernel(LanewiseRuntime(device, tuning), workload.__name__, source, case)
    kernel.launch(case.global_size, case.local_size)
    verify_outputs(kernel.read, case)


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CORE_WORKLOADS)
def test_core_kernel(name, device, tuning):
    run_and_verify(CORE_WORKLOADS[name], device, tuning)


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", OTHER_WORKLOADS)
def test_other_kernel(name, device, tuning):
    run_and_verify(OTHER_WORKLOADS[name], device, tuning)


def test_incorrect_kernel_fails_verification():
    source = get_source_path(CORE_WORKLOADS["saxpy"]).read_text().replace("i < n", "i < n - 1")
    with pytest.raises(WrongResultError, match="1 of 1000000 differ"):
        run_and_verify(CORE_WORKLOADS["saxpy"], "cpu", "quick", source)
