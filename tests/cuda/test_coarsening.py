"""Coarsened per-thread code against the reference interpreter, interpreted and on a GPU."""

import os
import random
from itertools import starmap

import pytest
from fuzz.campaign import mentions_line
from fuzz.generator import generate_kernel
from fuzz.outcomes import REFERENCE, describe_mismatch, run_kernel

import lanewise as lw
from benchmarks.measure import load_kernel, verify_outputs
from benchmarks.runtimes import LanewiseRuntime
from benchmarks.suites import get_source_path, load_workloads, make_case
from lanewise.compiler.nvidia.group_range import GroupRange
from lanewise.compiler.nvidia.ptx_pipeline import lower_to_threads
from lanewise.compiler.radeon.codegen_pipeline import lower_for_radeon
from lanewise.ir.verify import verify_function
from lanewise.targets.interpreter import InterpreterDevice
from lanewise.transform.options import GpuConfig
from tests.cuda.forced_paths import choose_random_factors, force_edge_splitting, needs_gpu, restore_bounds_checks

SEEDS = range(int(os.environ.get("LANEWISE_GPU_SEEDS", "24")))
NON_COARSENABLE_FEATURES = ["private-arrays", "structs", "unions", "pointers"]
WORKLOADS = load_workloads("core", "wide", "held-out")


class CoarseningInterpreter(InterpreterDevice):
    def __init__(self, seed):
        self.rng, self.chosen_factors = random.Random(seed), []

    def create_runner(self, kernel, specialization, tuning):
        runner = super().create_runner(kernel, specialization, tuning)
        function = lower_for_radeon(kernel.function, specialization, "gfx900")
        self.chosen_factors.append(choose_random_factors(self.rng, function, specialization.local_size))
        function = lower_to_threads(
            function, specialization, GpuConfig(self.chosen_factors[-1], predicate_loads=True, peel_for_alignment=True)
        )
        verify_function(function)
        runner.function = restore_bounds_checks(function)
        runner.local_size = self.chosen_factors[-1].thread_counts
        return runner


def test_coarsened_code_matches_the_reference():
    all_factors = []
    for seed in SEEDS[:12]:
        kernel = generate_kernel(seed, NON_COARSENABLE_FEATURES)
        device = CoarseningInterpreter(seed)
        actual = run_kernel(LanewiseRuntime(device), kernel)
        assert describe_mismatch(actual, run_kernel(REFERENCE, kernel)) is None, seed
        all_factors += device.chosen_factors
    assert sum(bool(factors.coarsened_axes) for factors in all_factors) >= 4


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_coarsened_code_keeps_its_bounds_checks(seed):
    kernel = generate_kernel(seed, NON_COARSENABLE_FEATURES, out_of_bounds=True)
    with pytest.raises(lw.KernelFault) as fault:
        run_kernel(LanewiseRuntime(CoarseningInterpreter(seed)), kernel)
    assert mentions_line(str(fault.value), kernel.fault_line)


def test_a_group_range_and_its_edges_partition_the_grid():
    def list_groups(group_range):
        x, y, z = starmap(range, zip(*group_range, strict=True))
        return [(i, j, k) for i in x for j in y for k in z]

    grid = GroupRange.from_counts((7, 9, 6))
    inner = grid.find_largest_subrange(lambda group_range: group_range.start[0] > 0 and group_range.stop[1] < 9)
    assert inner == GroupRange((1, 0, 0), (7, 8, 6))
    for group_range in (inner, grid, grid.get_interior()):
        covered = [group for part in (group_range, *grid.split_remainder(group_range)) for group in list_groups(part)]
        assert sorted(covered) == list_groups(grid)
    assert grid.find_largest_subrange(lambda group_range: False) is None


@needs_gpu
@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernel_on_a_split_grid(seed, monkeypatch):
    force_edge_splitting(monkeypatch, random.Random(seed))
    kernel = generate_kernel(seed, NON_COARSENABLE_FEATURES)
    assert describe_mismatch(run_kernel(LanewiseRuntime("cuda", "full"), kernel), run_kernel(REFERENCE, kernel)) is None


@needs_gpu
@pytest.mark.parametrize("seed", SEEDS[::3])
def test_injected_out_of_bounds_access_on_a_split_grid(seed, monkeypatch):
    force_edge_splitting(monkeypatch, random.Random(seed))
    kernel = generate_kernel(seed, NON_COARSENABLE_FEATURES, out_of_bounds=True)
    with pytest.raises(lw.KernelFault) as fault:
        run_kernel(LanewiseRuntime("cuda", "full"), kernel)
    assert mentions_line(str(fault.value), kernel.fault_line)


@needs_gpu
@pytest.mark.parametrize("name", WORKLOADS)
def test_tiers_give_the_same_bits(name, monkeypatch):
    force_edge_splitting(monkeypatch, random.Random(name))
    case, source = make_case(WORKLOADS[name], "small"), get_source_path(WORKLOADS[name]).read_text()
    results = []
    for tuning in ("quick", "full"):
        kernel = load_kernel(LanewiseRuntime("cuda", tuning), name, source, case)
        kernel.launch(case.global_size, case.local_size)
        verify_outputs(kernel.read, case)
        ordered = [buffer for buffer, output in case.outputs.items() if not output.unordered]
        results.append([kernel.read(buffer).tobytes() for buffer in ordered])
    assert results[0] == results[1]
