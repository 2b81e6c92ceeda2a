"""Common, relational and geometric functions against NumPy and mpmath."""

import mpmath
import numpy as np
import pytest

from tests.builtins.kernel_runner import (
    DTYPES,
    FLOAT_TYPES,
    TYPE_NAMES,
    assert_expressions_equal,
    build_program,
    evaluate_expressions,
    make_operands,
    parametrize_all_devices,
    parametrize_round_robin,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@parametrize_round_robin([(name, width) for name in FLOAT_TYPES for width in (1, 2)])
def test_exact_functions(device, case):
    name, width = case
    dtype = DTYPES[name]
    x, y = make_operands(dtype, 2)
    word = np.dtype(f"i{dtype.itemsize}")
    (mask,) = make_operands(word, 1)
    mask = np.resize(mask, len(x))
    predicates = {
        "isequal(x, y)": x == y,
        "isnotequal(x, y)": x != y,
        "isgreater(x, y)": x > y,
        "isgreaterequal(x, y)": x >= y,
        "isless(x, y)": x < y,
        "islessequal(x, y)": x <= y,
        "islessgreater(x, y)": (x != y) & ~np.isnan(x) & ~np.isnan(y),
        "isordered(x, y)": ~np.isnan(x) & ~np.isnan(y),
        "isunordered(x, y)": np.isnan(x) | np.isnan(y),
        "isfinite(x)": np.isfinite(x),
        "isinf(x)": np.isinf(x),
        "isnan(x)": np.isnan(x),
        "isnormal(x)": np.isfinite(x) & (abs(x) >= np.finfo(dtype).tiny),
        "signbit(x)": np.signbit(x),
    }
    expected = {k: v.astype("i4") if width == 1 else -v.astype(word) for k, v in predicates.items()}
    mixed = x.view(word) & ~mask | y.view(word) & mask
    expected |= {
        "select(x, y, mask)": np.where(mask != 0 if width == 1 else mask < 0, y, x),
        f"bitselect(x, y, as_{name}{width if width > 1 else ''}(mask))": mixed.view(dtype),
        "min(x, y)": np.where(y < x, y, x),
        "max(x, y)": np.where(x < y, y, x),
        f"clamp(x, ({name})-2, ({name})0.5)": np.where(np.isnan(x), -2, x.clip(-2, 0.5)),
        "step(x, y)": (~(y < x)).astype(dtype),
        "sign(x)": np.where(np.isnan(x), 0, np.copysign(x != 0, x).astype(dtype)),
    }
    assert_expressions_equal(device, expected, width, x=x, y=y, mask=mask)


@parametrize_round_robin(["char", "long"])
def test_any_and_all_test_sign_bits(device, case):
    x, y, z = make_operands(DTYPES[case], 3)
    negative = np.array([x, y, z]) < 0
    expected = {
        f"any(({case}3)(x, y, z))": negative.any(0),
        f"all(({case}3)(x, y, z))": negative.all(0),
        "any(x)": x < 0,
    }
    assert_expressions_equal(device, {k: v.astype("i4") for k, v in expected.items()}, x=x, y=y, z=z)


@parametrize_round_robin(FLOAT_TYPES)
def test_rounded_common_functions(device, case):
    dtype = DTYPES[case]
    x, y, t = np.random.default_rng(2).uniform([-3, 4, 0], [3, 9, 1], (200, 3)).T.astype(dtype, "C")
    wide_x, wide_y, wide_t = (np.longdouble(v) for v in (x, y, t))
    ramp = ((wide_t - wide_x) / (wide_y - wide_x)).clip(0, 1)
    expected = {
        "degrees(x)": np.degrees(wide_x),
        "radians(x)": np.radians(wide_x),
        "mix(x, y, t)": wide_x * (1 - wide_t) + wide_y * wide_t,
        "smoothstep(x, y, t)": 3 * ramp**2 - 2 * ramp**3,
    }
    eps = float(np.finfo(dtype).eps)
    for text, actual in evaluate_expressions(device, dict.fromkeys(expected, case), x=x, y=y, t=t).items():
        absolute_tolerance = 8 * eps if "t)" in text else 0
        np.testing.assert_allclose(actual, expected[text], 2 * eps, absolute_tolerance, err_msg=text)


def evaluate_geometric(device, expressions, p, q):
    """Evaluate `expressions` on the rows of `p` and `q`, loaded as vectors."""
    name, width = TYPE_NAMES[p.dtype], p.shape[1]
    vector = f"{name}{width}" if width > 1 else name
    load = f"vload{width}(i, %s)" if width > 1 else "%s[i]"
    lines = [f"{vector} p = {load % 'ps'}, q = {load % 'qs'};"]
    for k, text in enumerate(expressions):
        lines.append(f"*(global {vector} *)(out + 4 * (i + {k * len(p)})) = ({vector})({text});")
    source = f"""kernel void k(global {name} *ps, global {name} *qs, global {name} *out) {{
        int i = get_global_id(0); {" ".join(lines)} }}"""
    out = np.zeros((len(expressions), len(p), 4), p.dtype)
    build_program(source, device).k((len(p),), None, p, q, out)
    return dict(zip(expressions, out[..., :width], strict=True))


@parametrize_round_robin([("float", 1), ("float", 2), ("float", 3), ("float", 4), ("double", 3), ("half", 4)])
def test_geometric_functions_in_normal_range(device, case):
    name, width = case
    p, q = np.random.default_rng(3).uniform(-1, 1, (2, 100, width)).astype(DTYPES[name])
    u, v = np.longdouble(p), np.longdouble(q)
    norm = np.sqrt((u * u).sum(1, keepdims=True))
    expected = {
        "length(p)": norm,
        "distance(p, q)": np.sqrt(((u - v) ** 2).sum(1, keepdims=True)),
        "normalize(p)": u / norm,
        "normalize(p - p)": u * 0,
    }
    if name == "float":
        expected |= {f"fast_{text}": value for text, value in expected.items()}
    expected["dot(p, q)"] = (u * v).sum(1, keepdims=True)
    if width >= 3:
        expected["cross(p, q)"] = np.pad(np.cross(u[:, :3], v[:, :3]), [(0, 0), (0, width - 3)])
    for text, actual in evaluate_geometric(device, expected, p, q).items():
        reference = np.broadcast_to(expected[text], actual.shape)
        np.testing.assert_allclose(actual, reference, 0, 4 * float(np.finfo(p.dtype).eps), err_msg=text)


@parametrize_all_devices
@pytest.mark.parametrize("case", FLOAT_TYPES)
def test_length_and_normalize_over_the_whole_range(device, case):
    dtype, rng = DTYPES[case], np.random.default_rng(4)
    info = np.finfo(dtype)
    exponents = np.linspace(info.minexp - info.nmant + 2, info.maxexp, 200).astype(int)
    finite = np.ldexp(rng.uniform(0.3, 0.99, (200, 3)) * [1, -1, 1], exponents[:, None])
    special = [[np.inf, -3, -np.inf], [-np.inf, info.max, 0], [np.nan, 1, np.inf], [0, -0.0, 0]]
    p = np.concatenate([finite, special]).astype(dtype)
    rows = [[mpmath.mpf(x) for x in row] for row in p[:200].tolist()]
    lengths = [float(mpmath.norm(row)) for row in rows] + [np.inf, np.inf, np.nan, 0]
    units = [[float(x / mpmath.norm(row)) for x in row] for row in rows]
    units += [[0.5**0.5, 0, -(0.5**0.5)], [-1, 0, 0], [np.nan] * 3, [0, 0, 0]]
    actual = evaluate_geometric(device, ["length(p)", "normalize(p)"], p, p)
    eps, min_subnormal = float(info.eps), float(info.smallest_subnormal)
    np.testing.assert_allclose(actual["length(p)"][:, 0], np.array(lengths, dtype), 3 * eps, min_subnormal)
    np.testing.assert_allclose(actual["normalize(p)"], units, 4 * eps)
