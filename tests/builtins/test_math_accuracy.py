"""The math functions meet the specification's ulp limits, measured against mpmath."""

import numpy as np
import pytest
from mpmath import mp

from tests.builtins.kernel_runner import evaluate_expressions, parametrize_all_devices, select_devices
from tools.math_reference import (
    REFERENCES,
    TYPES,
    compute_exact_results,
    compute_ulp_errors,
    generate_samples,
    get_ulp_limit,
)
from tools.ulp_table import evaluate_builtin

LGAMMA_MAX_ULPS = 16  # ours: the specification has none
FUNCTION_BATCHES = [list(REFERENCES)[k::6] for k in range(6)]


def assert_within_ulps(max_ulps, name, results, columns):
    errors = compute_ulp_errors(name, results, compute_exact_results(name, columns))
    k = errors.argmax()
    assert errors[k] <= max_ulps, f"{name}{[column[k] for column in columns]} gave {results[k]!r}"


def assert_batch_accuracy(device, names, type, count):
    """Test the functions `names` in one kernel, to save compile time."""
    columns = {name: generate_samples(name, type, count) for name in names}
    inputs = {f"{name}_{k}": x for name in names for k, x in enumerate(columns[name])}
    calls = [f"{n}({', '.join(f'{n}_{k}' for k in range(len(columns[n])))})" for n in names]
    results = evaluate_expressions(device, dict.fromkeys(calls, type), **inputs)
    for name, call in zip(names, calls, strict=True):
        max_ulps = LGAMMA_MAX_ULPS if name == "lgamma" else get_ulp_limit(name, type)
        assert_within_ulps(max_ulps, name, results[call], columns[name])


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("group", range(len(FUNCTION_BATCHES)))
def test_ulp_limits_on_the_interpreter(group, type):
    assert_batch_accuracy("interpreter", FUNCTION_BATCHES[group], type, 500)


@pytest.mark.parametrize("type", ["float", "double"])
@pytest.mark.parametrize("group", range(len(FUNCTION_BATCHES)))
def test_ulp_limits_when_compiled(group, type):
    for device in select_devices(group + (type == "double")):
        if (device, type) != ("cayman", "double"):  # Cayman lacks cl_khr_fp64
            assert_batch_accuracy(device, FUNCTION_BATCHES[group], type, 250)


@parametrize_all_devices
@pytest.mark.parametrize("type", ["float", "double"])
def test_range_reduction_worst_cases(device, type):
    """Test the values nearest to multiples of pi/2, around the Payne-Hanek threshold."""
    dtype, bound = TYPES[type], 13 if type == "float" else 22
    multiples = [*range(1, 200), *range(2**bound * 7 // 11 - 150, 2**bound * 7 // 11 + 150)]
    with mp.workprec(100):
        near = [float(n * mp.pi / 2) for n in multiples]
    closest = 16367173 * 2.0**72 if type == "float" else 6381956970095103 * 2.0**797
    powers = 2.0 ** np.arange(0, np.finfo(dtype).maxexp, 1 if type == "float" else 5)
    x = np.array([*near, closest, -closest, np.finfo(dtype).max, *(-1.7 * powers)], dtype)
    results = evaluate_expressions(device, {f"{name}(x)": type for name in ("sin", "cos", "tan")}, x=x)
    for call, actual in results.items():
        assert_within_ulps(get_ulp_limit(call[:3], type), call[:3], actual, [x])


@pytest.mark.parametrize("type", ["float", "double"])
def test_constant_exponents(type):
    (x,) = generate_samples("cbrt", type, 200)
    calls = {f"pow(x, ({type}){n})": n for n in (0, 1, 2, 3, 8, 9, -1, 0.5)}
    calls |= {f"pown(x, {n})": n for n in (0, 5, 7, -2)}
    for call, actual in evaluate_expressions("interpreter", dict.fromkeys(calls, type), x=x).items():
        assert_within_ulps(16, "pow", actual, [x, np.full_like(x, calls[call])])


def test_half_fma_is_rounded_once():
    """Each product is a tie between two halves, which the tiny addend must break."""
    x, y, z = np.array([[683, 683, 293, 293], [3, -3, 7, -7], [2**-24] * 4], np.float16)
    assert evaluate_builtin("interpreter", "fma", "half", [x, y, z]).tolist() == [2050, -2048, 2052, -2050]


NATIVE_INPUT_RANGES = {
    "exp": (-20, 20), "exp2": (-100, 100), "exp10": (-8, 8), "log": (0.01, 100),
    "log2": (0.01, 100), "log10": (0.01, 100), "sin": (-3.2, 3.2), "cos": (-3.2, 3.2),
    "tan": (-1, 1), "sqrt": (0.01, 100), "rsqrt": (0.01, 100),
}  # fmt: skip


@parametrize_all_devices
def test_native_and_half_forms(device):
    random = np.random.default_rng(0)
    inputs = {f"{n}_x": random.uniform(*span, 256).astype(np.float32) for n, span in NATIVE_INPUT_RANGES.items()}
    x, y = inputs["log_x"].astype(float), inputs["sin_x"].astype(float)
    references = {"powr(log_x, sin_x)": x**y, "divide(log_x, sin_x)": x / y, "recip(log_x)": 1 / x}
    for name in NATIVE_INPUT_RANGES:
        references[f"{name}({name}_x)"] = np.array(compute_exact_results(name, [inputs[f"{name}_x"]]), float)
    calls = {f"{prefix}_{call}": "float" for prefix in ("native", "half") for call in references}
    for call, actual in evaluate_expressions(device, calls, **inputs).items():
        absolute_tolerance = 2e-6 if call.startswith(("native_log", "native_sin", "native_cos")) else 0
        absolute_tolerance = 4e-6 if call.startswith("native_tan") else absolute_tolerance
        expected = references[call.partition("_")[2]]
        np.testing.assert_allclose(actual, expected, rtol=5e-6, atol=absolute_tolerance, err_msg=call)


@parametrize_all_devices
def test_relaxed_math_ulp_limits(device):
    def run_relaxed(name, *columns):
        return evaluate_builtin(device, name, "float", columns, "-cl-fast-relaxed-math")

    x = np.linspace(-3.1, 3.1, 256, dtype=np.float32)
    errors = compute_ulp_errors("exp", run_relaxed("exp", x * 25), compute_exact_results("exp", [x * 25]))
    assert (errors <= 3 + np.floor(abs(50 * x))).all()
    assert abs(run_relaxed("sin", x) - np.sin(x.astype(float))).max() <= 2**-11
    near_one = np.linspace(0.5, 2, 256, dtype=np.float32)
    assert abs(run_relaxed("log", near_one) - np.log(near_one.astype(float))).max() <= 2**-21
    y = np.resize(np.float32([3, -2, 0, 5, 1]), len(x))
    assert_within_ulps(8192, "pow", run_relaxed("pow", x, y), [x, y])
