"""Evaluate integer expressions over symbols, with the precedence of LLVM's assembler."""

import operator
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from lanewise.errors import CompileError

SYMBOL_PATTERN = r"[A-Za-z_.$][\w.$]*"
_TOKEN = re.compile(rf"\d\w*|{SYMBOL_PATTERN}(?:@\w+)*|<<|>>|[<>=!]=|&&|\|\||\S", re.ASCII)
_INTEGER = re.compile(r"0x[\da-f]{1,32}|0b[01]{1,64}|(0[0-7]{1,32})|0|[1-9]\d{0,31}", re.I | re.A)
_MAX_NESTING_DEPTH = 64
_UINT64_MASK = (1 << 64) - 1


class RelocatableValue(NamedTuple):
    """A number, or the address `symbol + number` with an optional `variant` such as `rel32@lo`."""

    number: int
    symbol: str | None = None
    section: str | None = None
    symbol_offset: int = 0
    variant: str = ""


class UndefinedSymbolError(CompileError):
    """An expression names a symbol that has no value, or none yet."""


SymbolResolver = Callable[[str], RelocatableValue]


def _divide_toward_zero(left: int, right: int) -> int:
    if right == 0:
        raise CompileError("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


_BINARY_OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "||": (1, lambda a, b: int(bool(a or b))),
    "&&": (2, lambda a, b: int(bool(a and b))),
    "==": (3, lambda a, b: -(a == b)),
    "!=": (3, lambda a, b: -(a != b)),
    "<": (3, lambda a, b: -(a < b)),
    "<=": (3, lambda a, b: -(a <= b)),
    ">": (3, lambda a, b: -(a > b)),
    ">=": (3, lambda a, b: -(a >= b)),
    "+": (4, operator.add),
    "-": (4, operator.sub),
    "|": (5, operator.or_),
    "&": (5, operator.and_),
    "^": (5, operator.xor),
    "*": (6, operator.mul),
    "/": (6, _divide_toward_zero),
    "%": (6, lambda a, b: a - b * _divide_toward_zero(a, b)),
    "<<": (6, lambda a, b: a << (b & 63)),
    ">>": (6, lambda a, b: (a & _UINT64_MASK) >> (b & 63)),
}
_UNARY_OPERATORS: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda a: int(not a),
}
# LLVM writes a kernel's register counts with these. Each has its number of arguments, if fixed.
_FUNCTIONS: dict[str, tuple[int | None, Callable[[Sequence[int]], int]]] = {
    "max": (None, max),
    "or": (None, lambda values: reduce(operator.or_, values)),
    "alignto": (2, lambda v: _divide_toward_zero(v[0] + v[1] - 1, v[1]) * v[1]),
    "totalnumvgprs": (2, max),
    "extrasgprs": (3, lambda v: 4 if v[1] else 2 if v[0] else 0),
}


def _reject_symbol(name: str) -> RelocatableValue:
    raise UndefinedSymbolError(f"'{name}' is not defined")


def evaluate_expression(text: str, lookup: SymbolResolver = _reject_symbol) -> RelocatableValue:
    if _INTEGER.fullmatch(text):
        return RelocatableValue(_parse_integer(text))
    parser = _ExpressionParser(text, lookup)
    value = parser.parse_expression(0, 0)
    parser.expect_token("")
    return value


def evaluate_number(text: str, lookup: SymbolResolver = _reject_symbol) -> int:
    return _require_absolute(evaluate_expression(text, lookup))


def truncate_checked(value: int, width: int) -> int:
    """Return the low `width` bits of `value`, which must fit as either signed or unsigned."""
    if not -(1 << (width - 1)) <= value < 1 << width:
        raise CompileError(f"{value:#x} does not fit in {width} bits")
    return value & ((1 << width) - 1)


def sign_extend(bits: int, width: int) -> int:
    half = 1 << (width - 1)
    return ((bits + half) & (2 * half - 1)) - half


def split_commas(text: str) -> list[str]:
    """Split `text` at the commas that are outside brackets and parentheses."""
    items: list[list[str]] = []
    depth = 0
    for part in text.split(",") if text else ():
        if depth > 0:
            items[-1].append(part.rstrip())
        else:
            items.append([part.strip()])
        if depth or "(" in part or "[" in part:
            depth += part.count("(") + part.count("[") - part.count(")") - part.count("]")
    return [*map(",".join, items)]


def _parse_integer(token: str) -> int:
    match = _INTEGER.fullmatch(token)
    if not match:
        raise CompileError(f"'{token}' is not an integer")
    return sign_extend(truncate_checked(int(token, 8 if match[1] else 0), 64), 64)


def _require_absolute(value: RelocatableValue) -> int:
    if value.symbol is not None:
        raise CompileError(f"'{value.symbol}' is an address, and a plain number is needed")
    return value.number


def _apply_binary_operator(operator_token: str, left: RelocatableValue, right: RelocatableValue) -> RelocatableValue:
    if operator_token == "+" and right.symbol is not None:
        left, right = right, left
    apply = _BINARY_OPERATORS[operator_token][1]
    if operator_token in ("+", "-") and right.symbol is None:
        return left._replace(number=sign_extend(apply(left.number, right.number), 64))
    if operator_token == "-" and left.section is not None and left.section == right.section:
        return RelocatableValue(left.symbol_offset + left.number - right.symbol_offset - right.number)
    return RelocatableValue(sign_extend(apply(_require_absolute(left), _require_absolute(right)), 64))


class _ExpressionParser:
    def __init__(self, text: str, lookup: SymbolResolver) -> None:
        self._text = text
        self._lookup = lookup
        self._tokens = ["", *reversed(_TOKEN.findall(text))]

    def expect_token(self, token: str) -> None:
        if self._tokens.pop() != token:
            raise self._make_syntax_error()

    def parse_expression(self, min_precedence: int, depth: int) -> RelocatableValue:
        left = self._parse_term(depth)
        while (token := self._tokens[-1]) in _BINARY_OPERATORS:
            precedence, _ = _BINARY_OPERATORS[token]
            if precedence <= min_precedence:
                break
            self._tokens.pop()
            left = _apply_binary_operator(token, left, self.parse_expression(precedence, depth + 1))
        return left

    def _parse_term(self, depth: int) -> RelocatableValue:
        if depth > _MAX_NESTING_DEPTH:
            raise CompileError(f"an expression may nest {_MAX_NESTING_DEPTH} deep at most")
        token = self._tokens.pop()
        if token in _UNARY_OPERATORS:
            operand = _require_absolute(self._parse_term(depth + 1))
            return RelocatableValue(sign_extend(_UNARY_OPERATORS[token](operand), 64))
        if token == "(":
            value = self.parse_expression(0, depth + 1)
            self.expect_token(")")
            return value
        if token[:1].isdigit():
            return RelocatableValue(_parse_integer(token))
        if not re.match(SYMBOL_PATTERN, token):
            raise self._make_syntax_error()
        if self._tokens[-1] == "(":
            return self._parse_call(token, depth)
        return self._lookup(token)

    def _parse_call(self, name: str, depth: int) -> RelocatableValue:
        if name.lower() not in _FUNCTIONS:
            raise CompileError(f"'{name}(...)' cannot be used here")
        arity, function = _FUNCTIONS[name.lower()]
        arguments: list[int] = []
        while not arguments or self._tokens[-1] == ",":
            self._tokens.pop()
            arguments.append(_require_absolute(self.parse_expression(0, depth + 1)))
        self.expect_token(")")
        if arity not in (None, len(arguments)):
            raise CompileError(f"{name} takes {arity} arguments")
        return RelocatableValue(function(arguments))

    def _make_syntax_error(self) -> CompileError:
        return CompileError(f"cannot read '{self._text:.80}'" if self._text else "a value is missing")
