"""Idioms that specific passes of the optimized tier match, each compared with NumPy."""

import numpy as np
import pytest
from helpers.kernels import allocate_guarded_array, compile_kernel, on_both_tiers, on_every_cpu

import lanewise as lw

RNG = np.random.default_rng(7)
GLOBAL_IDS = np.arange(203)[:, None]


@on_every_cpu
@on_both_tiers
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("b[i] = a[i] * 3 + b[i];", lambda a, b: a * 3 + b),
        ("b[i] = a[i].yxwz * 3 + b[i];", lambda a, b: a[:, [1, 0, 3, 2]] * 3 + b),
        ("b[i] = a[i] + i;", lambda a, b: a + GLOBAL_IDS),
        ("b[i] = a[i] * (int4)(1, 2, 3, 4);", lambda a, b: a * [1, 2, 3, 4]),
        ("if (v.x > 50) b[i] = v + 1;", lambda a, b: np.where(a[:, :1] > 50, a + 1, b)),
        ("b[i] = v + 1; a[i] = v.x;", lambda a, b: a + 1),
        ("if (i % 3) b[i] = a[i] - b[i];", lambda a, b: np.where(GLOBAL_IDS % 3, a - b, b)),
        ("for (int k = 0; k < n; k++) v = v * 2 + 1; b[i] = v;", lambda a, b: a * 8 + 7),
        ("for (int k = 0; k < i % 2; k++) v += v; b[i] = v;", lambda a, b: a << GLOBAL_IDS % 2),
    ],
)
def test_vector_elements_keep_their_order(device, tuning, body, expected):
    a, b = RNG.integers(0, 100, (2, 203, 4), np.int32)
    reference = expected(a, b)
    body = f"int4 v = a[i]; {body}"
    k = compile_kernel("global int4 *a, global int4 *b, int n", body, device=device, tuning=tuning)
    k(len(a), None, a, b, 3)
    assert np.array_equal(b, reference)


@on_every_cpu
@pytest.mark.parametrize(
    "index",
    ["i % n", "i / n", "i ^ n", "(i + 5) % 1000", "(i + 995) % 1000", "(i - 1) & 1023",
     "2 * i - (i & (m - 1))", "i / n * 40 + i % n", "min(i, 3 * n)"],
)  # fmt: skip
def test_speculative_strides(device, index):
    i, names = np.arange(1000), {"n": 37, "m": 32, "min": np.minimum}
    indices = eval(index.replace("/", "//"), names | {"i": i})
    a, b, c = RNG.random((3, 2000), np.float32)
    body = f"b[i] = a[{index}]; if (i != 500) c[{index}] = 2;"
    parameters = "global float *a, global float *b, global float *c, int n, int m"
    k, marked = compile_kernel(parameters, body, device=device, tuning="full"), c.copy()
    k(1000, None, a, b, c, 37, 32)
    marked[indices[i != 500]] = 2
    assert np.array_equal(b[:1000], a[indices]) and np.array_equal(c, marked)
    with pytest.raises(lw.KernelFault, match=rf"read of a\[{indices.max()}\]"):
        k(1000, None, a[: indices.max()], b, c, 37, 32)


ROW_SUM_BODY = "int s = 0; for (int j = start[i]; j < start[i + 1]; j++) s += x[j + shift]; y[i] = s;"


@on_every_cpu
@pytest.mark.parametrize("shift", [0, 3, -2])
def test_sparse_rows_are_bounds_checked_at_both_ends(device, shift):
    parameters = "global int *start, global int *x, global int *y, int shift"
    k = compile_kernel(parameters, ROW_SUM_BODY, device=device, tuning="full")
    start = (np.r_[0, RNG.integers(0, 40, 200).cumsum()] - shift).astype(np.int32)
    x, y = RNG.integers(0, 99, start[-1] + shift, np.int32), np.zeros(200, np.int32)
    k(200, None, start, x, y, shift)
    assert np.array_equal(y, np.diff(np.r_[0, x.cumsum()][start + shift]))
    with pytest.raises(lw.KernelFault, match=rf"x\[{len(x) - 1}\]"):
        k(200, None, start, x[:-1], y, shift)
    with pytest.raises(lw.KernelFault, match=r"x\[-1\]"):
        k(200, None, start - 1, x, y, shift)


@on_every_cpu
@pytest.mark.parametrize("far", [2**63 - 1, 2**63 - 9, 2**62, -(2**62), -(2**63)])
def test_sparse_row_at_an_extreme_offset_faults(device, far):
    body = "for (int j = at[i]; j < at[i + 1]; j++) y[i] += vload16(0, x + far + j).s3;"
    parameters = "global int *at, global uchar *x, global int *y, long far"
    k = compile_kernel(parameters, body, device=device, tuning="full")
    at, x, y = np.arange(65, dtype=np.int32), np.ones(99, np.uint8), np.zeros(64, np.int32)
    for near in (0, 1):  # so that it is not specialized for one value
        k(64, None, at, x, y, near)
    assert (y == 2).all()
    with pytest.raises(lw.KernelFault, match=r"read of x\["):
        k(64, None, at, x[:1], y, far)


def test_aliased_loop_bound_is_not_hoisted():
    body = "for (int j = 0; j < bound[i]; j++) { other[i]--; trips[i]++; }"
    k = compile_kernel("global int *bound, global int *other, global int *trips", body, tuning="full")
    for overlaps, expected in ((False, 10), (True, 5)):
        bound, other, trips = np.repeat(np.int32([[10], [10], [0]]), 64, axis=1)
        k(64, None, bound, bound if overlaps else other, trips)
        assert (trips == expected).all()


@on_every_cpu
@pytest.mark.parametrize("before", [0, 1, 7])
def test_flag_store_overwrites_any_initial_value(device, before):
    k = compile_kernel("global int *flag, int n", "if (i == n) *flag = 1;", device=device)
    for n, expected in ((999, before), (17, 1)):
        k(100, None, flag := np.int32([before]), n)
        assert flag[0] == expected


@on_every_cpu
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (v & 1) b[i + 1] = v; else b[i + 1] = -v;", lambda a: np.where(a & 1, a, -a)),
        ("if (v & 1) b[i + 1] = v; else b[i + 301] = -v;", lambda a: np.where(a & 1, a, 0)),
        ("if (v > 9) b[i + 1] = 1; else if (v > 4) b[i + 1] = 2;", lambda a: (a > 4) * 2 - (a > 9)),
    ],
)
def test_stores_on_both_sides_of_a_branch(device, body, expected):
    a, b = RNG.integers(0, 20, 300, np.int32), np.zeros(601, np.int32)
    parameters = "global int *a, global int *b"
    compile_kernel(parameters, f"int v = a[i]; {body}", device=device, tuning="full")(300, None, a, b)
    assert np.array_equal(b[1:301], expected(a))


@pytest.mark.parametrize("other", [0, 1])
def test_loop_memory_promotion_of_fields(other):
    body = f"a += 2 * i; for (int j = i; j; j--) {{ a[0] += j; a[{other}] ^= a[0]; }}"
    a, reference = np.zeros((2, 64, 2), np.int32)
    compile_kernel("global int *a", body, tuning="full")(64, None, a)
    for i, row in enumerate(reference):
        for j in range(i, 0, -1):
            row[0] += j
            row[other] ^= row[0]
    assert np.array_equal(a, reference)


@on_every_cpu
def test_single_work_item_observes_its_own_stores(device):
    body = "for (int j = 0; j < n; j++) b[j] = a[j] + 1;"
    k = compile_kernel("global int *a, global int *b, int n", body, device=device, tuning="full")
    a = np.zeros(70_001, np.int32)
    k(1, 1, a[:-1], a[1:], len(a) - 1)
    assert np.array_equal(a, np.arange(len(a)))


@on_every_cpu
@pytest.mark.parametrize("n", [0, 100, 128, 1000])
def test_grid_stride_loop(device, n):
    body = "for (int j = i; j < n; j += get_global_size(0)) a[j] += j;"
    a = np.zeros(1001, np.int32)
    compile_kernel("global int *a, int n", body, device=device, tuning="full")(128, 64, a, n)
    assert np.array_equal(a, np.arange(1001) * (np.arange(1001) < n))


@on_every_cpu
@pytest.mark.parametrize(("type", "dtype"), [("int", np.int32), ("double", np.float64)])
@pytest.mark.parametrize("n", [2, 3, 4])
def test_small_matrix_products_with_and_without_aliasing(device, type, dtype, n):
    body = f"""for (int p = 0; p < {n}; p++) for (int q = 0; q < {n}; q++) {{
        {type} s = 0;
        for (int j = 0; j < {n}; j++) s += a[(i * {n} + p) * {n} + j] * b[(i * {n} + j) * {n} + q];
        c[(i * {n} + p) * {n} + q] = s; }}"""
    parameters = ", ".join(f"global {type} *{name}" for name in "abc")
    k = compile_kernel(parameters, body, device=device, tuning="full")
    a, b, c = RNG.integers(0, 4, (3, 203, n, n)).astype(dtype)
    k(203, None, a, b, c)
    assert np.array_equal(c, a @ b)
    reference = a.copy()
    for p, q in np.ndindex(n, n):
        reference[:, p, q] = (reference[:, p] * b[:, :, q]).sum(1)
    k(203, None, a, b, a)
    assert np.array_equal(a, reference)


@on_every_cpu
def test_gather_is_hoisted_only_if_executed_and_invariant(device):
    body = "for (int j = 0; j < n; j++) b[5 * i] += a[5 * i] % 7 + c[j];"
    parameters = "global int *a, global int *b, global int *c, int n"
    a, b, c = RNG.integers(1, 99, (3, 1000), np.int32)
    k = compile_kernel(parameters, body, device=device, tuning="full")
    for source in (a, b):
        reference = b.copy()
        for j in range(300):
            reference[::5] += (reference if source is b else a)[::5] % 7 + c[j]
        k(200, None, source, b, c, 300)
        assert np.array_equal(b, reference)
    with pytest.raises(lw.KernelFault, match=r"read of a\[995\]"):
        k(200, None, a[:995], b, c, 300)
    compile_kernel(parameters, body, device=device, tuning="full")(200, None, allocate_guarded_array(1), b, c, 0)
