import numpy as np
import pytest

import lanewise as lw

# Correct if BUG is 0. WORK only adds run time.
SOURCE = """
#ifndef BUG
#define BUG 0
#endif
#ifndef WORK
#define WORK 0
#endif
#if BUG == 2
#error this variant does not build
#endif
__kernel void twice(__global const float *x, __global volatile float *y)
{
    size_t i = get_global_id(0);
    for (int k = 0; k < WORK; k++)
        y[i] = y[i];
    while (BUG == 3 && x[0] < 1)
        y[i] = 1;
    y[BUG == 4 ? i + ((size_t)1 << 56) : BUG == 5 ? i / 2 : i] += (BUG == 1 ? 3 : 2) * x[i];
}
"""


@pytest.fixture
def program_path(tmp_path):
    path = tmp_path / "twice.cl"
    path.write_text(SOURCE)
    return path


@pytest.fixture
def run_sweep(program_path):
    def sweep_with_defaults(**options):
        arguments = {"x": np.arange(64, dtype=np.float32), "y": np.ones(64, np.float32)}
        defaults = {"size": 64, "arguments": arguments, "progress": False, "repeats": 1}
        return lw.sweep(program_path, **defaults | options)

    return sweep_with_defaults
