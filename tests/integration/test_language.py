"""Language constructs and optimizations that the random kernels rarely or never reach."""

import numpy as np
import pytest
from helpers.kernels import compile_kernel, on_both_tiers, on_every_cpu

import lanewise as lw

N = 512
i = np.arange(N)
A = np.random.default_rng(1).integers(0, 100, 4 * N).astype(np.int32)
lid = i % 64

CASES = {
    "an ID first asked for in a branch": (
        "if (a[0] > 9) b[get_global_id(0)] = 1;b[get_global_id(0)] += get_local_id(0);",
        lid + (A[0] > 9),
    ),
    "early return before a barrier": (
        "local int s[64]; int l = get_local_id(0); if (i >= 500) return; s[l] = a[i];"
        "barrier(CLK_LOCAL_MEM_FENCE); b[i] = s[l ^ 1];",
        np.where(i < 500, A[i ^ 1], 0),
    ),
    "barrier in a loop whose bound comes from IDs": (
        "local int s[64]; int l = get_local_id(0), t = 0; for (int k = l; k < 192; k += 64) {"
        "s[l] = a[k]; barrier(CLK_LOCAL_MEM_FENCE); t += s[63 - l]; barrier(CLK_LOCAL_MEM_FENCE); }"
        "b[i] = t;",
        A[63 - lid] + A[127 - lid] + A[191 - lid],
    ),
    "pointers inside a struct": (
        "struct { global const int *p; int k; } s[2] = {{a, 1}, {a + 9, 2}}; b[i] = s[i & 1].p[i] * s[i & 1].k;",
        np.where(i & 1, 2 * A[i + 9], A[i]),
    ),
    "a pointer through an integer": (
        "int t[3] = {i, 5, 6}; ulong u = i & 1 ? (ulong)t : (ulong)a; b[i] = *(int *)((ulong)t + 4)"
        "+ (i & 1 ? *(int *)u : *(global const int *)(u + 8));",
        5 + np.where(i & 1, i, A[2]),
    ),
    "division and bits of IDs": (
        "b[i] = a[i / 32 * 64 + i % 32] + a[(i ^ 16) & 127] + a[(i >> 4) + (i & ~15)];",
        A[i // 32 * 64 + i % 32] + A[(i ^ 16) & 127] + A[(i >> 4) + (i & ~15)],
    ),
    "lanes that cancel": (
        "b[i] = a[3 * i - i - 2 * i + 5] > i ? i : -1;",
        np.where(A[5] > i, i, -1),
    ),
    "adjacent accesses": (
        "b[i] = a[3 * i + 2] - a[3 * i] * a[3 * i + 1];",
        A[3 * i + 2] - A[3 * i] * A[3 * i + 1],
    ),
    "a sum kept in memory": (
        "for (int k = 0; k < a[0] + 900; k++) if (i & 1) b[i] += a[k];",
        (i & 1) * A[: A[0] + 900].sum(),
    ),
    "a lock": (
        "local int lock, total; if (!get_local_id(0)) lock = total = 0;"
        "barrier(CLK_LOCAL_MEM_FENCE);"
        "while (atomic_cmpxchg(&lock, 0, 1)); total += a[i]; atomic_xchg(&lock, 0);"
        "barrier(CLK_LOCAL_MEM_FENCE); b[i] = total;",
        A[:N].reshape(-1, 64).sum(1).repeat(64),
    ),
    "parts of one vector, written by different work-items": (
        "global int2 *v = (global int2 *)b + i / 2; if (i & 1) v->y = i; else (*v)[0] = i;",
        i,
    ),
}


@on_every_cpu
@on_both_tiers
@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_numpy(name, device, tuning):
    body, expected = CASES[name]
    b = np.zeros(N, np.int32)
    compile_kernel("global const int *a, global int *b", body, device=device, tuning=tuning)(N, 64, A, b)
    assert np.array_equal(b, expected)


def test_aliased_buffers_are_not_promoted():
    k = compile_kernel(
        "global int *a, global int *b, int n", "for (int k = 0; k < n; k++) a[i] += b[i] & 1 ? 1 : 3;", tuning="full"
    )
    a, b = np.zeros((2, 64), np.int32)
    k(64, None, a, b, 1000)
    assert (a == 3000).all()
    k(64, None, b, b, 1000)
    assert (b == 2000).all()


def test_table_of_strings():
    source = """constant char *constant names[] = {"ab", "cde"};
        kernel void k(global char *out) {
            int i = get_global_id(0); out[i] = names[i & 1][i / 2]; }"""
    out = np.zeros(6, np.uint8)
    lw.compile(source).k(6, None, out)
    assert out.tobytes() == b"acbd\0e"


def test_struct_and_vector_arguments():
    source = """typedef struct { char c; float f[2]; long l; } S;
        kernel void k(S s, float3 v, global double *out) { out[0] = s.c + s.f[1] + s.l + v.z; }"""
    record = np.zeros((), np.dtype([("c", "i1"), ("f", "f4", 2), ("l", "i8")], align=True))
    record["c"], record["f"], record["l"] = -3, (9, 0.5), 100
    out = np.zeros(1)
    lw.compile(source).k(1, None, record, (1, 2, 0.25), out)
    assert out[0] == 97.75


@on_both_tiers
def test_global_offsets_and_nonuniform_groups(tuning):
    body = """int x = get_global_id(0) - 5, y = get_global_id(1) - 7;
        out[y * 21 + x] = (int4)(get_local_size(0), get_local_id(1),
                                 get_group_id(0), get_num_groups(1));"""
    out = np.zeros((10, 21, 4), np.int32)
    compile_kernel("global int4 *out", body, options="-cl-std=CL2.0", tuning=tuning)(
        (21, 10), (8, 4), out, offset=(5, 7)
    )
    y, x = np.mgrid[:10, :21]
    assert np.array_equal(out, np.stack([np.where(x < 16, 8, 5), y % 4, x // 8, 0 * x + 3], -1))


def test_all_tiers_and_widths_with_fused_arithmetic_give_the_same_bits():
    x = np.random.default_rng(2).random(5000, np.float32) + 0.1
    body = """float v = x[i];
        for (int k = 0; k < n; k++) v = rsqrt(v * 1.1f + exp(-v)) + v / 3;
        y[i] = v;"""
    results = []
    for device, tuning in (("cpu", "quick"), ("cpu", "full"), ("cpu:scalar", "full")):
        results.append(np.empty_like(x))
        k = compile_kernel("global float *x, global float *y, int n", body, device=device, tuning=tuning)
        k(len(x), None, x, results[-1], 4)
    assert all(np.array_equal(results[0], other) for other in results[1:])


@on_every_cpu
def test_half_conversions(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    floats = np.random.default_rng(3).integers(0x32000000, 0x48000000, 1 << 16, np.uint32).view(np.float32)
    wide, narrow = np.empty_like(floats), np.empty_like(halves)
    body = "wide[i] = vload_half(i, h); vstore_half(f[i], i, narrow);"
    parameters = "global half *h, global float *f, global float *wide, global half *narrow"
    compile_kernel(parameters, body, device=device)(1 << 16, None, halves, floats, wide, narrow)
    with np.errstate(over="ignore"):
        assert np.array_equal(narrow, floats.astype(np.float16))
    assert np.array_equal(wide, halves, equal_nan=True)


@on_every_cpu
@on_both_tiers
def test_single_lane_truncating_store_preserves_adjacent_bytes(device, tuning):
    body = "int l = get_local_id(0); b[get_group_id(0) * 20 + l] = a[i] * a[i + 1];"
    b = np.full((4, 20), 7, np.uint8)
    compile_kernel("global int *a, global uchar *b", body, device=device, tuning=tuning)(68, 17, A, b)
    assert np.array_equal(b[:, :17].ravel(), (A[:68] * A[1:69]).astype(np.uint8))
    assert (b[:, 17:] == 7).all()
