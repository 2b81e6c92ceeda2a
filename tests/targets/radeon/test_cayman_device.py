"""OpenCL C on the device `cayman`."""

import numpy as np
import pytest
from fuzz.generator import generate_program
from fuzz.outcomes import REFERENCE, describe_mismatch, run_kernel

import lanewise as lw
from benchmarks.measure import load_kernel, verify_outputs
from benchmarks.runtimes import LanewiseRuntime
from benchmarks.suites import get_source_path, load_workloads, make_case

CORE_WORKLOADS = load_workloads("core")
RNG = np.random.default_rng(3)


def compile_kernel(parameters, body, device="cayman", **options):
    source = f"kernel void k({parameters}) {{\nint i = get_global_id(0);\n{body}\n}}"
    return lw.compile(source, device=device, **options).k


@pytest.mark.parametrize("name", CORE_WORKLOADS)
def test_core_kernel(name):
    case, source = (make_case(CORE_WORKLOADS[name], "small"), get_source_path(CORE_WORKLOADS[name]).read_text())
    loaded = load_kernel(LanewiseRuntime("cayman", "quick"), name, source, case)
    loaded.launch(case.global_size, case.local_size)
    verify_outputs(loaded.read, case)


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_random_kernel(seed):
    generated = generate_program(seed, ["doubles", "atomics", "atomics64"], False).render_kernel()
    assert not describe_mismatch(
        run_kernel(LanewiseRuntime("cayman", "full"), generated), run_kernel(REFERENCE, generated)
    )


@pytest.mark.parametrize(
    "body",
    [
        "a[i + 3 * (i == 62)] = 1;",
        "a[i] = a[i == 9 ? -(1L << 50) : 0];",
        "local int t[64]; t[i + 1] = i; barrier(CLK_LOCAL_MEM_FENCE); a[i] = t[i];",
        "int t[5]; for (int k = 0; k < 5; k++) t[k] = a[k]; a[i] = t[i == 7 ? 5 : i % 5];",
        "*(i == 4 ? (global int *)0 : a) = 0;",
    ],
)
@pytest.mark.parametrize("device", ["cayman", "tahiti"])
def test_fault_message_matches_the_cpu(body, device):
    messages = []
    for name in ("cpu", device):
        with pytest.raises(lw.KernelFault) as fault:
            compile_kernel("global int *a", body, name)(64, 64, np.zeros(64, np.int32))
        messages.append(str(fault.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("store", ["a[i] = 1;", "*(global int *)((size_t)a + 4 * i ^ n) = 1;"])
def test_unchecked_code_faults_out_of_bounds(store):
    memory = np.zeros(64, np.int32)
    with pytest.raises(lw.KernelFault, match="out-of-bounds"):
        compile_kernel("global int *a, int n", store, unchecked=True)(64, 64, memory[:32], 0)
    assert not memory[32:].any()


@pytest.mark.parametrize("device", ["cayman", "tahiti"])
def test_misaligned_accesses(device):
    body = """
    local uchar cells[600]; uchar own[12];
    *(local ulong *)(cells + 9 * i) = *(global ulong *)(a + 9 * i + n);
    for (int k = 0; k < 12; k++) own[k] = 0;
    *(ulong *)(own + n) = *(local ulong *)(cells + 9 * i);
    *(global uint *)(b + 5 * i + n) = *(uint *)(own + n + 2);"""
    a, b = RNG.integers(0, 256, 580, np.uint8), np.zeros(321, np.uint8)
    compile_kernel("global uchar *a, global uchar *b, int n", body, device)(64, 64, a, b, 1)
    assert (b[1:].reshape(64, 5)[:, :4] == a[1:577].reshape(64, 9)[:, 2:6]).all()


def test_division_and_sqrt_meet_their_ulp_limits():
    x, y = RNG.integers(0, 2**32, (2, 20000), np.uint32).view(np.float32)
    edge_values = np.float32([0, -0.0, 1, 3, 1e-45, 1e-39, 3e38, np.inf, np.nan])
    x[:81], y[:81] = np.repeat(edge_values, 9), np.tile(edge_values, 9)
    with np.errstate(all="ignore"):
        expected = np.stack([x / y, np.sqrt(x)], axis=1)
    for options, ulps in (("-cl-fp32-correctly-rounded-divide-sqrt", 0), ("", 2)):
        actual, body = np.zeros_like(expected), "out[i] = (float2)(x[i] / y[i], sqrt(x[i]));"
        parameters = "global float *x, global float *y, global float2 *out"
        compile_kernel(parameters, body, options=options)(len(x), None, x, y, actual)
        assert (np.isnan(actual) == np.isnan(expected)).all()
        ulp_errors = actual.view(np.int32).astype(int) - expected.view(np.int32)
        assert abs(ulp_errors[~np.isnan(expected)]).max() <= ulps


def test_byte_stores_to_a_private_array():
    body = """uchar t[8]; for (int k = 0; k < 8; k++) t[k] = i + k;
    t[a[i] & 7] = 200; a[i] = t[0] + t[1] + t[2] + t[3] + t[i & 7];"""
    a, table = RNG.integers(0, 8, 64, np.int32), np.arange(64)[:, None] + np.arange(8)
    table[range(64), a] = 200
    compile_kernel("global int *a", body)(64, None, a)
    assert (a == table[:, :4].sum(axis=1) + table[range(64), np.arange(64) % 8]).all()


def test_negative_zero_and_int_min_are_preserved():
    body = """out[i] = (long4)(as_int(x[i] > 0 ? -0.0f : x[i]), x[i] > 0 ? INT_MIN : i,
                               convert_int_sat(x[i]), convert_long_sat(x[i]));"""
    out = np.zeros((2, 4), np.int64)
    compile_kernel("global long4 *out, global float *x", body)(2, None, out, np.float32([1, -np.inf]))
    assert out.tolist() == [[-(2**31), -(2**31), 1, 1], [-(2**23), 1, -(2**31), -(2**63)]]


def test_oversized_alu_clause_from_llvm():
    factors = RNG.integers(2**20, 2**32, 70, np.uint32)
    body = "".join(f"a[i] = (a[i] ^ {k + 99}) * {f}u;" for k, f in enumerate(factors))
    a = np.arange(64, dtype=np.uint32)
    expected = a.copy()
    for k, factor in enumerate(factors):
        expected = (expected ^ k + 99) * factor
    compile_kernel("global uint *a", f"if (i != 5) {{ {body} }}")(64, None, a)
    assert (a == np.where(np.arange(64) == 5, 5, expected)).all()


@pytest.mark.parametrize("body", ["", "a[i] = i; volatile local int t[64]; t[i & 63] = a[0];"])
def test_a_kernel_that_ends_in_an_alu_clause(body):
    a = np.zeros(64, np.int32)
    compile_kernel("global int *a", body, unchecked=True)(64, 64, a)
    assert (a == np.arange(64) * bool(body)).all()


def test_arguments_tables_halves_atomics_and_images():
    source = """
    constant short table[5] = {3, -1, 4, -1, 5};
    typedef struct { char c; long l; } Pair;
    kernel void k(global long *out, global half *h, global int *most, constant int *c, Pair p,
                  uchar u, float2 f, read_only image2d_t picture) {
        int i = get_global_id(0);
        out[i] = table[i % 5] * p.l + p.c + u + c[i & 1] + read_imageui(picture, (int2)(i, 1)).y;
        vstore_half(vload_half(i, h) * f.y, i, h);
        atomic_max(most + 1, i), atomic_inc(most);
    }"""
    i, pixels = np.arange(64), RNG.integers(0, 256, (2, 64, 4), np.uint8)
    out, h, atomic_results = np.zeros(64, np.int64), i.astype(np.float16), np.zeros(2, np.int32)
    pair = np.array((-2, 2**40), np.dtype("i1, i8", align=True))
    lw.compile(source, device="cayman").k(
        64, None, out, h, atomic_results, np.int32([10, 20]), pair, 200, (0, 0.25), lw.Image(pixels)
    )
    expected = np.array([3, -1, 4, -1, 5])[i % 5] * 2**40 + 208 + 10 * (i % 2) + pixels[1, :, 1]
    assert (out == expected).all() and (h == i / 4).all() and atomic_results.tolist() == [64, 63]


def test_one_array_passed_twice_has_one_address():
    a = np.zeros(4, np.int32)
    compile_kernel("global int *a, global int *b", "a[0] = a == b;")(1, None, a, a)
    assert a[0] == 1


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        ("a[i] = atomic_inc(a);", "a global atomic whose result is used"),
        ("atomic_cmpxchg(a, 0, 1);", "a global compare-and-exchange"),
        ('printf("%d", i);', "printf"),
        ("int t[200]; t[a[0]] = 1; a[i] = t[a[1]];", "the array t: private arrays may total"),
    ],
)
def test_unsupported_constructs_are_diagnosed(body, construct):
    with pytest.raises(lw.CompileError, match=f":3:.*cannot compile {construct}"):
        compile_kernel("global int *a", body)


def test_doubles_fail_the_build_and_double_literals_are_floats(tmp_path):
    source = "kernel void k(global float *a) {\n a[0] = sin((double)a[0]); }"
    with pytest.raises(lw.CompileError, match=r":2:.*requires cl_khr_fp64"):
        lw.compile(source, device="cayman")
    lw.compile(source).save(tmp_path / "program")
    with pytest.raises(lw.CompileError, match=r":2:.*cannot compile double precision"):
        lw.load(tmp_path / "program", device="cayman")
    result = np.float32([3])
    lw.compile("kernel void k(global float *a) { *a *= 0.1; }", "-w", "cayman").k(1, None, result)
    assert result[0] == np.float32(3) * np.float32(0.1)


def test_llvm_running_out_of_registers_is_an_error():
    loads = "".join(f"float4 v{k} = a[{k}];" for k in range(140))
    stores = "".join(f"a[i + {k}] = v{139 - k};" for k in range(140))
    with pytest.raises(lw.CompileError, match="128 registers"):
        compile_kernel("global float4 *a", loads + stores, unchecked=True)(1, None, np.zeros(560, "f4"))


def test_comparisons_and_selects_of_edge_case_floats():
    conditions = [f"{no}(x {op} {y})" for no in ("", "!") for op in ("<", "<=", ">", ">=", "==") for y in "y0"]
    select_arms = ["x : y", "y : x", "-x : -y", "1.0f : 0.0f", "0.0f : -x", "x : 0.0f", "0.0f : x"]
    expressions = [f"{test} ? {pick}" for test in conditions for pick in select_arms]
    expressions += ["fmin(x, y)", "fmax(x, 0.0f)", "-(x * y)", "-(x + y)", "-(x - y)", "0.0f - x"]
    expressions += ["-(x > y ? 0.0f : y)", "-fabs(x) + y", "(float)(long)x", "(float)(ulong)y"]
    edge_values = np.float32([0, -0.0, 1, -1, 2.5, 1e-40, 3e12, np.inf, -np.inf, np.nan])
    pairs = np.stack(np.meshgrid(edge_values, edge_values), axis=-1)
    body = "".join(
        f"{{ float x = in[i].x, y = in[i].y; out[{100 * k} + i] = {text}; }}" for k, text in enumerate(expressions)
    )
    actual, expected = np.zeros((2, len(expressions), 100), np.float32)
    for device, out in (("cayman", actual), ("interpreter", expected)):
        parameters = "global float *out, volatile global float2 *in"
        compile_kernel(parameters, body, device, unchecked=True)(100, None, out, pairs)
    same = (actual.view(np.uint32) == expected.view(np.uint32)) | np.isnan(actual) & np.isnan(expected)
    assert [text for text, row in zip(expressions, same, strict=True) if not row.all()] == []


@pytest.mark.parametrize("name", ["char", "ushort", "int", "uint", "long", "ulong"])
def test_conversions_and_division_agree_with_the_interpreter(name):
    expressions = [f"as_uint(convert_float{mode}(m))" for mode in ("", "_rtz", "_rtn")]
    expressions += [f"convert_{name}_sat{mode}(f)" for mode in ("", "_rte")]
    expressions += ["m / n", "m % n", "m / 7", "m >> n", "clz(m)", "mul_hi(m, n)", "add_sat(m, n)"]
    body = f"{name} m = words[i], n = words[i ^ 1] >> i % 64; float f = reals[i];" + "".join(
        f"out[{512 * k} + i] = {text};" for k, text in enumerate(expressions)
    )
    words = RNG.integers(-(2**63), 2**63, 512) >> RNG.integers(0, 64, 512)
    words[:4] = -(2**63), -1, -(2**31), 0
    floats = np.append(words[3:] * 1.25, [np.nan, np.inf, -np.inf]).astype(np.float32)
    actual, expected = np.zeros((2, len(expressions), 512), np.int64)
    for device, out in (("cayman", actual), ("interpreter", expected)):
        parameters = "global long *out, global long *words, global float *reals"
        compile_kernel(parameters, body, device, unchecked=True)(512, None, out, words, floats)
    assert [text for text, row in zip(expressions, actual == expected, strict=True) if not row.all()] == []
