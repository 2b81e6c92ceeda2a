"""Device listing and array exchange: on a mock of the driver, and on real GPUs."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import interop
from tests.cuda.forced_paths import needs_gpu
from tests.cuda.mock_driver import MockGpu

INCREMENT = "kernel void k(global int *a) { a[get_global_id(0)] += 1; }"
MOCK_BINDINGS = """
import enum, sys, types
Status = enum.IntEnum("Status", {"CUDA_SUCCESS": 0, "CUDA_ERROR_NOT_INITIALIZED": 3})
class Attributes:
    def __getattr__(self, name): return 9 if "MAJOR" in name else 0 if "MINOR" in name else 132
class Driver:
    status, CUdevice_attribute = Status(3), Attributes()
    def cuInit(self, flags): self.status = Status(0); return (self.status,)
    def cuDriverGetVersion(self): return Status(0), 13000
    def cuDeviceGetCount(self): return self.status, 2
    def cuDeviceGet(self, ordinal): return self.status, ordinal
    def cuDeviceGetName(self, size, handle): return self.status, b"Mock\\0"
    def cuDeviceGetAttribute(self, attribute, handle): return self.status, attribute
    def cuDeviceTotalMem(self, handle): return self.status, 1 << 30
sys.modules["cuda.bindings.driver"] = Driver()
sys.modules["cuda.bindings"] = types.ModuleType("cuda.bindings")
"""


def run_python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_listing_devices_does_not_initialize_the_driver(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(MOCK_BINDINGS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    script = """
import sys, lanewise as lw
from lanewise.targets.registry import get_device
gpus = [found for found in lw.devices() if found.name.startswith("cuda")]
print(len(gpus), gpus[1].units, sys.modules["cuda.bindings.driver"].status.value)
print(get_device("cuda:1") is gpus[1])"""
    assert run_python(script) == ["2", "132", "3", "True"]


@needs_gpu
def test_forked_child_uses_the_gpu_after_devices_are_listed():
    script = f"""
import os, numpy as np, lanewise as lw
gpu = next(found for found in lw.devices() if found.name.startswith("cuda"))
if os.fork():
    os.wait()
a = np.zeros(4, "i4")
lw.compile({INCREMENT!r}, device=gpu).k(4, None, a)
print(a.sum(), flush=True)"""
    assert run_python(script) == ["4", "4"]


def test_producer_exports_while_its_device_is_current(monkeypatch):
    gpu, contexts = MockGpu(monkeypatch), []
    array = lw.to_device(np.zeros(4, "i4"), gpu)
    gpu.cu.cuCtxPushCurrent = lambda context: contexts.append(context) or (0,)
    gpu.cu.cuCtxPopCurrent = contexts.pop

    class Producer:
        def __dlpack_device__(self):
            return interop.DLPACK_CUDA, 0

        def __dlpack__(self, **options):
            if not contexts:
                raise BufferError("its device is not current")
            return array.__dlpack__(**options)

    lw.compile(INCREMENT, device=gpu).k(4, None, Producer())
    assert len(gpu.cu.launches) == 1 and not contexts


@needs_gpu
def test_torch_tensor_on_a_second_gpu():
    torch = pytest.importorskip("torch")
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    tensor = torch.zeros(4, dtype=torch.int32, device="cuda:1")
    lw.compile(INCREMENT, device="cuda:1").k(4, None, tensor)
    assert tensor.tolist() == [1] * 4 and torch.cuda.current_device() == 0


@pytest.mark.parametrize("is_mock", [True, pytest.param(False, marks=needs_gpu)])
def test_copies_of_a_gpu_array_are_independent(is_mock, monkeypatch):
    array = lw.to_device(np.arange(4, dtype="i4"), MockGpu(monkeypatch) if is_mock else "cuda")
    copies = [copy.copy(array), copy.deepcopy(array), np.asarray(array)]
    if not is_mock:
        copies.append(pickle.loads(pickle.dumps(array)))
    array.write(np.zeros(4, "i4"))
    assert all(np.asarray(each).tolist() == [0, 1, 2, 3] for each in copies)
    with pytest.raises(ValueError, match="copy=False"):
        np.asarray(array, copy=False)


def test_dlpack_copies_a_gpu_array_to_the_host(monkeypatch):
    array = lw.to_device(np.arange(4, dtype="i4"), MockGpu(monkeypatch))
    assert np.from_dlpack(array, device="cpu", copy=True).tolist() == [0, 1, 2, 3]
    with pytest.raises(BufferError):
        np.from_dlpack(array, device="cpu", copy=False)
