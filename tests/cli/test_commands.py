import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from helpers.kernels import SAXPY_SOURCE

KERNEL_PATHS = sorted((Path(__file__).parents[2] / "benchmarks" / "kernels").glob("*.cl"))


@pytest.fixture
def run_lanewise(run_lanewise):
    """Return a function that runs a command, and returns its status and combined output."""
    Path("k.cl").write_text(SAXPY_SOURCE)

    def run_command(command_line, *extra_arguments):
        status, out, err = run_lanewise(shlex.join([*command_line.split(), *map(str, extra_arguments)]))
        return status, out + err

    return run_command


def test_run_reads_and_saves_arrays(run_lanewise):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save("x.npy", np.asfortranarray(x.astype(">f4")))
    status, _ = run_lanewise("run k.cl:saxpy --global 8 n=6 a=2 x=x.npy y=range:2x3 --save y=y.npy --json r.json")
    assert status == 0 and np.array_equal(np.load("y.npy"), 3 * x)
    assert json.loads(Path("r.json").read_text())["written"] == ["y"]


def test_sizes_count_elements_and_rand_is_seeded(run_lanewise):
    Path("v.cl").write_text("kernel void k(global float3 *v, global int *r, int2 p) { r[0] = p.y * N; }")
    line = "run v.cl --global 1 -DN=3 v=rand:5 r=rand:900:-2:2 p=1,0x10 --save v={}.npy --save r=r.npy"
    assert run_lanewise(line.format("a"))[0] == run_lanewise(line.format("b"))[0] == 0
    assert np.load("a.npy").shape == (5, 4) and np.array_equal(np.load("a.npy"), np.load("b.npy"))
    assert np.load("r.npy")[0] == 48 and set(np.load("r.npy")[1:]) == {-2, -1, 0, 1}


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("k.cl --global 8 n=8 a=1 x=zeros:8 y=zeros:4", 1, "k.cl:4:"),
        ("k.cl --global 8 n=8 a=1 x=zeros:8", 2, "give NAME=VALUE for y"),
        ("k.cl --global 8 n=8 a=1 x=zeros:8 y=zeros:8 z=1", 2, "no parameter `z`"),
        ("k.cl --global 8 n=1.5 a=1 x=zeros:8 y=zeros:8", 2, "'1.5' is not an integer"),
        ("k.cl --global 8 n=8 a=1 x=ones:8 y=zeros:8", 2, "takes FILE.npy, zeros:N"),
        ("k.cl --global 8 n=8 a=1 x=objects.npy y=zeros:8", 2, "cannot read objects.npy"),
        ("k.cl --global 8 n=8 a=1 x=zeros:8 y=zeros:8 --save y=no/y.npy", 2, "cannot write"),
        ("k.cl --global 8 n=8 a=1 x=zeros:999999999999999 y=zeros:8", 2, "allocate"),
        ("k.cl --global eight", 2, "--global takes"),
        ("k.cl:other --global 8", 2, "one of: saxpy"),
        ("missing.cl --global 8", 2, "cannot read missing.cl"),
        ("k.cl --global 8 --device gpu", 2, "unknown device 'gpu'"),
    ],
)
def test_failure_has_a_status_and_a_cause(run_lanewise, line, status, message):
    np.save("objects.npy", np.array([print], object))
    actual_status, text = run_lanewise(f"run {line}")
    assert actual_status == status and message in text


def test_portable_program_runs(run_lanewise):
    assert run_lanewise("compile k.cl --target portable -o k.lwp")[0] == 0
    assert "[0. 2. 4.]" in run_lanewise("run k.lwp --global 3 n=3 a=2 x=range:3 y=zeros:3")[1]


@pytest.mark.parametrize(
    ("target", "register"),
    [("avx512", "%zmm"), ("avx2", "%ymm"), ("sse2", "%xmm"), ("neon", ".4s")],
)
def test_every_instruction_set_compiles_every_workload(run_lanewise, target, register):
    texts = [run_lanewise(f"compile --target host:{target}", path) for path in KERNEL_PATHS]
    assert [status for status, _ in texts] == [0] * 12
    assert sum(register in text for _, text in texts) >= 10


def test_binary_and_devices(run_lanewise):
    assert run_lanewise("compile k.cl --binary -o k.o")[0] == 0
    assert b"saxpy" in Path("k.o").read_bytes()
    names = [row["name"] for row in json.loads(run_lanewise("devices --json -")[1])["devices"]]
    assert names[0] == "cpu" and "cpu:scalar" in names


def test_remarks_explain_gathers_and_bounds_checks(run_lanewise):
    Path("g.cl").write_text("""kernel void k(global int *at, global float *x, global float *y) {
        int i = get_global_id(0);
        y[i] = exp(x[at[i]]);
    }""")
    command = "compile g.cl --remarks --target host:avx2 --json -"
    unknown, launched = (
        {(r["line"], r["message"]) for r in json.loads(run_lanewise(command + more)[1])["remarks"]}
        for more in ("", " --global 4096 at=zeros:4096 x=zeros:9 y=zeros:4096")
    )
    assert (3, "the read of x is a gather: its index comes from at[]") in unknown & launched
    assert (3, "the read of x keeps its guard: its index comes from at[]") in unknown & launched
    assert [sum("keeps" in text for _, text in remarks) for remarks in (unknown, launched)] == [3, 1]
