"""The math functions that stay one `intrinsic` op until a target lowers them."""

from __future__ import annotations

from enum import StrEnum

from lanewise.ir.types import I32, Type


class MathFunction(StrEnum):
    """A function of floats or doubles, with the error bound and edge cases of OpenCL C.

    Each row has its name, the statement counts of the library's expansions for float and for
    double, and its operands: F has the result's type, and i is an I32.
    """

    expanded_sizes: dict[int, int]  # by the result's width in bits
    operand_typing: str

    def __new__(cls, name: str, float_size: int = 0, double_size: int = 0, operand_typing: str = "F") -> MathFunction:
        function = str.__new__(cls, name)
        function._value_, function.operand_typing = name, operand_typing
        function.expanded_sizes = {32: float_size, 64: double_size}
        return function

    EXP = "exp", 23, 30
    EXP2 = "exp2", 22, 29
    EXP10 = "exp10", 23, 30
    EXPM1 = "expm1", 23, 28
    SINH = "sinh", 33, 38
    COSH = "cosh", 26, 31
    TANH = "tanh", 26, 31
    LOG = "log", 32, 37
    LOG2 = "log2", 33, 39
    LOG10 = "log10", 33, 39
    LOG1P = "log1p", 37, 42
    ASINH = "asinh", 51, 56
    ACOSH = "acosh", 46, 51
    ATANH = "atanh", 45, 50
    POW = "pow", 130, 154, "FF"
    POWN = "pown", 122, 142, "Fi"
    POWR = "powr", 122, 146, "FF"
    ROOTN = "rootn", 127, 151, "Fi"
    CBRT = "cbrt", 56, 64
    HYPOT = "hypot", 26, 26, "FF"
    ERF = "erf", 32, 51
    ERFC = "erfc", 54, 75
    LGAMMA = "lgamma", 147, 184
    TGAMMA = "tgamma", 172, 223
    SIN = "sin", 101, 106
    COS = "cos", 102, 107
    TAN = "tan", 99, 104
    SINPI = "sinpi", 30, 36
    COSPI = "cospi", 26, 32
    TANPI = "tanpi", 41, 47
    ASIN = "asin", 20, 28
    ACOS = "acos", 23, 31
    ATAN = "atan", 20, 33
    ATAN2 = "atan2", 30, 43, "FF"
    ASINPI = "asinpi", 20, 28
    ACOSPI = "acospi", 23, 31
    ATANPI = "atanpi", 20, 33
    ATAN2PI = "atan2pi", 30, 43, "FF"

    def get_operand_types(self, result_type: Type) -> list[Type]:
        return [result_type if letter == "F" else I32 for letter in self.operand_typing]
