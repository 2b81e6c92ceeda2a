"""Vectorized division by a kernel argument is exact at the limits of 32-bit integers."""

import numpy as np
import pytest
from helpers.kernels import CPU_DEVICES

import lanewise as lw

SOURCE = """
kernel void divide(global const T *dividends, global T *quotients, global T *remainders, T divisor) {
    int i = get_global_id(0);
    quotients[i] = dividends[i] / divisor;
    remainders[i] = dividends[i] % divisor;
}
"""


@pytest.mark.parametrize("device", CPU_DEVICES)
@pytest.mark.parametrize(("type_name", "dtype"), [("int", np.int32), ("uint", np.uint32)])
def test_division_by_an_argument_matches_the_interpreter(device, type_name, dtype):
    near_powers = [sign * (1 << bit) + delta for bit in range(32) for sign in (1, -1) for delta in (-1, 0, 1)]
    random_values = np.random.default_rng(0).integers(0, 1 << 32, 64)
    values = np.concatenate([near_powers, random_values]).astype(dtype)
    kernels = [
        lw.compile(SOURCE, f"-DT={type_name}", device=name, tuning="quick").divide for name in (device, "interpreter")
    ]
    for divisor in np.unique(values):
        actual, expected = results = np.zeros((2, 2, len(values)), dtype)
        for kernel, (quotients, remainders) in zip(kernels, results, strict=True):
            kernel(len(values), 64, values, quotients, remainders, divisor)
        np.testing.assert_array_equal(actual, expected, f"divisor {divisor}")
