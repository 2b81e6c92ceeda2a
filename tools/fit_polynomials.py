"""Derives the math library's minimax polynomials and split constants.

    python -m tools.fit_polynomials > src/lanewise/builtins/math/coefficients.py

Each polynomial has the lowest degree that meets its tolerance, by Remez exchange on a grid.
"""

import itertools
import textwrap
from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.prec = 200
SIGNIFICAND_BITS = {32: 24, 64: 53}
GRID_POINTS = 400


class PolynomialFit(NamedTuple):
    """P(v) approximates `target`, so that `weight` times its error is within `tolerance`.

    The tolerance is in units of 2^-precision, and None where a format does not use the fit.
    """

    description: str
    target: Callable
    weight: Callable
    low: float
    high: float
    tolerance: tuple[float | None, float | None]


def make_relative_fit(description, target, low, high, tolerance):
    return PolynomialFit(description, target, lambda v: 1 / target(v), low, high, tolerance)


def make_series_fit(description, function, start, power, low, high, tolerance):
    """function(v) = start(v) + v^power P(v), by its relative error."""
    return PolynomialFit(
        description,
        lambda v: (function(v) - start(v)) / v**power,
        lambda v: v**power / function(v),
        low,
        high,
        tolerance,
    )


def make_even_fit(description, function, end, tolerance):
    """function(x) = 1 + z P(z), with z = x^2."""
    return make_series_fit(description, lambda z: function(mp.sqrt(z)), lambda z: 1, 1, 0, end**2, tolerance)


def make_odd_fit(description, function, end, tolerance):
    """function(x) = x + x z P(z), with z = x^2."""
    return make_even_fit(description, lambda x: function(x) / x, end, tolerance)


def make_erf_fit(end, floor, tolerance):
    """The floor on the weight keeps the far end close enough for erf to reach exactly 1."""
    return PolynomialFit(
        "erf x = -expm1(x P(x))",
        lambda x: mp.log(mp.erfc(x)) / x,
        lambda x: max(x * mp.erfc(x) / mp.erf(x), floor),
        0,
        end,
        tolerance,
    )


def make_erfc_fit(end, tolerance):
    def scaled_erfc(t):
        x = 3 * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x * x) * (x + 3)

    description = "erfc x = exp(-x^2) P((x - 3) / (x + 3)) / (x + 3)"
    return make_relative_fit(description, scaled_erfc, -1, (end - 3) / (end + 3), tolerance)


def make_atanh_tail_fit(first, tolerance):
    def atanh_remainder(z):
        known = sum(z**k / (2 * k + 1) for k in range(first))
        return (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - known) / z**first

    description = f"atanh s = its series below s^{2 * first + 1}, + s^{2 * first + 1} P(s^2)"
    return PolynomialFit(description, atanh_remainder, lambda z: z**first, 0, 0.1716**2, tolerance)


def stirling_remainder(u):
    return mp.loggamma(1 / u) - (1 / u - 0.5) * (-mp.log(u) - 1)


def constant_one(v):
    return 1


def identity_function(v):
    return v


# with margin for rounding in the range reduction
HALF_LN2, EIGHTH_TURN, QUARTER_TURN = 0.3467, 0.787, 1.572
LOG_RANGE = (-0.2929, 0.4143)
FITS = {
    "exp": [make_series_fit("e^r = 1 + r P(r)", mp.exp, constant_one, 1, -HALF_LN2, HALF_LN2, (1.6, 0.5))],
    "exp2": [make_series_fit("2^r = 1 + r P(r)", lambda r: 2**r, constant_one, 1, -0.5, 0.5, (1.6, 0.5))],
    "exp10": [make_series_fit("10^r = 1 + r P(r)", lambda r: 10**r, constant_one, 1, -0.1506, 0.1506, (1.6, 0.5))],
    "expm1": [
        make_series_fit(
            "e^r - 1 = r + r^2 P(r)",
            mp.expm1,
            identity_function,
            2,
            -HALF_LN2,
            HALF_LN2,
            (0.4, 0.4),
        )
    ],
    "sinh": [make_odd_fit("sinh r = r + r^3 P(r^2)", mp.sinh, HALF_LN2, (0.4, 0.4))],
    "cosh": [make_even_fit("cosh r = 1 + r^2 P(r^2)", mp.cosh, HALF_LN2, (0.1, 0.1))],
    "log": [make_series_fit("log(1 + f) = f + f^2 P(f)", mp.log1p, identity_function, 2, *LOG_RANGE, (0.6, None))],
    "atanh": [make_atanh_tail_fit(1, (0.02, 0.1))],
    "atanh_far": [make_atanh_tail_fit(2, (None, 0.002))],
    "cbrt": [make_relative_fit("a first guess at cbrt m", mp.cbrt, 1, 2, (2**11, 2**25))],
    "sin": [make_odd_fit("sin r = r + r^3 P(r^2)", mp.sin, EIGHTH_TURN, (0.3, 0.3))],
    "cos": [make_even_fit("cos r = 1 + r^2 P(r^2)", mp.cos, EIGHTH_TURN, (0.7, 0.7))],
    "sinpi": [make_relative_fit("sinpi r = r P(r^2)", lambda z: mp.pi * mp.sincpi(mp.sqrt(z)), 0, 1 / 16, (0.3, 0.3))],
    "cospi": [make_even_fit("cospi r = 1 + r^2 P(r^2)", mp.cospi, 0.25, (0.7, 0.7))],
    "asin": [make_odd_fit("asin x = x + x^3 P(x^2)", mp.asin, 0.5, (0.3, 0.3))],
    "atan": [make_odd_fit("atan x = x + x^3 P(x^2)", mp.atan, 1, (2.1, 0.8))],
    "erf": [make_erf_fit(4, 2**-15, (5, None)), make_erf_fit(6, 2**-44, (None, 4))],
    "erfc": [make_erfc_fit(10.5, (4, None)), make_erfc_fit(27.5, (None, 3))],
    "lgamma": [make_relative_fit("lgamma(2 + t) = t P(t)", lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, (0.5, 0.5))],
    "stirling": [
        PolynomialFit(
            "lgamma x = (x - 1/2)(log x - 1) + P(1 / x)",
            stirling_remainder,
            constant_one,
            0,
            0.4,
            (0.5, 0.5),
        )
    ],
    "native_log2": [
        PolynomialFit(
            "log2(1 + f) = f P(f)",
            lambda f: mp.log(1 + f, 2) / f,
            identity_function,
            *LOG_RANGE,
            (3, None),
        )
    ],
    "native_sin": [make_odd_fit("sin r = r + r^3 P(r^2)", mp.sin, QUARTER_TURN, (20, None))],
    "native_cos": [
        PolynomialFit(
            "cos r = 1 + r^2 P(r^2)",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            identity_function,
            0,
            QUARTER_TURN**2,
            (20, None),
        )
    ],
}

# A constant, and the bits in each of its leading pieces for float and for double.
SPLIT_CONSTANTS = {
    "ln2": (mp.ln2, [16], [42]),
    "log10_2": (mp.log10(2), [16], [42]),
    "log2_e": (1 / mp.ln2, [12], [17]),
    "third_log2_e": (1 / mp.ln2 / 3, [12], [17]),
    "half_pi": (mp.pi / 2, [11] * 3, [31] * 3),
}


def round_to_bits(number, bits, mode="n"):
    return mp.fadd(number, 0, prec=bits, rounding=mode)


def run_remez_exchange(points, powers):
    """Return the minimax coefficients of `powers` and their error.

    `points` are (v, target, weight) triples.
    """
    count = len(powers) + 1
    reference_points = [int((k + 0.4) * len(points) / count) for k in range(count)]
    for _ in range(30):
        rows = [
            [points[i][0] ** power for power in powers] + [(-1) ** k / points[i][2]]
            for k, i in enumerate(reference_points)
        ]
        *coefficients, level = mp.lu_solve(rows, [points[i][1] for i in reference_points])
        errors = [w * (y - v ** powers[0] * evaluate_polynomial(coefficients, v)) for v, y, w in points]
        max_error = max(map(abs, errors))
        runs = itertools.groupby(range(len(points)), lambda i: errors[i] > 0)  # noqa: B023
        reference_points = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        if max_error < 1.01 * abs(level) or len(reference_points) < count:
            break
        while len(reference_points) > count:
            reference_points.pop(0 if abs(errors[reference_points[0]]) < abs(errors[reference_points[-1]]) else -1)
    return coefficients, max_error


def evaluate_polynomial(coefficients, v):
    total = 0
    for coefficient in reversed(coefficients):
        total = total * v + coefficient
    return total


def fit_polynomial(fit, precision, tolerance):
    middle, radius = mpf(fit.high + fit.low) / 2, mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi(mpf(k + 0.5) / GRID_POINTS) for k in range(GRID_POINTS)]
    points = [(v, fit.target(v), abs(fit.weight(v))) for v in grid]
    terms = 2
    while (excess := run_remez_exchange(points, range(terms))[1] * 2**precision / tolerance) > 1:
        terms += max(1, int(mp.log(excess, 2)) // 14)
    # The leading terms are rounded one at a time, so that the rest make up for it.
    fixed = []
    for power in range(min(2, terms - 1)):
        fixed.append(round_to_bits(run_remez_exchange(points, range(power, terms))[0][0], precision))
        points = [(v, y - fixed[-1] * v**power, w) for v, y, w in points]
    rest, _ = run_remez_exchange(points, range(len(fixed), terms))
    return fixed + [round_to_bits(coefficient, precision) for coefficient in rest]


def split_constant(number, widths, precision):
    """Split `number` into pieces of `widths` bits, truncated so that all have the same sign.

    That preserves the sign of a zero.
    """
    pieces = []
    for width in widths:
        pieces.append(round_to_bits(number - sum(pieces), width, "d"))
    return [*pieces, round_to_bits(number - sum(pieces), precision)]


def print_table_entry(name, bits, numbers):
    digits = 9 if bits == 32 else 17
    row = ", ".join(f"{float(number):.{digits}g}" for number in numbers)
    print(textwrap.fill(f'("{name}", {bits}): ({row}),', 100, initial_indent=" " * 4,
                        subsequent_indent=" " * 8, break_on_hyphens=False))  # fmt: skip


def main():
    print('"""Written by tools/fit_polynomials.py. Keys are a name and the bits of a float."""\n')
    print("# fmt: off\n# Coefficients, from the constant term up.")
    print("POLYNOMIALS: dict[tuple[str, int], tuple[float, ...]] = {")
    for name, fits in FITS.items():
        print(f"    # {fits[0].description}")
        for fit in fits:
            for (bits, precision), tolerance in zip(SIGNIFICAND_BITS.items(), fit.tolerance, strict=True):
                if tolerance:
                    print_table_entry(name, bits, fit_polynomial(fit, precision, tolerance))
    print("}\n\n# Constants as sums. All pieces but the last are short, to make products exact.")
    print("PIECES: dict[tuple[str, int], tuple[float, ...]] = {")
    for name, (number, *widths) in SPLIT_CONSTANTS.items():
        for (bits, precision), leading in zip(SIGNIFICAND_BITS.items(), widths, strict=True):
            print_table_entry(name, bits, split_constant(number, leading, precision))
    with mp.workprec(1400):
        digits = f"{int(2**1280 / mp.pi):x}"
        quarter_pi = int(mp.pi * 2**62)
    print(f"}}\n\nQUARTER_PI = 0x{quarter_pi:X}  # times 2^64")
    print("INVERSE_PI = int(  # times 2^1280")
    print("\n".join(f'    "{line}"' for line in textwrap.wrap(digits, 80)) + ",\n    16,\n)")


if __name__ == "__main__":
    main()
