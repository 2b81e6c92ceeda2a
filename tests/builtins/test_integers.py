"""Integer functions against Python's integers."""

import numpy as np

from tests.builtins.kernel_runner import (
    DTYPES,
    INTEGER_TYPES,
    TYPE_NAMES,
    assert_expressions_equal,
    make_operands,
    parametrize_round_robin,
    wrap_to_dtype,
)


def make_reference_functions(dtype):
    bits, low, high = 8 * dtype.itemsize, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)

    def format_binary(x):
        return format(x % 2**bits, f"0{bits}b")

    def clamp_to_range(x):
        return min(max(x, low), high)

    return {
        "abs(x)": lambda x, y, z: abs(x),
        "abs_diff(x, y)": lambda x, y, z: abs(x - y),
        "add_sat(x, y)": lambda x, y, z: clamp_to_range(x + y),
        "sub_sat(x, y)": lambda x, y, z: clamp_to_range(x - y),
        "mad_sat(x, y, z)": lambda x, y, z: clamp_to_range(x * y + z),
        "hadd(x, y)": lambda x, y, z: (x + y) >> 1,
        "rhadd(x, y)": lambda x, y, z: (x + y + 1) >> 1,
        "min(x, y)": lambda x, y, z: min(x, y),
        "max(x, y)": lambda x, y, z: max(x, y),
        "clamp(x, min(y, z), max(y, z))": lambda x, y, z: sorted([x, y, z])[1],
        "clz(x)": lambda x, y, z: bits - len(format_binary(x).lstrip("0")),
        "ctz(x)": lambda x, y, z: bits - len(format_binary(x).rstrip("0")),
        "popcount(x)": lambda x, y, z: format_binary(x).count("1"),
        "mul_hi(x, y)": lambda x, y, z: x * y >> bits,
        "mad_hi(x, y, z)": lambda x, y, z: (x * y >> bits) + z,
        "rotate(x, y)": lambda x, y, z: int((format_binary(x) * 2)[y % bits :][:bits], 2),
        "bitselect(x, y, z)": lambda x, y, z: x & ~z | y & z,
    }


@parametrize_round_robin([(name, 1) for name in INTEGER_TYPES] + [("short", 3), ("ulong", 2)])
def test_integer_functions(device, case):
    name, width = case
    dtype = DTYPES[name]
    unsigned, bits = np.dtype(f"u{dtype.itemsize}"), 8 * dtype.itemsize
    x, y, z = make_operands(dtype, 3)
    rows = list(zip(x.tolist(), y.tolist(), z.tolist(), strict=True))
    expected = {
        text: wrap_to_dtype([function(*row) for row in rows], unsigned if "abs" in text else dtype)
        for text, function in make_reference_functions(dtype).items()
    }
    if bits < 64:
        low = f"as_{TYPE_NAMES[unsigned]}{width if width > 1 else ''}(y)"
        joined = [a * 2**bits + b % 2**bits for a, b, _ in rows]
        expected[f"upsample(x, {low})"] = wrap_to_dtype(joined, f"{dtype.kind}{2 * dtype.itemsize}")
    if bits == 32:
        expected["mul24(x >> 8, y >> 8)"] = wrap_to_dtype([(a >> 8) * (b >> 8) for a, b, _ in rows], dtype)
        expected["mad24(x >> 8, y >> 8, z)"] = expected["mul24(x >> 8, y >> 8)"] + z
    assert_expressions_equal(device, expected, width, x=x, y=y, z=z)


@parametrize_round_robin(["int", "uchar"])
def test_scalar_bounds_apply_to_every_element(device, case):
    (x,) = make_operands(DTYPES[case], 1)
    low, high = f"({case})20", f"({case})100"
    expected = {f"clamp(x, {low}, {high})": x.clip(20, 100), f"max(x, {low})": x.clip(20)}
    assert_expressions_equal(device, expected, 16, x=x)
