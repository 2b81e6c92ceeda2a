"""Tests the placement of a program's kernels on the CPU or the GPU."""

import pytest

from lanewise import gpus
from lanewise.explain.model import placement
from lanewise.explain.model.placement import ProgramBuffer, ProgramEvent, plan_placement

SHEET = gpus.sheet("h100").changed({"link_bandwidth": "1 GB/s", "copy_time": 1e-9})
BUFFERS = {name: ProgramBuffer(name, 10**9) for name in "ab"}  # a copy takes a second


def make_events(small_gpu_seconds, host_reads=False):
    step = [ProgramEvent("big", ["a"], ["b"], 10, 1), ProgramEvent("small", ["b"], ["a"], 0.1, small_gpu_seconds)]
    return [ProgramEvent(None, [], ["a"]), *[*step, *[ProgramEvent(None, ["a"], [])] * host_reads] * 5]


def get_placements(result):
    return {kernel.kernel: kernel.place for kernel in result.kernels}


@pytest.mark.parametrize("max_steps", [0, 10**6])
def test_slower_kernel_runs_on_gpu_if_it_saves_transfers(monkeypatch, max_steps):
    monkeypatch.setattr(placement, "_MAX_EXHAUSTIVE_STEPS", max_steps)
    result = plan_placement(make_events(0.5), BUFFERS, SHEET)
    assert get_placements(result) == {"big": "gpu", "small": "gpu"}
    assert result[:5] == pytest.approx((9.5, 2, 50.5, 9.5, 27.5))
    assert [b[2:] for b in result.buffers] == [(1, 1, True), (0, 0, True)]
    result = plan_placement(make_events(3), BUFFERS, SHEET)
    assert get_placements(result) == {"big": "gpu", "small": "cpu"} and result.seconds == pytest.approx(15.5)


def test_host_read_downloads_and_keeps_gpu_copy_valid():
    result = plan_placement(make_events(0.5, host_reads=True), BUFFERS, SHEET)
    assert result.buffers[0][2:] == (1, 5, True)


def test_unexplained_kernel_stays_on_cpu():
    assert get_placements(plan_placement(make_events(None), BUFFERS, SHEET)) == {"big": "gpu", "small": "cpu"}
