"""An out-of-bounds access is reported, and does not reach memory."""

import numpy as np
import pytest
from helpers.kernels import allocate_guarded_array, compile_kernel, on_both_tiers, on_every_cpu

import lanewise as lw


@on_every_cpu
@on_both_tiers
@pytest.mark.parametrize(
    ("statement", "name", "index", "item"),
    [
        ("a[i + 1] = 1;", "a", 1000, 999),
        ("b[i] = a[i - 1];", "a", -1, 0),
        ("b[i] = a[i == 700 ? 1 << 30 : i];", "a", 1 << 30, 700),
        ("b[i] = a[(uint)i - 1];", "a", 2**32 - 1, 0),
        ("b[i] = a[i == 3 ? 1L << 32 : 0];", "a", 1 << 32, 3),
        ("if (i == 40) atomic_inc(a + 1000);", "a", 1000, 40),
        ("if (i == 9) b[0] = vload4(0, a + 997).x;", "a", 997, 9),
        ("int t[4] = {1, 2, 3, i}; b[i] = t[i == 77 ? 4 : i & 3];", "t", 4, 77),
        ("local int s[8]; s[i == 512 ? 8 : i & 7] = 1;", "s", 8, 512),
        ("global int *p = i == 5 ? a : b; p[i == 5 ? -2 : i] = 1;", "a", -2, 5),
        (
            "int s = 0; for (int j = b[i]; j < b[i] + 9 + 992 * (i == 6); j++) s += a[j];b[i] = s;",
            "a",
            1000,
            6,
        ),
        ("if (i == 8) for (int j = b[i] - 1; j < b[i] + 5; j++) b[i] += a[j];", "a", -1, 8),
    ],
)
def test_fault_names_the_access(device, tuning, statement, name, index, item):
    k = compile_kernel("global int *a, global int *b", statement, device=device, tuning=tuning)
    with pytest.raises(lw.KernelFault) as caught:
        k(
            1000,
            8 if "local" in statement else None,
            allocate_guarded_array(1000, at_end=index > 0),
            allocate_guarded_array(1000),
        )
    fault = caught.value
    assert (fault.line, fault.buffer, fault.index, fault.work_item) == (2, name, index, (item,))
    assert f"{name}[{index}]" in str(fault) and "<source>:2:" in str(fault)


@on_every_cpu
def test_optimized_tier_checks_bounds_in_other_launches(device):
    k = compile_kernel("global int *a, int n", "if (i < n) a[i] = i;", device=device, tuning="full")
    for size in (5000, 4000, 3000, 2999, 100, 4500, 7):
        a = allocate_guarded_array(size)
        k(5056, 64, a, size)
        assert np.array_equal(a, np.arange(size))
        with pytest.raises(lw.KernelFault, match=rf"a\[{size}\]"):
            k(5056, 64, a, size + 1)


@on_every_cpu
@on_both_tiers
@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_inactive_lanes_do_not_access_memory(device, tuning, at_end, dtype):
    name = {1: "uchar", 4: "int", 8: "long"}[np.dtype(dtype).itemsize]
    body = "if (i > 2 && i < 40) b[i - 3] = a[i - 3] + a[39 - i] + c[3 * (i - 3)] + a[i * i % 37];"
    k = compile_kernel(", ".join(f"global {name} *{p}" for p in "abc"), body, device=device, tuning=tuning)
    a, b, c = (allocate_guarded_array(count, dtype, at_end) for count in (37, 37, 109))
    a[:], c[:], i = np.arange(37), np.arange(109), np.arange(3, 40)
    k(128, 64, a, b, c)
    assert np.array_equal(b, a[i - 3] + a[39 - i] + c[::3] + a[i * i % 37])


def test_fault_in_a_delinearized_group_names_the_work_item():
    body = "int l = get_local_id(0); a[l / 16 * 16 + l % 16 + b[i]] = 1;"
    b = np.zeros(1024, np.int32)
    b[256 + 37] = 1000
    with pytest.raises(lw.KernelFault) as caught:
        compile_kernel("global int *a, global int *b", body, tuning="full")(1024, 256, allocate_guarded_array(256), b)
    assert (caught.value.work_item, caught.value.index) == ((293,), 1037)


@pytest.mark.parametrize("unchecked", [False, True])
def test_wild_pointer_is_a_fault(unchecked):
    k = compile_kernel("global ulong *a", "*(global int *)a[0] = 1;", unchecked=unchecked)
    with pytest.raises(lw.KernelFault, match="0x1000, which is in no buffer"):
        k(1, None, np.array([0x1000], np.uint64))


def test_null_buffer_can_be_tested_but_not_used():
    k, b = (compile_kernel("global int *a, global int *b", "b[i] = !a ? 7 : a[0];"), np.zeros(9, np.int32))
    k(9, None, None, b)
    assert (b == 7).all()
    with pytest.raises(lw.KernelFault, match="has 0 elements"):
        compile_kernel("global int *a", "a[i] = 1;")(9, None, None)


def test_unchecked_omits_bounds_checks():
    backing_array = np.zeros(16, np.int32)
    compile_kernel("global int *a", "a[i] = 1;", unchecked=True)(16, None, backing_array[:4])
    assert backing_array.all()


@on_every_cpu
@on_both_tiers
def test_misaligned_vectors_and_invalid_divisors_do_not_trap(device, tuning):
    x = np.arange(257, dtype=np.float32)
    compile_kernel("global float4 *v", "v[i] *= 2;", device=device, tuning=tuning)(64, None, x[1:])
    assert np.array_equal(x, 2 * np.arange(257))
    for name, dtype in (("int", np.int32), ("long", np.int64)):
        low = np.iinfo(dtype).min
        a, b = np.array([7, low, -7, 9] * 4, dtype), np.array([0, -1, 2, -1] * 4, dtype)
        body = f"{name} q = a[i] / b[i]; b[i] = a[i] % b[i]; a[i] = q;"
        compile_kernel(f"global {name} *a, global {name} *b", body, device=device, tuning=tuning)(16, None, a, b)
        assert (a[:4].tolist(), b[:4].tolist()) == ([0, low, -3, -9], [7, 0, -1, 0])
