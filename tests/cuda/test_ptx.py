"""PTX generation, and errors on a machine without a GPU. No test here needs one."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from fuzz.generator import generate_kernel

from benchmarks.suites import get_source_path, load_workloads
from lanewise import CompileError
from lanewise.compiler.listings import generate_listing
from lanewise.compiler.program import KernelModule, build_program

PTXAS = shutil.which("ptxas")
CORE_WORKLOADS = load_workloads("core")


def compile_to_ptx(source, checked=True, local_size=None):
    program = build_program(source, options="-w")
    kernels = [KernelModule(program, name, checked) for name in program.signatures]
    return generate_listing(kernels, "ptx", local_size, False).decode()


def run_cli(*args, before="", **environment):
    script = f"import sys; {before}from lanewise.cli import main; main()"
    command = [sys.executable, "-c", script, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.skipif(not PTXAS, reason="ptxas is not installed")
@pytest.mark.parametrize("case", [*CORE_WORKLOADS, *range(6)])
def test_ptxas_accepts_the_listing(case, tmp_path):
    source = (
        get_source_path(CORE_WORKLOADS[case]).read_text() if case in CORE_WORKLOADS else generate_kernel(case).source
    )
    (tmp_path / "k.ptx").write_text(compile_to_ptx(source))
    subprocess.run([PTXAS, "-arch=sm_75", "k.ptx"], cwd=tmp_path, check=True)


def test_a_module_holds_every_kernel():
    text = compile_to_ptx("kernel void a(global int *x) { *x = 1; } kernel void b(global int *x) { *x = 2; }")
    assert re.findall(r"\.entry (\S+)\(", text) == ["kernel_a", "kernel_b"]
    assert text.count(".version") == 1


def test_only_the_source_fuses_operations():
    source = "kernel void k(global float *x) { float p = x[0] * x[1]; x[3] = p + x[2]; }"
    assert re.findall(r"(?:mul|add|fma)\S*f32", compile_to_ptx(source)) == ["mul.rn.f32", "add.rn.f32"]
    fused = source.replace("p + x[2]", "x[0] * x[1] + x[2]")
    assert re.findall(r"(?:mul|add|fma)\S*f32", compile_to_ptx(fused)) == ["fma.rn.f32"]


@pytest.mark.parametrize(("shift", "wide"), [(0, True), (4, True), (1, False)])
def test_loads_are_as_wide_as_their_proved_alignment(shift, wide):
    text = compile_to_ptx(
        "kernel void k(global const float *x, global float4 *y) {"
        f"int i = get_global_id(0); y[i] = *(global const float4 *)(x + 4 * i + {shift}); }}"
    )
    assert bool(re.search(r"ld\.global\S*\.v[24]", text)) == wide


def test_ptxas_miscompilations_are_worked_around():
    text = compile_to_ptx("kernel void k(global short *x) { x[0] = -x[0]; x[1] = abs(x[1]); }")
    assert re.findall(r"(?:neg|abs)\.s\d+", text) == ["neg.s32", "abs.s32"]
    assert text.index('.pragma "nounroll"') < text.index(".entry")


def test_unchecked_code_has_no_bounds_checks():
    source = get_source_path(CORE_WORKLOADS["saxpy"]).read_text()
    assert "exit;" in compile_to_ptx(source)
    assert "exit;" not in compile_to_ptx(source, checked=False)


def test_invalid_listing_requests_are_rejected():
    with pytest.raises(CompileError, match="at most 1024 work-items"):
        compile_to_ptx("kernel void k() {}", local_size=(2048,))
    with pytest.raises(CompileError, match="PTX is text"):
        generate_listing([], "ptx", None, True)


@pytest.mark.parametrize(
    ("before", "device", "message"),
    [
        ("", "cuda", "no NVIDIA GPU|cuda-bindings"),
        ("sys.modules['cuda.bindings.driver'] = None; ", "cuda:0", "cuda-bindings"),
        ("", "cuda:x", "unknown device"),
    ],
)
def test_a_missing_gpu_is_a_one_line_error(before, device, message, tmp_path):
    (file := tmp_path / "k.cl").write_text("kernel void k() {}")
    arguments = "run", file, "--global", 1, "--device", device
    process = run_cli(*arguments, before=before, CUDA_VISIBLE_DEVICES="")
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert re.search(message, line)
