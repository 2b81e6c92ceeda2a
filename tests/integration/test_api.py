"""Arguments, errors and portable programs."""

import array
import json

import numpy as np
import pytest
from helpers.kernels import SAXPY_SOURCE, compile_kernel, run_python

import lanewise as lw


def make_floats(count=64):
    return np.arange(count, dtype=np.float32)


def test_errors_and_warnings_name_the_file_and_line(tmp_path):
    path = tmp_path / "é k.cl"
    path.write_text("kernel void k(global int *a) {\n  a[0] = nope;\n}")
    with pytest.raises(lw.CompileError, match=r"é k\.cl:2:10: error: .*nope"):
        lw.load(path)
    path.write_text("kernel void k(global int *a) {\n  a[0, 1] = 1;\n}")
    for _ in ("cold", "cached"):
        with pytest.warns(lw.CompileWarning, match=r"é k\.cl:2:5: warning: left operand of comma"):
            k = lw.load(path).k
    with pytest.raises(lw.KernelFault) as caught:
        k(1, None, np.zeros(1, np.int32))
    assert caught.value.file == str(path)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (
            "int g(int); int f(int x) { return g(x); }\nint g(int x) { return f(x); }"
            "kernel void k(global int *a) { *a = f(1); }",
            "",
            r":2:.*recursion: k -> f -> g -> f",
        ),
        ("int f(void); kernel void k(global int *a) { *a = f(); }", "", "`f` is called but never"),
        (SAXPY_SOURCE, "-load evil.so", "unknown build option '-load'"),
        (SAXPY_SOURCE, "-D", "needs a value"),
        (
            "int f0(int x) { return x; }"
            + "".join(f"int f{k + 1}(int x) {{ return f{k}(x) + f{k}(x + 1); }}" for k in range(40))
            + "kernel void k(global int *a) { *a = f40(1); }",
            "",
            "instructions once inlined",
        ),
        (" " * (17 << 20), "", "over the limit of 16 MiB"),
    ],
    ids=["recursion", "undefined", "option", "empty define", "inlining", "size"],
)
def test_compile_error(source, options, message):
    with pytest.raises(lw.CompileError, match=message):
        lw.compile(source, options)


def make_read_only(data):
    data.flags.writeable = False
    return data


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ((64, None, 64, 1.0, make_floats()), "takes 4 arguments .* not 3"),
        (
            (64, None, 64, 1.0, np.zeros(64), make_floats()),
            "`x` .* needs float32 data, not float64",
        ),
        (
            (64, None, 64, 1.0, make_floats().astype(">f4"), make_floats()),
            "needs float32 data, not >f4",
        ),
        ((64, None, 2**31, 1.0, make_floats(), make_floats()), "2147483648 is out of range"),
        ((64, None, 1.5, 1.0, make_floats(), make_floats()), "`n` .* needs an integer"),
        ((64, None, 64, "1", make_floats(), make_floats()), "`a` .* needs a number"),
        ((64, None, 64, 1.0, [1.0], make_floats()), "`x` .* needs an array"),
        ((64, None, 64, 1.0, make_floats(), make_floats(128)[::2]), "`y` .* not C-contiguous"),
        ((64, None, 64, 1.0, make_floats(), make_read_only(make_floats())), "`y` .* read-only"),
        ((64, 48, 64, 1.0, make_floats(), make_floats()), r"\(48,\) does not divide .* \(64,\)"),
        ((64, (8, 8), 64, 1.0, make_floats(), make_floats()), "differ in length"),
        ((8192, 8192, 64, 1.0, make_floats(), make_floats()), "over the limit"),
        ((-1, None, 64, 1.0, make_floats(), make_floats()), "global size must be"),
        (((1, 1, 1, 1), None, 64, 1.0, make_floats(), make_floats()), "one to three integers"),
    ],
)
def test_launch_error(launch, message):
    with pytest.raises(lw.LaunchError, match=message):
        lw.compile(SAXPY_SOURCE).saxpy(*launch)


def test_local_memory_over_the_limit_is_rejected():
    k = compile_kernel("local int *s, global int *a", "s[0] = 1; a[0] = s[0];")
    with pytest.raises(lw.LaunchError, match="needs 1,073,741,824 bytes of local memory"):
        k(1, 1, lw.Local(1 << 30), np.zeros(1, np.int32))


def test_inputs_may_be_strided_read_only_or_any_buffer():
    y, saxpy = array.array("f", [0] * 64), lw.compile(SAXPY_SOURCE)["saxpy"]
    saxpy([64], [8], np.int64(64), 1, make_read_only(make_floats(128))[::2], y)
    saxpy(0, None, 64, 1, make_floats(), y)
    assert list(y) == list(range(0, 128, 2))


def test_compatible_pointer_types_are_accepted():
    z = np.array([1 + 2j, 3 + 4j], np.complex64)
    compile_kernel("global float2 *z", "z[i] = z[i].yx;")(2, None, z)
    signed, anything = np.array([-1], np.int32), np.zeros(1)
    compile_kernel("global uint *u, global char *c", "u[0] >>= 1; c[7] = 64;")(1, None, signed, anything)
    assert (z.tolist(), signed[0], anything[0]) == ([2 + 1j, 4 + 3j], 2**31 - 1, 2.0)


def test_kernels_by_name():
    program = lw.compile("kernel void save() {} kernel void other() {}")
    assert program.save is program["save"] and list(program) == ["save", "other"]
    assert not hasattr(program, "missing")
    with pytest.raises(lw.Error, match="the program has: save, other"):
        program["missing"]


def test_device_array_keeps_its_own_copy():
    y = make_floats()
    kept = lw.to_device(y, "cpu")
    for _ in range(2):
        lw.compile(SAXPY_SOURCE).saxpy(64, None, 64, 1, y, kept)
    assert np.array_equal(kept.numpy(), 3 * make_floats()) and np.array_equal(y, make_floats())


@pytest.mark.parametrize("saved", [b"\xef\xbb\xbf%s", b"// caf\xe9\r\n%s", b"%s// no newline"])
def test_source_with_bom_latin1_or_crlf(tmp_path, saved):
    (tmp_path / "k.cl").write_bytes(saved % SAXPY_SOURCE.replace("\n", "\r\n").encode())
    y = make_floats()
    lw.load(tmp_path / "k.cl").saxpy(64, None, 64, 1, make_floats(), y)
    assert np.array_equal(y, 2 * make_floats())


@pytest.fixture
def portable_program_path(tmp_path):
    (tmp_path / "scale.h").write_text("#define SCALE (BASE + 1)\n")
    source = """#include "scale.h"
        kernel void k(global float *y) {
            y[get_global_id(0)] *= SCALE * M_PI_F; }"""
    (tmp_path / "k.cl").write_text(source)
    lw.load(tmp_path / "k.cl", "-DBASE=2").save(tmp_path / "k.lwp")
    (tmp_path / "scale.h").unlink()
    return tmp_path / "k.lwp"


def test_portable_program_runs_without_clang(portable_program_path):
    script = """
        sys.modules["ziglang"] = None
        y = np.ones(3, np.float32)
        lw.load(sys.argv[1]).k(3, None, y)
        print(round(float(y[2]), 3))
    """
    assert (
        run_python(script, portable_program_path, LANEWISE_CACHE_DIR=portable_program_path.parent / "empty") == "9.425"
    )


def test_portable_program_of_another_release_is_rebuilt_from_its_source(portable_program_path):
    content = json.loads(portable_program_path.read_text()) | {"code_version": 0, "kernels": "unknown"}
    portable_program_path.write_text(json.dumps(content))
    y = np.ones(3, np.float32)
    with pytest.raises(lw.KernelFault, match=r"k\.cl:3:"):
        lw.load(portable_program_path).k(4, None, y)
    lw.load(portable_program_path).k(3, None, y := np.ones(3, np.float32))
    assert y[2] == pytest.approx(3 * np.pi)


@pytest.mark.parametrize("damage", [lambda t: t[:-99], lambda t: t.replace("fmul", "fadd")])
def test_corrupt_portable_program_is_rejected(portable_program_path, damage):
    portable_program_path.write_text(damage(portable_program_path.read_text()))
    with pytest.raises(lw.CompileError, match="not a whole portable program"):
        lw.load(portable_program_path)
