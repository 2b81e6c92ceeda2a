"""Accuracy of the functions that use the GPU's approximations, against double precision."""

from copy import copy

import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler.math_lowering import lower_hardware_intrinsics
from lanewise.compiler.pass_manager import run_passes
from lanewise.ir import Op, walk_values
from lanewise.targets.interpreter import InterpreterDevice
from lanewise.transform.context import PassContext
from tests.cuda.forced_paths import needs_gpu

MAX_ULP_ERRORS = {"exp": 3, "exp2": 3, "exp10": 3, "tanh": 5}  # from the OpenCL specification
REFERENCE_FUNCTIONS = {"exp": np.exp, "exp2": np.exp2, "exp10": lambda x: 10**x, "tanh": np.tanh}
SPECIAL_VALUES = [
    0,
    -0.0,
    np.inf,
    -np.inf,
    np.nan,
    3e38,
    -3e38,
    1e-45,
    88.72,
    88.73,
    -103.9,
    127.99,
    128,
]


class HardwareMathInterpreter(InterpreterDevice):
    def create_runner(self, kernel, specialization, tuning):
        kernel = copy(kernel)
        kernel.function = run_passes(kernel.function, (lower_hardware_intrinsics,), PassContext())
        runner = super().create_runner(kernel, specialization, tuning)
        assert any(value.op is Op.NATIVE_EXP2 for value in walk_values(runner.function.root.body))
        return runner


def compute_max_ulp_error(actual, expected):
    with np.errstate(all="ignore"):
        rounded = expected.astype("f4")
        error = abs(actual - expected) / np.spacing(abs(rounded)).astype("f8")
    special = ~np.isfinite(rounded)
    assert np.array_equal(actual[special], rounded[special], equal_nan=True)
    return error[~special].max()


@pytest.mark.parametrize("device", ["interpreter", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("name", MAX_ULP_ERRORS)
def test_exponentials_stay_within_their_bounds(name, device):
    count, rng = 1 << (23 if device == "cuda" else 14), np.random.default_rng(0)
    random_floats = rng.integers(0, 2**32, count, "u4").view("f4")
    x = np.concatenate([SPECIAL_VALUES, random_floats, *rng.uniform(-1, 1, count) * [[2], [160]]], dtype="f4")
    source = f"kernel void k(global float *x) {{ x += get_global_id(0); *x = {name}(*x); }}"
    k = lw.compile(source, device=HardwareMathInterpreter() if device == "interpreter" else device).k
    k(x.size, None, actual := x.copy())
    with np.errstate(all="ignore"):
        expected = REFERENCE_FUNCTIONS[name](x.astype("f8"))
    assert compute_max_ulp_error(actual, expected) <= MAX_ULP_ERRORS[name]
    assert actual[:2].tobytes() == expected[:2].astype("f4").tobytes()


@needs_gpu
def test_division_stays_within_its_bound_over_the_whole_range():
    x, y = np.random.default_rng(0).integers(0, 2**32, (2, 1 << 22), "u4").view("f4")
    x[: len(SPECIAL_VALUES) ** 2], y[: len(SPECIAL_VALUES) ** 2] = np.reshape(
        np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES), (2, -1)
    )
    source = """kernel void k(global float *x, global float *y) {
        x[get_global_id(0)] /= y[get_global_id(0)];
    }"""
    lw.compile(source, device="cuda").k(x.size, None, actual := x.copy(), y)
    with np.errstate(all="ignore"):
        assert compute_max_ulp_error(actual, x.astype("f8") / y) <= 2.5
