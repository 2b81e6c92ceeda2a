"""Help text, usage errors, and the files that commands write."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers.kernels import SAXPY_SOURCE
from integration.fuzz_targets import EXAMPLES_DIRECTORY

COMMANDS = "run check explain sweep compile trace asm compare devices disasm gpus icd".split()  # noqa: SIM905
LAUNCH = "k.cl --global 4 n=4 a=2 x=x.npy y=y.npy"


@pytest.fixture(autouse=True)
def input_files(run_lanewise):
    Path("k.cl").write_text(SAXPY_SOURCE)
    Path("k.h").write_text("// a header")
    Path("m.s").write_text((EXAMPLES_DIRECTORY / "radeon/tahiti_sum.s").read_text())
    Path("g.toml").write_text('based_on = "h100"')
    Path("link").symlink_to("x.npy")
    np.save("x.npy", np.ones(4, np.float32))
    np.save("y.npy", np.ones(4, np.float32))


def read_directory_contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_bad_usage(command, run_lanewise):
    help_result = run_lanewise(f"{command} --help")
    assert help_result.status == 0 and help_result.out.startswith(f"Usage: lanewise {command} ")
    assert "<" not in help_result.out and f"\n  {command} " in run_lanewise("--help").out
    status, out, err = run_lanewise(f"{command} --nonsense")
    assert (status, out, err.count("\n")) == (2, "", 1) and "no such option: --nonsense" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("rn", "Did you mean 'run'"),
        ("asm", "missing argument 'FILE.s'"),
        ("trace m.s --steps many", "invalid value for '--steps'"),
        ("run", "give a FILE"),
        (f"run {LAUNCH} --save y.npy", "--save takes NAME=FILE.npy"),
        (f"run {LAUNCH} --save y=k.cl", "--save would replace k.cl"),
        (f"run {LAUNCH} --save y=x.npy", "--save would replace x.npy"),
        (f"run {LAUNCH} --json link", "--json would replace link"),
        (f"run {LAUNCH} --json r --save y=./r", "cannot both write"),
        (f"run {LAUNCH} --json {'long' * 99}", "name too long"),
        ("run --json m.s -- cat m.s", "--json would replace m.s"),
        (f"check {LAUNCH} --json - --sarif -", "cannot both write"),
        (f"explain {LAUNCH} --gpu h100,g.toml --html g.toml", "--html would replace g.toml"),
        (f"sweep {LAUNCH} --csv y.npy", "--csv would replace y.npy"),
        ("compile k.cl:saxpy -o k.cl", "-o would replace k.cl"),
        ("compile k.cl -o k.h", "is a source file"),
        ("asm m.s -o ./m.s", "-o would replace m.s"),
        ("disasm m.s --target tahiti -o missing/m", "cannot write missing/m"),
    ],
)
def test_usage_errors_print_one_line_and_change_no_file(line, cause, run_lanewise):
    before = read_directory_contents()
    status, out, err = run_lanewise(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err and read_directory_contents() == before


def test_buffer_may_overwrite_its_input_file(run_lanewise):
    assert run_lanewise(f"run {LAUNCH} --save y=y.npy").status == 0
    assert np.load("y.npy").tolist() == [3] * 4


@pytest.mark.parametrize("command", ["run", "check", "explain", "trace --item 0"])
def test_kernel_output_is_not_mixed_with_json(command, run_lanewise):
    Path("p.cl").write_text('kernel void k(global int *a) { printf("hello\\n"); a[0] = 1; }')
    result = run_lanewise(f"{command} p.cl --global 1 a=zeros:1 --json -")
    assert json.loads(result.out) and "hello" in result.err


def run_cli_subprocess(line, **options):
    command = [sys.executable, "-B", "-m", "lanewise", *line.split()]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize(
    "line",
    [
        "run k.cl --global 4 n=4 a=2 x=x.npy y=zeros:9999 --save y=old",
        "gpus h100 --json old",
        "compile k.cl -o old",
        f"explain {LAUNCH} --html old",
    ],
)
def test_failed_write_preserves_the_old_file(line):
    Path("old").write_text("precious")
    before = read_directory_contents()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    process = run_cli_subprocess(line, stdout=subprocess.DEVNULL, preexec_fn=limit_file_size)
    assert process.returncode == 2 and "cannot write old: File too large" in process.stderr
    assert read_directory_contents() == before


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="there is no /dev/stdout")
def test_redirected_stdout_is_appended_to():
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        run_cli_subprocess("asm m.s -o m.bin --json /dev/stdout", stdout=log, check=True)
    assert Path("log").read_text().startswith("earlier\n") and '"bytes"' in Path("log").read_text()
