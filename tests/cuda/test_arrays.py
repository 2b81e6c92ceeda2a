"""NumPy arrays that are copied to a device and back, and arrays that are used in place."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.device import HostMemory
from lanewise.targets.interpreter import InterpreterDevice
from tests.cuda.forced_paths import needs_gpu

SOURCE = """
kernel void twice(global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] = 2 * x[i];
}
kernel void chain(global int *a, global int *b, global const int *c, global int *seen) {
    a[2] = 100;
    b[2] = b[0] + c[1];
    *seen = c[2] + a[4];
}
kernel void late(global int *x) { x[0] = 7; x[x[1]] = 1; }
kernel void first(read_only image2d_t from, write_only image2d_t to) {
    write_imagef(to, (int2)(1, 0), read_imagef(from, (int2)(0, 1)));
}
"""


class CopyCountingDevice(InterpreterDevice):
    """A device with separate memory, which counts the bytes copied."""

    shares_host_memory = False

    def __init__(self):
        self.bytes_uploaded = self.bytes_downloaded = 0

    def allocate_memory(self, nbytes):
        device, memory = self, super().allocate_memory(nbytes)

        class CopyCountingMemory(HostMemory):
            def read(self, into, offset=0):
                device.bytes_downloaded += into.size
                super().read(into, offset)

            def write(self, data, offset=0):
                device.bytes_uploaded += data.size
                super().write(data, offset)

        return CopyCountingMemory(memory.view, memory.address)


@pytest.fixture(params=["discrete", pytest.param("cuda", marks=needs_gpu)])
def program(request):
    return lw.compile(SOURCE, device=CopyCountingDevice() if request.param == "discrete" else "cuda")


@pytest.fixture
def twice_kernel():
    return lw.compile(SOURCE, device="cuda").twice


def test_each_byte_is_uploaded_once_and_only_written_arrays_are_downloaded():
    device, x = CopyCountingDevice(), np.arange(100, dtype="f4")
    twice = lw.compile(SOURCE, device=device).twice
    twice(10, None, x, np.zeros(10, "f4"))
    assert (device.bytes_uploaded, device.bytes_downloaded) == (440, 40)
    twice(10, None, x, x[50:60])
    assert (device.bytes_uploaded, device.bytes_downloaded) == (840, 80)


@pytest.mark.parametrize("starts", [(0, 0, 0), (0, 2, 1), (3, 1, 9), (1, 3, 3), (0, 6, 12)])
def test_overlapping_views_behave_as_on_the_cpu(program, starts):
    results = []
    for kernel in (program.chain, lw.compile(SOURCE, device="interpreter").chain):
        memory, seen = np.arange(20, dtype="i4"), np.zeros(1, "i4")
        kernel(1, None, *(memory[start : start + 6] for start in starts), seen)
        results.append([*memory, *seen])
    assert results[0] == results[1]


def test_strided_read_only_and_empty_arrays(program):
    x, y = np.arange(20, dtype="f4"), np.zeros(10, "f4")
    x.flags.writeable = False
    program.twice(10, None, x[::2], y)
    assert y.tolist() == list(range(0, 40, 4))
    with pytest.raises(lw.LaunchError, match="read-only"):
        program.twice(10, None, y, x)
    with pytest.raises(lw.KernelFault, match="has 0 elements"):
        program.twice(1, None, y[:0], y)


def test_writes_before_a_fault_are_copied_back(program):
    x = np.int32([0, 2])
    with pytest.raises(lw.KernelFault, match=r"x\[2\]"):
        program.late(1, None, x)
    assert x.tolist() == [7, 2]


def test_images_are_copied_and_their_axes_checked(program):
    source, target = np.arange(16, dtype="f4").reshape(2, 2, 4), np.zeros((1, 2, 4), "f4")
    program.first(1, None, lw.Image(source), lw.Image(target))
    assert target.tolist() == [[[0] * 4, [8, 9, 10, 11]]]
    with pytest.raises(lw.LaunchError, match="2 axes"):
        program.first(1, None, lw.Image(source[0]), lw.Image(target))


def test_a_cpu_device_array_is_shared_through_dlpack():
    array = lw.to_device(np.float32([1, 2, 3]), "cpu")
    view = np.from_dlpack(array)
    array.write(np.float32([4, 5, 6]))
    assert not hasattr(array, "__cuda_array_interface__")
    del array
    gc.collect()
    assert view.tolist() == [4, 5, 6]


def test_a_gpu_array_is_rejected_on_the_cpu():
    gpu_array = SimpleNamespace(__cuda_array_interface__={})
    with pytest.raises(lw.LaunchError, match="is on a GPU"):
        lw.compile(SOURCE, device="cpu").twice(1, None, gpu_array, gpu_array)


@needs_gpu
@pytest.mark.parametrize("nbytes", [0, 1, 4 << 20, (4 << 20) + 1, 100_000_007])
def test_copies_of_any_size(nbytes):
    data = np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8)
    assert np.array_equal(lw.to_device(data, "cuda").numpy(), data)


@needs_gpu
def test_fill_and_copy_on_the_device():
    expected = np.zeros(200_000, np.uint8)
    one, other = lw.to_device(expected, "cuda"), lw.to_device(expected, "cuda")
    one.memory.fill(b"abc", 150_000, 7)
    other.memory.copy_from(one.memory, 199_000, 100, 2)
    expected[105:150_105] = list(b"abc") * 50_000
    assert np.array_equal(other.numpy(), expected)
    with pytest.raises(lw.LaunchError, match="do not fit"):
        one.memory.fill(b"a", 2, 199_999)
    with pytest.raises(lw.LaunchError, match="no room"):
        one.device.allocate_memory(1 << 50)


@needs_gpu
def test_torch_tensors_are_used_in_place_after_their_stream(twice_kernel):
    torch = pytest.importorskip("torch")
    x, y = torch.zeros(1000, device="cuda"), torch.zeros(1001, device="cuda")
    twice_kernel(1000, None, x, y[1:])
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 21
        twice_kernel(1000, None, x, y[1:])
    assert y.tolist() == [0] + [42] * 1000
    for invalid, message in ((y[::2], "contiguous"), (y.double(), "float32"), (y.bfloat16(), "used")):
        with pytest.raises(lw.LaunchError, match=message):
            twice_kernel(10, None, x, invalid)
    device_array = lw.to_device(np.float32([1, 2]), "cuda")
    torch.from_dlpack(device_array).add_(5)
    assert device_array.numpy().tolist() == [6, 7]


@needs_gpu
@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_cupy_arrays_are_used_in_place_after_their_stream(twice_kernel, protocol):
    cupy = pytest.importorskip("cupy")

    def export_array(array):
        if protocol == "dlpack":
            return array
        return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)

    slow = lw.to_device(np.zeros(1 << 26, "f4"), "cuda")
    x = cupy.from_dlpack(slow) if protocol == "dlpack" else cupy.asarray(export_array(slow))
    y = cupy.zeros(8, "f4")
    twice_kernel(8, None, export_array(x), export_array(y))
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(100):
            x += 1
        twice_kernel(8, None, export_array(x), export_array(y))
    assert y.tolist() == [200] * 8
    assert x.data.ptr == slow.memory.address


@needs_gpu
def test_a_read_only_or_host_array_interface_is_rejected(twice_kernel):
    array, host = lw.to_device(np.zeros(4, "f4"), "cuda"), np.zeros(4, "f4")
    for data, message in (((array.memory.address, True), "read-only"), ((host.ctypes.data, False), "not in a GPU")):
        interface = array.__cuda_array_interface__ | {"data": data}
        with pytest.raises(lw.LaunchError, match=message):
            twice_kernel(4, None, array, SimpleNamespace(__cuda_array_interface__=interface))
