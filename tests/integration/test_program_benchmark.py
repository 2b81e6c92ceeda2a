"""The whole-process benchmark reports only runs that it has confirmed."""

import sys
from pathlib import Path

import pytest

from benchmarks.programs.__main__ import summarize_rounds
from benchmarks.programs.commands import HostCommand, load_commands
from benchmarks.programs.timing import PlatformLauncher, ProgramFailure, ProgramTimes, time_cold_and_warm

LOG_PLATFORM = "import os; open(os.environ['BENCHMARK_PLATFORM_LOG'], 'a').write({!r})\n"


def time_script(script, timeout=30):
    command = HostCommand("script", [sys.executable, "-c", script], Path.cwd())
    return time_cold_and_warm(command, PlatformLauncher("peer", "intel", [], {}), "", timeout)


def test_warm_run_shares_the_cold_run_cache_directory():
    script = """
path = os.environ["POCL_CACHE_DIR"]
print("checksum:", int(os.path.exists(path)))
os.makedirs(path, exist_ok=True)"""
    for _ in range(2):
        assert time_script(LOG_PLATFORM.format("Intel(R) OpenCL") + script).checksums == [0, 1]


@pytest.mark.parametrize(
    ("script", "timeout", "message"),
    [
        (LOG_PLATFORM.format("Intel\nPortable\n"), 30, "it ran on Intel, Portable"),
        ("", 30, "it ran on no platform"),
        ("raise SystemExit('no device')", 30, "exit status 1: no device"),
        ("import time; time.sleep(60)", 0.1, "timeout"),
    ],
)
def test_unconfirmed_run_fails(script, timeout, message):
    with pytest.raises(ProgramFailure, match=message):
        time_script(script, timeout)


@pytest.mark.parametrize(("checksum", "speedups"), [(100.01, [1.5, 2]), (101, [None, None])])
def test_speedup_needs_a_matching_checksum(checksum, speedups):
    rounds = {
        "lanewise": [ProgramTimes(2, 1, [100, checksum])],
        "pocl": [ProgramTimes(9, 2, [100, 100])],
        "intel": [ProgramTimes(3, 3, [100, 100])],
    }
    row = summarize_rounds("program", rounds, {})
    assert [row.compute_speedup(cache_state) for cache_state in ("cold", "warm")] == speedups


def test_command_directories_are_relative_to_the_file(tmp_path):
    (tmp_path / "list.toml").write_text("[a]\ncommand = \"./a 'b c'\"\ndirectory = 'suite'")
    expected = HostCommand("a", ["./a", "b c"], tmp_path.resolve() / "suite")
    assert load_commands(tmp_path / "list.toml") == {"a": expected}
