"""Helpers that compile small kernels, allocate guarded arrays and run scripts."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import lanewise as lw

CPU_DEVICES = [device.name for device in lw.devices() if device.name.startswith("cpu:")]
on_every_cpu = pytest.mark.parametrize("device", CPU_DEVICES)
on_both_tiers = pytest.mark.parametrize("tuning", ["quick", "full"])

SAXPY_SOURCE = """\
kernel void saxpy(int n, float a, global const float *x, global float *y) {
    int i = get_global_id(0);
    if (i < n)
        y[i] = a * x[i] + y[i];
}
"""


def compile_kernel(parameters, body, **options):
    """Compile a kernel whose `body` starts on line 2, with `i` as its global ID."""
    source = f"kernel void k({parameters}) {{ int i = get_global_id(0);\n{body} }}"
    return lw.compile(source, **options).k


def allocate_guarded_array(count, dtype=np.int32, at_end=True):
    """Return an array that borders a guard page, so that an out-of-bounds access crashes."""
    size = count * np.dtype(dtype).itemsize
    mapped_bytes = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, mapped_bytes + 2 * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for page in (start, start + mmap.PAGESIZE + mapped_bytes):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), mmap.PAGESIZE, 0) == 0
    return np.frombuffer(memory, dtype, count, mmap.PAGESIZE + (mapped_bytes - size) * at_end)


def run_python(script, *args, timeout=120, **environment):
    """Run `script` in a new process, with lanewise and NumPy imported; return its stdout."""
    text = "import sys, os, numpy as np, lanewise as lw\n" + textwrap.dedent(script)
    command = [sys.executable, "-c", text, *map(str, args)]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    process = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=env)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()
