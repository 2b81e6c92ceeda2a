"""The library's expansion of each intrinsic, which every target uses unless it has its own."""

from collections.abc import Callable, Mapping
from functools import partial

from lanewise.builtins.math import exponential, inverse_trigonometric, logarithm, power, special, trigonometric
from lanewise.ir import MathFunction, Value

LIBRARY_EMITTERS: Mapping[MathFunction, Callable[..., Value]] = {
    MathFunction.EXP: exponential.emit_exp,
    MathFunction.EXP2: exponential.emit_exp2,
    MathFunction.EXP10: exponential.emit_exp10,
    MathFunction.EXPM1: exponential.emit_expm1,
    MathFunction.SINH: exponential.emit_sinh,
    MathFunction.COSH: exponential.emit_cosh,
    MathFunction.TANH: exponential.emit_tanh,
    MathFunction.LOG: logarithm.emit_log,
    MathFunction.LOG2: logarithm.emit_log2,
    MathFunction.LOG10: logarithm.emit_log10,
    MathFunction.LOG1P: logarithm.emit_log1p,
    MathFunction.ASINH: logarithm.emit_asinh,
    MathFunction.ACOSH: logarithm.emit_acosh,
    MathFunction.ATANH: logarithm.emit_atanh,
    MathFunction.POW: power.emit_pow,
    MathFunction.POWN: power.emit_pown,
    MathFunction.POWR: power.emit_powr,
    MathFunction.ROOTN: power.emit_rootn,
    MathFunction.CBRT: power.emit_cbrt,
    MathFunction.HYPOT: power.emit_hypot,
    MathFunction.ERF: special.emit_erf,
    MathFunction.ERFC: special.emit_erfc,
    MathFunction.LGAMMA: special.emit_lgamma,
    MathFunction.TGAMMA: special.emit_tgamma,
    MathFunction.SIN: trigonometric.emit_sin,
    MathFunction.COS: trigonometric.emit_cos,
    MathFunction.TAN: trigonometric.emit_tan,
    MathFunction.SINPI: trigonometric.emit_sinpi,
    MathFunction.COSPI: trigonometric.emit_cospi,
    MathFunction.TANPI: trigonometric.emit_tanpi,
    MathFunction.ASIN: inverse_trigonometric.emit_asin,
    MathFunction.ACOS: inverse_trigonometric.emit_acos,
    MathFunction.ATAN: inverse_trigonometric.emit_atan,
    MathFunction.ATAN2: inverse_trigonometric.emit_atan2,
    MathFunction.ASINPI: partial(inverse_trigonometric.emit_asin, straight_angle=1),
    MathFunction.ACOSPI: partial(inverse_trigonometric.emit_acos, straight_angle=1),
    MathFunction.ATANPI: partial(inverse_trigonometric.emit_atan, straight_angle=1),
    MathFunction.ATAN2PI: partial(inverse_trigonometric.emit_atan2, straight_angle=1),
}
