"""Evaluates expressions over a point's values, and parses the lists and ranges of an axis."""

import ast
import math
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from lanewise.sweeps.errors import SweepError

MAX_POINTS = 100_000
_MAX_CHARACTERS, _MAX_BITS = 1000, 256
_NUMBER_PATTERN = r"(-?\d{1,20}(?:\.\d{1,20})?)"
_UNIT_PATTERN = r"\s*([^\d\s.:][^:]*?)?\s*"
_RANGE_PATTERN = re.compile(
    rf"{_NUMBER_PATTERN}{_UNIT_PATTERN}\.\.\s*{_NUMBER_PATTERN}{_UNIT_PATTERN}(?::\s*(x)?{_NUMBER_PATTERN}{_UNIT_PATTERN})?"
)


def _divide_exactly(dividend: float, divisor: float) -> float:
    return dividend / divisor if dividend % divisor else dividend // divisor


def _compute_bounded_power(base: float, exponent: float) -> Any:
    if base and exponent * math.log2(abs(base)) > _MAX_BITS + 1:  # computing it could exhaust memory
        raise ValueError("the number is too large")
    return base**exponent


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: _divide_exactly,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: _compute_bounded_power,
    ast.LShift: lambda x, n: x << min(n, _MAX_BITS + 1), ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.USub: operator.neg,
    ast.Not: operator.not_, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "round_up": lambda number, step: -(-number // step) * step,
}


def _apply_operator(op: ast.AST, *operands: Any) -> Any:
    if not all(isinstance(operand, int | float) for operand in operands):
        raise ValueError(f"{' and '.join(map(repr, operands))} are not all numbers")
    result = _OPERATORS[type(op)](*operands)
    if abs(result) > 1 << _MAX_BITS:
        raise ValueError("the number is too large")
    return result


def _evaluate_node(node: ast.AST, values: Mapping[str, Any]) -> Any:
    def evaluate_child(child: ast.AST) -> Any:
        return _evaluate_node(child, values)

    match node:
        case ast.Constant(int() | float() | str() as constant):
            return constant
        case ast.Name(name) if name not in values:
            raise ValueError(f"there is no {name}; there is {', '.join(values) or 'no name'}")
        case ast.Name(name):
            with suppress(ValueError, TypeError):
                return int(values[name], 0)  # a macro such as 0x40
            return values[name]
        case ast.Subscript(container, index):
            return evaluate_child(container)[evaluate_child(index)]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _apply_operator(op, evaluate_child(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _apply_operator(op, evaluate_child(left), evaluate_child(right))
        case ast.BoolOp(op, operands):
            return (all if isinstance(op, ast.And) else any)(map(evaluate_child, operands))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            comparands = [*map(evaluate_child, (left, *rest))]
            return all(_OPERATORS[type(op)](*comparands[k : k + 2]) for k, op in enumerate(ops))
        case ast.Call(ast.Name(name), operands, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(evaluate_child, operands))
    raise ValueError(f"only arithmetic, comparisons and {', '.join(_FUNCTIONS)} are allowed")


@lru_cache
def _parse_expression(text: str) -> ast.AST:
    if len(text) > _MAX_CHARACTERS:
        raise ValueError(f"an expression has at most {_MAX_CHARACTERS} characters")
    with warnings.catch_warnings(action="ignore"):  # SyntaxWarning, as for `1or 2`
        return ast.parse(text.strip(), "expression", mode="eval").body


def evaluate_expression(text: str, values: Mapping[str, Any]) -> Any:
    try:
        return _evaluate_node(_parse_expression(text), values)
    except SyntaxError as error:
        raise SweepError(f"cannot read {text!r:.80}: {error.msg}") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise SweepError(f"cannot work out {text!r:.80}: {error}") from None


def expand_template(template: str, values: Mapping[str, Any]) -> str:
    """Replace each {expression} in `template` by its value. Doubled braces are literal."""
    return re.sub(
        r"\{\{|\}\}|\{([^{}]*)\}",
        lambda match: match[0][0] if match[1] is None else str(evaluate_expression(match[1], values)),
        template,
    )


def parse_scalar(text: str) -> int | float | str:
    """Convert `text` to a number only if it round-trips, as a macro's spelling matters."""
    for kind in (int, float):
        with suppress(ValueError):
            if text[-1:].isdigit() and str(number := kind(text)) == text:
                return number
    return text


def _expand_range(match: re.Match[str]) -> list[str]:
    low, high, step = Decimal(match[1]), Decimal(match[3]), Decimal(match[6] or 1)
    units, multiplies = {unit for unit in match.group(2, 4, 7) if unit}, bool(match[5])
    if len(units) > 1:
        raise SweepError(f"the range {match[0]} mixes units")
    if high < low or not (step > 1 and low > 0 if multiplies else step > 0):
        raise SweepError(f"the range {match[0]} does not rise")
    values: list[str] = []
    while low <= high:
        if len(values) == MAX_POINTS:
            raise SweepError(f"the range {match[0]} is over the limit of {MAX_POINTS:,} points")
        values.append(f"{low:f}{''.join(units)}")
        low = low * step if multiplies else low + step
    return values


def parse_axis(text: str) -> list[int | float | str]:
    """Parse values and ranges, separated by commas outside brackets and quotes."""
    items, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text, re.S):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    values: list[str] = []
    for item in map(str.strip, items):
        match = _RANGE_PATTERN.fullmatch(item) if len(item) <= _MAX_CHARACTERS else None
        if not match and re.match(r"-?[\d.]+\w*\.\.", item[:_MAX_CHARACTERS]):
            raise SweepError(f"write a range as 1..8, 32..256:32 or 8..64:x2, not {item!r:.60}")
        values += _expand_range(match) if match else [item]
        if len(values) > MAX_POINTS:
            raise SweepError(f"{text!r:.60} is over the limit of {MAX_POINTS:,} points")
    return [*map(parse_scalar, values)]
