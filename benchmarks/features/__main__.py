"""Time every feature through each interface, on a small and a large input, beside its peers.

    python -m benchmarks.features
    python -m benchmarks.features --only printf --only images --json features.json

Times are in ms, as "first / later", and every result is verified. Each trial is a new process whose
cache holds no kernel. In a program, `first` covers importing, compiling and one use, and `later` is
the least of the other uses. For a command, they are the whole of its first and second runs.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from benchmarks.features import inputs, programs
from benchmarks.features.trials import LANEWISE_COMMAND, TrialError, TrialRunner, TrialTimes, assemble_listing
from benchmarks.peers import add_peers_option, find_cpu_peers
from benchmarks.runtimes import PeerRuntime
from benchmarks.workload import Scale
from lanewise.frontend.clang.invocation import find_zig_executable
from lanewise.isa.elf import read_elf

Trials = dict[str, Callable[[], TrialTimes]]  # by interface, or by the name of a peer
INTERFACES = ("API", "command", "driver")
LAUNCH_FEATURES = {  # the input, the tool and the device
    "run": (inputs.make_outliers_launch, "run", "cpu"),
    "check": (inputs.make_outliers_launch, "check", "cpu"),
    "explain": (inputs.make_outliers_launch, "explain", "cpu"),
    "tahiti": (inputs.make_outliers_launch, "run", "tahiti"),
    "cayman": (inputs.make_outliers_launch, "run", "cayman"),
    "images": (inputs.make_rotate_image_launch, "run", "cpu"),
    "printf": (inputs.make_log_readings_launch, "run", "cpu"),
    "copies": (inputs.make_copy_launch, "run", "cpu"),
}
TRANSLATION_FEATURES = ("asm-tahiti", "disasm-tahiti", "asm-cayman", "disasm-cayman")
FEATURES = (*LAUNCH_FEATURES, *TRANSLATION_FEATURES)
_SEED = 2027


def make_launch_trials(runner: TrialRunner, feature: str, scale: Scale, peers: list[PeerRuntime]) -> Trials:
    make_launch, tool, device = LAUNCH_FEATURES[feature]
    launch, run = make_launch(scale, np.random.default_rng(_SEED)), runner.launch_in_program
    api = partial(run, programs.prepare_api_launch, launch, tool, device)
    opencl = programs.prepare_opencl_launch
    if feature == "copies":
        api = partial(run, programs.prepare_api_copies, launch)
        opencl = programs.prepare_opencl_copies
    driver = [*LANEWISE_COMMAND, tool, "--device", device, "--"]
    trials: Trials = {
        "API": api,
        "command": partial(runner.launch_from_file, launch, tool, device),
        "driver": partial(run, opencl, launch, "lanewise", under=driver),
    }
    for peer in peers if (tool, device) == ("run", "cpu") else ():
        trials[peer.name] = partial(run, opencl, launch, peer.platform, variables=peer.environment)
    if tool == "check" and scale == "small" and shutil.which("oclgrind"):  # large takes minutes
        oclgrind = ["oclgrind", "--data-races"]
        trials["oclgrind"] = partial(run, opencl, launch, "oclgrind", under=oclgrind, uses=2)
    return trials


def make_translation_trials(runner: TrialRunner, feature: str, scale: Scale) -> Trials:
    """Build trials whose code must match LLVM's, if available, and whose text must round-trip."""
    tool, target = feature.split("-")
    text = inputs.generate_listing(target, scale, np.random.default_rng(_SEED))
    code, assembles = assemble_listing(text, target), tool == "asm"
    input_path, output_path = runner.directory / "given", runner.directory / "made"
    input_path.write_bytes(text.encode() if assembles else code)

    def verify_output(times: TrialTimes, output: Any) -> TrialTimes:
        if (output if assembles else assemble_listing(output, target)) != code:
            raise TrialError("the machine code differs")
        return times

    def run_api() -> TrialTimes:
        times, results, _ = runner.time_program(programs.prepare_translation, text if assembles else code, target)
        return verify_output(times, results["output"])

    def run_command() -> TrialTimes:
        times = runner.time_command(*LANEWISE_COMMAND, tool, input_path, "--target", target, "-o", output_path)
        return verify_output(times, output_path.read_bytes() if assembles else output_path.read_text())

    def run_llvm() -> TrialTimes:
        options = "-cc1as", "-triple", "amdgcn--", "-target-cpu", target, "-filetype", "obj"
        times = runner.time_command(find_zig_executable(), "clang", *options, input_path, "-o", output_path)
        return verify_output(times, read_elf(output_path.read_bytes()).code)

    return {"API": run_api, "command": run_command} | ({"llvm": run_llvm} if feature == "asm-tahiti" else {})


def _format_times(times: TrialTimes | None) -> str:
    milliseconds = [1e3 * seconds for seconds in times or ()]
    return " / ".join(f"{ms:,.0f}" if ms >= 10 else f"{ms:.2g}" for ms in milliseconds) or "-"


def _format_row(feature: str, scale: str, cells: list[str], peer: str) -> str:
    return f"| {feature:13} | {scale:5} | {' | '.join(f'{c:>15}' for c in cells)} | {peer} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=FEATURES, action="append", help="run these alone")
    parser.add_argument("--scale", choices=get_args(Scale), help="by default, both")
    parser.add_argument("--clock", choices=programs.CLOCKS, default="wall", help="cpu if busy")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every trial here")
    add_peers_option(parser)
    options, records, failures = parser.parse_args(), [], []
    peers = find_cpu_peers(options.peers)
    print(_format_row("Feature", "Input", [*INTERFACES], "Peer that is fastest later"))
    print(_format_row("---", "---", ["---:"] * len(INTERFACES), "---"))
    with tempfile.TemporaryDirectory() as directory:
        runner = TrialRunner(Path(directory), options.clock)
        for feature in options.only or FEATURES:
            for scale in [options.scale] if options.scale else get_args(Scale):
                if feature in LAUNCH_FEATURES:
                    trials = make_launch_trials(runner, feature, scale, peers)
                else:
                    trials = make_translation_trials(runner, feature, scale)
                times = {}
                for name, trial in trials.items():
                    record = {"feature": feature, "scale": scale, "through": name}
                    try:
                        times[name] = trial()
                        records.append(record | times[name]._asdict())
                    except TrialError as failure:
                        records.append(record | {"failure": str(failure)})
                        failures.append((name, f"{feature}, {scale}, {name}: {failure}"))
                cells = [_format_times(times.pop(name, None)) for name in INTERFACES]
                best = min(times, key=lambda name: times[name].later, default=None)
                peer = f"{best} {_format_times(times[best])}" if best else "-"
                print(_format_row(feature, scale, cells, peer), flush=True)
    for _, message in failures:
        print(" ".join(message.split()))
    if options.json:
        options.json.write_text(json.dumps(records, indent=2) + "\n")
    return int(any(name in INTERFACES for name, _ in failures))


if __name__ == "__main__":
    raise SystemExit(main())
