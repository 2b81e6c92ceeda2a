"""The native_ built-ins, and software expansions of the four GPU transcendental ops.

The expansions are single-precision and branch-free. Like the hardware, they are inexact for
subnormals.
"""

import math
from collections.abc import Callable
from functools import partial

from lanewise.builtins.math.exponential import LOG2_10, LOG2_E
from lanewise.builtins.math.floats import (
    clamp_float,
    evaluate_polynomial,
    fdiv_approx,
    from_bits,
    get_float_format,
    get_split_constant,
    mad,
    round_to_integer,
    select,
    to_bits,
    xor_sign,
)
from lanewise.builtins.math.logarithm import decompose_normal
from lanewise.ir import Op, Value, apply_op


def _expand_exp2(x: Value) -> Value:
    x = clamp_float(x, -127, 128)
    n, exponent = round_to_integer(x)
    r = x - n
    return from_bits(to_bits(mad(evaluate_polynomial("exp2", r), r, 1)) + (exponent << 23), x)


def _expand_log2(x: Value) -> Value:
    e, f, _ = decompose_normal(x)
    result = select(x < math.inf, mad(evaluate_polynomial("native_log2", f), f, e), x)
    tiny = x < get_float_format(x).smallest_normal
    return select(x < 0, math.nan, select(tiny, -math.inf, result))


def _reduce_modulo_pi(x: Value) -> tuple[Value, Value]:
    """Return r such that x = n pi + r, and a word whose top bit is set if n is odd."""
    n, n_bits = round_to_integer(x, 1 / math.pi)
    high = 2 * get_split_constant("half_pi", x)[0]
    return mad(n, high - math.pi, mad(n, -high, x)), n_bits << 31


def _expand_sin(x: Value) -> Value:
    r, odd = _reduce_modulo_pi(x)
    return xor_sign(mad(evaluate_polynomial("native_sin", r * r), r * r, 1) * r, odd)


def _expand_cos(x: Value) -> Value:
    r, odd = _reduce_modulo_pi(x)
    return xor_sign(mad(evaluate_polynomial("native_cos", r * r), r * r, 1), odd)


NATIVE_EXPANSIONS: dict[Op, Callable[[Value], Value]] = {
    Op.NATIVE_EXP2: _expand_exp2,
    Op.NATIVE_LOG2: _expand_log2,
    Op.NATIVE_SIN: _expand_sin,
    Op.NATIVE_COS: _expand_cos,
}


_native_exp2, _native_log2, _native_sin, _native_cos = (partial(apply_op, op) for op in NATIVE_EXPANSIONS)

# Implementations of native_NAME for floats, and of NAME under -cl-fast-relaxed-math.
FAST_EMITTERS: dict[str, Callable[..., Value]] = {
    "exp": lambda x: _native_exp2(x * LOG2_E),
    "exp2": _native_exp2,
    "exp10": lambda x: _native_exp2(x * LOG2_10),
    "log": lambda x: _native_log2(x) * math.log(2),
    "log2": _native_log2,
    "log10": lambda x: _native_log2(x) * math.log10(2),
    "powr": lambda x, y: _native_exp2(y * _native_log2(x)),
    "sin": _native_sin,
    "cos": _native_cos,
    "tan": lambda x: fdiv_approx(_native_sin(x), _native_cos(x)),
}
