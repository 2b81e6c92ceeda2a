"""printf against the C standard's examples and PoCL."""

import ctypes

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.launch import PRINTF_BUFFER_BYTES
from tests.builtins import pocl
from tests.builtins.kernel_runner import build_program, parametrize_all_devices

PORTABLE_CASES = [
    (r'"plain, 100%%\n"', "plain, 100%"),
    (r'"%d %i %u\n", -7, INT_MIN, -1', "-7 -2147483648 4294967295"),
    (r'"[%5d|%-5d|%05d|%+d|% d|%.3d]\n", 42, 42, -42, 4, 4, 7', "[   42|42   |-0042|+4| 4|007]"),
    (r'"%x %#X %#o %#x\n", 255, 255, 8, 0', "ff 0XFF 010 0"),
    (r'"%hhd %hu %ld %lx\n", 200, -1, LONG_MIN, 1UL << 40', f"-56 65535 {-(2**63)} 10000000000"),
    (r'"%f %.2e %g %G\n", 1.5f, 1234.5678, 0.25f, 1e-10', "1.500000 1.23e+03 0.25 1E-10"),
    (r'"[%8.3f|%-6.1f|%f]\n", 3.14159f, 2.0f, -INFINITY', "[   3.142|2.0   |-inf]"),
    (r'"%c%c %s [%5s|%.2s]\n", 111, 107, "text", "ab", "xyz"', "ok text [   ab|xy]"),
    (r'"%2.2v4hlf\n", (float4)(1, 2, 3, 4)', "1.00,2.00,3.00,4.00"),
    (r'"%#v2hhx %v3hd\n", (uchar2)(250, 1), (short3)(-1, 0, 1)', "0xfa,0x1 -1,0,1"),
    (r'"%v2ld %.1v2lf\n", (long2)(-1, 2), (double2)(0.5, -8)', "-1,2 0.5,-8.0"),
]
NON_PORTABLE_CASES = [
    (r'"%a %.1v2hf\n", 0.75f, (half2)(1, -2.5)', "0x1.8p-1 1.0,-2.5"),
    (r'"%d %zu %llu\n", get_global_size(0), sizeof(int), ULONG_MAX', f"1 4 {2**64 - 1}"),
    (r'"%v2d %v2hhd\n", (int2)(-1, 2), (char2)(-3, 4)', "-1,2 -3,4"),
    (r'"é %s %c%c\n", "π%d", 0xc3, 0xa9', "é π%d é"),
    (r'"%.17g\n", 0.1', "0.10000000000000001"),
]


def make_printf_source(cases):
    return "kernel void k() {" + "".join(f"printf({call});\n" for call, _ in cases) + "}"


@parametrize_all_devices
def test_conversions(device, capfd):
    build_program(make_printf_source(PORTABLE_CASES + NON_PORTABLE_CASES), device).k((1,), None)
    assert capfd.readouterr().out.splitlines() == [line for _, line in PORTABLE_CASES + NON_PORTABLE_CASES]


def test_random_conversions_match_libc(capfd):
    rng, text = np.random.default_rng(11), ctypes.create_string_buffer(1024)
    finite = np.array([0.0, -0.0, 0.5, 2.5, -1e-5, 999999.5, 1e300, 5e-324])
    numbers = {
        "n": np.array([0, 1, -1, 255, -(2**63), 2**63 - 1, 12345, -678]),
        "x": finite,
        "y": np.array([*finite[:4], np.inf, -np.inf, np.nan, -np.nan]),
    }
    calls, expected = [], []
    for name in rng.choice([*numbers], 150):
        flags = "".join(rng.choice([*"-+ #0"], rng.integers(3)))
        style = f"%{flags}{rng.choice(['', '3', '14'])}{rng.choice(['', '', '.', '.0', '.5'])}"
        spec = style + ("l" + rng.choice([*"diouxX"]) if name == "n" else rng.choice([*"fFeEgGa"]))
        calls.append(rf'printf("{spec}|\n", {name}[i]);')
        for number in numbers[name].tolist():
            number = (ctypes.c_int64 if name == "n" else ctypes.c_double)(number)
            ctypes.CDLL(None).snprintf(text, len(text), spec.encode(), number)
            expected.append(f"{text.value.decode()}|")
    source = "kernel void k(global long *n, global double *x, global double *y) {"
    source += f"int i = get_global_id(0); {''.join(calls)} }}"
    build_program(source, "interpreter").k((8,), None, *numbers.values())
    assert sorted(capfd.readouterr().out.splitlines()) == sorted(expected)


def test_output_matches_pocl():
    assert pocl.call_in_subprocess(pocl.capture_printf, make_printf_source(PORTABLE_CASES)).splitlines() == [
        x for _, x in PORTABLE_CASES
    ]


@parametrize_all_devices
def test_each_work_item_prints_whole_lines(device, capfd):
    source = r"""kernel void k() {
        int i = get_global_id(0);
        if (i % 3) printf("%s %d %-5s.\n", i & 1 ? "an odd number" : "even", i, "four" + i % 5);
    }"""
    program = build_program(source, device)
    lines = [f"{'an odd number' if i & 1 else 'even'} {i} {'four'[i % 5 :]:5}." for i in range(100) if i % 3]
    for _ in range(2):
        program.k((100,), (10,))
        assert sorted(capfd.readouterr().out.splitlines()) == sorted(lines)


@parametrize_all_devices
def test_a_full_buffer_drops_whole_records(device, capfd):
    source = rf"""kernel void k(global int *results) {{
        int i = get_global_id(0);
        results[i] = printf("%d %s\n", i, "{"x" * 500}" + i % 16);
    }}"""
    results = np.ones(PRINTF_BUFFER_BYTES // 400, np.int32)
    build_program(source, device).k((len(results),), None, results)
    assert set(results.tolist()) == {0, -1}
    kept = {f"{i} {'x' * (500 - i % 16)}" for i in np.flatnonzero(results == 0)}
    assert set(capfd.readouterr().out.splitlines()) == kept


@pytest.mark.parametrize("format", ["{}", 'get_global_id(0) ? "other" : {}'])
@pytest.mark.parametrize(
    ("text", "arguments", "expected"),
    [
        ('"%d"', "", "%d"),
        ('"%y %d"', ", 1", "%y 1"),
        ('"100%"', "", "100%"),
        ('"%.1f %d"', ", 1, 2.5f", "1.0 2"),
        ('"%s"', ", 1.0f", "%s"),
        ('"%v4hld"', ", (int2)(1)", "1,1,0,0"),
        ('"%llu %hhx %u%%"', ", 5ULL, -1, -1", "5 ff 4294967295%"),
        ('"%4s|%c|%s|%.1v2hlf"', """, "ab", 'c', "d", (float2)(1)""", "  ab|c|d|1.0,1.0"),
    ],
)
def test_mismatched_and_computed_formats(format, text, arguments, expected, capfd):
    source = f"kernel void k() {{ printf({format.format(text)}{arguments}); }}"
    lw.compile(source, "-w", "interpreter").k((1,), None)
    assert capfd.readouterr().out == expected


def test_format_from_a_table_in_a_portable_program(tmp_path, capfd):
    source = """constant char formats[2][8] = {"a%d;", "b%03d;"};
    kernel void k() { for (int i = 0; i < 2; i++) printf(formats[i], i + 1); }"""
    lw.compile(source, "-w").save(tmp_path / "program")
    lw.load(tmp_path / "program").k(1, None)
    assert capfd.readouterr().out == "a1;b002;"


def test_oversized_field_is_refused_with_its_line():
    with pytest.raises(lw.CompileError, match=r":3:3: error: printf: .*over the limit of 4095"):
        lw.compile('kernel void k() {\n\n  printf("%99999d", 1);\n}', "-w", "interpreter")
