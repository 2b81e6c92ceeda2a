"""Time frequent OpenCL calls from a C host, on Lanewise and its peers.

    python -m benchmarks.api_calls --peers DIR [--device cuda]

Each figure is the time of one operation of calls.c in microseconds, in the fastest of 20 batches.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.peers import add_peers_option
from benchmarks.programs import commands, timing

_TIMEOUT_SECONDS = 120


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.api_calls", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="a Lanewise device (default: cpu)")
    parser.add_argument("--no-peers", action="store_true", help="time Lanewise alone")
    add_peers_option(parser)
    options = parser.parse_args()
    rows: dict[str, list[str]] = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        command = commands.build_host(Path(__file__).with_name("calls.c"), directory)
        preload = {"LD_PRELOAD": str(commands.build_preload_library(directory))}
        for launcher in timing.create_launchers(options, directory):
            _, output = timing.time_run(command, launcher, launcher.environment | preload, _TIMEOUT_SECONDS)
            rows.setdefault("microseconds", []).append(launcher.name)
            for name, microseconds in map(str.split, output.decode().splitlines()):
                rows.setdefault(name, []).append(microseconds)
    for name, cells in rows.items():
        print(f"{name:28}" + "".join(f"{cell:>12}" for cell in cells))


if __name__ == "__main__":
    main()
