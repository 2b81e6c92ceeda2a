"""Runs one feature through one interface in a new process, and verifies its output."""

import importlib
import os
import pickle
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.features.inputs import FeatureLaunch
from benchmarks.workload import describe_mismatch

LANEWISE_COMMAND = (sys.executable, "-m", "lanewise")
_MAX_USES = 12


class TrialError(Exception):
    """A process failed, or its results are wrong."""


class TrialTimes(NamedTuple):
    """Seconds for the first use and for later ones. For a command: a cold run and a cached run."""

    first: float
    later: float


class TrialRunner:
    """Each trial starts with a cache that holds no kernel."""

    def __init__(self, directory: Path, clock: str) -> None:
        self.directory, self.clock, self.cache = directory, clock, directory / "cache"
        self.time_process([*LANEWISE_COMMAND, "run", "--", "true"])  # builds the driver's library
        script = "from lanewise.runtime.thread_pool import get_thread_pool; get_thread_pool()"
        self.time_process([sys.executable, "-c", script])
        self.installed = shutil.copytree(self.cache, directory / "installed")

    def reset_cache(self) -> None:
        shutil.rmtree(self.cache)
        shutil.copytree(self.installed, self.cache)

    def read_clock(self) -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime if self.clock == "cpu" else time.perf_counter()

    def time_process(self, command: Sequence[Any], variables: Mapping[str, str] | None = None) -> float:
        base_environment = {"LANEWISE_CACHE_DIR": str(self.cache), "PYOPENCL_NO_CACHE": "1"}
        with (self.directory / "printed").open("w") as printed:
            start = self.read_clock()
            process = subprocess.run(
                command,
                env=os.environ | base_environment | dict(variables or {}),
                stdout=printed,
                stderr=subprocess.PIPE,
                text=True,
            )
        if process.returncode:
            raise TrialError(f"exit status {process.returncode}: {process.stderr.strip()[-300:]}")
        return self.read_clock() - start

    def time_command(self, *arguments: Any) -> TrialTimes:
        self.reset_cache()
        return TrialTimes(self.time_process(arguments), self.time_process(arguments))

    def time_program(
        self,
        prepare: Callable[..., Any],
        *args: Any,
        under: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        uses: int = _MAX_USES,
    ) -> tuple[TrialTimes, dict[str, Any], int]:
        """Run the program from `prepare`, and return its times, its results and its use count."""
        self.reset_cache()
        (self.directory / "program").write_bytes(pickle.dumps((prepare, args, self.clock, uses)))
        self.time_process([*under, sys.executable, "-m", f"{__package__}.programs", self.directory], variables)
        (first, *later), results = pickle.loads((self.directory / "results").read_bytes())
        return TrialTimes(first, min(later)), results, 1 + len(later)

    def launch_in_program(
        self, prepare: Callable[..., Any], launch: FeatureLaunch, *args: Any, **options: Any
    ) -> TrialTimes:
        without_expected = replace(launch, outputs=dict.fromkeys(launch.outputs), printed=[])
        times, results, uses = self.time_program(prepare, without_expected, *args, **options)
        self.verify_results(launch, results, uses)
        return times

    def launch_from_file(self, launch: FeatureLaunch, tool: str, device: str) -> TrialTimes:
        arguments = [tool, launch.source, "--device", device]
        for option, size in (("--global", launch.size), ("--local", launch.local_size)):
            arguments += [option, ",".join(map(str, size))]
        for name, value in launch.args.items():
            if value.ndim:
                np.save(self.directory / name, value)
            arguments.append(f"{name}={self.directory / name}.npy" if value.ndim else f"{name}={value}")
        saves = {name: self.directory / f"saved-{name}.npy" for name in launch.outputs}
        times = self.time_command(*LANEWISE_COMMAND, *arguments, *(f"--save={n}={to}" for n, to in saves.items()))
        self.verify_results(launch, {name: np.load(path) for name, path in saves.items()}, 1)
        return times

    def verify_results(self, launch: FeatureLaunch, results: Mapping[str, Any], uses: int) -> None:
        for name, output in launch.outputs.items():
            if problem := describe_mismatch(results[name], output):
                raise TrialError(f"{name}: {problem}")
        if launch.printed:
            lines = (self.directory / "printed").read_text().splitlines()
            lines = [line for line in lines if not line.startswith(launch.kernel)]  # the summary
            if sorted(lines) != sorted(launch.printed * uses):
                raise TrialError(f"other text: {len(lines)} lines for {len(launch.printed) * uses}")


def assemble_listing(text: str, target: str) -> bytes:
    return bytes(importlib.import_module(f"lanewise.isa.{target}").assemble(text).code)
