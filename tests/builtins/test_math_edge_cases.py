"""Zeros, infinities, NaNs and subnormals, and the functions whose results are exact."""

import itertools
import math
from fractions import Fraction
from itertools import starmap
from math import inf, nan

import numpy as np
import pytest

from tests.builtins.kernel_runner import (
    DTYPES,
    FLOAT_TYPES,
    assert_expressions_equal,
    build_program,
    evaluate_expressions,
    make_edge_values,
    make_operands,
    parametrize_all_devices,
    parametrize_round_robin,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# OpenCL C takes these functions' edge cases from C99, as NumPy does.
UNARY_FUNCTIONS = [
    "acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "ceil", "cos", "cosh", "exp", "exp2",
    "expm1", "fabs", "floor", "log", "log10", "log1p", "log2", "rint", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc",
]  # fmt: skip
BINARY_FUNCTIONS = ["atan2", "copysign", "fmod", "hypot", "pow"]


@parametrize_round_robin(list(FLOAT_TYPES))
def test_c99_edge_cases(device, case):
    dtype = DTYPES[case]
    numbers = [*make_edge_values(dtype), 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5]
    x, y = np.array(list(itertools.product(numbers, repeat=2)), dtype).T.copy()
    wide = x.astype(float), y.astype(float)
    expected = {f"{name}(x)": getattr(np, name)(wide[0]) for name in UNARY_FUNCTIONS}
    expected |= {f"{name}(x, y)": getattr(np, name)(*wide) for name in BINARY_FUNCTIONS}
    for call, actual in evaluate_expressions(device, dict.fromkeys(expected, case), x=x, y=y).items():
        reference, info = expected[call].astype(dtype), np.finfo(dtype)
        close = np.isclose(actual, reference, 16 * info.eps, info.smallest_subnormal, equal_nan=True)
        is_exact = np.isin(abs(expected[call]), [0, 1, inf]) & np.isin(abs(x), [0, 1, inf])
        is_correct = np.where(is_exact, actual == reference, close)
        is_correct &= np.isnan(reference) | (np.signbit(actual) == np.signbit(reference))
        assert is_correct.all(), (call, x[~is_correct], y[~is_correct], actual[~is_correct])


@parametrize_all_devices
def test_doubles_round_exactly_around_zero(device):
    x = np.array([-1e-300, -1e-17, -0.0, 0.0, 1e-300, -0.5, -1.5, 2.5, -(2.0**52) + 0.5])
    names = ["floor", "ceil", "rint", "trunc"]
    results = evaluate_expressions(device, {f"{name}(x)": "double" for name in names}, x=x)
    for name, actual in zip(names, results.values(), strict=True):
        assert actual.tobytes() == getattr(np, name)(x).tobytes(), name


# From the specification's "Edge Case Behavior": the arguments, then the result. Each row of an odd
# function also holds with its first argument and its result negated.
ODD_FUNCTION_CASES = {
    "asinpi": [(0.0, 0.0), (1, 0.5), (2, nan), (inf, nan)],
    "atanpi": [(0.0, 0.0), (inf, 0.5)],
    "atan2pi": [
        (0.0, -0.0, 1), (0.0, 0.0, 0.0), (0.0, -3, 1), (0.0, 3, 0.0), (3, 0.0, 0.5), (3, -0.0, 0.5),
        (3, -inf, 1), (3, inf, 0.0), (inf, 3, 0.5), (inf, -inf, 0.75), (inf, inf, 0.25),
        (1, nan, nan),
    ],
    "erf": [(0.0, 0.0), (7, 1), (inf, 1)],
    "remainder": [(0.0, 1, 0.0), (4, 2, 0.0), (3, inf, 3), (inf, 1, nan), (1, 0, nan), (3, 2, -1)],
    "round": [(0.0, 0.0), (0.25, 0.0), (0.5, 1), (2.5, 3), (inf, inf)],
    "rsqrt": [(0.0, inf)],
    "sinpi": [(0.0, 0.0), (1, 0.0), (2, 0.0), (0.5, 1), (1.5, -1), (60000, 0.0), (inf, nan)],
    "tanpi": [(0.0, 0.0), (2, 0.0), (1, -0.0), (0.5, inf), (1.5, -inf), (inf, nan)],
}  # fmt: skip
OTHER_CASES = {
    "acospi": [(1, 0.0), (-1, 1), (0, 0.5), (2, nan), (-2, nan)],
    "cospi": [(0.0, 1), (-0.0, 1), (0.5, 0.0), (-0.5, 0.0), (1.5, 0.0), (3, -1), (inf, nan)],
    "erfc": [(0, 1), (inf, 0.0), (-inf, 2), (40, 0.0)],
    "exp10": [(0.0, 1), (-0.0, 1), (-inf, 0.0), (inf, inf)],
    "fdim": [(1, nan, nan), (inf, inf, 0.0), (1, 2, 0.0), (inf, 1, inf)],
    "lgamma": [(1, 0.0), (2, 0.0), (0.0, inf), (-0.0, inf), (-1, inf), (inf, inf), (-inf, inf)],
    "logb": [(0.0, -inf), (-0.0, -inf), (-inf, inf), (-5, 2)],
    "maxmag": [(-3, 2, -3), (-2, 2, 2), (1, nan, 1), (nan, -1, -1), (-inf, 1, -inf)],
    "minmag": [(-3, 2, 2), (2, -2, -2), (1, nan, 1), (nan, -1, -1)],
    "fmax": [(1, nan, 1), (nan, -1, -1), (-inf, 1, 1)],
    "fmin": [(1, nan, 1), (nan, -1, -1), (-inf, 1, -inf)],
    "powr": [
        (3, 0.0, 1), (3, -0.0, 1), (0.0, -1, inf), (-0.0, -1, inf), (-0.0, -inf, inf),
        (-0.0, 3, 0.0), (1, 7, 1), (-1, 2, nan), (-inf, 2, nan), (0.0, 0.0, nan), (inf, 0.0, nan),
        (1, inf, nan), (1, -inf, nan), (1, nan, nan), (nan, 0, nan), (2, nan, nan), (inf, -1, 0.0),
        (0.5, inf, 0.0), (2, inf, inf),
    ],
    "tgamma": [
        (0.0, inf), (-0.0, -inf), (-1, nan), (-60000, nan), (-inf, nan), (inf, inf), (1, 1), (2, 1),
        (300, inf), (-300.5, -0.0), (-301.5, 0.0),
    ],
}  # fmt: skip
INTEGER_ARGUMENT_CASES = {
    "pown": [
        (nan, 0, 1), (inf, 0, 1), (0.0, 0, 1), (-0.0, -3, -inf), (0.0, -3, inf), (-0.0, -2, inf),
        (-0.0, 2, 0.0), (-0.0, 3, -0.0), (-inf, 3, -inf), (-inf, -3, -0.0), (nan, 1, nan),
        (-1, 2**31 - 1, -1), (-1, -(2**31), 1), (-2, 2**31 - 1, -inf),
    ],
    "rootn": [
        (-0.0, -3, -inf), (-0.0, -2, inf), (-0.0, 2, 0.0), (-0.0, 3, -0.0), (-4, 2, nan),
        (3, 0, nan), (1, 0, nan), (-inf, 3, -inf), (-inf, 2, nan), (inf, -2, 0.0), (nan, 3, nan),
    ],
}  # fmt: skip


@parametrize_round_robin(list(FLOAT_TYPES))
def test_opencl_edge_cases(device, case):
    cases = {name: rows + [(-r[0], *r[1:-1], -r[-1]) for r in rows] for name, rows in ODD_FUNCTION_CASES.items()}
    inputs, expected = {}, {}
    for name, rows in (cases | OTHER_CASES | INTEGER_ARGUMENT_CASES).items():
        if len(rows[0]) == 2:
            rows = [*rows, (nan, nan)]
        *columns, results = zip(*itertools.islice(itertools.cycle(rows), 32), strict=True)
        dtypes = [DTYPES[case], np.int32 if name in INTEGER_ARGUMENT_CASES else DTYPES[case]]
        arguments = {f"{name}_{k}": np.array(c, dtypes[k]) for k, c in enumerate(columns)}
        expected[f"{name}({', '.join(arguments)})"] = np.array(results, DTYPES[case])
        inputs |= arguments
    assert_expressions_equal(device, expected, **inputs)


@parametrize_round_robin([(name, width) for name in FLOAT_TYPES for width in (1, 3)])
def test_exact_functions(device, case):
    name, width = case
    x, y = make_operands(DTYPES[name], 2)
    max_exponent = 3 * np.finfo(x.dtype).maxexp
    n = np.random.default_rng(1).integers(-max_exponent, max_exponent, len(x), np.int32)
    n[::7], n[1::7] = 2**31 - 1, -(2**31)
    exponent = np.where(x == 0, -(2**31), np.frexp(x)[1] - 1)
    expected = {
        "nextafter(x, y)": np.where(x == y, y, np.nextafter(x, y)),
        "ldexp(x, n)": np.ldexp(x.astype(np.longdouble), n.clip(-9999, 9999)).astype(x.dtype),
        "ldexp(x, -3)": x / 8,
        "ilogb(x)": np.where(np.isfinite(x), exponent, 2**31 - 1).astype(np.int32),
        "fmod(x, y)": np.fmod(x, y),
    }
    assert_expressions_equal(device, expected, width, x=x, y=y, n=n)


def test_nan_preserves_its_payload():
    code = np.array([0, 1, 0x155, 2**32 - 1], np.uint32)
    expected = {
        "as_uint(nan(code))": code & 0x7FFFFFFF | 0x7FC00000,
        "as_ulong(nan((ulong)code))": code | np.uint64(0x7FF8 << 48),
        "as_ushort(nan((ushort)code))": code.astype(np.uint16) & 0x7FFF | 0x7E00,
    }
    assert_expressions_equal("interpreter", expected, code=code)


def compute_remquo(x, y):
    if not math.isfinite(x) or math.isnan(y) or y == 0:
        return nan, 0
    quotient = 0 if math.isinf(y) else round(Fraction(x) / Fraction(y))
    return math.remainder(x, y), (abs(quotient) & 127) * (-1 if quotient < 0 else 1)


def compute_fract(x):
    below_one = np.nextafter(x.dtype.type(1), x.dtype.type(0))
    part = np.minimum(x - np.floor(x), below_one)
    return np.where((x == 0) | np.isinf(x), np.copysign(0, x), part), np.floor(x)


def compute_gamma_sign(x):
    return np.where((x <= 0) & (x == np.floor(x)), 0, np.where((x < 0) & (x % 2 > 1), -1, 1))


@parametrize_round_robin([(name, width) for name in FLOAT_TYPES for width in ("", 4)])
def test_results_stored_through_pointers(device, case):
    name, width = case
    x, y = make_operands(DTYPES[name], 2)
    x[-64:], y[-64:] = np.arange(-32, 32) * 0.75, 1.5
    rest, quotient = zip(*starmap(compute_remquo, zip(x.tolist(), y.tolist(), strict=True)), strict=True)
    exponent = np.where(np.isfinite(x), np.frexp(x)[1], 0)
    single_results = evaluate_expressions(device, {f"{f}(x)": name for f in ("sin", "cos", "lgamma")}, x=x)
    # Adding 2 to a tiny negative number would round, so those are told apart first.
    sign = np.where((x < 0) & (x > -1), -1, compute_gamma_sign(x))
    expected = {
        "fract(x[i]": compute_fract(x),
        "modf(x[i]": np.modf(x),
        "sincos(x[i]": (single_results["sin(x)"], single_results["cos(x)"]),
        "frexp(x[i]": (np.frexp(x)[0], exponent),
        "remquo(x[i], y[i]": (rest, quotient),
        "lgamma_r(x[i]": (single_results["lgamma(x)"], sign),
    }
    lines = [
        f"first[{k} * n + i] = {call}, {'real' if k < 3 else 'whole'} + {k % 3} * n + i);"
        for k, call in enumerate(expected)
    ]
    source = f"""
        typedef global {name}{width} *Reals;
        kernel void k(Reals x, Reals y, Reals first, Reals real, global int{width} *whole) {{
            size_t i = get_global_id(0), n = get_global_size(0);
            {" ".join(lines)}
        }}"""
    first, real = np.zeros((6, len(x)), x.dtype), np.zeros((3, len(x)), x.dtype)
    whole = np.zeros((3, len(x)), np.int32)
    build_program(source, device).k((len(x) // (width or 1),), None, x, y, first, real, whole)
    for call, *results in zip(expected, first, [*real, *whole], strict=True):
        for actual, reference in zip(results, expected[call], strict=True):
            reference = np.array(reference, actual.dtype)
            np.testing.assert_array_equal(actual, reference, call)
            assert (np.signbit(actual) == np.signbit(reference))[reference == 0].all(), call
