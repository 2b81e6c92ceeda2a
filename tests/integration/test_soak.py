import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.soak import ResourceUsage, SoakResult


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_short_soak_run_passes():
    counts = ["--builds=8", "--launches=800", "--threads=4", "--processes=2"]
    command, root = [sys.executable, "-m", "benchmarks.soak", *counts], Path(__file__).parents[2]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert process.stdout.count("800 launches: sound") == 2, process.stdout + process.stderr


def test_leaks_and_wrong_results_are_reported():
    usage = [ResourceUsage(100 + 50 * k, 4 + k, 300, 9) for k in range(4)]
    assert SoakResult(10, 1, usage).find_problems() == [
        "1 wrong results",
        "megabytes grew from 150 to 250",
        "files grew from 5 to 7",
    ]
