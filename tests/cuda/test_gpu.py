"""Launches on a real GPU: faults, limits, tiers, threads and forks."""

import multiprocessing
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.targets.nvidia.loader import LoadedGpuKernel
from tests.cuda.forced_paths import force_edge_splitting, needs_gpu

pytestmark = needs_gpu
both_tiers = pytest.mark.parametrize("tuning", ["quick", "full"])
ADD_SOURCE = """kernel void k(int n, int step, global int *x) {
    int i = get_global_id(0);
    if (i < n) x[i] += step;
}"""


def compile_kernel(source, tuning="auto", options=""):
    return lw.compile(source, options, "cuda", tuning=tuning).k


def test_device_names():
    assert compile_kernel(ADD_SOURCE).device is lw.compile(ADD_SOURCE, device="CUDA:0").k.device
    with pytest.raises(lw.LaunchError, match="no device cuda:99"):
        lw.compile(ADD_SOURCE, device="cuda:99")


@pytest.mark.parametrize("seed", range(8))
def test_a_fault_reports_its_work_item_and_writes_nothing(seed, monkeypatch):
    force_edge_splitting(monkeypatch, random.Random(seed))
    source = """kernel void k(global const int *to, global int *x) {
        int i = get_global_id(1) * get_global_size(0) + get_global_id(0);
        x[to[i]] = 1 + SEES;
    }""".replace("SEES", "get_local_id(0) / 99" if seed % 2 else "0")
    k, rng = compile_kernel(source, "full" if seed else "quick"), np.random.default_rng(seed)
    for x, y in ((0, 0), (399, 299), *rng.integers(0, 300, (4, 2)).tolist()):
        to, memory = np.zeros((300, 400), "i4"), np.zeros(8, "i4")
        to[y, x] = 5
        with pytest.raises(lw.KernelFault) as fault:
            k((400, 300), (8, 12), to, memory[:4])
        assert (fault.value.work_item, fault.value.index, fault.value.line) == ((x, y), 5, 3)
    k((400, 300), (8, 12), to, memory)
    assert memory.tolist() == [1, 0, 0, 0, 0, 1, 0, 0]


@both_tiers
def test_an_out_of_bounds_write_leaves_the_adjacent_buffer_unchanged(tuning):
    source = "kernel void k(global int *x, global int *rest) { x[get_global_id(0)] = 1; rest[0] = 0; }"
    memory = np.zeros(1 << 20, "i4")
    with pytest.raises(lw.KernelFault):
        compile_kernel(source, tuning)(1 << 20, None, memory[:1000], memory[999:])
    assert not memory[1000:].any()


@both_tiers
@pytest.mark.parametrize(
    "wait",
    [
        "while (!done) barrier(CLK_LOCAL_MEM_FENCE);",
        "while (!atomic_or(&done, 0));",
        "for (int k = 0; k < 9; k++) barrier(CLK_LOCAL_MEM_FENCE);",
    ],
)
def test_a_faulted_work_item_does_not_deadlock_its_group(wait, tuning):
    source = f"""kernel void k(global int *x) {{
        local int done;
        done = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 70) done = x[x[0]];
        barrier(CLK_LOCAL_MEM_FENCE);
        {wait}
        x[1] = 1;
    }}"""
    k = compile_kernel(source, tuning)
    with pytest.raises(lw.KernelFault) as fault:
        k(128, 128, np.int32([9, 0, 1]))
    assert fault.value.work_item == (70,)
    k(128, 128, x := np.int32([2, 0, 1]))
    assert x[1] == 1


@both_tiers
@pytest.mark.parametrize("type", ["float4", "int", "double2", "short3", "long16"])
def test_misaligned_pointers_work(type, tuning):
    source = f"""kernel void k(global char *x, global char *y, int shift) {{
        int i = get_global_id(0);
        local char near[4 * sizeof({type}) + 16];
        ((local {type} *)(near + shift))[i] = ((global {type} *)(x + shift))[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        ((global {type} *)y)[i] = ((local {type} *)(near + shift))[i];
    }}"""
    gpu_kernel = compile_kernel(source, tuning)
    reference = lw.compile(source, device="interpreter").k
    for start, shift in ((0, 0), (0, 4), (4, 0), (1, 2), (8, 8), (2, 0), (0, 0)):
        results = []
        for k in (gpu_kernel, reference):
            memory = np.arange(2048).astype("u1") % 61
            k(4, 4, memory[start:], memory[1024 + start :], shift)
            results.append(memory[1024 + start :][:6].tolist())
        assert results[0] == results[1]


@pytest.mark.parametrize("local", [(32, 1, 1), (4, 4, 2), (16, 16, 1)])
def test_groups_that_share_a_block_keep_their_own_memory_and_ids(local):
    source = """kernel void k(global const int *from, global int *x, local int *near) {
        local char tag[3];
        int i = get_local_linear_id(), all = get_global_linear_id();
        near[i] = all;
        if (i == 5) tag[1] = get_group_id(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        x[all] = near[from[all]] + tag[1];
    }"""
    size, count = (local[0] * 1001, local[1] * 5, local[2] * 3), int(np.prod(local))
    order = np.random.default_rng(0).integers(0, count, size[::-1], "i4")
    results = np.zeros((2, *order.shape), "i4")
    for device, x in zip(("cpu", "cuda"), results, strict=True):
        k = lw.compile(source, "-cl-std=CL2.0", device, tuning="full").k
        k(size, local, order, x, lw.Local(4 * count))
    assert np.array_equal(*results)
    order[-1, 3, 2007] = count
    with pytest.raises(lw.KernelFault) as fault:
        k(size, local, order, x, lw.Local(4 * count))
    assert fault.value.work_item == (2007, 3, size[2] - 1)


def test_a_stencil_is_correct_at_its_edges_as_the_size_changes():
    source = """kernel void k(int w, int h, global const int *x, global int *y) {
        int i = get_global_id(0), j = get_global_id(1), sum = 0;
        if (i >= w || j >= h) return;
        for (int v = -1; v < 2; v++)
            for (int u = -1; u < 2; u++)
                sum += x[clamp(j + v, 0, h - 1) * w + clamp(i + u, 0, w - 1)];
        y[j * w + i] += sum;
    }"""
    k, rng = compile_kernel(source, "full"), np.random.default_rng(0)
    for w, h in ((2048, 1024), (1999, 1501), (3, 5), (1500, 1777), (4100, 33)):
        x = rng.integers(0, 1000, (h, w), "i4")
        k((w + -w % 16, h + -h % 16), (16, 16), w, h, x, y := np.zeros_like(x))
        padded = np.pad(x, 1, "edge")
        assert np.array_equal(y, sum(padded[v : v + h, u : u + w] for v, u in np.ndindex(3, 3)))


@pytest.mark.parametrize("at", [(1, 1, 1), (158, 50, 40), (80, 94, 33), (2, 70, 78), (80, 50, 40)])
def test_every_face_of_a_split_grid_runs_once_and_reports_its_faults(at):
    source = """kernel void k(global const int *to, global int *x) {
        int i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
        int at = (k * 96 + j) * 160 + i;
        x[at] += 1 + get_local_id(0) / 8;
        if (i > 0 && j > 0 && k > 0 && i < 159 && j < 95 && k < 79) x[at + to[at]] += 2;
    }"""
    k, (to, x) = compile_kernel(source, "full"), np.zeros((2, 80, 96, 160), "i4")
    k((160, 96, 80), (8, 4, 2), to, x)
    assert np.array_equal(x, np.pad(np.full((78, 94, 158), 3), 1, constant_values=1))
    to[at[::-1]] = x.size
    with pytest.raises(lw.KernelFault) as fault:
        k((160, 96, 80), (8, 4, 2), to, x)
    assert fault.value.work_item == at


def test_negating_short_min_stays_negative():
    source = """kernel void k(global short *x, global int *y) {
        short negated = -x[0], size = abs(x[1]);
        y[0] = negated; y[1] = negated < 0; y[2] = size; y[3] = size < 0;
        x[2] = sub_sat((short)0, x[2]);
    }"""
    compile_kernel(source)(1, None, x := np.full(3, -32768, "i2"), y := np.zeros(4, "i4"))
    assert [*y, x[2]] == [-32768, 1, -32768, 1, 32767]


@both_tiers
def test_a_loop_that_ends_when_its_counter_wraps(tuning):
    source = """kernel void k(global uint *x) {
        uint i = get_global_id(0), sum = 0, n = x[i];
        do sum = sum * 3 + 1; while (--n < 0x80000001);
        x[i] = sum;
    }"""
    compile_kernel(source, tuning)(8, None, x := np.arange(8, dtype="u4"))
    assert x.tolist() == [3 ** (n + 1) // 2 for n in range(8)]


@pytest.mark.parametrize("type", ["char", "uchar", "short", "ushort", "int", "uint"])
def test_rounding_and_saturating_conversions(type):
    modes = {"rte": np.rint, "rtz": np.trunc, "rtp": np.ceil, "rtn": np.floor}
    results = ", ".join(f"convert_{type}_sat_{mode}(x[i])" for mode in modes)
    source = f"""kernel void k(global float *x, global long4 *y) {{
        int i = get_global_id(0);
        y[i] = (long4)({results});
    }}"""
    limits = np.iinfo({"char": "byte", "uchar": "ubyte", "int": "i4", "uint": "u4"}.get(type, type))
    near = np.add.outer([0, limits.min, limits.max], np.arange(-2, 2, 0.25)).ravel()
    x = np.float32([*near, np.nan, np.inf, -np.inf, 1e-45, -1e-45, 3e38])
    compile_kernel(source)(x.size, None, x, y := np.zeros((x.size, 4), "i8"))
    expected = np.nan_to_num([rounded(x.astype("f8")) for rounded in modes.values()])
    assert np.array_equal(y.T, expected.clip(limits.min, limits.max))


def test_mul_hi_with_constants():
    source = """kernel void k(global ulong *x) {
        size_t i = get_global_id(0);
        x[i] = mul_hi(x[i], 3UL) ^ mul_hi(x[i], 0xffffffffUL);
    }"""
    x = np.random.default_rng(0).integers(0, 2**64, 64, "u8")
    x[:2] = 2**64 - 1, 0x5555555555555556
    expected = [n * 3 >> 64 ^ n * 0xFFFFFFFF >> 64 for n in x.tolist()]
    compile_kernel(source)(64, None, x)
    assert x.tolist() == expected


def test_a_misaligned_atomic_is_an_error():
    k = compile_kernel("kernel void k(global char *x, int at) { atomic_inc((global int *)(x + at)); }")
    with pytest.raises(lw.KernelFault, match="misaligned atomic update at byte 2 of x"):
        k(64, None, x := np.zeros(4, "i4"), 2)
    k(64, None, x, 4)
    assert x.tolist() == [0, 64, 0, 0]


@both_tiers
def test_local_memory_up_to_the_limit(tuning):
    source = """kernel void k(local int *near, int n, global int *x) {
        int i = get_local_id(0);
        for (int j = i; j < n; j += 256) near[j] = j;
        barrier(CLK_LOCAL_MEM_FENCE);
        x[i] = near[n - 1 - i];
    }"""
    k, x = compile_kernel(source, tuning), np.zeros(256, "i4")
    limit = k.device.local_memory
    k(256, 256, lw.Local(limit), limit // 4, x)
    assert x.tolist() == [limit // 4 - 1 - i for i in range(256)]
    with pytest.raises(lw.LaunchError, match="local memory"):
        k(256, 256, lw.Local(limit + 4), 256, x)


@both_tiers
@pytest.mark.parametrize(
    ("size", "local"),
    [((2**32 + 2**20 + 3,), None), ((2, 70_000, 1), (1, 1, 1)), ((1, 1, 5_000_000), None)],
)
def test_large_grids(size, local, tuning):
    source = """kernel void k(global ulong *sum) {
        size_t i = get_global_linear_id();
        if (i % 4099 == 0) atom_add(sum, i + SEES);
    }""".replace("SEES", "get_group_id(1)" if local else "0")
    compile_kernel(source, tuning, "-cl-std=CL2.0")(size, local, total := np.zeros(1, "u8"))
    ids = range(0, int(np.prod(size)), 4099)
    assert total[0] == sum(ids) + (sum(i // 2 for i in ids) if local else 0)


@both_tiers
def test_a_buffer_over_4_gib(tuning):
    source = "kernel void k(global int *x) { size_t i = get_global_id(0); x[i] = i / 3; }"
    k, count = compile_kernel(source, tuning), 2**30 + 2**20
    if k.device.global_memory < 16 * count:
        pytest.skip("this GPU is too small")
    array = lw.to_device(np.zeros(count, "i4"), "cuda")
    k(count, None, array)
    array.memory.read((tail := np.zeros(4, "i4")).view("u1"), 4 * count - 16)
    assert tail.tolist() == [i // 3 for i in range(count - 4, count)]
    with pytest.raises(lw.KernelFault) as fault:
        k(count + 1, None, array)
    assert fault.value.index == count


def test_changing_scalars_and_sizes_stop_recompiling(monkeypatch):
    loads, load = [], LoadedGpuKernel._load_module
    monkeypatch.setattr(LoadedGpuKernel, "_load_module", lambda *args: loads.append(load(*args)))
    k, expected = compile_kernel(ADD_SOURCE, "full"), np.zeros(1 << 21, "i4")
    x = lw.to_device(expected, "cuda")
    for step in range(200):
        n = expected.size - 1237 * step
        k(n + -n % 256, 256, n, step, x)
        expected[:n] += step
        if step == 10:
            loads.clear()
    assert np.array_equal(x.numpy(), expected)
    assert not loads


def test_cached_launches_track_their_arguments_and_do_not_retain_them():
    k, references = compile_kernel(ADD_SOURCE, "quick"), []
    for step in range(1, 6):
        x = lw.to_device(np.zeros(8, "i4"), "cuda")
        for n in (8, 8, 8, 4, 8, 4, 4):
            k((8,), None, n, step, x)
        k([8], None, 1, 100, x)
        assert x.numpy().tolist() == [100 + 7 * step] + [7 * step] * 3 + [4 * step] * 4
        assert k._launch_cache.find_call((8,), None, None, (8, step, x))
        references.append(weakref.ref(x))
        del x
    assert not any(reference() for reference in references)


def test_a_cached_launch_reports_its_fault():
    k = compile_kernel("kernel void k(global int *x) { x[++x[0]] = 1; }", "quick")
    x = lw.to_device(np.zeros(6, "i4"), "cuda")
    for _ in range(5):
        k(1, None, x)
    with pytest.raises(lw.KernelFault, match=r"x\[6\]"):
        k(1, None, x)


def test_optimized_code_is_not_used_for_aliasing_arrays():
    source = """kernel void k(global int *a, global const int *b) {
        int i = get_global_id(0), before = b[i];
        a[i] = before + 1;
        a[i] += b[i];
    }"""
    k = compile_kernel(source, "full")
    a, b = np.zeros((2, 1000), "i4")
    k(1000, None, a, b)
    k(1000, None, b, b)
    assert (set(a), set(b)) == ({1}, {2})


def test_approximate_functions_give_the_same_bits_for_constants():
    source = """kernel void k(int n, global float *x) {
        x[0] /= n; x[1] = rsqrt((float)n); x[2] = sqrt((float)n); x[3] = native_sin((float)n);
        x[4] = 5.0f / n; x[5] = exp(0.37f * n); x[6] = tanh(0.37f * n); x[7] = exp2(-0.3f * n);
    }"""
    for n in (1, 3, 7, 64, 1001, -(2**30)):
        results = np.full((2, 8), 1.7, "f4")
        for tuning, x in zip(("quick", "full"), results, strict=True):
            compile_kernel(source, tuning)(1, None, n, x)
        assert results[0].tobytes() == results[1].tobytes()


def test_threads_share_a_kernel_and_see_only_their_own_faults():
    k = compile_kernel(ADD_SOURCE)

    def launch_repeatedly(number):
        x, faults = np.zeros(5000, "i4"), 0
        for _ in range(50):
            try:
                k(5120, 256, 5000 + number % 2, number, x)
            except lw.KernelFault:
                faults += 1
        return faults, set(x.tolist())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(launch_repeatedly, range(8))) == [(50 * (n % 2), {50 * n}) for n in range(8)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_gets_a_clear_error():
    k, x = compile_kernel(ADD_SOURCE), lw.to_device(np.zeros(4, "i4"), "cuda")
    for _ in range(50):
        k(4, None, 4, 0, x)
    k(4, None, 4, 1, x)

    def use_gpu_in_child():
        for use in (lambda: k(4, None, 4, 0, x), x.numpy, lambda: lw.to_device([1], "cuda")):
            with pytest.raises(lw.LaunchError, match="spawn"):
                use()

    process = multiprocessing.get_context("fork").Process(target=use_gpu_in_child)
    process.start()
    process.join()
    assert process.exitcode == 0
    k(4, None, 4, 1, x)
    assert x.numpy().tolist() == [2] * 4
