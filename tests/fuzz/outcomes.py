"""Run a generated kernel on one implementation, and compare the outputs of two runs."""

import hashlib
import warnings
from dataclasses import dataclass

import numpy as np

from benchmarks.child_process import ChildCallError, ChildProcess
from benchmarks.runtimes import LanewiseRuntime

REFERENCE = LanewiseRuntime("interpreter")
DEVICES = ("cpu:scalar", "cpu:sse2", "cpu:avx2", "cpu:avx512", "cuda")
TUNINGS = ("quick", "full")


@dataclass(frozen=True)
class FuzzOutcome:
    """The output buffers by name, or the error."""

    buffers: dict
    error_kind: str | None = None
    error: str = ""

    @property
    def digest(self):
        data = b"".join(array.tobytes() for array in self.buffers.values())
        return hashlib.sha256(data).hexdigest()[:16]


def run_kernel(implementation, kernel):
    """Launch `kernel` once in this process, and return its output buffers."""
    args = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in kernel.args]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # random code causes many clang warnings
        loaded = implementation.load(kernel.source, kernel.name, args)
    loaded.launch(kernel.global_size, kernel.local_size)
    return {name: loaded.read(position) for position, name in kernel.outputs.items()}


def describe_mismatch(actual_buffers, expected_buffers):
    for name, expected in expected_buffers.items():
        bits = f"u{expected.itemsize}"
        mismatches = np.flatnonzero(actual_buffers[name].view(bits) != expected.view(bits))
        if len(mismatches):
            first_index = mismatches[0]
            count = f"{len(mismatches)} of {expected.size} differ"
            return (
                f"{name}[{first_index}] is {actual_buffers[name][first_index]}, not {expected[first_index]} ({count})"
            )
    return None


class FuzzWorkers:
    """One process for Lanewise and one for each peer, replaced when they crash or hang."""

    def __init__(self, timeout):
        self._timeout = timeout
        self._children = {}

    def run_isolated(self, implementation, kernel):
        key = "lanewise" if isinstance(implementation, LanewiseRuntime) else implementation.name
        child = self._children.setdefault(key, ChildProcess(implementation.environment))
        try:
            return FuzzOutcome(child.call(run_kernel, implementation, kernel, timeout=self._timeout))
        except ChildCallError as failure:
            if failure.kind != "KernelFault":
                child.close()  # a GPU context may not have survived
            return FuzzOutcome({}, failure.kind, failure.detail)

    def close(self):
        for child in self._children.values():
            child.close()
