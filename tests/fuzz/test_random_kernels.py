"""A short run of what `python -m fuzz.campaign` does at length."""

import functools
import re

import pytest

from benchmarks.peers import find_cpu_peers, get_peers_directory
from benchmarks.runtimes import LanewiseRuntime, import_lanewise, list_lanewise_devices
from fuzz.campaign import mentions_line, reduce_program
from fuzz.generator import generate_kernel, generate_program
from fuzz.outcomes import DEVICES, REFERENCE, TUNINGS, FuzzWorkers, describe_mismatch, run_kernel

SEEDS = range(40)


@functools.cache
def get_expected_outputs(seed):
    return run_kernel(REFERENCE, generate_kernel(seed))


def skip_unless_available(device):
    if device not in list_lanewise_devices():
        pytest.skip(f"this machine has no {device} device")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", SEEDS)
def test_device_agrees_with_the_interpreter(seed, device):
    skip_unless_available(device)
    # Each seed runs on both tiers, on different devices.
    tuning = TUNINGS[(seed + DEVICES.index(device)) % 2]
    assert (
        describe_mismatch(
            run_kernel(LanewiseRuntime(device, tuning), generate_kernel(seed)), get_expected_outputs(seed)
        )
        is None
    )


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("seed", [199, 510, 2782, 2853, 4226])
def test_regression_seed(seed, tuning):
    assert (
        describe_mismatch(run_kernel(LanewiseRuntime("cpu", tuning), generate_kernel(seed)), get_expected_outputs(seed))
        is None
    )


@pytest.mark.parametrize("seed", [80, 140], ids=["mask under another EXEC", "double literal"])
def test_llvm_miscompilation_on_tahiti_is_avoided(seed):
    assert (
        describe_mismatch(
            run_kernel(LanewiseRuntime("tahiti", "quick"), generate_kernel(seed)), get_expected_outputs(seed)
        )
        is None
    )


@pytest.mark.parametrize("device", [REFERENCE.name, "cpu", "cuda"])
@pytest.mark.parametrize("seed", SEEDS[:12])
def test_injected_fault_is_reported_with_its_line(seed, device):
    if device == "cuda":
        skip_unless_available(device)
    kernel = generate_kernel(seed, out_of_bounds=True)
    with pytest.raises(import_lanewise().KernelFault) as fault:
        run_kernel(LanewiseRuntime(device), kernel)
    assert mentions_line(str(fault.value), kernel.fault_line)


def test_interpreter_agrees_with_pocl():
    pocls = [peer for peer in find_cpu_peers(get_peers_directory()) if "pocl" in peer.name]
    if not pocls:
        pytest.skip("PoCL is not installed")
    pytest.importorskip("pyopencl")
    workers = FuzzWorkers(timeout=60)
    try:
        # PoCL 7.1 fails on a few kernels with barriers or irreducible loops.
        for seed in SEEDS[:10]:
            kernel = generate_kernel(seed, without=["barriers", "goto"])
            actual = workers.run_isolated(pocls[0], kernel)
            assert (seed, actual.error) == (seed, "")
            assert (seed, describe_mismatch(actual.buffers, run_kernel(REFERENCE, kernel))) == (seed, None)
    finally:
        workers.close()


@pytest.mark.parametrize(
    ("feature", "trace"),
    [
        ("doubles", r"\bdouble"),
        ("atomics64", r"\batom_"),
        ("atomics", r"\batom(ic)?_"),
        ("goto", r"\bgoto\b"),
        ("barriers", r"\bbarrier\("),
        ("switch", r"\bswitch\b"),
        ("unions", r"\bunion\b"),
    ],
)
def test_feature_can_be_disabled(feature, trace):
    assert any(re.search(trace, generate_kernel(seed).source) for seed in range(200))
    assert not any(re.search(trace, generate_kernel(seed, [feature]).source) for seed in range(60))


def test_reducer_keeps_only_what_the_failure_needs():
    program = next(p for p in map(generate_program, SEEDS) if "goto" in p.render_kernel().source)
    before = program.render_kernel().source
    after = reduce_program(program, lambda kernel: "goto" in kernel.source).source
    assert "goto" in after
    assert len(after) < len(before) / 2
