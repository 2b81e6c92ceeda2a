"""Files that release 0.1.0 wrote or read must always load. Never regenerate them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from integration.fuzz_targets import STORED_DIRECTORY, encode_with_valid_checksum, load_stored_program

import lanewise as lw
from lanewise import gpus, sweeps
from lanewise.api import load_program_module
from lanewise.compiler import cpu_codegen, portable

ROOT = Path(__file__).parents[2]
# Written by that commit. Each file's kernel is `scale`, whose source is in the captures.
COMMIT_DIRECTORY = STORED_DIRECTORY / "6d1e03f"
SCALE_INPUT = np.arange(24, dtype=np.float32) / 8
SCALE_OUTPUT = 2 * np.exp(SCALE_INPUT).reshape(3, 8)[:, ::-1].ravel()
FILE_VARIANTS = {
    "as_written": lambda data: data,
    "reformatted": lambda data: (
        b"\xef\xbb\xbf\r\n" + json.dumps(json.loads(data), indent=2, sort_keys=True).encode().replace(b"\n", b"\r\n")
    ),
    "in_this_code_version": lambda data: portable.serialize_program(portable.deserialize_program(data, "program.lwp")),
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_stored_portable_program_runs(form, tmp_path, capfd):
    (tmp_path / "p.lwp").write_bytes(FILE_VARIANTS[form]((STORED_DIRECTORY / "program.lwp").read_bytes()))
    program = lw.load(tmp_path / "p.lwp")
    numbers, total = np.arange(8, dtype=np.int32) * 5 // 3, np.zeros(1, np.int32)
    out, settings = np.zeros(8, np.float32), np.array((10, 0.5), "i4,f4")
    program.mix_all(8, 8, out, numbers, settings, (0, 100), lw.Local(32), total)
    weights = np.resize([2, 3, 5, 7], 8)
    counts = [weights[: i + 1][numbers[: i + 1] % 4 == i % 4].sum() for i in range(8)]
    assert np.allclose(out, np.sqrt(counts) / 2 + 110) and total == numbers.sum()
    program.show(1, None, lw.Image(np.zeros((2, 3, 4), np.float32)), np.arange(8, dtype="f4"))
    assert capfd.readouterr().out == "  4.0|3,2|end\n"


def test_stored_program_with_a_math_call_runs():
    out = np.zeros(24, np.float32)
    lw.load(COMMIT_DIRECTORY / "scale.lwp").scale(24, 8, out, SCALE_INPUT, 2)
    assert np.allclose(out, SCALE_OUTPUT)


def test_stored_sweep_results_load():
    path = COMMIT_DIRECTORY / "sweep.json"
    results = sweeps.load(path)
    rows = [(point.values["TILE"], point.status, point.rank) for point in results.points]
    assert rows == [(8, "ok", 1), (16, "wrong", None)]
    assert results.best.seconds == pytest.approx(5.56e-6)
    assert results.best.details["launches"] == 200 and "5.56 us" in results.table()
    assert json.loads(json.dumps(results.to_json()))["points"] == json.loads(path.read_text())["points"]


@pytest.fixture
def capture_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(COMMIT_DIRECTORY / "capture", tmp_path / "capture")


def test_stored_shell_capture_runs(capture_directory):
    script, result_path = capture_directory / "scale-1/launch.sh", capture_directory / "result.npy"
    subprocess.run(["sh", script, "run", "--save", f"out={result_path}"], check=True)
    assert np.allclose(np.load(result_path), [*SCALE_OUTPUT[:16], *[0] * 8])
    process = subprocess.run(["sh", script, "check"], capture_output=True, text=True, check=True)
    assert "no findings in 1 launch" in process.stdout


@pytest.mark.parametrize("action", ["run", "check"])
def test_stored_python_capture_runs(action, capture_directory, monkeypatch):
    script = capture_directory / "scale-2/launch.py"
    monkeypatch.setattr(sys, "argv", [str(script), action])
    variables = {"__file__": str(script)}
    with pytest.raises(SystemExit) as exit_info:
        exec(script.read_text(), variables)
    assert not exit_info.value.code
    assert np.allclose(variables["memory"]["out"], [*[0] * 8, *SCALE_OUTPUT[8:]])


def test_stored_calibrated_sheet_loads():
    sheet = gpus.sheet(COMMIT_DIRECTORY / "calibrated.toml")
    assert (sheet.title, sheet.architecture) == ("NVIDIA H100 80GB HBM3", "sm_90")
    assert (sheet.fp32_flops, sheet.bytes_per_second) == (2 * 132 * 128 * 1980e6, 3352.32e9)
    assert (sheet.dram_latency, sheet.routines["sqrt.f32"]) == (681.3, (6.8, 39))


def test_stored_sheets_load():
    derived, standalone = (gpus.sheet(STORED_DIRECTORY / "card.toml"), gpus.sheet(STORED_DIRECTORY / "new_card.toml"))
    assert (derived.fp32_flops, derived.bytes_per_second) == (2 * 28 * 64 * 800e6, 384 / 8 * 5e9)
    assert (derived.power, derived.l2, derived.routines["sqrt.f32"]) == (200, 768 << 10, (9, 40))
    assert (standalone.fp32_flops, standalone.bytes_per_second) == (2 * 40 * 128 * 1.5e9, 256 / 8 * 16e9)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"%5.1f"', '"%n"', "format is not valid"),
        ('"%5.1f"', '"%*f"', "format is not valid"),
        ('["out", "global"', '["image.width", "global"', "cannot use <buffer"),
        ("param i64", "param ptr", "bad types"),
        ("%14 = trunc i32 %1", "%14 = trunc i32 %16", "%16 is not defined"),
        ("%6 = extract_result f32 %5", "%6 = extract_result f32 0:f32", "cannot use <extract_result"),
        ("%20 = add i64", "%20 = add i32", "bad types"),
        ("block ()", "work_item_loop ()", "cannot use work_item_loop"),
    ],
)
def test_edited_code_never_reaches_llvm(old, new, cause, tmp_path, monkeypatch):
    content = load_stored_program()
    assert old in content["kernels"][1][1]
    content["kernels"][1][1] = content["kernels"][1][1].replace(old, new)
    (tmp_path / "edited.lwp").write_text(json.dumps(content))
    with pytest.raises(lw.CompileError, match="checksum"):
        lw.load(tmp_path / "edited.lwp")
    (tmp_path / "edited.lwp").write_bytes(encode_with_valid_checksum(content))
    monkeypatch.setattr(cpu_codegen, "compile_object", None)
    image, out = lw.Image(np.zeros((2, 3, 4), np.float32)), np.zeros(8, np.float32)
    with pytest.raises(lw.CompileError, match=f"edited.lwp: kernel show is damaged: .*{cause}"):
        lw.load(tmp_path / "edited.lwp").show(1, None, image, out)


def test_all_frontend_output_passes_validation():
    paths = [*ROOT.glob("tests/check/kernels/*.cl"), *ROOT.glob("benchmarks/held_out/*.cl")]
    codes = [
        portable.deserialize_program(portable.serialize_program(load_program_module(p, "-cl-std=CL3.0")), p.name)
        for p in paths
    ]
    assert len([code.translate_kernel(name) for code in codes for name in code.signatures]) > 50
