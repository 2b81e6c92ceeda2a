"""mpmath references for the math builtins, their OpenCL ULP limits, and hard test inputs."""

import math
import zlib
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from mpmath import mp

TYPES = {"float": np.float32, "double": np.float64, "half": np.float16}


class MathReference(NamedTuple):
    """`arguments` has an x for each float and an n for each int. Limits are in ulp."""

    limit: float | None
    exact: Callable
    span: tuple[float, float] = (-10, 10)  # the interval of greatest interest
    arguments: str = "x"


def _clamp_argument(bound, function):
    """Clamp the argument of `function` to `bound`, as mpmath is slow far out of range."""
    return lambda x: function(max(min(x, bound), -bound))


def _reference_pow(x, y):
    if x < 0 and y != mp.floor(y):
        return mp.nan
    size = mp.exp(max(min(y * mp.log(abs(x)), 1000), -1000))
    return -size if x < 0 and int(y) % 2 else size


def _reference_rootn(x, n):
    return mp.nan if n == 0 or (x < 0 and n % 2 == 0) else mp.sign(x) * abs(x) ** (1 / n)


def _make_remainder(round_quotient):
    def compute_remainder(x, y):
        x, y = Fraction(float(x)), Fraction(float(y))
        return mp.mpf(float(x - y * round_quotient(x / y)))

    return compute_remainder


def _is_gamma_pole(x):
    return x < 0 and x == mp.floor(x)


def _reference_tgamma(x):
    return mp.nan if _is_gamma_pole(x) else mp.gamma(min(x, 200))


def _reference_tanpi(x):
    return mp.sinpi(x) / mp.cospi(x) if mp.cospi(x) else mp.sinpi(x) * mp.inf


def _divide_by_pi(function):
    return lambda *args: function(*args) / mp.pi


_UNIT_INTERVAL, _POSITIVE_INTERVAL = (-1, 1), (0, 4)
REFERENCES = {
    "acos": MathReference(4, mp.acos, _UNIT_INTERVAL),
    "acosh": MathReference(4, mp.acosh, (1, 4)),
    "acospi": MathReference(5, _divide_by_pi(mp.acos), _UNIT_INTERVAL),
    "asin": MathReference(4, mp.asin, _UNIT_INTERVAL),
    "asinh": MathReference(4, mp.asinh, (-3, 3)),
    "asinpi": MathReference(5, _divide_by_pi(mp.asin), _UNIT_INTERVAL),
    "atan": MathReference(5, mp.atan, (-3, 3)),
    "atan2": MathReference(6, mp.atan2, arguments="xx"),
    "atan2pi": MathReference(6, _divide_by_pi(mp.atan2), arguments="xx"),
    "atanh": MathReference(5, mp.atanh, _UNIT_INTERVAL),
    "atanpi": MathReference(5, _divide_by_pi(mp.atan), (-3, 3)),
    "cbrt": MathReference(2, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "ceil": MathReference(0, mp.ceil),
    "copysign": MathReference(0, lambda x, y: abs(x) * mp.sign(y), arguments="xx"),
    "cos": MathReference(4, mp.cos),
    "cosh": MathReference(4, _clamp_argument(1000, mp.cosh), (-3, 3)),
    "cospi": MathReference(4, mp.cospi),
    "erf": MathReference(16, _clamp_argument(30, mp.erf), (-6, 6)),
    "erfc": MathReference(16, _clamp_argument(30, mp.erfc), (-4, 28)),
    "exp": MathReference(3, _clamp_argument(2000, mp.exp)),
    "exp10": MathReference(3, _clamp_argument(2000, lambda x: 10**x)),
    "exp2": MathReference(3, _clamp_argument(2000, lambda x: 2**x)),
    "expm1": MathReference(3, _clamp_argument(2000, mp.expm1), (-2, 2)),
    "fabs": MathReference(0, abs),
    "fdim": MathReference(0.5, lambda x, y: max(x - y, mp.zero), arguments="xx"),
    "floor": MathReference(0, mp.floor),
    "fma": MathReference(0.5, lambda x, y, z: x * y + z, arguments="xxx"),
    "fmax": MathReference(0, max, arguments="xx"),
    "fmin": MathReference(0, min, arguments="xx"),
    "fmod": MathReference(0, _make_remainder(math.trunc), arguments="xx"),
    "hypot": MathReference(4, mp.hypot, arguments="xx"),
    "ldexp": MathReference(0.5, lambda x, n: mp.ldexp(x, int(n)), arguments="xn"),
    "lgamma": MathReference(None, lambda x: mp.inf if _is_gamma_pole(x) else mp.loggamma(x).real),
    "log": MathReference(3, mp.log, _POSITIVE_INTERVAL),
    "log10": MathReference(3, mp.log10, _POSITIVE_INTERVAL),
    "log1p": MathReference(2, mp.log1p, (-1, 3)),
    "log2": MathReference(3, lambda x: mp.log(x, 2), _POSITIVE_INTERVAL),
    "logb": MathReference(0, lambda x: mp.mpf(mp.frexp(x)[1] - 1)),
    "maxmag": MathReference(0, lambda *both: max(both, key=lambda x: (abs(x), x)), arguments="xx"),
    "minmag": MathReference(0, lambda *both: min(both, key=lambda x: (abs(x), x)), arguments="xx"),
    "pow": MathReference(16, _reference_pow, _POSITIVE_INTERVAL, "xx"),
    "pown": MathReference(16, _reference_pow, (-2, 2), "xn"),
    "powr": MathReference(16, lambda x, y: mp.nan if x < 0 else _reference_pow(x, y), _POSITIVE_INTERVAL, "xx"),
    "remainder": MathReference(0, _make_remainder(round), arguments="xx"),
    "rint": MathReference(0, mp.nint),
    "rootn": MathReference(16, _reference_rootn, arguments="xn"),
    "round": MathReference(0, lambda x: mp.sign(x) * mp.floor(abs(x) + 0.5)),
    "rsqrt": MathReference(2, lambda x: 1 / mp.sqrt(x), _POSITIVE_INTERVAL),
    "sin": MathReference(4, mp.sin),
    "sinh": MathReference(4, _clamp_argument(1000, mp.sinh), (-3, 3)),
    "sinpi": MathReference(4, mp.sinpi),
    "sqrt": MathReference(3, mp.sqrt, _POSITIVE_INTERVAL),
    "tan": MathReference(5, mp.tan),
    "tanh": MathReference(5, _clamp_argument(100, mp.tanh), (-3, 3)),
    "tanpi": MathReference(6, _reference_tanpi),
    "tgamma": MathReference(16, _reference_tgamma),
    "trunc": MathReference(0, lambda x: mp.sign(x) * mp.floor(abs(x))),
}


def get_ulp_limit(name, type):
    """Return the specification's ULP limit for `name`, tightened to at most 1 for half."""
    allowed = REFERENCES[name].limit
    if name == "sqrt" and type != "float":
        return 0.5
    return min(allowed, 1) if allowed and type == "half" else allowed


def _generate_floats(rng, dtype, span, count):
    """Draw equally from `span`, random bits, moderate values, near integers and near k * pi/2."""
    info, per_distribution = np.finfo(dtype), count // 5 + 1
    signs = rng.choice([-1, 1], per_distribution)
    offsets = signs * 2.0 ** rng.uniform(-info.nmant - 1, -1, per_distribution)
    parts = [
        rng.uniform(*span, per_distribution),
        np.frombuffer(rng.bytes(per_distribution * info.bits // 8), dtype),
        signs * 2.0 ** rng.uniform(-6, math.log2(info.maxexp) + 0.2, per_distribution),
        rng.integers(-2, 4, per_distribution) + offsets,
        np.rint(2.0 ** rng.uniform(0, 26, per_distribution)) * (math.pi / 2),
    ]
    return np.concatenate([part.astype(dtype) for part in parts])[:count]


def generate_samples(name, type, count, seed=0):
    """Return one array per argument of `name`. Floats are finite and nonzero."""
    reference, dtype = REFERENCES[name], TYPES[type]
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    with np.errstate(all="ignore"):
        columns = [_generate_floats(rng, dtype, reference.span, count) for _ in reference.arguments]
        if "n" in reference.arguments:
            columns[1] = (rng.uniform(-1, 1, count) * 2.0 ** rng.uniform(1, 12, count)).round()
        if name.startswith("pow"):  # errors grow with the result's exponent, so cover its range
            exponents = rng.uniform(-1.1, 1.1, count) * np.finfo(dtype).maxexp
            targeted = np.clip(exponents / np.log2(abs(columns[0])), 1 - 2**31, 2**31 - 1)
            columns[1][::2] = np.nan_to_num(targeted[::2])
        if name == "fma":
            columns[2][::2] = -(columns[0] * columns[1])[::2]
    return [
        np.where(np.isfinite(column) & (column != 0), column, 1).astype(dtype)
        if kind == "x"
        else column.astype(np.int32)
        for kind, column in zip(reference.arguments, columns, strict=True)
    ]


@mp.workprec(160)
def compute_exact_results(name, columns):
    function = REFERENCES[name].exact
    rows = zip(*(column.tolist() for column in columns), strict=True)
    results = [function(*map(mp.mpf, row)) for row in rows]
    return [mp.nan if result.imag else result.real for result in results]


@mp.workprec(160)
def compute_ulp_errors(name, results, exact):
    """Return the ULP error of each of `results`, infinite if only one side is NaN.

    Infinity counts as the power of two after the largest float. The specification sets no limit for
    lgamma, whose error is in ULP of 1 where its result is smaller.
    """
    info = np.finfo(results.dtype)
    overflow_value, min_exponent = mp.ldexp(1, info.maxexp), 0 if name == "lgamma" else info.minexp

    def compute_error(actual, expected):
        if math.isnan(actual) or mp.isnan(expected):
            return 0 if math.isnan(actual) and mp.isnan(expected) else math.inf
        actual, expected = (max(min(number, overflow_value), -overflow_value) for number in (mp.mpf(actual), expected))
        exponent = min(max(mp.frexp(expected)[1] - 1, min_exponent), info.maxexp - 1) if expected else min_exponent
        return float(mp.ldexp(abs(actual - expected), info.nmant - exponent))

    return np.array([compute_error(*pair) for pair in zip(results.tolist(), exact, strict=True)])
