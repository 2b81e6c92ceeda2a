"""Evaluate OpenCL C expressions over arrays on any device, and generate edge-case inputs."""

import itertools
import os

import numpy as np
import pytest

import lanewise as lw

INTEGER_TYPES = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2",
    "int": "i4", "uint": "u4", "long": "i8", "ulong": "u8",
}  # fmt: skip
FLOAT_TYPES = {"half": "f2", "float": "f4", "double": "f8"}
DTYPES = {name: np.dtype(code) for name, code in (INTEGER_TYPES | FLOAT_TYPES).items()}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
DEVICES = [device.name for device in lw.devices() if device.name != "cpu"]  # it is a cpu:NAME
DEVICE_ROTATION = ["cpu:avx512", "cpu:avx2", "cpu:sse2", "cpu:scalar", "tahiti", "cayman", "cuda:0"]
parametrize_all_devices = pytest.mark.parametrize("device", DEVICES)


def select_devices(case_index):
    """Pick one compiled device for `case_index` by round robin, the same on every machine.

    With LANEWISE_TEST_EVERY_DEVICE set, return all compiled devices.
    """
    compiled = [device for device in DEVICES if device != "interpreter"]
    if os.environ.get("LANEWISE_TEST_EVERY_DEVICE"):
        return compiled
    device_name = DEVICE_ROTATION[case_index % len(DEVICE_ROTATION)]
    return [device_name if device_name in compiled else compiled[0]]


def parametrize_round_robin(cases):
    """Parametrize each of `cases` on the interpreter and on one other device, by round robin."""
    pairs = [(d, case) for k, case in enumerate(cases) for d in ("interpreter", *select_devices(k))]
    return pytest.mark.parametrize(("device", "case"), pairs, ids=str)


def build_program(source, device):
    source = "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n" + source
    return lw.compile(source, options="-cl-std=CL3.0 -w", device=device)


def evaluate_expressions(device, expressions, width=1, local_size=None, **inputs):
    """Evaluate `expressions`, {text: element type}, with each input a vector of `width`."""
    count = len(next(iter(inputs.values()))) // width
    suffix = width if width > 1 else ""
    parameters = [f"global const {TYPE_NAMES[x.dtype]} *{name}_in" for name, x in inputs.items()]
    lines = [
        f"{TYPE_NAMES[x.dtype]}{suffix} {name} = " + (f"vload{width}(i, {name}_in);" if suffix else f"{name}_in[i];")
        for name, x in inputs.items()
    ]
    out = np.zeros((len(expressions), count * width), np.uint64)
    for row, (expression, type) in enumerate(expressions.items()):
        start = f"(global {type} *)(out + {row * count * width})"
        lines.append(f"vstore{width}({expression}, i, {start});" if suffix else f"({start})[i] = {expression};")
    head = f"kernel void k(global ulong *out, {', '.join(parameters)})"
    source = "\n".join([head, "{ size_t i = get_global_id(0);", *lines, "}"])
    build_program(source, device).k((count,), local_size, out, *inputs.values())
    return {
        expression: row.view(DTYPES[type])[: count * width]
        for row, (expression, type) in zip(out, expressions.items(), strict=True)
    }


def assert_expressions_equal(device, expected, width=1, local_size=None, **inputs):
    """Assert that each expression in `expected` equals its array, including signs of zeros."""
    types = {expression: TYPE_NAMES[array.dtype] for expression, array in expected.items()}
    for expression, actual in evaluate_expressions(device, types, width, local_size, **inputs).items():
        expected_values = expected[expression]
        same = (actual == expected_values) & (np.signbit(actual) == np.signbit(expected_values))
        for k in np.flatnonzero(~same & ~(np.isnan(actual) & np.isnan(expected_values)))[:1]:
            failing_inputs = {name: x[k] for name, x in inputs.items()}
            pytest.fail(f"{expression} of {failing_inputs} is {actual[k]!r}, not {expected_values[k]!r}")


def wrap_to_dtype(numbers, dtype):
    """Convert Python integers to `dtype`, modulo its range."""
    return np.array([int(number) % 2**64 for number in numbers], np.uint64).astype(dtype)


def make_edge_values(dtype):
    if dtype.kind != "f":
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        return wrap_to_dtype([0, 1, 2, -1, -2, low, low + 1, high, high - 1, high // 2 + 1], dtype)
    info = np.finfo(dtype)
    positive = np.array([0, 1, np.inf, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([positive, -positive, np.array([np.nan], dtype)])


def make_random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype).copy()


def make_operands(dtype, arity):
    """Return all combinations of edge values, then random ones, to a multiple of every width."""
    grid = np.array(list(itertools.product(make_edge_values(dtype), repeat=arity)), dtype).T
    extra = 480 + -grid.shape[1] % 48
    return [np.concatenate([row, make_random_bits(dtype, extra, k)]) for k, row in enumerate(grid)]
