"""Conversions, compared with exact rational arithmetic."""

import functools
import math
from fractions import Fraction

import numpy as np

from tests.builtins.kernel_runner import (
    DTYPES,
    FLOAT_TYPES,
    INTEGER_TYPES,
    assert_expressions_equal,
    build_program,
    make_edge_values,
    make_random_bits,
    parametrize_round_robin,
    wrap_to_dtype,
)

ROUNDING_FUNCTIONS = {"_rte": round, "_rtz": math.trunc, "_rtp": math.ceil, "_rtn": math.floor}


def round_to_float(number, dtype, rounding):
    """Round the Python `number` to `dtype` as IEEE 754 specifies for `rounding`."""
    if number == 0 or not math.isfinite(number):
        return number
    info, exact = np.finfo(dtype), Fraction(number)
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = abs(ROUNDING_FUNCTIONS[rounding](exact / unit) * unit)
    if result > float(info.max):
        rounds_toward_zero = rounding in ("_rtz", "_rtn" if number > 0 else "_rtp")
        result = info.max if rounds_toward_zero else math.inf
    return math.copysign(result, number)


def saturate_to_int(number, dtype, rounding):
    if math.isnan(number):
        return 0
    limits = np.iinfo(dtype)
    return ROUNDING_FUNCTIONS[rounding](min(max(number, limits.min), limits.max))


@functools.cache
def make_source_values(name):
    """Return values near the rounding ties and limits of every type, and random values."""
    dtype = DTYPES[name]
    powers = [7, 8, 11, 12, 15, 16, 24, 25, 31, 32, 53, 54, 63, 64]
    boundaries = [2**k + d for k in powers for d in (0, 2)] + [65504, 65520, 2**62 + 2**38]
    if name in INTEGER_TYPES:
        near = wrap_to_dtype([s * m + d for m in boundaries for s in (1, -1) for d in (-1, 0, 1)], dtype)
    else:
        boundaries += [0.5, 1.5, 2.5, 127.5, 2.0**-25, 1 + 2.0**-11, 1 + 2.0**-24, 2.0**-150]
        with np.errstate(over="ignore"):
            near = np.array([*boundaries, 2.0**128 - 2.0**103], np.float64).astype(dtype)
            near = np.concatenate([near, np.nextafter(near, 0), np.nextafter(near, np.inf)])
        moderate = np.random.default_rng(1).normal(0, 200, 48).astype(dtype)
        near = np.concatenate([near, -near, moderate])
    known = np.concatenate([make_edge_values(dtype), near])
    return np.concatenate([known, make_random_bits(dtype, 48 + -len(known) % 48)])


@functools.cache
def compute_expected_floats(name, target_type, rounding):
    return np.array(
        [round_to_float(x, DTYPES[target_type], rounding) for x in make_source_values(name).tolist()],
        DTYPES[target_type],
    )


@parametrize_round_robin([(name, 1) for name in DTYPES] + [("float", 3)])
def test_every_rounding_and_saturation(device, case):
    name, width = case
    x, suffix, expected = make_source_values(name), width if width > 1 else "", {}
    numbers = x.tolist()
    for target_type in FLOAT_TYPES:
        for rounding in ("", *ROUNDING_FUNCTIONS):
            expected[f"convert_{target_type}{suffix}{rounding}(x)"] = compute_expected_floats(
                name, target_type, rounding or "_rte"
            )
    for target_type in INTEGER_TYPES:
        dtype = DTYPES[target_type]
        for rounding in ("", *ROUNDING_FUNCTIONS) if name in FLOAT_TYPES else ("",):
            results = [saturate_to_int(number, dtype, rounding or "_rtz") for number in numbers]
            expected[f"convert_{target_type}{suffix}_sat{rounding}(x)"] = np.array(results, dtype)
        unsaturated = wrap_to_dtype(numbers, dtype) if name in INTEGER_TYPES else results
        expected[f"convert_{target_type}{suffix}_rtn(x)"] = np.array(unsaturated, dtype)
    if width == 1:
        expected["(half)x"] = compute_expected_floats(name, "half", "_rte")
    assert_expressions_equal(device, expected, width, x=x)


@parametrize_round_robin(["float", "double"])
def test_half_stores_round_once(device, case):
    x, roundings = make_source_values(case), ("", *ROUNDING_FUNCTIONS)
    stores = "".join(
        f"vstore_half2{rounding}(vload2(i, x), i, out + {row * len(x)});" for row, rounding in enumerate(roundings)
    )
    source = f"kernel void k(global {case} *x, global half *out) {{int i = get_global_id(0);"
    out = np.zeros((len(roundings), len(x)), np.float16)
    build_program(source + stores + "}", device).k((len(x) // 2,), None, x, out)
    np.testing.assert_array_equal(out, [compute_expected_floats(case, "half", r or "_rte") for r in roundings])
