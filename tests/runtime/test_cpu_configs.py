"""Every `CpuConfig` that the autotuner may choose computes the same results."""

import random

import numpy as np
import pytest
from fuzz.generator import generate_kernel
from fuzz.outcomes import REFERENCE, describe_mismatch, run_kernel
from helpers.kernels import compile_kernel

import lanewise as lw
from benchmarks.runtimes import LanewiseRuntime
from lanewise.targets.cpu import tuner
from lanewise.transform.options import CpuConfig
from lanewise.transform.vectorize import accesses


@pytest.fixture
def force_config(monkeypatch):
    def apply_config(config):
        def compile_with_config(request):
            return original(request._replace(config=config))

        original = tuner.LoadedCpuKernel
        monkeypatch.setattr(tuner, "LoadedCpuKernel", compile_with_config)
        monkeypatch.setattr(accesses, "_LARGE_BUFFER_BYTES", 0)

    return apply_config


@pytest.mark.parametrize("seed", range(1000, 1020))
def test_random_kernel_with_a_random_config(force_config, seed):
    rng, generated = random.Random(seed), generate_kernel(seed)
    force_config(CpuConfig(rng.random() < 0.5, rng.choice([0.5, 2]), True, True, True))
    assert (
        describe_mismatch(run_kernel(LanewiseRuntime("cpu", "full"), generated), run_kernel(REFERENCE, generated))
        is None
    )


def test_privatized_atomics_handle_a_resized_buffer(force_config):
    force_config(CpuConfig(privatize_atomics=True))
    body = "atomic_add(sums + keys[i], i); atomic_min(least + (keys[i] & 3), 5 - i);"
    k = compile_kernel("global int *keys, global int *sums, global int *least", body, tuning="full")
    i = np.arange(5000)
    for bins in (16, 8, 700):
        keys, sums, least = (i * 7 % bins).astype("i4"), np.ones(bins, "i4"), np.zeros(4, "i4")
        k(len(i), None, keys, sums, least)
        assert np.array_equal(sums, 1 + np.bincount(keys, i, bins))
        assert least.tolist() == [5 - i[keys & 3 == r].max() for r in range(4)]
    with pytest.raises(lw.KernelFault, match=r"sums\[21\]"):
        k(len(i), None, keys, sums[:16], least)
