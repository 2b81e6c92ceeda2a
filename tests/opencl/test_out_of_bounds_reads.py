"""Through the platform, an out-of-bounds read returns 0 and is reported once per site."""

from typing import Any

import numpy as np
import pyopencl as cl
import pytest
from opencl.api_calls import build_kernel as kernel
from opencl.api_calls import download_array, upload_array

from lanewise.opencl import devices
from lanewise.opencl import launcher as opencl_launcher
from lanewise.runtime.launch import KernelLauncher
from lanewise.targets import nvidia
from lanewise.targets.registry import get_device

ITEM_COUNT = 1000
INPUT = np.arange(1, ITEM_COUNT + 1, dtype=np.int32)
IDS = np.arange(ITEM_COUNT)
Capture = pytest.CaptureFixture[str]


def read_input(indices: Any) -> Any:
    return np.where((indices >= 0) & (indices < ITEM_COUNT), indices + 1, 0)


@pytest.fixture(
    params=["cpu quick", "cpu full", "interpreter auto", "tahiti auto", "cayman auto",
            "cuda quick", "cuda full"]
)  # fmt: skip
def device_queue(
    request: pytest.FixtureRequest, platform: cl.Platform, monkeypatch: pytest.MonkeyPatch
) -> cl.CommandQueue:
    name, tuning = request.param.split()
    if name == "cuda" and not nvidia.list_devices():
        pytest.skip("there is no NVIDIA GPU")
    initialize = KernelLauncher.__init__
    monkeypatch.setattr(
        KernelLauncher, "__init__", lambda self, code, backend, *_: initialize(self, code, backend, tuning)
    )
    monkeypatch.setattr(opencl_launcher, "_reported_reads", {})
    handle = devices.ClDevice(get_device(name), "gpu").handle
    return cl.CommandQueue(cl.Context([cl.Device.from_int_ptr(handle)]))


def build_kernel(queue: cl.CommandQueue, body: str) -> cl.Kernel:
    """Build a kernel whose `body` starts on line 2."""
    header = "kernel void k(global const int *a, global int *b) { int i = get_global_id(0);"
    return kernel(queue, f"{header}\n{body} }}", "-w")


@pytest.mark.parametrize("operator", ["=", "+="])  # a restartable launch, and one that is not
@pytest.mark.parametrize(
    ("prefix", "expression", "expected", "message"),
    [
        ("", "a[i + 1]", read_input(IDS + 1), "a[1000] by work-item (999)"),
        ("", "a[i - 1]", read_input(IDS - 1), "a[-1] by work-item (0)"),
        ("", "a[a[i] == 8 ? 1 << 30 : i]", INPUT * (IDS != 7), "a[1073741824] by work-item (7)"),
        ("int2 v = vload2(0, a + i);", "v.x + v.y", INPUT + read_input(IDS + 1), "a[999]"),
        ("int t[4] = {1, 1, 1, 1};", "t[i == 77 ? 4 : i & 3]", IDS != 77, "t[4] by work-item (77)"),
        (
            "int s = 0; for (int j = a[i]; j < a[i] + i % 3; j++) s += a[j];",
            "s",
            sum(read_input(INPUT + step) * (step < IDS % 3) for step in range(2)),
            "a[1000] by work-item (998)",
        ),
        (
            "local int s[8]; s[i & 7] = 5; barrier(CLK_LOCAL_MEM_FENCE);",
            "s[(i & 7) + (i == 15)]",
            5 * (IDS != 15),
            "s[8] by work-item (15)",
        ),
    ],
    ids=["next", "previous", "gather", "vector", "private", "loop", "local"],
)  # fmt: skip
def test_read_returns_zero(
    device_queue: cl.CommandQueue, capsys: Capture, operator: str, prefix: str, expression: str,
    expected: Any, message: str,
) -> None:  # fmt: skip
    queue = device_queue
    launch = build_kernel(queue, f"{prefix} b[i] {operator} {expression};")
    source, target = upload_array(queue, INPUT), upload_array(queue, np.zeros(ITEM_COUNT, np.int32))
    for launch_count in range(1, 7):
        launch(queue, (ITEM_COUNT,), (8,), source, target).wait()
        factor = launch_count if operator == "+=" else 1
        assert np.array_equal(download_array(queue, target), factor * expected)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("<source>:2:") and f"out-of-bounds read of {message}" in line


def test_each_site_is_reported(device_queue: cl.CommandQueue, capsys: Capture) -> None:
    queue = device_queue
    launch = build_kernel(queue, "int x = a[i + 5];\nb[i] = x + a[i - 5];")
    target = upload_array(queue, INPUT)
    launch(queue, (ITEM_COUNT,), None, upload_array(queue, INPUT), target).wait()
    assert np.array_equal(download_array(queue, target), read_input(IDS + 5) + read_input(IDS - 5))
    lines = sorted(capsys.readouterr().err.splitlines())
    assert [line.split(":")[1] for line in lines] == ["2", "3"]


def test_aliased_arguments_are_updated_once(device_queue: cl.CommandQueue) -> None:
    queue = device_queue
    buffer = upload_array(queue, INPUT)
    launch = build_kernel(queue, "b[i] = a[i] + 1 + (i == 999 ? a[1000] : 0);")
    launch(queue, (ITEM_COUNT,), None, buffer, buffer).wait()
    assert np.array_equal(download_array(queue, buffer), INPUT + 1)


@pytest.mark.parametrize("operator", ["=", "+="])
def test_write_after_read_fails_the_event(device_queue: cl.CommandQueue, capsys: Capture, operator: str) -> None:
    queue = device_queue
    parent = upload_array(queue, np.zeros(64, np.int32))
    launch = build_kernel(queue, f"b[32 + a[1000]] {operator} 7;")
    event = launch(queue, (1,), None, upload_array(queue, INPUT), parent.get_sub_region(0, 128))
    queue.finish()
    assert event.command_execution_status == cl.status_code.OUT_OF_RESOURCES
    assert not download_array(queue, parent).any()
    messages = capsys.readouterr().err
    assert "read of a[1000]" in messages and "write of b[32]" in messages


def test_null_buffer_reads_zero(device_queue: cl.CommandQueue) -> None:
    queue = device_queue
    target = upload_array(queue, INPUT)
    build_kernel(queue, "b[i] += a[i] + a[0];")(queue, (ITEM_COUNT,), None, None, target).wait()
    assert np.array_equal(download_array(queue, target), INPUT)


def test_message_has_the_global_id(device_queue: cl.CommandQueue, capsys: Capture) -> None:
    queue = device_queue
    body = "if (i == 9 && get_global_id(1) == 24 && get_global_id(2) == 3) b[0] += a[-2];"
    buffers = upload_array(queue, INPUT), upload_array(queue, INPUT)
    build_kernel(queue, body)(queue, (11, 6, 3), None, *buffers, global_offset=(2, 20, 1)).wait()
    assert "a[-2] by work-item (9, 24, 3)" in capsys.readouterr().err
