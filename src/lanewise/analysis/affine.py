"""Affine expressions over IR values."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from lanewise.ir import Builder, Op, Type, Value

_MAX_EXPANSION_STEPS = 200
_SUM_AND_CAST_OPS = (Op.ADD, Op.SUB, Op.SEXT, Op.ZEXT, Op.TRUNC, Op.SEXT_NSW)


class AffineExpr:
    """`constant + sum(coefficient * atom)`, in unbounded integers."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Value, int] | None = None) -> None:
        self.constant, self.terms = constant, terms or {}

    @classmethod
    def from_atom(cls, atom: Value) -> AffineExpr:
        return cls(0, {atom: 1})

    def __add__(self, other: AffineExpr | int) -> AffineExpr:
        if isinstance(other, int):
            return AffineExpr(self.constant + other, self.terms)
        if not other.terms:
            return self + other.constant
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
            if not terms[atom]:
                del terms[atom]
        return AffineExpr(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> AffineExpr:
        terms = {atom: c * factor for atom, c in self.terms.items()} if factor else None
        return AffineExpr(self.constant * factor, terms)

    def __sub__(self, other: AffineExpr | int) -> AffineExpr:
        return self + other * -1

    def emit_value(self, builder: Builder, type: Type, map_atom: Callable[[Value], Value]) -> Value:
        """Emit the expression as a value of `type`, with each atom replaced by `map_atom`."""
        total = builder.const(type, 0)
        for value, coefficient in self.terms.items():
            total += map_atom(value) * coefficient
        return total + self.constant


def decompose_affine(value: Value, is_exact: Callable[[Value], bool]) -> AffineExpr:
    """Expand `value` through the sums, scalings and casts for which `is_exact` holds.

    Each atom stands for its signed value.
    """
    remaining_steps = _MAX_EXPANSION_STEPS

    def expand_value(x: Value) -> AffineExpr:
        nonlocal remaining_steps
        if x.is_const:
            return AffineExpr(x.signed_value)
        op, remaining_steps = x.op, remaining_steps - 1
        is_scaling = op in (Op.MUL, Op.SHL) and x.rhs.is_const
        is_affine = (is_scaling or op in _SUM_AND_CAST_OPS) and x.lhs.type.bits > 1
        if remaining_steps < 0 or not is_affine or not is_exact(x):
            return AffineExpr.from_atom(x)
        first = expand_value(x.lhs)
        if is_scaling:
            return first * (x.rhs.signed_value if op is Op.MUL else 1 << x.rhs.bits)
        if op in (Op.ADD, Op.SUB):
            return first + expand_value(x.rhs) * (1 if op is Op.ADD else -1)
        return first

    return expand_value(value)


def decompose_modular(value: Value) -> AffineExpr:
    """Expand `value` without crossing casts. The result holds modulo 2**width."""
    return decompose_affine(value, lambda x: len(x.operands) == 2)
